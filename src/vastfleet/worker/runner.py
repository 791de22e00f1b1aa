"""Runs the workload's steps as the manager directs, and retries those that fail."""

from __future__ import annotations

import math
import os
import time
import traceback
from dataclasses import dataclass, replace

from . import limits, step_policy
from .logs import LogShipper
from .state_directory import StateDirectory
from .step_policy import ManagerResponse, StepProgress
from .workload import (
    POLL_INTERVAL_S,
    Attempt,
    PermanentStepError,
    StepFailedError,
    StepInterruptedError,
    Workload,
    start_thread,
)

_MAX_FAILURE_MESSAGE_CHARS = 300


@dataclass(frozen=True)
class ResourceRequirements:
    ram_gb: float
    disk_gb: float


class StepRunner:
    """ManagerClient's thread writes `manager_response` and `is_manager_reachable`, and reads the other attributes."""

    def __init__(
        self,
        workload: Workload,
        requirements: ResourceRequirements,
        state_directory: StateDirectory,
        logs: LogShipper,
        lock_fd: int,
    ) -> None:
        self.workload = workload
        self.manager_response: ManagerResponse | None = None
        self.is_manager_reachable = False
        self.step_progress = state_directory.load_progress()
        self.fatal_error: str | None = None
        self.last_failure: dict[str, str] | None = None  # the latest job restart or failed drain; never cleared
        self._requirements = requirements
        self._state_directory = state_directory
        self._logs = logs
        self._lock_fd = lock_fd
        self._attempt: Attempt | None = None
        self._failure_count = 0
        self._retry_at = 0.0
        self._ready_at = math.inf  # when the latest attempt finished its warm-up, which may take over 10 minutes

    @property
    def is_running(self) -> bool:
        attempt = self._attempt
        return attempt is not None and attempt.step == "run" and self.workload.get_status().is_ready

    @property
    def is_busy(self) -> bool:
        attempt = self._attempt
        if attempt is None or attempt.step != "run":
            return False
        return attempt.is_draining or self.workload.get_status().is_busy

    def run_steps(self) -> None:
        """Return only once `fatal_error` is set."""
        self.fatal_error = self._check_resources()
        while self.fatal_error is None:
            response = self.manager_response
            step = response and step_policy.select_step(response, self.step_progress)
            if response and step and time.monotonic() >= self._retry_at:
                self._attempt_step(step, response)
            else:
                time.sleep(POLL_INTERVAL_S)

    def _check_resources(self) -> str | None:
        # Once prepare has begun, its download occupies the required disk space.
        required_disk_gb = 0 if self.step_progress.has_begun_prepare else self._requirements.disk_gb
        return limits.check_capacity("RAM", limits.read_ram_gb(), self._requirements.ram_gb) or limits.check_capacity(
            "free disk", limits.read_free_disk_gb(self._state_directory.path), required_disk_gb
        )

    def _attempt_step(self, step: str, response: ManagerResponse) -> None:
        self._logs.log_message(f"starting {step}")
        self._save_progress(replace(self.step_progress, has_begun_prepare=True, is_prepared=step != "prepare"))
        self._ready_at, initial_proof_count = math.inf, self.workload.get_status().proof_count
        env = {**os.environ, "VASTFLEET_RUNNER_ID": str(response.config.runner_id)}
        self._attempt = attempt = Attempt(step, response.config, self._logs, env, self._lock_fd, response.proof_kind)
        result = self._supervise_attempt(attempt)
        if attempt.is_ending:
            self._logs.log_message(f"{step} {'was stopped' if attempt.is_stopped else 'has drained'}")
            self._failure_count = 0
        elif isinstance(result, StepProgress):
            self._save_progress(result)
            self._failure_count = 0
        elif isinstance(result, PermanentStepError):
            self.fatal_error = str(result)
        else:
            proof_count = self.workload.get_status().proof_count - initial_proof_count
            self._handle_failure(attempt, str(result), max(0, time.monotonic() - self._ready_at), proof_count)
        self._attempt = None  # last, so that `last_failure` is set before the end of the attempt clears `is_busy`

    def _supervise_attempt(self, attempt: Attempt) -> StepProgress | StepFailedError:
        """Run the step in a thread, and apply the manager's command and proof kind to `attempt` meanwhile."""
        results: list[StepProgress | StepFailedError] = []
        drain_deadline = math.inf
        thread = start_thread(lambda: results.append(self._execute_step(attempt)))
        while thread.is_alive() and (response := self.manager_response):
            attempt.proof_kind = response.proof_kind
            if self.is_running:
                self._ready_at = min(self._ready_at, time.monotonic())
            can_drain = attempt.step == "run" and not attempt.is_draining
            if can_drain and step_policy.is_drain_required(response, self.step_progress):
                attempt.is_draining = True
                drain_deadline = time.monotonic() + attempt.config.drain_timeout_s
            if response.command == "stop" or time.monotonic() >= drain_deadline:
                attempt.is_stopped = True
            thread.join(POLL_INTERVAL_S)
        return results[0]

    def _execute_step(self, attempt: Attempt) -> StepProgress | StepFailedError:
        """Return the updated progress if the step succeeds, and otherwise its error."""
        try:
            if attempt.step == "prepare":
                self.workload.prepare_instance(attempt)
                return replace(self.step_progress, is_prepared=True)
            if attempt.step == "benchmark":
                return replace(self.step_progress, rate=self.workload.run_benchmark(attempt))
            self.workload.run_job(attempt)
        except StepInterruptedError as error:
            return error
        except StepFailedError as error:
            if attempt.is_draining and not attempt.is_stopped:
                self._set_last_failure("drain", str(error))
                self._logs.log_message(f"the drain failed: {error}")
                self._logs.flush_buffers()  # the instance may be destroyed as soon as it reports `busy: false`
            return error
        except Exception as error:
            self._logs.log_message(traceback.format_exc())
            return StepFailedError(f"{attempt.step} raised {error!r}")
        return StepFailedError("run exited without being asked to")

    def _handle_failure(self, attempt: Attempt, reason: str, duration_s: float, proof_count: int) -> None:
        """Schedule a retry, or set `fatal_error` if the step has reached its failure limit."""
        step, max_failures = attempt.step, step_policy.MAX_CONSECUTIVE_FAILURES[attempt.step]
        self._failure_count = step_policy.count_consecutive_failures(self._failure_count, step, duration_s, proof_count)
        if step != "benchmark" and not self.is_manager_reachable:
            self._failure_count = 1  # the same outage may affect the job's queue, which is not this instance's fault
        if self._failure_count >= max_failures:
            self.fatal_error = reason if max_failures == 1 else f"{reason} ({max_failures} consecutive failures)"
            return
        if step == "run":
            self._set_last_failure("run", reason)
        delay_s = step_policy.compute_backoff_s(self._failure_count, attempt.config.heartbeat_interval_s)
        self._retry_at = time.monotonic() + delay_s
        self._logs.log_message(f"{reason}; trying again in {delay_s:g} s")

    def _set_last_failure(self, phase: str, reason: str) -> None:
        self.last_failure = {"phase": phase, "message": " ".join(reason.split())[:_MAX_FAILURE_MESSAGE_CHARS]}

    def _save_progress(self, progress: StepProgress) -> None:
        self._state_directory.save_progress(progress)
        self.step_progress = progress
