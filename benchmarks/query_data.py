"""Fills a database with the records of a large, old fleet, for `benchmarks.queries`."""

from dataclasses import replace

from sqlalchemy import NullPool, create_engine, text

from benchmarks import harness
from tests.support.simulation import RATE
from vastfleet.common.units import DAY, HOUR
from vastfleet.control.provisioning.release import publish_release
from vastfleet.domain.actions import Decision, Start
from vastfleet.domain.alerts import Alert
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import InstanceState
from vastfleet.store.database import migrate_schema

LOG_CHUNK_COUNT = 5000  # fills an instance's megabyte
RECORDS_PER_INSTANCE_DAY = {"events": 50, "actions": 5, "alerts": 2}


def insert_rows(connection, table, row_count, columns):
    """`columns` are SQL expressions of the row's index `i`."""
    sequence = (
        f"WITH RECURSIVE s(i) AS (SELECT CAST(0 AS BIGINT) UNION ALL SELECT i + 1 FROM s WHERE i < {row_count - 1})"
    )
    connection.execute(text(f"{sequence} INSERT INTO {table} SELECT {columns} FROM s"))


def format_launch_id(index):
    return f"00000000-0000-4000-8000-{100_000_000_000 + index}"


def select_launch_id(instance_count):
    return f"'00000000-0000-4000-8000-' || (100000000000 + i % {instance_count})"


def fill_proofs(url, instance_count, day_count, now):
    """Create the schema of release 0.1.0, and return the number of proofs."""
    row_count, launch_id = instance_count * RATE * 24 * day_count, select_launch_id(instance_count)
    at = f"{now - day_count * DAY} + i * {HOUR / RATE / instance_count}"
    outcome = "CASE WHEN i % 99991 = 0 THEN 'rejected' WHEN i % 101 = 0 THEN 'failed' ELSE 'delivered' END"
    scattered_id = "'0123456789abcdef012345' || (i * 2654435761 % 9999999967)"  # real ids are random
    engine = create_engine(url, poolclass=NullPool)  # without the store's timeouts
    with engine.begin() as connection:
        if engine.name == "sqlite":
            connection.exec_driver_sql("PRAGMA cache_size = -2000000")
        migrate_schema(connection, "0004")
        job = "'porep-1000-' || i, 'porep', false, 1000, i, 90"
        columns = f"{scattered_id}, {at}, {launch_id}, 1 + i % {instance_count}, {job}, {outcome}, ''"
        insert_rows(connection, "proofs", row_count, columns)
        day = f"{int(now // DAY * DAY)} - i / {instance_count} * 86400"
        insert_rows(
            connection,
            "proof_days",
            instance_count * day_count,
            f"{day}, {launch_id}, 1000, 'porep', false, 960, 86400",
        )
    return row_count


def seed_fleet(sim, instance_count):
    """Store and return running instances whose launch ids match those of the proofs."""
    release, now = publish_release(sim.settings.workload, sim.store), sim.clock.now()
    instances = []
    for index in range(instance_count):
        instance = harness.create_instance(
            sim.world, sim.settings, sim.identity, release, index + 1, format_launch_id(index)
        )
        records = harness.build_running_records(instance, sim.settings, now)
        sim.store.save_changes(records)
        instances.append(records[0])
    return instances


def fill_history(url, store, instances, day_count, now):
    count, launch_id, start = len(instances), select_launch_id(len(instances)), now - day_count * DAY
    row_counts = {table: count * day_count * rate for table, rate in RECORDS_PER_INSTANCE_DAY.items()}
    times = {table: f"{start} + i * {day_count * DAY / row_count}" for table, row_count in row_counts.items()}
    action = Start(launch_id=instances[0].launch_id, reason="demand rose")
    decision = Decision(id="sample", at=now, actor=Actor.PLANNER, action=action, summary="start", outcome="done")
    alert = Alert(
        id="sample",
        key="sample",
        severity="warning",
        message="An alert.",
        raised_at=now,
        notified_at=now,
        cleared_at=now,
    )
    # Each instance is replaced once a day.
    destroyed = [
        replace(
            instances[0],
            launch_id=f"old-{index}",
            provider_instance_id=10**9 + index,
            state=InstanceState.KILLED,
            destroyed_at=start + index * DAY / count,
        )
        for index in range(count * day_count)
    ]
    store.save_changes([decision, alert, *destroyed])
    with create_engine(url, poolclass=NullPool).begin() as connection:
        body = "(SELECT body FROM {} WHERE id = 'sample')".format
        insert_rows(
            connection, "actions", row_counts["actions"], f"'a' || i, {times['actions']}, 'done', {body('actions')}"
        )
        insert_rows(
            connection,
            "alerts",
            row_counts["alerts"],
            f"'a' || i, {times['alerts']}, {times['alerts']}, {body('alerts')}",
        )
        event = f"{times['events']}, 'note', 'planner', {launch_id}, 'An event.', '{{}}'"
        insert_rows(connection, "events (at, kind, actor, uuid, message, data)", row_counts["events"], event)
        chunk = f"{launch_id}, {now}, 'worker', '{'x' * 99}\n'"
        insert_rows(connection, "logs (uuid, at, source, text)", count * LOG_CHUNK_COUNT, chunk)
        usage = f"{int(now // HOUR) - 1} - i / {count}, {launch_id}, 1 + i % {count}, 0, 0.3, 0.01, 0.01, 0.01, {RATE}"
        insert_rows(connection, "ledger", count * 24 * (day_count + 1), usage)
        insert_rows(connection, "history", day_count * 24 * 12, f"{int(now)} - i * 300, 1, 1, 1, 1, 1, 1")
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql("ANALYZE")  # as autovacuum would
