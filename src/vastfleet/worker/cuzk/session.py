"""The `Prove` calls to one cuzk daemon in relay mode, and the limit on how many it may hold."""

from __future__ import annotations

import threading

from . import calls
from .daemon import CuzkDaemon, CuzkHungError

_MAX_PROOF_DURATION_S = 1800  # three times the duration on the smallest instance with a full pipeline


class ProvingSession:
    """cuzk cannot cancel a job, so a cancelled lease occupies its slot until cuzk finishes the job."""

    def __init__(self, daemon: CuzkDaemon, prove_call: calls.ProveCall) -> None:
        self.daemon = daemon
        self.is_accepting_work = False
        # The PCE's build may or may not have started, so only a new daemon can safely take another proof.
        self.has_failed_warm_up = False
        self._prove_call = prove_call
        self._has_started_proof = False
        self._exceeded_timeout_s: float | None = None
        self._condition = threading.Condition()  # guards the two attributes below
        self._used_slot_count = 0
        self._active_request_ids: set[bytes] = set()

    @property
    def has_free_slot(self) -> bool:
        """Until the daemon has its PCE, it gets exactly one proof."""
        if not self.daemon.has_pce:
            return not self._has_started_proof
        return self._used_slot_count < self.daemon.sizing.pipeline_depth

    def check_health(self) -> None:
        is_waiting_for_pce = self._has_started_proof and not self.daemon.has_pce
        self.daemon.check_health(is_idle=not (self._active_request_ids or is_waiting_for_pce))
        if timeout_s := self._exceeded_timeout_s:  # the progress of other jobs hides a single hung one
            raise CuzkHungError(self.daemon.append_diagnosis(f"cuzk has held one proof for {timeout_s:.0f} s"))

    def acquire_slot(self) -> None:
        with self._condition:
            self._used_slot_count += 1
            self._has_started_proof = True

    def release_slot(self, *, is_completed: bool) -> None:
        with self._condition:
            self._used_slot_count -= 1
            if not (is_completed or self.daemon.has_pce):
                self.has_failed_warm_up = True

    def prove_request(self, request: bytes, timeout_s: float) -> bytes:
        # cuzk keys a job's partitions by request id, and Curio reuses the id on a retry, so duplicates must wait.
        request_id, timeout_s = calls.parse_request_id(request), min(timeout_s, _MAX_PROOF_DURATION_S)
        with self._condition:
            self._condition.wait_for(lambda: request_id not in self._active_request_ids)
            self._active_request_ids.add(request_id)
        try:
            response = self._prove_call(request, timeout_s)
        except calls.CuzkTimeoutError:
            if timeout_s >= self.daemon.stall_timeout_s:
                self._exceeded_timeout_s = timeout_s
            raise
        finally:
            with self._condition:
                self._active_request_ids.discard(request_id)
                self._condition.notify_all()
        if calls.is_completed(response):
            self.daemon.classifier.diagnosis = None  # it must not be reported as the cause of a later failure
        else:
            self.daemon.classifier.handle_line(calls.parse_error_message(response))
        return response
