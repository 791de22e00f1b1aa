"""Transactions on Curio's database, with timeouts. Errors never include the password."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from vastfleet.common.errors import InvalidInputError
from vastfleet.common.text import to_single_line
from vastfleet.domain.demand import DemandUnknownError

CONNECT_TIMEOUT_S = 3  # for each host
MAX_RETRY_COUNT = 3

# libpq keyword: (Curio's variable, its alias, Curio's default)
_ENV_VARIABLES = {
    "host": ("CURIO_DB_HOST", "CURIO_HARMONYDB_HOSTS", "127.0.0.1"),
    "port": ("CURIO_DB_PORT", "CURIO_HARMONYDB_PORT", "5433"),
    "dbname": ("CURIO_DB_NAME", "CURIO_HARMONYDB_NAME", "yugabyte"),
    "user": ("CURIO_DB_USER", "CURIO_HARMONYDB_USERNAME", "yugabyte"),
    "password": ("CURIO_DB_PASSWORD", "CURIO_HARMONYDB_PASSWORD", "yugabyte"),
}


def build_conninfo(url: str, environ: Mapping[str, str]) -> str:
    """Return `url`, or if it is empty, the connection string that Curio would build from `environ`."""
    if url:
        try:
            conninfo_to_dict(url)
        except psycopg.Error:
            raise InvalidInputError(
                "demand.url must be postgresql://USER:PASSWORD@HOST:5433/yugabyte, special characters percent-encoded"
            ) from None
        return url
    values = {
        keyword: environ.get(name) or environ.get(alias) or default
        for keyword, (name, alias, default) in _ENV_VARIABLES.items()
    }
    if not values["port"].strip().isdecimal():
        raise InvalidInputError("CURIO_DB_PORT must be a port number, such as 5433")
    values["host"] = ",".join(values["host"].replace(",", " ").split())
    return make_conninfo(**values)


@asynccontextmanager
async def open_transaction(
    conninfo: str, timeout_s: float, *, is_read_only: bool = True
) -> AsyncIterator[psycopg.AsyncConnection]:
    """Each transaction uses a new connection, so a database restart or failover needs no handling."""
    connection = await _open_connection(conninfo, timeout_s)
    # Cancelling a query waits for a response, which an unresponsive server never sends, so the socket is shut down.
    with socket.socket(fileno=os.dup(connection.fileno())) as raw_socket:
        timer = asyncio.get_running_loop().call_later(timeout_s, _shut_down_socket, raw_socket)
        try:
            await connection.set_read_only(is_read_only)
            await connection.set_isolation_level(psycopg.IsolationLevel.REPEATABLE_READ)
            await _begin_transaction(connection, timeout_s)
            yield connection
        except psycopg.Error as error:
            raise DemandUnknownError(f"Curio's database {_describe_query_error(error)}") from None
        finally:
            timer.cancel()
            await connection.close()


async def run_transaction[T](
    conninfo: str, timeout_s: float, read: Callable[[psycopg.AsyncConnection], Awaitable[T]]
) -> T:
    """Retry `read` on SQLSTATE 40001, which YugabyteDB can raise in a read-only transaction, within one `timeout_s`."""
    async with open_transaction(conninfo, timeout_s) as connection:
        for _ in range(MAX_RETRY_COUNT):
            with suppress(errors.SerializationFailure):
                return await read(connection)
            await connection.rollback()
            await _begin_transaction(connection, timeout_s)
        return await read(connection)


async def _begin_transaction(connection: psycopg.AsyncConnection, timeout_s: float) -> None:
    timeout_ms = str(int(timeout_s * 1000 / 2))
    await connection.execute("SELECT set_config('statement_timeout', %s, true)", [timeout_ms])


def _shut_down_socket(raw_socket: socket.socket) -> None:
    with suppress(OSError):
        raw_socket.shutdown(socket.SHUT_RDWR)


async def _open_connection(conninfo: str, timeout_s: float) -> psycopg.AsyncConnection:
    try:
        async with asyncio.timeout(timeout_s):
            return await psycopg.AsyncConnection.connect(
                conninfo, connect_timeout=CONNECT_TIMEOUT_S, application_name="vastfleet"
            )
    except (psycopg.Error, TimeoutError, UnicodeError) as error:
        reason = _describe_connect_error(str(error))
        raise DemandUnknownError(f"Curio's database {reason}; check demand.url or CURIO_DB_*") from None


def _describe_connect_error(driver_message: str) -> str:
    """Never quote `driver_message`: in a malformed URL, part of the password can be parsed as the host."""
    if any(fragment in driver_message for fragment in ("authentication failed", "no password", "pg_hba", 'role "')):
        return "rejected the login"
    if "does not exist" in driver_message:
        return "does not exist under the configured name"
    return "cannot be reached"


def _describe_query_error(error: psycopg.Error) -> str:
    detail = to_single_line(error.diag.message_primary or "the connection was lost")
    match error:
        case errors.InsufficientPrivilege():
            return f"needs the grant in docs/demand.md ({detail})"
        case psycopg.ProgrammingError():
            return f"has an unknown schema ({detail}); expected the schema of Curio 1.28"
    return f"did not respond ({detail})"
