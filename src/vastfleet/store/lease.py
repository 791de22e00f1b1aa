"""The leader lease: one row in PostgreSQL, timed only by the database's clock."""

import os
import secrets
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, text

from vastfleet.store.engines import SHORT_RESPONSE_TIMEOUT_S, create_database_engine, translate_database_errors

TABLE = "lease"
LEASE_DURATION_S = 8.0

# No migration creates the table, as only the leader may migrate. Statements sent together commit together.
_CREATE = f"""
    SELECT pg_advisory_xact_lock(hashtext('vastfleet lease'));
    CREATE TABLE IF NOT EXISTS {TABLE} (
        only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
        term text NOT NULL, expires_at timestamptz NOT NULL,
        fleet_id text NOT NULL, secrets text NOT NULL, operators text NOT NULL, workers text NOT NULL
    )"""
_EXISTS = f"SELECT 1 WHERE to_regclass('{TABLE}') IS NOT NULL"
_READ = f"SELECT fleet_id, secrets, operators, workers, term, expires_at > clock_timestamp() FROM {TABLE}"
_ACQUIRE = f"""
    INSERT INTO {TABLE}
    VALUES (true, :term, clock_timestamp() + interval '{LEASE_DURATION_S}s', :fleet_id, :secrets, :operators, :workers)
    ON CONFLICT (only_row) DO UPDATE
    SET (term, expires_at, secrets, operators, workers) = (:term, excluded.expires_at, :secrets, :operators, :workers)
    WHERE {TABLE}.expires_at <= clock_timestamp() AND {TABLE}.fleet_id = :fleet_id
    RETURNING term"""
_EXTEND = f"""
    UPDATE {TABLE} SET expires_at = clock_timestamp() + make_interval(secs => :seconds)
    WHERE term = :term RETURNING term"""
_EVICT = f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity, {TABLE}
    WHERE application_name = term AND usename = current_user AND expires_at <= clock_timestamp()"""
# Returns no row in a read-only transaction. The lock blocks a new leader until the commit completes.
_FENCE = text(f"SELECT term FROM {TABLE} WHERE pg_current_xact_id_if_assigned() IS NOT NULL FOR SHARE")


@dataclass(frozen=True, slots=True)
class LeaseCandidate:
    fleet_id: str
    secrets_digest: str  # of the secrets that all replicas must share
    operator_address: str  # where other replicas reach its listeners
    worker_address: str


@dataclass(frozen=True, slots=True)
class LeaseHolder(LeaseCandidate):
    term: str  # identifies one period of leadership, and is never reused
    is_live: bool


class Lease:
    """Each statement autocommits, so a replica that hangs between two holds no lock."""

    def __init__(self, url: str) -> None:
        engine = create_database_engine(url, response_timeout_s=SHORT_RESPONSE_TIMEOUT_S)
        self._engine = engine.execution_options(isolation_level="AUTOCOMMIT")

    def get_holder(self) -> LeaseHolder | None:
        """Return the latest holder, whose lease may have expired."""
        if not self._execute_statement(_EXISTS):
            self._execute_statement(_CREATE)
        row = self._execute_statement(_READ)
        return LeaseHolder(*row) if row else None

    def try_acquire(self, candidate: LeaseCandidate) -> str | None:
        """Return a new term, or None if the lease is live or belongs to another fleet."""
        self._execute_statement(_EVICT)  # a leader that hung inside a transaction would keep its locks
        term = f"vastfleet {secrets.token_hex(8)}"
        parameters = {
            "term": term,
            "fleet_id": candidate.fleet_id,
            "secrets": candidate.secrets_digest,
            "operators": candidate.operator_address,
            "workers": candidate.worker_address,
        }
        return term if self._execute_statement(_ACQUIRE, parameters) else None

    def renew_term(self, term: str) -> bool:
        """Return False if another term has begun, or the database was replaced."""
        if not self._execute_statement(_EXISTS):
            return False
        return self._execute_statement(_EXTEND, {"term": term, "seconds": LEASE_DURATION_S}) is not None

    def release_term(self, term: str) -> None:
        self._execute_statement(_EXTEND, {"term": term, "seconds": 0.0})

    def get_local_host(self) -> str:
        """Return the local address of the database connection, whose network the other replicas also use."""
        with translate_database_errors(), self._engine.connect() as connection:
            driver: Any = connection.connection.driver_connection
            with socket.socket(fileno=os.dup(driver.fileno())) as database_socket:
                host = "" if database_socket.family == socket.AF_UNIX else str(database_socket.getsockname()[0])
        return socket.gethostname() if host in ("", "127.0.0.1", "::1") else host

    def close(self) -> None:
        self._engine.dispose()

    def _execute_statement(self, statement: str, parameters: dict[str, Any] | None = None) -> Sequence[Any] | None:
        with translate_database_errors(), self._engine.connect() as connection:
            result = connection.execute(text(statement), parameters)
            return result.first() if result.returns_rows else None


def can_commit(connection: Connection, term: str) -> bool:
    """The fencing check. Call it last in a transaction, after any writes."""
    return connection.scalar(_FENCE) in (None, term)
