"""The relay mode: lease requests from the manager, prove them with the local cuzk, and post the results."""

from __future__ import annotations

import importlib.util
import threading
import time
from functools import partial

from .cuzk import calls
from .cuzk.prover import Prover
from .cuzk.session import ProvingSession
from .input_upload import upload_input
from .leases import Lease, LeaseClient
from .workload import (
    POLL_INTERVAL_S,
    Attempt,
    PermanentStepError,
    StepFailedError,
    WorkloadContext,
    WorkloadStatus,
    start_thread,
)

_MAX_CONSECUTIVE_FAILURES = 3
_MAX_RENEWAL_INTERVAL_S = 10
_LEASE_RETRY_DELAY_S = 0.5


class RelayWorkload:
    """The lease and renewal threads outlive each attempt, so that a drain need not wait for a long poll to end."""

    def __init__(self, context: WorkloadContext) -> None:
        self._context = context
        self._prover = Prover(context)
        self._leases = LeaseClient(context)
        self._session: ProvingSession | None = None  # set while cuzk is running and can take a proof
        self._ready_kind: str | None = None
        self._renewal_interval_s: float | None = None
        self._lock = threading.Lock()  # guards the two counts
        self._proof_count = self._failure_count = 0

    def prepare_instance(self, attempt: Attempt) -> None:
        if not importlib.util.find_spec("grpc"):
            raise PermanentStepError("grpcio is not installed for the image's Python")
        self._prover.prepare_instance(attempt)

    def run_benchmark(self, attempt: Attempt) -> float:
        return self._prover.run_benchmark(attempt)

    def run_job(self, attempt: Attempt) -> None:
        if self._renewal_interval_s is None:
            start_thread(self._run_lease_loop)
            start_thread(self._run_renewal_loop)
            if self._context.job.get("upload_input"):
                start_thread(partial(upload_input, self._context))
        self._renewal_interval_s = min(attempt.config.heartbeat_interval_s, _MAX_RENEWAL_INTERVAL_S)
        self._failure_count = 0
        try:
            while not attempt.is_ending:
                self._run_daemon(attempt, attempt.proof_kind)
        finally:
            while self._leases.held_ids and not attempt.is_stopped:  # finished proofs are submitted after cuzk exits
                time.sleep(POLL_INTERVAL_S)
            self._leases.held_ids.clear()

    def get_status(self) -> WorkloadStatus:
        prover, is_busy, is_ready = self._prover, bool(self._leases.held_ids), self._session is not None
        return WorkloadStatus(
            is_busy, self._proof_count, prover.params.progress, prover.engine_status, is_ready, self._ready_kind
        )

    def _run_daemon(self, attempt: Attempt, proof_kind: str) -> None:
        """Closing the channel cancels the open calls, which hands their leases back to the manager."""
        with self._prover.run_daemon(attempt, proof_kind) as daemon, calls.open_channel(daemon.address) as prove_call:
            self._run_session(attempt, ProvingSession(daemon, prove_call))

    def _run_session(self, attempt: Attempt, session: ProvingSession) -> None:
        """Return once the held leases have ended after a drain, a change of kind or a failed first proof."""
        daemon, is_failing = session.daemon, False
        self._session = session
        try:
            while not attempt.is_stopped:
                session.check_health()
                self._ready_kind = daemon.proof_kind if daemon.proof_kind == attempt.proof_kind else None
                is_failing = is_failing or self._failure_count >= _MAX_CONSECUTIVE_FAILURES
                is_ending = is_failing or attempt.is_draining or session.has_failed_warm_up or not self._ready_kind
                session.is_accepting_work = not is_ending
                if is_ending and not self._leases.held_ids:
                    break
                time.sleep(POLL_INTERVAL_S)
        finally:
            self._session, self._ready_kind, session.is_accepting_work = None, None, False
        if is_failing or session.has_failed_warm_up:
            daemon.check_health_after_failed_call(attempt)
        if is_failing:
            raise StepFailedError(daemon.append_diagnosis(f"{_MAX_CONSECUTIVE_FAILURES} consecutive proofs failed"))

    def _run_lease_loop(self) -> None:
        """Download one request at a time, so that the first is being proved while the second downloads."""
        while True:
            session, is_failing = self._session, self._failure_count >= _MAX_CONSECUTIVE_FAILURES
            if is_failing or not (session and session.is_accepting_work and session.has_free_slot):
                time.sleep(POLL_INTERVAL_S)
            elif lease_and_request := self._leases.acquire_lease(session.daemon.proof_kind):
                self._start_proof(*lease_and_request)
            else:
                time.sleep(_LEASE_RETRY_DELAY_S)

    def _start_proof(self, lease: Lease, request: bytes) -> None:
        """The daemon may have been replaced during the long poll."""
        session, proof_kind = self._session, calls.parse_proof_kind(request)
        if session is None or session.daemon.proof_kind != proof_kind:
            self._leases.fail_lease(lease, f"cuzk is not running for the proof kind {proof_kind}")
        else:
            session.acquire_slot()
            start_thread(partial(self._process_lease, session, lease, request))

    def _process_lease(self, session: ProvingSession, lease: Lease, request: bytes) -> None:
        is_completed = False
        try:
            response = session.prove_request(request, lease.remaining_s)
            is_completed = calls.is_completed(response)
            self._update_failure_count(has_failed=not is_completed)
            if self._leases.submit_result(lease, response) and is_completed:
                with self._lock:
                    self._proof_count += 1
        except calls.CuzkUnavailableError as error:
            if lease.id in self._leases.held_ids:
                self._update_failure_count(has_failed=True)
            self._leases.fail_lease(lease, str(error))
        finally:
            session.release_slot(is_completed=is_completed)
            self._leases.held_ids.discard(lease.id)

    def _update_failure_count(self, *, has_failed: bool) -> None:
        with self._lock:
            self._failure_count = self._failure_count + 1 if has_failed else 0

    def _run_renewal_loop(self) -> None:
        while True:
            started_at = time.monotonic()
            if self._session or self._leases.held_ids:
                self._leases.renew_leases()
            time.sleep(max(0, started_at + (self._renewal_interval_s or POLL_INTERVAL_S) - time.monotonic()))
