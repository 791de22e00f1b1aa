"""Deletes old records, to bound the database's size. Costs are kept indefinitely, summed by day."""

from collections.abc import Callable
from functools import partial

from sqlalchemy import ColumnElement, Table, delete, func, insert, select, update

from vastfleet.common.units import DAY, HOUR
from vastfleet.store import schema
from vastfleet.store.database import Database

LOG_RETENTION = 7 * DAY  # after an instance is destroyed
RECORD_RETENTION = 35 * DAY  # longer than the lookback of the monthly budget and of the charge audit
# A batch holds SQLite's only write lock, for which a commit on the event loop waits.
BATCH_ROW_COUNT = 100
LEDGER_BATCH_INSTANCE_COUNT = 8  # each has 24 rows a day


async def prune_database(database: Database, now: float) -> None:
    instances, before = schema.instances, now - RECORD_RETENTION
    expired_log_ids = select(instances.c.uuid).where(instances.c.destroyed_at < now - LOG_RETENTION)
    steps: list[Callable[[Database], bool]] = [
        partial(_delete_rows, schema.logs, schema.logs.c.uuid.in_(expired_log_ids)),
        partial(_delete_rows, schema.events, schema.events.c.at < before),
        partial(_delete_rows, schema.actions, schema.actions.c.at < before),
        partial(_delete_rows, schema.alerts, schema.alerts.c.cleared_at < before),
        partial(_delete_rows, schema.proofs, schema.proofs.c.at < before),
        partial(_sum_by_day, int(before // DAY * DAY // HOUR)),
        partial(_delete_instances, before - DAY),
    ]
    # Each step processes one batch, and returns False once there is none.
    for process_batch in steps:
        while await database.run_slow_query(process_batch, database):
            await database.run_slow_query(database.checkpoint_wal)


def _delete_rows(table: Table, condition: ColumnElement[bool], database: Database) -> bool:
    if row_ids := [row.id for row in database.read_rows(select(table.c.id).where(condition).limit(BATCH_ROW_COUNT))]:
        with database.begin_transaction(durable=False) as connection:
            connection.execute(delete(table).where(table.c.id.in_(row_ids)))
    return bool(row_ids)


def _sum_by_day(before_hour: int, database: Database) -> bool:
    ledger = schema.ledger
    hourly_rows = select(ledger.c.hour, ledger.c.uuid).where(ledger.c.hour < before_hour, ledger.c.hour % 24 != 0)
    if not (keys := database.read_rows(hourly_rows.order_by(ledger.c.hour).limit(LEDGER_BATCH_INSTANCE_COUNT))):
        return False
    first_hour = keys[0].hour // 24 * 24
    is_selected = ledger.c.hour.between(first_hour, first_hour + 23) & ledger.c.uuid.in_([key.uuid for key in keys])
    sums = (func.sum(ledger.c[amount]) for amount in schema.LEDGER_AMOUNTS)
    query = select(ledger.c.uuid, func.max(ledger.c.machine_id), *sums).where(is_selected).group_by(ledger.c.uuid)
    with database.begin_transaction(durable=False) as connection:
        rows = [dict(zip(ledger.columns.keys(), (first_hour, *row), strict=True)) for row in connection.execute(query)]
        connection.execute(delete(ledger).where(is_selected))
        connection.execute(insert(ledger), rows)
    return True


def _delete_instances(destroyed_before: float, database: Database) -> bool:
    instances, ledger = schema.instances, schema.ledger
    query = select(instances.c.uuid, instances.c.dud).where(instances.c.destroyed_at < destroyed_before)
    if rows := database.read_rows(query.limit(BATCH_ROW_COUNT)):
        is_failed_launch = ledger.c.uuid.in_([row.uuid for row in rows if row.dud])
        prefixed_id = schema.FAILED_LAUNCH_PREFIX + ledger.c.uuid
        with database.begin_transaction(durable=False) as connection:
            connection.execute(update(ledger).where(is_failed_launch).values({"uuid": prefixed_id}))
            connection.execute(delete(instances).where(instances.c.uuid.in_([row.uuid for row in rows])))
    return bool(rows)
