"""The manager's side of the relay: tells it which workers may take proofs, and records the results that it reports."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import httpx2

from vastfleet.common.errors import UnavailableError
from vastfleet.common.text import to_single_line
from vastfleet.common.units import MINUTE
from vastfleet.control.services.owned_hosts import OwnedHostService
from vastfleet.control.services.proofs import ProofService
from vastfleet.control.services.workers import WorkerService
from vastfleet.control.state import FleetState
from vastfleet.domain.alerts import AlertCondition
from vastfleet.domain.instance import WORKING_STATES, Instance, InstanceState
from vastfleet.domain.owned_host import HostState, OwnedHost, is_host_id
from vastfleet.domain.proof import ProofKind
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.relay.client import RelayClient
from vastfleet.relay.messages import SyncRequest, SyncResponse, WorkerInfo
from vastfleet.relay.server.scheduler import LeaseLostError
from vastfleet.store.engines import StoreUnavailableError
from vastfleet.store.repositories.proofs import ProofRepository

log = logging.getLogger(__name__)

PROVEN_REFRESH_INTERVAL = MINUTE
PROVEN_QUERY_TIMEOUT_S = 2.0  # the relay waits for its next sync meanwhile


@dataclass(frozen=True)
class RelayAdapter:
    client: RelayClient
    # From Curio's database, by request id: each deal's deadline, and why each Snap submission failed.
    get_deadlines: Callable[[], Mapping[str, float]] = dict
    get_failed_snaps: Callable[[], Mapping[str, str]] = dict
    sync_interval_s: float = 1.0


class Dispatcher:
    def __init__(
        self,
        state: FleetState,
        workers: WorkerService,
        hosts: OwnedHostService,
        proofs: ProofService,
        relay: RelayAdapter,
    ) -> None:
        self._state = state
        self._workers = workers
        self._hosts = hosts
        self._proof_service = proofs
        self._relay = relay.client
        self._get_deadlines = relay.get_deadlines
        self._get_failed_snaps = relay.get_failed_snaps
        self._sync_interval_s = relay.sync_interval_s
        self._repository = ProofRepository(state.store.database)
        self._proven_machine_ids: set[int] = set()
        self._any_kind_ids: set[str] = set()  # launch ids
        self._next_refresh_at = 0.0
        self._stored_response = SyncResponse(run_id="")
        self._error: str | None = None

    async def run_once(self) -> None:
        state = self._state
        account = state.account
        if account.is_ledger_incomplete and account.listed_at is None and not account.listing_error:
            await state.clock.sleep(self._sync_interval_s)  # a sync would revoke the leases of the lost records
            return
        self._any_kind_ids &= state.instances.keys()
        with contextlib.suppress(StoreUnavailableError):  # the relay needs the list of workers during an outage too
            self._proof_service.flag_failed_snaps(self._get_failed_snaps())
            if state.clock.now() >= self._next_refresh_at:
                await self._refresh_proven_machines()
        try:
            response = await self._relay.sync_state(self._build_sync_request(state.take_snapshot()))
        except UnavailableError as error:
            self._error = str(error)
        else:
            self._error = None
            self._proof_service.record_proofs(response.proofs)
            if self._stored_response.run_id not in ("", response.run_id):
                self._workers.meter.record_relay_restart()
            self._stored_response = response
            self._workers.meter.record_relay_supplies(response.supplies, self._sync_interval_s)
            for launch_id, reason in response.failing_workers.items():
                if response.is_outdated and (instance := state.instances.get(launch_id)) and instance.proof_kind:
                    continue  # that relay counts each lease of the other kind as a failure
                self._proof_service.destroy_faulty_instance(launch_id, f"it fails every proof; the last: {reason}")
            for launch_id, reason in response.suspect_workers.items():
                message = f"it keeps failing proofs that no other machine has computed; the last: {reason}"
                self._proof_service.destroy_faulty_instance(launch_id, message, penalize=False)
        await state.clock.sleep(self._sync_interval_s)

    async def _refresh_proven_machines(self) -> None:
        database, now = self._state.store.database, self._state.clock.now()
        database.require_available()
        machine_ids = {instance.offer.machine_id for instance in self._state.instances.values()}
        self._next_refresh_at = now + PROVEN_REFRESH_INTERVAL
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(PROVEN_QUERY_TIMEOUT_S):
                query = self._repository.get_proven_machine_ids
                self._proven_machine_ids = await database.run_slow_query(query, machine_ids, now)

    async def acquire_lease(
        self, launch_id: str, proof_kind: ProofKind | None, wait_s: float, *, is_encoded: bool
    ) -> httpx2.Response | None:
        """Return the relay's response, whose unread body is the proof request, or None if there is no work."""
        is_rented = isinstance(self._require_live_worker(launch_id), Instance)
        if is_rented:
            self._workers.infer_running(launch_id)
        if is_rented and proof_kind is None:
            # As in the protocol of release 0.1.0, it proves both kinds, and never reports the end of a change.
            self._any_kind_ids.add(launch_id)
            self._workers.finish_kind_change(launch_id)
        if not (worker := self._find_accepting_worker(launch_id, proof_kind)):
            return None
        with _hide_relay_errors():
            response = await self._relay.acquire_lease(worker, wait_s, is_encoded=is_encoded)
        if response.status_code == 200 and self._find_accepting_worker(launch_id, proof_kind):
            return response
        if response.status_code == 200:  # the instance left `running` or changed kind during the wait
            with contextlib.suppress(LeaseLostError, UnavailableError):
                await self._relay.release_lease(launch_id, response.headers["x-lease"])
        await response.aclose()
        return None

    async def renew_leases(self, launch_id: str, lease_ids: list[str]) -> list[str]:
        worker = self._require_live_worker(launch_id)
        if isinstance(worker, Instance) and not _can_hold_leases(worker, self._state.up_since):
            return lease_ids
        with _hide_relay_errors():
            return await self._relay.renew_leases(launch_id, lease_ids)

    async def submit_result(self, launch_id: str, lease_id: str, result: bytes) -> None:
        if self._get_worker(launch_id).state is InstanceState.KILLED:
            raise LeaseLostError
        with _hide_relay_errors():
            await self._relay.submit_result(launch_id, lease_id, result)

    async def release_lease(self, launch_id: str, lease_id: str, reason: str) -> None:
        worker = self._get_worker(launch_id)
        with contextlib.suppress(LeaseLostError), _hide_relay_errors():
            await self._relay.release_lease(launch_id, lease_id)
            log.info("%s released its lease on a proof: %s", worker.name, to_single_line(reason))

    def _get_worker(self, launch_id: str) -> Instance | OwnedHost:
        return self._hosts.get_host(launch_id) if is_host_id(launch_id) else self._workers.get_instance(launch_id)

    def _require_live_worker(self, launch_id: str) -> Instance | OwnedHost:
        return self._get_worker(launch_id) if is_host_id(launch_id) else self._workers.get_billing_instance(launch_id)

    def _find_accepting_worker(self, launch_id: str, proof_kind: ProofKind | None) -> WorkerInfo | None:
        if host := self._state.owned_hosts.get(launch_id):
            can_lease = host.state is HostState.READY and self._state.clock.now() >= host.suspended_until
            can_lease &= proof_kind == host.proof_kind and self._hosts.get_command(host) == "run"
            return _build_host_info(host) if can_lease else None
        instance = self._state.instances.get(launch_id)
        return self._build_worker_info(instance) if instance and _can_lease(instance, proof_kind) else None

    def _build_sync_request(self, snapshot: FleetSnapshot) -> SyncRequest:
        deadlines, stored = self._get_deadlines(), self._stored_response
        working = (each for each in snapshot.instances.values() if _can_hold_leases(each, snapshot.up_since))
        workers = [self._build_worker_info(each) for each in working if each.launch_id not in snapshot.dead_ids]
        hosts = (host for host in snapshot.owned_hosts.values() if snapshot.now >= host.suspended_until)
        delay = snapshot.settings.relay.confirmation_delay
        return SyncRequest(
            workers=workers + [_build_host_info(host) for host in hosts if host.is_connected],
            max_wait=snapshot.settings.demand.max_wait,
            heartbeat_timeout_s=snapshot.settings.timeouts.heartbeat,
            deadlines={request_id: due for request_id in stored.request_ids if (due := deadlines.get(request_id))},
            stored_cursor=(stored.run_id, stored.last_sequence),
            confirmation_delay=snapshot.settings.timeouts.heartbeat / 3 if delay is None else delay,
            interval_s=self._sync_interval_s,
            now=snapshot.now,
        )

    def _build_worker_info(self, instance: Instance) -> WorkerInfo:
        return WorkerInfo(
            launch_id=instance.launch_id,
            machine_id=instance.offer.machine_id,
            rate=instance.rate,
            is_rate_estimated=not (instance.bench_rate or instance.delivered_rate),
            cost_per_proof=instance.cost_per_proof,
            is_trusted=instance.offer.machine_id in self._proven_machine_ids,
            proof_kind=None if instance.launch_id in self._any_kind_ids else instance.proof_kind,
            is_accepting=instance.state is InstanceState.RUNNING and not instance.is_changing_kind,
        )

    def get_alert_conditions(self, _: FleetSnapshot) -> Iterator[AlertCondition]:
        if self._error:
            yield AlertCondition("relay_down", "critical", f"No proof can reach an instance: {self._error}.")
        elif self._stored_response.is_outdated:
            message = "The relay runs release 0.1.0, which ignores proof kinds and does not verify Snap proofs."
            yield AlertCondition("relay_outdated", "critical", f"{message} Restart `vastfleet relay` on this release.")


def _build_host_info(host: OwnedHost) -> WorkerInfo:
    return WorkerInfo(
        launch_id=host.id,
        machine_id=host.machine_id,
        rate=host.rate,
        cost_per_proof=host.dph / max(host.rate, 1.0),
        is_trusted=True,
        is_owned=True,
        proof_kind=host.proof_kind,
        is_accepting=host.state is HostState.READY,
    )


def _can_hold_leases(instance: Instance, up_since: float) -> bool:
    """An orphan keeps its leases until it is adopted, since cuzk computes those proofs in any case."""
    is_record_old = instance.state is not InstanceState.KILLED and instance.state_since < up_since
    if is_record_old and (instance.last_contact_at < up_since or (instance.heartbeat and instance.heartbeat.busy)):
        return True  # a restored backup may be older than its first lease
    return instance.state in WORKING_STATES or (instance.is_orphan and instance.state is InstanceState.LOADING)


def _can_lease(instance: Instance, proof_kind: ProofKind | None) -> bool:
    """`proof_kind` is the worker's, which lags behind the assigned kind until its cuzk has restarted."""
    return instance.state is InstanceState.RUNNING and proof_kind in (None, instance.proof_kind or "porep")


@contextlib.contextmanager
def _hide_relay_errors() -> Iterator[None]:
    """Replace the error's text, which may reveal internal addresses to an untrusted host."""
    try:
        yield
    except UnavailableError:
        raise UnavailableError("the relay is down; try again") from None
