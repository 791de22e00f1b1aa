"""All tables. A record is stored as JSON in `body`, and the other columns exist for queries."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, String, Table, Text

metadata = sa.MetaData()

Serial = BigInteger().with_variant(Integer, "sqlite")

owner = Table("owner", metadata, Column("fleet_id", String, primary_key=True))

instances = Table(
    "instances",
    metadata,
    Column("uuid", String, primary_key=True),
    Column("vast_id", BigInteger, index=True),
    Column("destroyed_at", Double, index=True),
    Column("dud", Boolean, nullable=False),
    Column("pulse", sa.JSON),
    Column("body", Text, nullable=False),
)


def _define_table(name: str, *columns: Column[Any]) -> Table:
    return Table(name, metadata, Column("id", String, primary_key=True), *columns, Column("body", Text, nullable=False))


def _define_serial_table(name: str, *columns: Column[Any]) -> Table:
    keys = Column("id", Serial, primary_key=True), Column("at", Double, nullable=False, index=True)
    return Table(name, metadata, *keys, *columns, Column("body", Text, nullable=False), sqlite_autoincrement=True)


machines = _define_table("machines")
owned_hosts = _define_table("owned_hosts")
directives = _define_table("directives")
notes = _define_table("notes")
runtime_settings = _define_table("switches")
checkpoints = _define_table("checkpoints")
alerts = _define_table(
    "alerts", Column("at", Double, nullable=False, index=True), Column("cleared_at", Double, index=True)
)
actions = _define_table(
    "actions", Column("at", Double, nullable=False, index=True), Column("outcome", String, nullable=False)
)

events = Table(
    "events",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("at", Double, nullable=False, index=True),
    Column("kind", String, nullable=False),
    Column("actor", String, nullable=False),
    Column("uuid", String, index=True),
    Column("message", Text, nullable=False),
    Column("data", sa.JSON, nullable=False),
    sqlite_autoincrement=True,  # cursors rely on ids never being reused
)

FAILED_LAUNCH_PREFIX = "dud:"  # marks a failed launch's `uuid` in the ledger once its instance row is pruned
LEDGER_AMOUNTS = ("warm_up", "proving", "idle", "disk", "traffic", "proofs")

ledger = Table(
    "ledger",
    metadata,
    Column("hour", BigInteger, primary_key=True),
    Column("uuid", String, primary_key=True, index=True),
    Column("machine_id", BigInteger, nullable=False),
    *(Column(amount, Double, nullable=False) for amount in LEDGER_AMOUNTS),
)

logs = Table(
    "logs",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("uuid", String, nullable=False, index=True),
    Column("at", Double, nullable=False),
    Column("source", String, nullable=False),
    Column("text", Text, nullable=False),
    sqlite_autoincrement=True,
)

bundles = Table(
    "bundles", metadata, Column("sha256", String, primary_key=True), Column("content", sa.LargeBinary, nullable=False)
)

alert_cursors = Table(
    "channels", metadata, Column("name", String, primary_key=True), Column("told_through", Double, nullable=False)
)

HISTORY_SERIES = ("demand", "target", "capacity", "projected", "burn", "queued")  # in the order of `Sample`'s fields

history = Table(
    "history",
    metadata,
    Column("at", BigInteger, primary_key=True, autoincrement=False),
    *(Column(name, Double) for name in HISTORY_SERIES),
)

agent_messages = _define_serial_table(
    "agent_messages", Column("run_id", BigInteger, nullable=False, index=True), Column("role", String, nullable=False)
)
agent_runs = _define_serial_table(
    "agent_runs",
    Column("saw_through", BigInteger, nullable=False, index=True),
    Column("tokens", BigInteger, nullable=False),
)
agent_memories = _define_serial_table("agent_memories")
agent_checkpoints = _define_table("agent_anchor")

# Literal SQL, because a partial index serves only a query that repeats its condition.
IS_SUSPECT_PROOF = sa.text("outcome IN ('rejected', 'suspect')")

proofs = Table(
    "proofs",
    metadata,
    Column("id", String, primary_key=True),
    Column("at", Double, nullable=False, index=True),
    Column("uuid", String, nullable=False),
    Column("machine_id", BigInteger, nullable=False),
    Column("request_id", String, nullable=False, index=True),
    Column("kind", String, nullable=False),
    Column("market", Boolean, nullable=False),
    Column("miner", BigInteger, nullable=False),
    Column("sector", BigInteger, nullable=False, index=True),
    Column("seconds", Double, nullable=False),
    Column("outcome", String, nullable=False),
    Column("reason", String, nullable=False),
    sa.Index("ix_proofs_machine_id_at", "machine_id", "at"),
    sa.Index("ix_proofs_uuid_at", "uuid", "at"),
    sa.Index("ix_proofs_suspect", "at", sqlite_where=IS_SUSPECT_PROOF, postgresql_where=IS_SUSPECT_PROOF),
)

# Totals of the proofs that reached Curio. They remain after the rows of `proofs` are pruned.
daily_proof_counts = Table(
    "proof_days",
    metadata,
    Column("day", BigInteger, primary_key=True),  # the Unix time at which the UTC day starts
    Column("uuid", String, primary_key=True, index=True),
    Column("miner", BigInteger, primary_key=True),
    Column("kind", String, primary_key=True),
    Column("market", Boolean, primary_key=True),
    Column("proofs", Integer, nullable=False),
    Column("seconds", Double, nullable=False),
)
