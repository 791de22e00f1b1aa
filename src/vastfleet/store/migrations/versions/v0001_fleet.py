"""Instances, machines, history, the ledger and logs."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.create_table("owner", sa.Column("fleet_id", sa.String, primary_key=True))
    op.create_table(
        "instances",
        sa.Column("uuid", sa.String, primary_key=True),
        sa.Column("vast_id", sa.BigInteger, index=True),
        sa.Column("destroyed_at", sa.Double, index=True),
        sa.Column("dud", sa.Boolean, nullable=False),
        sa.Column("pulse", sa.JSON),
        sa.Column("body", sa.Text, nullable=False),
    )
    searched: dict[str, list[sa.schema.SchemaItem]] = {
        "alerts": [
            sa.Column("at", sa.Double, nullable=False, index=True),
            sa.Column("cleared_at", sa.Double),
        ],
        "actions": [
            sa.Column("at", sa.Double, nullable=False, index=True),
            sa.Column("outcome", sa.String, nullable=False),
        ],
    }
    for name in ("machines", "directives", "notes", "switches", "alerts", "actions"):
        op.create_table(
            name,
            sa.Column("id", sa.String, primary_key=True),
            *searched.get(name, []),
            sa.Column("body", sa.Text, nullable=False),
        )
    op.create_table(
        "events",
        sa.Column("id", SERIAL, primary_key=True),
        sa.Column("at", sa.Double, nullable=False, index=True),
        sa.Column("kind", sa.String, nullable=False),
        sa.Column("actor", sa.String, nullable=False),
        sa.Column("uuid", sa.String, index=True),
        sa.Column("message", sa.Text, nullable=False),
        sa.Column("data", sa.JSON, nullable=False),
        sqlite_autoincrement=True,
    )
    amounts = ("warm_up", "proving", "idle", "disk", "traffic", "proofs")
    op.create_table(
        "ledger",
        sa.Column("hour", sa.BigInteger, primary_key=True),
        sa.Column("uuid", sa.String, primary_key=True, index=True),
        sa.Column("machine_id", sa.BigInteger, nullable=False),
        *(sa.Column(amount, sa.Double, nullable=False) for amount in amounts),
    )
    op.create_table(
        "logs",
        sa.Column("id", SERIAL, primary_key=True),
        sa.Column("uuid", sa.String, nullable=False, index=True),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("source", sa.String, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "bundles",
        sa.Column("sha256", sa.String, primary_key=True),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
