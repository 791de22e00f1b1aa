"""Leader election: by file lock on SQLite, and by lease on PostgreSQL."""

import asyncio
import contextlib
import hmac
import logging
import math
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from pathlib import Path

from vastfleet.config.directory import ConfigDirectory
from vastfleet.config.identity import FleetIdentity
from vastfleet.config.settings.section import join_address, split_address
from vastfleet.server.ha.database_owner import claim_fleet_database, require_owner, resolve_identity
from vastfleet.server.ha.locks import lock_files
from vastfleet.server.ha.peers import STEP_DOWN_PATH, PeerChannel
from vastfleet.store.database import SchemaTooNewError
from vastfleet.store.database_copy import read_database_owner
from vastfleet.store.engines import StoreUnavailableError
from vastfleet.store.lease import LEASE_DURATION_S, Lease, LeaseCandidate, LeaseHolder
from vastfleet.store.store import Store

log = logging.getLogger(__name__)

RENEW_INTERVAL_S = 1.0
POLL_INTERVAL_S = 0.25


@dataclass
class LeaderTerm:
    """One period of leadership. The controller's in-memory state is valid only within it."""

    store: Store
    identity: FleetIdentity
    name: str = ""  # as in the lease
    valid_until: float = math.inf  # on the monotonic clock

    def mark_ended(self, reason: str) -> None:
        self.store.database.lost_reason = self.store.database.lost_reason or reason

    def is_valid(self) -> bool:
        """During a database outage the lease cannot be checked, so the term lasts until a successor is known."""
        database = self.store.database
        return database.lost_reason is None and (database.failure is not None or time.monotonic() < self.valid_until)

    async def wait_until_ended(self) -> str:
        """Return the reason for which the term ended."""
        while not self.store.database.is_lost():  # noqa: ASYNC110
            await asyncio.sleep(POLL_INTERVAL_S)
        return str(self.store.database.lost_reason)


@contextlib.contextmanager
def open_sqlite_term(config: ConfigDirectory, url: str, file: Path) -> Iterator[LeaderTerm]:
    with lock_files(file, config.identity_file), contextlib.closing(_open_sqlite_store(url, file)) as store:
        identity = resolve_identity(config, read_database_owner(url))
        claim_fleet_database(config, identity, store)
        yield LeaderTerm(store, identity)


def _open_sqlite_store(url: str, file: Path) -> Store:
    try:
        return Store(url, queue_logs=True)
    except SchemaTooNewError:
        raise
    except StoreUnavailableError as error:
        raise StoreUnavailableError(
            f"{error}. Check the disk. If the file is damaged, move {file}* elsewhere, then restore a backup "
            "or start without one: working instances are adopted."
        ) from None


class Election:
    """This process's candidacy for the lease."""

    def __init__(
        self, config: ConfigDirectory, url: str, token: str | None, identity: FleetIdentity | None = None
    ) -> None:
        """`shutdown` passes its `identity`, and no `token`, since it serves no operator API."""
        self._config, self._url, self._lease = config, url, Lease(url)
        holder, server = self._lease.get_holder(), config.settings.server
        identity = identity or resolve_identity(config, holder.fleet_id if holder else read_database_owner(url))
        self.identity, self._previous_holder, self._failed_at = identity, holder, -math.inf
        secrets_digest = hmac.digest(identity.secret.encode(), f"replicas {token}".encode(), "sha256").hex()
        self.candidate = LeaseCandidate(
            identity.fleet_id,
            secrets_digest if token else "",
            operator_address=self._get_advertised_address(server.listen),
            worker_address=self._get_advertised_address(server.worker_listen),
        )

    async def claim_lease(self) -> LeaseHolder | str:
        """Return the leader if there is one, or else the name of the term that this process acquired."""
        try:
            while True:  # repeats if another replica acquires it first
                self._previous_holder = holder = await asyncio.to_thread(self._lease.get_holder)
                # A restored database has no lease yet, and the first fleet to acquire one excludes all others.
                owner = holder.fleet_id if holder else await asyncio.to_thread(read_database_owner, self._url)
                require_owner(self._config, self.identity, owner)
                # After an outage, the leader gets time to renew its lease, since only it has the backlog.
                if holder and (holder.is_live or time.monotonic() - self._failed_at < LEASE_DURATION_S):
                    return holder
                if name := await asyncio.to_thread(self._lease.try_acquire, self.candidate):
                    return name
        except StoreUnavailableError:
            self._failed_at = time.monotonic()
            raise

    @contextlib.asynccontextmanager
    async def open_term(self, name: str) -> AsyncIterator[LeaderTerm]:
        """The event loop renews the lease, so that a blocked loop loses it.

        A database outage does not end the term (rule 12). Only a successor does, through the lease or by a request.
        """
        term: LeaderTerm | None = None
        valid_until = time.monotonic() + LEASE_DURATION_S - RENEW_INTERVAL_S

        async def renew_lease_forever() -> None:
            nonlocal valid_until
            while True:
                started_at = time.monotonic()
                try:
                    if await asyncio.to_thread(self._lease.renew_term, name):
                        valid_until = started_at + LEASE_DURATION_S
                    elif term:
                        term.mark_ended("another replica leads now, or the database was replaced")
                except StoreUnavailableError as error:
                    valid_until = time.monotonic() + LEASE_DURATION_S + RENEW_INTERVAL_S
                    if term:
                        term.store.database.failure = str(error)
                if term:
                    term.valid_until = valid_until
                await asyncio.sleep(RENEW_INTERVAL_S)

        tasks = [asyncio.create_task(renew_lease_forever()), asyncio.create_task(self._end_previous_term())]
        try:
            with contextlib.closing(await asyncio.to_thread(Store, self._url, name, queue_logs=True)) as store:
                await asyncio.to_thread(claim_fleet_database, self._config, self.identity, store)
                yield (term := LeaderTerm(store, self.identity, name, valid_until))
        finally:
            for task in tasks:
                task.cancel()
            with contextlib.suppress(StoreUnavailableError, TimeoutError):  # the lease then expires
                async with asyncio.timeout(RENEW_INTERVAL_S):
                    await asyncio.to_thread(self._lease.release_term, name)

    async def _end_previous_term(self) -> None:
        """The previous leader may still run, unable to reach the database and so to see that it has a successor."""
        if holder := self._previous_holder:
            url, peers = f"http://{holder.operator_address}", PeerChannel(self.identity)
            while await peers.send_request(url, STEP_DOWN_PATH, holder.term.encode()) is None:  # noqa: ASYNC110
                await asyncio.sleep(LEASE_DURATION_S / 2)

    def close(self) -> None:
        self._lease.close()

    def _get_advertised_address(self, address: str) -> str:
        host, port = split_address(address)
        host = self._config.settings.server.replica_host or host
        host = self._lease.get_local_host() if host in ("0.0.0.0", "::") else host
        return join_address(host, port)
