"""`shutdown` when the local `serve` does not respond. It becomes the leader, or asks the replica that is."""

import asyncio
import contextlib
import logging
import sys
import time
from pathlib import Path

from vastfleet.cli.client import ApiClient
from vastfleet.cli.shutdown.local_manager import destroy_all_instances
from vastfleet.cli.shutdown.lost_identity import require_no_named_instances
from vastfleet.cli.shutdown.remote import PAUSED_MESSAGE, POLL_INTERVAL_S, ShutdownProgress, request_shutdown
from vastfleet.common.errors import ConflictError, UnavailableError, VastfleetError
from vastfleet.config.directory import ConfigDirectory, generate_identity
from vastfleet.config.identity import FleetIdentity
from vastfleet.server.ha.database_owner import FleetMismatchError, claim_fleet_database
from vastfleet.server.ha.election import Election
from vastfleet.server.ha.locks import lock_files
from vastfleet.server.process import log_to_stderr
from vastfleet.store.database_copy import read_database_owner
from vastfleet.store.engines import IN_MEMORY, StoreUnavailableError, resolve_database_url
from vastfleet.store.lease import LEASE_DURATION_S
from vastfleet.store.marker import Marker, MarkerFile
from vastfleet.store.store import Store


def shut_down_standalone(config: ConfigDirectory, progress: ShutdownProgress) -> str:
    """Return a message that says whether launches stay paused."""
    log_to_stderr(logging.ERROR)
    url, file = resolve_database_url(config.settings.fleet.database, config.path)
    if identity := config.read_identity():
        return _StandaloneShutdown(config, identity, progress, has_secret=True).destroy_fleet(url, file)
    owner = None
    with contextlib.suppress(StoreUnavailableError):
        owner = read_database_owner(url) if file is None or file.exists() else None
    if owner is None:
        require_no_named_instances(config)
        return "The fleet has never run from here, so there was nothing to pause."
    print(f"{config.identity_file} is missing, so the database's fleet id, {owner}, is used.", file=sys.stderr)
    message = _StandaloneShutdown(config, generate_identity(owner), progress, has_secret=False).destroy_fleet(url, file)
    require_no_named_instances(config)
    config.create_identity(owner)
    return f"{message} {config.identity_file} was written with a new secret."


class _StandaloneShutdown:
    def __init__(
        self, config: ConfigDirectory, identity: FleetIdentity, progress: ShutdownProgress, *, has_secret: bool
    ) -> None:
        """Without the identity's original secret, no worker can be told to drain."""
        self._config, self._identity, self._progress, self._has_secret = config, identity, progress, has_secret
        self._markers = MarkerFile(config.marker_file)

    def destroy_fleet(self, url: str, file: Path | None) -> str:
        can_replicas_launch = file is None
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(lock_files(file, self._config.identity_file, shared=file is None, required=False))
            except ConflictError as error:
                raise ConflictError(f"{error}, and would rent the fleet again. Stop it, then run this again.") from None
            try:
                failure = self._shut_down_sqlite(url) if file else self._shut_down_replicated(url)
            except (StoreUnavailableError, FleetMismatchError) as error:
                can_replicas_launch &= not isinstance(error, FleetMismatchError)
                print(f"Identifying instances by label only: {error}", file=sys.stderr)
                failure = str(error)
                self._shut_down_by_label()
        if failure and can_replicas_launch:
            raise VastfleetError(
                "vast.ai lists no instance of this fleet now, but a replica that reaches the database would rent "
                "the fleet again. Stop every replica, or run this again once the database is available."
            )
        marker = self._markers.load_marker()
        if failure and not (marker and marker.settings.paused):
            return "The pause could not be recorded, so `serve` would rent the fleet again."
        return PAUSED_MESSAGE

    def _shut_down_sqlite(self, url: str) -> str | None:
        with contextlib.closing(Store(url, queue_logs=True)) as store:
            claim_fleet_database(self._config, self._identity, store)
            return asyncio.run(self._destroy_instances(store))

    def _shut_down_by_label(self) -> None:
        previous = self._markers.load_marker() or Marker()
        try:
            asyncio.run(self._destroy_instances(Store(IN_MEMORY)))
        finally:  # the marker must keep describing the fleet's database, not the temporary one
            if current := self._markers.load_marker():
                self._markers.save_marker(previous.model_copy(update={"settings": current.settings}))

    def _shut_down_replicated(self, url: str) -> str | None:
        async def run_term(name: str) -> str | None:
            async with election.open_term(name) as term:
                return await self._destroy_instances(term.store)

        with contextlib.closing(Election(self._config, url, token=None, identity=self._identity)) as election:
            first_failure_at: dict[str, float] = {}  # by term
            while not isinstance(leader := asyncio.run(election.claim_lease()), str):
                try:
                    request_shutdown(ApiClient(self._config, leader.operator_address), self._progress)
                    return None
                except UnavailableError:  # if the leader is dead, its lease will expire
                    now = time.monotonic()
                    if now - first_failure_at.setdefault(leader.term, now) > 2 * LEASE_DURATION_S:
                        message = f"the leader at {leader.operator_address} is unreachable from here"
                        raise ConflictError(f"{message}. Run this on its machine, or stop it.") from None
                self._progress.reset_listing_timeout()
                time.sleep(2 * POLL_INTERVAL_S)
            return asyncio.run(run_term(leader))

    async def _destroy_instances(self, store: Store) -> str | None:
        return await destroy_all_instances(
            self._config, self._identity, store, self._markers, self._progress, can_drain=self._has_secret
        )
