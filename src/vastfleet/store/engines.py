"""Creates SQLite and PostgreSQL engines with matching behaviour and short timeouts."""

import asyncio
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from pydantic_core import to_json
from sqlalchemy import Engine, StaticPool, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DataError, DBAPIError, IntegrityError
from sqlalchemy.util import LRUCache
lazy import psycopg
lazy from psycopg.types.string import StrDumperUnknown

from vastfleet.common.errors import InvalidInputError, UnavailableError
from vastfleet.common.text import to_single_line

IN_MEMORY = "sqlite://"
MAX_COMPILED_STATEMENTS = 1000
LOCK_TIMEOUT_S = 1.0  # short, because the wait blocks the event loop
SHORT_RESPONSE_TIMEOUT_S = 3.0  # likewise

# These detect an unreachable server within seconds. The URL's own parameters override them.
_POSTGRESQL_TIMEOUTS = {"connect_timeout": "3", "tcp_user_timeout": "5000", "keepalives_idle": "2"}


class StoreUnavailableError(UnavailableError):
    pass


class InvalidRowError(StoreUnavailableError):
    """The database works, but rejects a value."""


def is_on_event_loop() -> bool:
    with suppress(RuntimeError):
        return asyncio.get_running_loop().is_running()
    return False


@contextmanager
def translate_database_errors() -> Iterator[None]:
    try:
        yield
    except DBAPIError as error:
        first_line = str(error.orig).partition("\n")[0]
        error_class = InvalidRowError if isinstance(error, DataError | IntegrityError) else StoreUnavailableError
        raise error_class(f"the database failed: {to_single_line(first_line, 300)}") from error


def resolve_database_url(url: str, directory: Path) -> tuple[str, Path | None]:
    """Return the normalised URL and, for SQLite, the file's path. A relative path is resolved against `directory`."""
    try:
        parsed = make_url(url)
    except ArgumentError, ValueError:
        parsed = None
    if parsed is None or parsed.drivername not in ("sqlite", "postgres", "postgresql", "postgresql+psycopg"):
        raise InvalidInputError('fleet.database: expected "sqlite:///vastfleet.db" or "postgresql://user@host/name"')
    if parsed.drivername != "sqlite":
        return parsed.set(drivername="postgresql").render_as_string(hide_password=False), None
    if parsed.database in (None, "", ":memory:"):
        raise InvalidInputError('fleet.database: expected a file, such as "sqlite:///vastfleet.db"')
    path = (directory / Path(parsed.database or "").expanduser()).resolve()
    return build_sqlite_url(path), path


def build_sqlite_url(path: Path) -> str:
    return make_url(IN_MEMORY).set(database=str(path)).render_as_string()


def create_database_engine(
    url: str, *, durable: bool = True, name: str = "vastfleet", response_timeout_s: float | None = None
) -> Engine:
    """Unless `durable`, a commit skips the disk sync. `name` is PostgreSQL's `application_name`.

    `response_timeout_s` limits each wait for PostgreSQL in a thread. On the event loop, the limit is always short.
    """
    if url == IN_MEMORY:
        return _create_memory_engine()
    if url.startswith("sqlite"):
        return _create_sqlite_engine(url, durable)
    return _create_postgresql_engine(url, durable, name, response_timeout_s)


def create_private_sqlite_engine(url: str, **options: Any) -> Engine:
    """A new file gets mode 0600, which SQLite copies to its journals."""
    engine = create_engine(url, **options)

    @event.listens_for(engine, "do_connect")
    def create_file(*_: object) -> None:
        if engine.url.database:
            with suppress(OSError):  # the file exists, or SQLite will report the error
                Path(engine.url.database).touch(0o600, exist_ok=False)

    return engine


def _create_memory_engine() -> Engine:
    """Each simulation has its own database. They share compiled statements, which are a tenth of a short one's time."""
    template = _create_template_engine()
    pool = StaticPool(lambda: template.dialect.connect(":memory:", check_same_thread=False), dialect=template.dialect)
    if add_functions := template.dialect.on_connect():  # such as FLOOR, which some builds of SQLite lack
        event.listen(pool, "connect", lambda connection, _: add_functions(connection))
    return Engine(pool, template.dialect, template.url, execution_options=template.get_execution_options())


@cache
def _create_template_engine() -> Engine:
    return create_engine(IN_MEMORY, execution_options={"compiled_cache": LRUCache(MAX_COMPILED_STATEMENTS)})


def _create_sqlite_engine(url: str, durable: bool) -> Engine:
    arguments = {"timeout": LOCK_TIMEOUT_S, "check_same_thread": False}
    engine = create_private_sqlite_engine(url, connect_args=arguments)

    @event.listens_for(engine, "connect")
    def configure_connection(connection: sqlite3.Connection, _: object) -> None:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")

    return engine


def _create_postgresql_engine(url: str, durable: bool, name: str, response_timeout_s: float | None) -> Engine:
    class NulSafeDumper(StrDumperUnknown):  # defined here, so that SQLite users never import psycopg
        """Replaces NUL, which PostgreSQL rejects in text, so that one byte cannot make a record unwritable."""

        def dump(self, obj: str) -> Any:
            return super().dump(obj.replace("\0", "\N{REPLACEMENT CHARACTER}"))

    class TimeoutConnection(psycopg.Connection[Any]):
        """No libpq option detects a frozen server, whose kernel still acknowledges every packet."""

        def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
            timeout = timeout or (SHORT_RESPONSE_TIMEOUT_S if is_on_event_loop() else response_timeout_s)
            try:
                return super().wait(gen, interval, timeout)
            except psycopg.OperationalError:
                if self.pgconn.transaction_status == psycopg.pq.TransactionStatus.ACTIVE:
                    self.pgconn.finish()  # the response is still outstanding, so the connection cannot be reused
                raise

    parsed = make_url(url)
    engine = create_engine(
        parsed.set(query={**_POSTGRESQL_TIMEOUTS, **parsed.query, "application_name": name}),
        pool_pre_ping=True,
        json_serializer=lambda value: to_json(value, inf_nan_mode="null").decode(),
    )

    @event.listens_for(engine, "do_connect")
    def open_connection(_dialect: object, _record: object, arguments: list[Any], options: dict[str, Any]) -> Any:
        return TimeoutConnection.connect(*arguments, **options)

    @event.listens_for(engine, "connect")
    def configure_connection(connection: psycopg.Connection[Any], _: object) -> None:
        connection.adapters.register_dumper(str, NulSafeDumper)
        connection.execute(f"SET lock_timeout = '{LOCK_TIMEOUT_S}s'")
        if not durable:
            connection.execute("SET synchronous_commit = off")
        connection.commit()

    return engine
