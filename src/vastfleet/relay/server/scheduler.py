"""Opens and answers calls, and ends their leases. There is no I/O, and time is passed in.

A call has at most one lease, only that lease's worker can answer it, and it is answered at most once.
"""

from collections import OrderedDict
from collections.abc import Callable, Collection
from dataclasses import replace

from vastfleet.common.errors import VastfleetError
from vastfleet.common.units import MINUTE
from vastfleet.domain.proof import INVALID_PROOF
from vastfleet.relay.messages import SyncRequest, SyncResponse
from vastfleet.relay.server import matching, protobuf
from vastfleet.relay.server.call_queue import CallQueue
from vastfleet.relay.server.calls import Call, Lease, SnapResult
from vastfleet.relay.server.journal import NO_RESPONSE, Journal, insert_bounded
from vastfleet.relay.server.journal_store import JournalStore

MAX_SYNC_DELAY = 4.0  # a sync that is later means that the manager was down
RENEWAL_TIMEOUT = 30.0  # three renewals that omit a lease
MAX_BACKOFF = 5 * MINUTE
PENALTY_DURATION = 10 * MINUTE  # for which a wasted lease or a rejection reduces a worker's allowance
MAX_FAILED_MACHINES = 4
MAX_CALL_FAILURES = 6


class LeaseLostError(VastfleetError):
    def __init__(self) -> None:
        super().__init__("this instance does not hold the lease; discard the job")


class ProofScheduler(CallQueue):
    def __init__(self, generate_id: Callable[[], str], store: JournalStore | None = None) -> None:
        super().__init__(generate_id)
        self.journal = Journal(generate_id(), store)
        self._heartbeat_timeout_s = 3 * MINUTE
        self._confirmation_delay = MINUTE
        self._synced_at = 0.0
        self._ended_leases: OrderedDict[str, str] = OrderedDict()  # lease id to launch id, to ignore repeats

    # Calls from Curio

    def open_call(self, call: Call) -> None:
        self.calls[call.id] = call

    def enqueue_call(self, call: Call, job: protobuf.Job, now: float) -> None:
        call.job, call.queued_at = job, now
        if previous := self.journal.reject_previous_proof(job):
            call.tried_machine_ids.append(previous.machine_id)
            call.retry_at = now + MINUTE
            self._allowances[previous.launch_id].rejected.append(now + PENALTY_DURATION)
        self._assign_calls(now)

    def close_call(self, call: Call, now: float, *, was_received: bool) -> None:
        del self.calls[call.id]
        if call.lease:
            self._remove_lease(call.lease)
            self._assign_calls(now)
        if was_received:
            self.record_delivery(call)
        elif call.job and call.is_recorded:
            self.journal.forget_delivery(call.job)

    def record_delivery(self, call: Call) -> None:
        """Call this before the response is sent, so that Curio holds no proof that the journal lacks."""
        if call.job and call.proof and not call.is_recorded:
            call.is_recorded = True
            is_verified = call.job.kind == "snap" and self._start_verification is not None
            self.journal.record_delivery(call.job, call.proof, call.failures, is_verified=is_verified)

    # Requests from workers

    def finish_download(self, lease: Lease, now: float, *, is_complete: bool) -> None:
        lease.is_sending = False
        lease.renewed_at = now
        lease.expires_at = now + matching.compute_lease_timeout(lease.worker)  # our uplink may have been slow
        if not is_complete and lease.id in self.leases:
            self._revoke_lease(lease, now)

    def renew_leases(self, launch_id: str, lease_ids: Collection[str], now: float) -> list[str]:
        """Return those of `lease_ids` that the worker no longer holds."""
        held = {lease.id: lease for lease in self.leases.values() if lease.worker.launch_id == launch_id}
        for lease in held.values():
            if lease.id in lease_ids:
                lease.renewed_at = now
            elif not lease.is_sending and now - lease.renewed_at > min(RENEWAL_TIMEOUT, self._heartbeat_timeout_s):
                self._revoke_lease(lease, now)
        return [lease_id for lease_id in lease_ids if lease_id not in held]

    def submit_result(self, launch_id: str, lease_id: str, response: bytes, now: float) -> None:
        if lease := self._end_lease(launch_id, lease_id):
            self._remove_lease(lease)
            if error := protobuf.find_response_error(response, lease.job):
                self._record_failure(lease, error, now)
                return
            proof, expected_size = protobuf.parse_proof(response), protobuf.PROOF_BYTES[lease.job.kind]
            if lease.job.kind == "snap" and self._start_verification:
                lease.call.is_verifying = True
                self._start_verification(SnapResult(lease, proof))
                self._assign_calls(now)
            elif len(proof) != expected_size:
                self._record_failure(lease, f"the proof has {len(proof)} bytes, expected {expected_size}", now)
            else:
                self._allowances[launch_id].unconfirmed.append(now + self._confirmation_delay)
                self._deliver_proof(lease, response, now)

    def release_lease(self, launch_id: str, lease_id: str, now: float) -> None:
        """Return a lease after cuzk did not respond, as in a restart. Only repeated releases count against a worker."""
        if lease := self._end_lease(launch_id, lease_id):
            self._remove_lease(lease)
            self.journal.record_release(launch_id, lease.granted_at, now)
            self._retry_or_fail(lease, NO_RESPONSE, now)

    # Snap verification

    def unblock_snaps(self, start_verification: Callable[[SnapResult], None] | None, now: float) -> None:
        """`start_verification` must lead to `finish_verification`. If it is None, only a proof's length is checked."""
        self._blocks_snaps, self._start_verification = False, start_verification
        self._assign_calls(now)

    def finish_verification(self, result: SnapResult, now: float, *, is_valid: bool) -> None:
        """The lease ended with its result, so it cannot have expired or moved. Curio may have cancelled the call."""
        lease = result.lease
        lease.call.is_verifying = False
        if lease.call.id not in self.calls:
            return
        if is_valid:
            self._deliver_proof(lease, protobuf.encode_proof(lease.job, result.proof), now)
        else:
            self.journal.record_invalid_proof(lease.worker.machine_id, now)
            self._record_failure(lease, INVALID_PROOF, now)

    # Sync with the manager

    def sync_state(self, sync: SyncRequest, now: float) -> SyncResponse:
        """Leases expire only here, so none expires while the manager is down and workers cannot renew."""
        gap, self._synced_at = now - self._synced_at, now
        self._update_workers({worker.launch_id: worker for worker in sync.workers})
        self._max_wait, self._heartbeat_timeout_s = sync.max_wait, sync.heartbeat_timeout_s
        self.deadlines, self._confirmation_delay = sync.deadlines, sync.confirmation_delay
        for launch_id in self._allowances.keys() - self.workers.keys():
            del self._allowances[launch_id]
        for allowance in self._allowances.values():
            allowance.expire_entries(now, self._confirmation_delay, PENALTY_DURATION)
        for lease in list(self.leases.values()):
            if gap > sync.interval_s + MAX_SYNC_DELAY:
                lease.renewed_at = now
                lease.expires_at = max(lease.expires_at, now + self._heartbeat_timeout_s)
            if lease.id in self.leases:  # expiring an earlier lease may have moved this one
                self._check_expiry(lease, now)
        self._assign_calls(now)
        request_ids = [call.job.request_id for call in self.calls.values() if call.job]
        response = self.journal.build_response(sync.stored_cursor, set(self.workers), now)
        return replace(response, request_ids=request_ids, supplies=self._compute_supplies(now))

    def _check_expiry(self, lease: Lease, now: float) -> None:
        is_unresponsive = not lease.is_sending and now - lease.renewed_at > self._heartbeat_timeout_s
        is_download_late = lease.is_sending and now > lease.expires_at
        if lease.worker.launch_id not in self.workers or is_unresponsive or is_download_late:
            self._revoke_lease(lease, now)
        elif now > lease.expires_at:
            self._remove_lease(lease)
            self._record_failure(lease, "the lease timed out", now)

    # Ending a lease

    def _end_lease(self, launch_id: str, lease_id: str) -> Lease | None:
        """Return None if this worker has already ended the lease."""
        if self._ended_leases.get(lease_id) == launch_id:
            return None
        lease = self.leases.get(lease_id)
        if lease is None or lease.worker.launch_id != launch_id:
            raise LeaseLostError
        insert_bounded(self._ended_leases, lease_id, launch_id)
        return lease

    def _revoke_lease(self, lease: Lease, now: float) -> None:
        self._remove_lease(lease)
        self._allowances[lease.worker.launch_id].wasted.append(now + PENALTY_DURATION)
        self._requeue_call(lease, now)

    def _requeue_call(self, lease: Lease, now: float) -> None:
        call = lease.call
        call.queued_at = now
        call.retry_at = now + min(MAX_BACKOFF, 2 * 3 ** len(call.tried_machine_ids))
        call.tried_machine_ids.append(lease.worker.machine_id)
        self._assign_calls(now)

    def _record_failure(self, lease: Lease, reason: str, now: float) -> None:
        failure = lease.build_proof(now, "failed", reason)
        lease.call.failures.append(failure)
        self.journal.record_failure(failure)
        self._retry_or_fail(lease, reason, now)

    def _retry_or_fail(self, lease: Lease, reason: str, now: float) -> None:
        """A failure returned to Curio uses a task attempt, so it is returned only if the request itself is at fault."""
        call = lease.call
        self._allowances[lease.worker.launch_id].wasted.append(now + PENALTY_DURATION)
        call.failed_machine_ids.add(lease.worker.machine_id)
        fails_only_this_call = self.journal.count_consecutive_failures(lease.worker.launch_id) == 1
        fails_repeatedly = fails_only_this_call and len(call.failures) >= MAX_CALL_FAILURES
        if fails_repeatedly or len(call.failed_machine_ids) >= MAX_FAILED_MACHINES:
            message = f"no instance could compute the proof; last error: {reason}"
            self._answer_call(call, protobuf.encode_failure(lease.job, message))
            self._assign_calls(now)
        else:
            self._requeue_call(lease, now)

    def _deliver_proof(self, lease: Lease, response: bytes, now: float) -> None:
        lease.call.proof = lease.build_proof(now, "delivered")
        self._answer_call(lease.call, response)
        self._assign_calls(now)

    def _answer_call(self, call: Call, response: bytes) -> None:
        call.is_answered = True
        call.send_response(response)
