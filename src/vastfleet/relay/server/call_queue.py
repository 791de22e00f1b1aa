"""The open calls and the workers that wait for one, and the granting of leases. ProofScheduler ends the leases."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from vastfleet.common.units import HOUR
from vastfleet.domain.proof import PROOF_KINDS
from vastfleet.domain.quota import WorkSupply
from vastfleet.relay.messages import WorkerInfo
from vastfleet.relay.server import matching
from vastfleet.relay.server.allowance import LeaseAllowance
from vastfleet.relay.server.calls import Call, Lease, PendingLeaseRequest, SnapResult

SUPPLY_SAMPLE_SIZE = 10  # of each kind's waiting calls


class CallQueue:
    def __init__(self, generate_id: Callable[[], str]) -> None:
        self.generate_id = generate_id
        self.calls: dict[str, Call] = {}
        self.leases: dict[str, Lease] = {}
        self.pending_requests: list[PendingLeaseRequest] = []
        self.workers: dict[str, WorkerInfo] = {}
        self.deadlines: dict[str, float] = {}
        self._allowances: defaultdict[str, LeaseAllowance] = defaultdict(LeaseAllowance)  # by launch id
        self._max_wait = 4 * HOUR
        self._blocks_snaps = True
        self._start_verification: Callable[[SnapResult], None] | None = None

    @property
    def active_calls(self) -> list[Call]:
        """The unanswered calls that can be proved. An unread call is excluded, since it may be rejected."""
        return [
            call for call in self.calls.values() if call.job and not call.is_answered and not self._is_blocked(call)
        ]

    @property
    def waiting_calls(self) -> list[Call]:
        return [call for call in self.active_calls if not call.lease and not call.is_verifying]

    @property
    def blocked_calls(self) -> list[Call]:
        return [call for call in self.calls.values() if self._is_blocked(call)]

    @property
    def accepting_workers(self) -> list[WorkerInfo]:
        return [worker for worker in self.workers.values() if worker.is_accepting]

    @property
    def lease_counts(self) -> Counter[str]:
        return Counter(lease.worker.launch_id for lease in self.leases.values())

    def request_lease(self, request: PendingLeaseRequest, worker: WorkerInfo, now: float) -> None:
        self._update_workers(self.workers | {worker.launch_id: worker})
        self.pending_requests.append(request)
        self._assign_calls(now)

    def cancel_request(self, request: PendingLeaseRequest) -> None:
        if request in self.pending_requests:
            self.pending_requests.remove(request)

    def _is_blocked(self, call: Call) -> bool:
        return self._blocks_snaps and call.job is not None and call.job.kind == "snap"

    def _update_workers(self, workers: dict[str, WorkerInfo]) -> None:
        """A pending request is for the kind that its worker had, so it ends if the kind changes."""
        previous, self.workers = self.workers, workers
        for request in list(self.pending_requests):
            worker = workers.get(request.launch_id)
            if not worker or not worker.is_accepting or worker.proof_kind != previous[request.launch_id].proof_kind:
                self.cancel_request(request)
                request.resolve(None)

    def _compute_supplies(self, now: float) -> dict[str, WorkSupply]:
        """Return the work that each worker holds or could lease, whether or not it asks for any."""
        counts, waiting, supplies = self.lease_counts, self.waiting_calls, {}
        # Backoff keeps a call from a machine that abandoned it, which must not suspend that machine's quota.
        abandoning_ids = {key for call in waiting for key in set(call.tried_machine_ids) - call.failed_machine_ids}
        for launch_id, worker in self.workers.items():
            is_backed_off = worker.machine_id in abandoning_ids or self._allowances[launch_id].is_suspended(worker)
            if counts[launch_id] >= matching.compute_depth(worker):
                supplies[launch_id] = WorkSupply.FULL
            elif counts[launch_id] or is_backed_off:
                supplies[launch_id] = WorkSupply.PARTIAL
        for kind in PROOF_KINDS:
            calls = (call for call in waiting if call.job and call.job.kind == kind)
            for call in heapq.nsmallest(SUPPLY_SAMPLE_SIZE, calls, key=lambda call: call.queued_at):
                supplies |= {
                    each.launch_id: WorkSupply.FULL for each in self._select_candidates(call, self.workers, now)
                }
        return supplies

    def _compute_due_time(self, call: Call) -> float:
        return min(call.opened_at + self._max_wait, call.compute_deadline(self.deadlines))

    def _assign_calls(self, now: float) -> None:
        if not (ready := self._get_ready_workers(now)):
            return
        for call in sorted(self.waiting_calls, key=lambda call: (call.is_expiring(now), self._compute_due_time(call))):
            if worker := matching.select_fastest(self._select_candidates(call, ready, now), self.lease_counts):
                self._grant_lease(call, worker, now)
                if not (ready := self._get_ready_workers(now)):
                    return
        if not any(call.job is None for call in self.calls.values()):
            for worker in sorted(ready.values(), key=lambda worker: -worker.rate):
                self._move_lease_to(worker, now)

    def _move_lease_to(self, worker: WorkerInfo, now: float) -> None:
        counts = self.lease_counts
        if counts[worker.launch_id]:
            return
        for lease in matching.select_movable_leases(self.leases.values(), counts, worker):
            if self._select_candidates(lease.call, {worker.launch_id: worker}, now):
                self._remove_lease(lease)
                lease.call.was_moved = True
                self._grant_lease(lease.call, worker, now)
                return

    def _get_ready_workers(self, now: float) -> dict[str, WorkerInfo]:
        counts, requesting_ids = self.lease_counts, {request.launch_id for request in self.pending_requests}
        return {
            worker.launch_id: worker
            for worker in self.accepting_workers
            if worker.launch_id in requesting_ids
            and self._allowances[worker.launch_id].can_lease(worker, counts[worker.launch_id], now)
        }

    def _select_candidates(self, call: Call, ready: dict[str, WorkerInfo], now: float) -> Sequence[WorkerInfo]:
        due_at, verifies_snaps = self._compute_due_time(call), self._start_verification is not None
        preferred = matching.select_eligible(call, self.accepting_workers, due_at, now, verifies_snaps=verifies_snaps)
        preferred = matching.reserve_for_owned(call, preferred, self.lease_counts, now)
        return [worker for worker in preferred if worker.launch_id in ready]

    def _grant_lease(self, call: Call, worker: WorkerInfo, now: float) -> None:
        assert call.job is not None
        call.lease = lease = Lease(
            id=self.generate_id(),
            call=call,
            job=call.job,
            worker=worker,
            granted_at=now,
            expires_at=now + matching.compute_lease_timeout(worker),
            renewed_at=now,
        )
        self.leases[lease.id] = lease
        request = next(request for request in self.pending_requests if request.launch_id == worker.launch_id)
        self.pending_requests.remove(request)
        request.resolve(lease)

    def _remove_lease(self, lease: Lease) -> None:
        del self.leases[lease.id]
        lease.call.lease = None
