"""Copies a consistent snapshot of a whole database: for backup, restore and moves between SQLite and PostgreSQL."""

from contextlib import ExitStack

from alembic.migration import MigrationContext
from sqlalchemy import Connection, MetaData, Table, inspect, text

from vastfleet.common.errors import ConflictError, InvalidInputError
from vastfleet.store import lease
from vastfleet.store.database import begin_explicitly, migrate_schema
from vastfleet.store.engines import create_database_engine, create_private_sqlite_engine, translate_database_errors
from vastfleet.store.owner import read_owner

BATCH_SIZE = 500
_SKIPPED_TABLES = {"alembic_version", lease.TABLE}


class DatabaseNotEmptyError(ConflictError):
    pass


_LAST_ID_QUERIES = {
    "sqlite": text("SELECT seq FROM sqlite_sequence WHERE name = :table"),
    "postgresql": text("SELECT pg_sequence_last_value(pg_get_serial_sequence(:table, 'id'))"),
}


def copy_database(source_url: str, target_url: str) -> dict[str, int]:
    """Copy into an empty target, in one transaction. Return the row count of each table."""
    with translate_database_errors(), ExitStack() as stack:
        source = _open_transaction(stack, source_url)
        # The source may be in use by an older vastfleet, so only the target is migrated, to the source's revision.
        revision = MigrationContext.configure(source).get_current_revision()
        if revision is None or not inspect(source).has_table("ledger"):
            raise InvalidInputError("there is no fleet in the source database")
        target = _open_transaction(stack, target_url)
        if set(inspect(target).get_table_names()) - {lease.TABLE}:
            raise DatabaseNotEmptyError("the target database is not empty, and is never overwritten")
        migrate_schema(target, revision)
        (tables := MetaData()).reflect(target, only=lambda name, _: name not in _SKIPPED_TABLES)
        counts = {name: _copy_table(source, target, table) for name, table in tables.tables.items()}
        target.commit()
    return counts


def read_database_owner(url: str) -> str | None:
    """Return the id of the fleet that owns the database, without migrating or changing it."""
    with translate_database_errors(), ExitStack() as stack:
        return read_owner(_open_transaction(stack, url))


def _open_transaction(stack: ExitStack, url: str) -> Connection:
    # A SQLite file keeps its journal mode, so a backup is one plain file that can be read from anywhere.
    engine = create_private_sqlite_engine(url) if url.startswith("sqlite") else create_database_engine(url)
    stack.callback(engine.dispose)
    connection = stack.enter_context(engine.connect())
    if engine.name == "postgresql":
        connection.execution_options(isolation_level="REPEATABLE READ")
    begin_explicitly(connection)
    return connection


def _copy_table(source: Connection, target: Connection, table: Table) -> int:
    source_table, row_count = Table(table.name, MetaData(), autoload_with=source), 0
    rows = source.execute(source_table.select().execution_options(yield_per=BATCH_SIZE)).mappings()
    for batch in rows.partitions():
        target.execute(table.insert(), [dict(row) for row in batch])
        row_count += len(batch)
    if "id" in table.c and (last_id := read_last_id(source, table.name)):
        _set_last_id(target, table.name, last_id)
    return row_count


def read_last_id(connection: Connection, table: str) -> int | None:
    """Return the highest id ever assigned, even if its row was deleted. Cursors rely on ids never being reused."""
    last_id: int | None = connection.scalar(_LAST_ID_QUERIES[connection.dialect.name], {"table": table})
    return last_id


def _set_last_id(connection: Connection, table: str, last_id: int) -> None:
    statements = {
        "sqlite": [
            "DELETE FROM sqlite_sequence WHERE name = :table",
            "INSERT INTO sqlite_sequence VALUES (:table, :last_id)",
        ],
        "postgresql": ["SELECT setval(pg_get_serial_sequence(:table, 'id'), :last_id)"],
    }[connection.dialect.name]
    for statement in statements:
        connection.execute(text(statement), {"table": table, "last_id": last_id})
