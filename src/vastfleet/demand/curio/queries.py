"""SQL queries on Curio's tables. All times are on the database's clock."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import psycopg
from psycopg.rows import args_row

from vastfleet.common.units import DAY, HOUR, MINUTE
from vastfleet.demand.curio.grants import fetch_missing_grants

MAX_NODE_CLOCK_LAG = HOUR  # each node timestamps its own history rows
NODE_HEARTBEAT_TIMEOUT = 3 * MINUTE  # three missed heartbeats


class Sector(NamedTuple):
    """A sector that still needs its proof."""

    request_id: str
    is_32_gib: bool  # True if the login cannot read the proof type
    seed_epoch: int | None  # PoRep only
    entered_at: float | None  # Snap only
    is_encoding: bool
    deal_epoch: int | None
    task_id: int | None
    posted_at: float | None  # None if there is no such task
    owner_id: int | None
    owner_heartbeat_at: float | None  # None if the task has no owner


class Node(NamedTuple):
    """A Curio process."""

    id: int
    address: str
    is_live: bool
    layers: list[str]
    tasks: list[str]


@dataclass(frozen=True, slots=True, kw_only=True)
class QueryResults:
    now: float
    sectors: Sequence[Sector]
    nodes: Sequence[Node] | None  # None if the login cannot read them
    completions: Mapping[int, str | None]  # the node's address, by id of a recent history row
    is_market_enabled: bool
    market_jobs: Sequence[tuple[int, float]]  # task id, obtained at
    failed_snaps: Sequence[tuple[str, str]]  # request id, reason
    missing_grants: Sequence[str]


# Tasks exist only while a proving node does, so the pipeline rows are counted.
# A proof that Curio is buying on the Snark market would appear stuck, so it is excluded.
_SECTORS_SQL = """
WITH unproved AS (
    SELECT 'porep' AS kind, sp_id, sector_number, {is_porep_32_gib} AS is_32_gib, seed_epoch,
           NULL::float8 AS entered_at, false AS encoding, deal.epoch, task_id_porep AS task_id
    FROM curio.sectors_sdr_pipeline
    LEFT JOIN (
        SELECT sp_id, sector_number, min(least(f05_deal_start_epoch, direct_start_epoch)) AS epoch
        FROM curio.sectors_sdr_initial_pieces GROUP BY sp_id, sector_number
    ) deal USING (sp_id, sector_number)
    WHERE after_precommit_msg_success AND seed_epoch IS NOT NULL AND NOT after_porep AND NOT failed
  UNION ALL
    SELECT 'snap', sp_id, sector_number, {is_snap_32_gib}, NULL, date_part('epoch', start_time),
           NOT after_encode, deal.epoch, CASE WHEN after_encode THEN task_id_prove ELSE task_id_encode END
    FROM curio.sectors_snap_pipeline
    LEFT JOIN (
        SELECT sp_id, sector_number, min(direct_start_epoch) AS epoch
        FROM curio.sectors_snap_initial_pieces GROUP BY sp_id, sector_number
    ) deal USING (sp_id, sector_number)
    WHERE NOT after_prove AND NOT failed
)
SELECT concat_ws('-', kind, sp_id, sector_number), is_32_gib, seed_epoch, entered_at, encoding, epoch, task_id,
       date_part('epoch', task.posted_time), task.owner_id, date_part('epoch', machine.last_contact)
FROM unproved
LEFT JOIN curio.harmony_task task ON task.id = task_id
LEFT JOIN curio.harmony_machines machine ON machine.id = task.owner_id
WHERE NOT EXISTS (
    SELECT 1 FROM curio.proofshare_client_requests bought
    WHERE bought.sp_id = unproved.sp_id AND bought.sector_num = unproved.sector_number
      AND bought.request_type = kind AND NOT bought.done
)
"""

# A node that is still starting has no details, and is omitted.
_NODES_SQL = """
SELECT machine.id, host_and_port, date_part('epoch', now() - last_contact) <= %s,
       string_to_array(layers, ','), string_to_array(tasks, ',')
FROM curio.harmony_machines machine JOIN curio.harmony_machine_details ON machine_id = machine.id
WHERE layers IS NOT NULL AND tasks IS NOT NULL
"""
_NODE_TABLES = ("harmony_machines", "harmony_machine_details", "harmony_task_history")

# History is never pruned, and only work_end leads an index. Ids are not assigned in order.
COMPLETIONS_SQL = """
SELECT id, {address} FROM curio.harmony_task_history
WHERE work_end > to_timestamp(%s) AND result AND name IN ('PoRep', 'UpdateProve')
"""

_MARKET_ENABLED_SQL = "SELECT 1 FROM curio.proofshare_meta WHERE enabled AND {has_wallet}"

_MARKET_JOBS_SQL = """
SELECT compute_task_id, date_part('epoch', obtained_at) FROM curio.proofshare_queue
WHERE NOT compute_done AND compute_task_id IS NOT NULL
"""

# An invalid Snap proof never sets `failed`: its message fails on chain, or the node refuses to send it.
# Exit codes 6, 7, 17 and 19 indicate a lack of funds or gas, or a missing sector, so they are excluded.
FAILED_SNAPS_SQL = """
WITH proved AS (
    SELECT concat_ws('-', 'snap', sp_id, sector_number) AS request_id, prove_msg_cid, task_id_submit
    FROM curio.sectors_snap_pipeline WHERE after_prove AND NOT after_prove_msg_success AND NOT failed
)
SELECT request_id, 'its message failed on chain with exit code ' || executed_rcpt_exitcode
FROM proved JOIN curio.message_waits ON signed_message_cid = prove_msg_cid
WHERE executed_rcpt_exitcode NOT IN (0, 6, 7, 17, 19)
UNION
SELECT request_id, left(err, 1000)
FROM proved JOIN curio.harmony_task_history ON task_id = task_id_submit
WHERE NOT result AND err ILIKE '%pushing message to mpool%proof%'
"""


async def run_queries(connection: psycopg.AsyncConnection, last_read_at: float | None) -> QueryResults:
    async def fetch_rows(query: str, *values: float) -> list[psycopg.rows.TupleRow]:
        return await (await connection.execute(query.encode(), values or None)).fetchall()

    [(now,)] = await fetch_rows("SELECT date_part('epoch', now())")
    history_from = max(last_read_at or now, now - DAY) - MAX_NODE_CLOCK_LAG
    missing_grants = await fetch_missing_grants(connection)
    sectors_sql = _SECTORS_SQL.format(
        is_porep_32_gib="true" if "sectors_sdr_pipeline" in missing_grants else "reg_seal_proof IN (3, 8, 13)",
        is_snap_32_gib="true" if "sectors_snap_pipeline" in missing_grants else "upgrade_proof = 3",
    )
    can_read_nodes = missing_grants.keys().isdisjoint(_NODE_TABLES)
    completions_sql = COMPLETIONS_SQL.format(address="completed_by_host_and_port" if can_read_nodes else "NULL")
    market_sql = _MARKET_ENABLED_SQL.format(
        has_wallet="true" if "proofshare_meta" in missing_grants else "wallet IS NOT NULL"
    )
    sectors = await connection.cursor(row_factory=args_row(Sector)).execute(sectors_sql.encode())
    return QueryResults(
        now=now,
        sectors=await sectors.fetchall(),
        nodes=[Node(*row) for row in await fetch_rows(_NODES_SQL, NODE_HEARTBEAT_TIMEOUT)] if can_read_nodes else None,
        completions=dict(await fetch_rows(completions_sql, history_from)),
        is_market_enabled=bool(await fetch_rows(market_sql)),
        market_jobs=await fetch_rows(_MARKET_JOBS_SQL),
        failed_snaps=await fetch_rows(FAILED_SNAPS_SQL),
        missing_grants=list(missing_grants.values()),
    )
