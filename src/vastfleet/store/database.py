"""Opens and migrates the database, and runs transactions on it."""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path
from threading import RLock
from typing import cast

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from alembic.util import CommandError
from sqlalchemy import Connection, Engine, Insert, Row, Select, Table
from sqlalchemy.dialects import postgresql, sqlite

from vastfleet.store.engines import (
    IN_MEMORY,
    InvalidRowError,
    StoreUnavailableError,
    create_database_engine,
    is_on_event_loop,
    resolve_database_url,
    translate_database_errors,
)
from vastfleet.store.lease import can_commit
from vastfleet.store.schema import checkpoints

__all__ = [
    "IN_MEMORY",
    "Database",
    "EmptyDatabaseError",
    "SchemaTooNewError",
    "StoreUnavailableError",
    "begin_explicitly",
    "migrate_schema",
    "resolve_database_url",
]


RESPONSE_TIMEOUT_S = 30.0  # in a thread, which would otherwise hang for as long as the server does
# Not asyncio's default executor, where slow queries would delay the lease's renewal and the recovery from an outage.
_QUERY_EXECUTOR = ThreadPoolExecutor(max_workers=4, thread_name_prefix="query")


class SchemaTooNewError(StoreUnavailableError):
    pass


class EmptyDatabaseError(StoreUnavailableError):
    pass


class Database:
    def __init__(self, url: str, term: str | None = None, *, auto_migrate: bool = True) -> None:
        """With a `term`, a write commits only while the lease row names that term."""
        self.lost_reason: str | None = None  # set once it is unusable; all state read from it is then stale
        self.failure: str | None = None  # set during an outage; `ChangeWriter.check_database` clears it
        self._term = term
        self._is_in_memory = is_in_memory = url == IN_MEMORY
        create_engine = partial(create_database_engine, url, name=term or "vastfleet")
        self._connection_lock = RLock() if is_in_memory else nullcontext()  # in memory, threads share one connection
        self._engine = create_engine(response_timeout_s=RESPONSE_TIMEOUT_S)
        # Its commits skip the disk sync. They survive a process crash, but a power failure can lose the last few.
        self._unsynced_engine = (
            self._engine if is_in_memory else create_engine(durable=False, response_timeout_s=RESPONSE_TIMEOUT_S)
        )
        self._file: tuple[Path, int | None] | None = None
        migration_engine = self._engine if is_in_memory else create_engine()  # a migration may take minutes
        try:
            with self._open_transaction(migration_engine) as connection:
                if is_in_memory:
                    _get_sqlite_connection(connection).executescript(_dump_empty_database())
                else:
                    begin_explicitly(connection)
                    (migrate_schema if auto_migrate else _require_current_schema)(connection)
        except BaseException:
            self.close()
            raise
        finally:
            if not is_in_memory:
                migration_engine.dispose()
        if self.is_sqlite and (path := self._engine.url.database):
            self._file = Path(path), _get_inode(Path(path))

    @property
    def is_sqlite(self) -> bool:
        return self._engine.name == "sqlite"

    @contextmanager
    def begin_transaction(self, *, durable: bool = True) -> Iterator[Connection]:
        """After a failure on the event loop, later calls there fail at once, so that an outage blocks it only once."""
        can_block_loop = is_on_event_loop() and not self._is_in_memory
        if can_block_loop:
            self.require_available()
        try:
            with self._open_transaction(self._engine if durable else self._unsynced_engine) as connection:
                yield connection
        except StoreUnavailableError as error:
            if can_block_loop and not isinstance(error, InvalidRowError):
                self.failure = str(error)
            raise

    def read_rows[*Ts](self, query: Select[*Ts], **parameters: object) -> Sequence[Row[*Ts]]:
        with self._begin_read() as connection:
            return connection.execute(query, parameters).all()

    def read_scalar[T](self, query: Select[T]) -> T | None:
        with self._begin_read() as connection:
            return connection.scalar(query)

    def require_available(self) -> None:
        if failure := self.failure:
            raise StoreUnavailableError(failure)

    def probe_write(self) -> None:
        with self._open_transaction(self._unsynced_engine) as connection:
            # The value differs each time, since SQLite writes nothing to disk for an unchanged row.
            connection.execute(self.build_upsert(checkpoints), {"id": "probe", "body": str(time.time_ns())})

    async def run_in_thread(self, operation: Callable[[], None]) -> None:
        """An in-memory database cannot block, so it uses no thread, which keeps a simulation deterministic."""
        if self._is_in_memory:
            operation()
        else:
            await asyncio.to_thread(operation)

    async def run_slow_query[**P, R](self, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        """Like `run_in_thread`, for a query whose duration grows with the fleet's history."""
        if self._is_in_memory:
            return function(*args, **kwargs)
        return await asyncio.get_running_loop().run_in_executor(_QUERY_EXECUTOR, partial(function, *args, **kwargs))

    def checkpoint_wal(self) -> None:
        """Copy SQLite's write-ahead log to its file, so that the event loop need not. It blocks no writer."""
        if self._file:
            with translate_database_errors(), self._unsynced_engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)")

    def is_lost(self) -> bool:
        # SQLite would keep writing to a deleted file, and those writes would be lost.
        if self._file and _get_inode(self._file[0]) != self._file[1]:
            self.lost_reason = f"{self._file[0]} was deleted or replaced"
        return self.lost_reason is not None

    def build_upsert(self, table: Table, summed_columns: Sequence[str] = ()) -> Insert:
        """On a key conflict, the statement adds to `summed_columns` and replaces the other columns."""
        return _build_upsert(self._engine.dialect.name, table, tuple(summed_columns))

    def close(self) -> None:
        self._engine.dispose()
        self._unsynced_engine.dispose()

    def _begin_read(self) -> AbstractContextManager[Connection]:
        """A SQLite read never waits for a lock and needs no disk space, so it is tried during an outage too."""
        return self._open_transaction(self._engine) if self.is_sqlite else self.begin_transaction()

    @contextmanager
    def _open_transaction(self, engine: Engine) -> Iterator[Connection]:
        if self.is_lost():
            raise StoreUnavailableError(self.lost_reason)
        with self._connection_lock, translate_database_errors(), engine.connect() as connection:
            connection.begin()
            yield connection
            if self._term and not can_commit(connection, self._term):
                self.lost_reason = "another replica is the leader"
                raise StoreUnavailableError(self.lost_reason)
            connection.commit()


def begin_explicitly(connection: Connection) -> None:
    """SQLite's driver begins a transaction only before a row change, not before a CREATE or a SELECT."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN")


def migrate_schema(connection: Connection, revision: str = "head") -> None:
    config = _build_alembic_config()
    config.attributes["connection"] = connection
    try:
        command.upgrade(config, revision)
    except CommandError as error:
        raise SchemaTooNewError(f"the database is from a newer vastfleet; upgrade ({error})") from error


@cache
def _dump_empty_database() -> str:
    """Return the SQL that creates the current schema, which is much faster to run than the migrations."""
    engine = create_database_engine(IN_MEMORY)
    with engine.begin() as connection:
        migrate_schema(connection)
        script = "\n".join(_get_sqlite_connection(connection).iterdump())
    engine.dispose()
    return script


def _get_sqlite_connection(connection: Connection) -> sqlite3.Connection:
    return cast(sqlite3.Connection, connection.connection.driver_connection)


def _require_current_schema(connection: Connection) -> None:
    revision = MigrationContext.configure(connection).get_current_revision()
    if revision is None:
        raise EmptyDatabaseError("there is no fleet in the database; `vastfleet serve` creates one")
    if revision != ScriptDirectory.from_config(_build_alembic_config()).get_current_head():
        raise StoreUnavailableError(
            "the database is from another version of vastfleet. Use that version, "
            "or start `vastfleet serve`, which upgrades an older database."
        )


def _build_alembic_config() -> Config:
    config = Config()
    config.set_main_option("script_location", "vastfleet.store:migrations")
    return config


def _get_inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except OSError:
        return None


@cache
def _build_upsert(dialect: str, table: Table, summed_columns: tuple[str, ...]) -> Insert:
    insert = sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)
    inserted = {column.name: insert.excluded[column.name] for column in table.columns if not column.primary_key}
    updated = {name: table.c[name] + new if name in summed_columns else new for name, new in inserted.items()}
    return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=updated)
