"""The relay process without its sockets and spool. The manager calls it as it would call its client."""

import itertools
from pathlib import Path
from typing import override

import httpx2

from vastfleet.common.clock import Clock
from vastfleet.common.errors import UnavailableError
from vastfleet.config.settings import Settings
from vastfleet.domain.demand import DemandReading, DemandUnknownError
from vastfleet.domain.proof import ProofKind
from vastfleet.relay.client import RelayClient
from vastfleet.relay.curio_layer import compute_max_pending, compute_prove_timeout
from vastfleet.relay.messages import SyncRequest, SyncResponse, WorkerInfo
from vastfleet.relay.server.calls import Lease, PendingLeaseRequest, SnapResult
from vastfleet.relay.server.demand_monitor import DemandMonitor
from vastfleet.relay.server.journal_store import JournalStore
from vastfleet.relay.server.protobuf import PROOF_BYTES
from vastfleet.relay.server.scheduler import ProofScheduler


def build_valid_proof(kind: ProofKind) -> bytes:
    return b"\x01" * PROOF_BYTES[kind]


class SimRelay(RelayClient):
    def __init__(self, settings: Settings, clock: Clock) -> None:
        self._settings, self._clock = settings, clock
        self._ids = map(str, itertools.count(1))
        # One sync per second would dominate the run time.
        self.sync_interval_s = settings.timeouts.heartbeat_interval
        self._journal_store = JournalStore(Path(":memory:"))
        self.start()

    def start(self) -> None:
        self.scheduler = ProofScheduler(lambda: next(self._ids), self._journal_store)
        pending_limit, prove_timeout = compute_max_pending(self._settings), compute_prove_timeout(self._settings)
        self.monitor = DemandMonitor(self.scheduler, [pending_limit], prove_timeout, is_only_source=True)
        self.scheduler.unblock_snaps(self._start_verification, self._clock.now())
        self.is_up = True

    @override
    async def read_demand(self) -> DemandReading:
        if not self.is_up:
            raise DemandUnknownError("the relay does not respond")
        return self.monitor.build_reading(self._clock.now())

    @override
    async def sync_state(self, request: SyncRequest) -> SyncResponse:
        response = self._get_scheduler().sync_state(request, self._clock.now())
        self.monitor.take_sample(self._clock.now(), spool_is_full=False)
        return response

    @override
    async def acquire_lease(self, worker: WorkerInfo, wait_s: float, *, is_encoded: bool) -> httpx2.Response:
        scheduler, resolved = self._get_scheduler(), self._clock.create_wake_event()
        leases: list[Lease | None] = []

        def resolve_request(lease: Lease | None) -> None:
            leases.append(lease)
            resolved.set()

        request = PendingLeaseRequest(worker.launch_id, resolve_request)
        scheduler.request_lease(request, worker, self._clock.now())
        await resolved.wait(wait_s)
        scheduler.cancel_request(request)
        if self._get_scheduler() is scheduler and leases and leases[0]:
            return httpx2.Response(200, headers={"x-lease": leases[0].id})
        return httpx2.Response(204)

    @override
    async def renew_leases(self, launch_id: str, lease_ids: list[str]) -> list[str]:
        return self._get_scheduler().renew_leases(launch_id, lease_ids, self._clock.now())

    @override
    async def submit_result(self, launch_id: str, lease_id: str, body: bytes) -> None:
        self._get_scheduler().submit_result(launch_id, lease_id, body, self._clock.now())

    @override
    async def release_lease(self, launch_id: str, lease_id: str) -> None:
        self._get_scheduler().release_lease(launch_id, lease_id, self._clock.now())

    @override
    async def aclose(self) -> None:
        pass

    def _get_scheduler(self) -> ProofScheduler:
        if not self.is_up:
            raise UnavailableError("the relay does not respond")
        return self.scheduler

    def _start_verification(self, result: SnapResult) -> None:
        scheduler, is_valid = self.scheduler, result.proof == build_valid_proof("snap")

        async def verify_snap() -> None:
            scheduler.finish_verification(result, self._clock.now(), is_valid=is_valid)

        self._clock.create_task(verify_snap())
