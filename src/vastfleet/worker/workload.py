"""The interface that each mode implements, and the objects that the worker passes to it."""

from __future__ import annotations

import threading
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Callable, Mapping, Protocol, Sequence

from .http_client import HttpClient
from .logs import LogShipper
from .process import LineHandler, ManagedProcess
from .step_policy import DEFAULT_PROOF_KIND, RegistrationConfig

POLL_INTERVAL_S = 0.05


def start_thread(target: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=target, daemon=True)
    thread.start()
    return thread


class StepFailedError(Exception):
    """The message is shown to the operator as the reason for the failure."""


class PermanentStepError(StepFailedError):
    """A failure that a retry would repeat."""


class StepInterruptedError(StepFailedError):
    """The step ended early because it was drained or stopped, which is not a failure."""


@dataclass(frozen=True)
class WorkloadContext:
    job: Mapping[str, Any]  # the contents of job.json
    launch_id: str
    state_path: Path
    manager_http: HttpClient
    logs: LogShipper


@dataclass(frozen=True)
class WorkloadStatus:
    is_busy: bool
    proof_count: int
    progress: float | None = None
    engine: Mapping[str, object] | None = None
    is_ready: bool = True  # False while the job is warming up
    proof_kind: str | None = None  # the kind that the relay mode is ready to prove


class Workload(Protocol):
    """Each step blocks, raises StepFailedError on failure, and returns soon after `attempt.is_stopped` is set.

    StepRunner handles retries, and does not count the failure of a step that it stopped or drained.
    """

    def prepare_instance(self, attempt: Attempt) -> None:
        """Must be safe to repeat after an interruption at any point."""

    def run_benchmark(self, attempt: Attempt) -> float:
        """Return the rate in proofs per hour."""

    def run_job(self, attempt: Attempt) -> None:
        """Accept work until `attempt.is_draining` is set, then finish the work in progress and return."""

    def get_status(self) -> WorkloadStatus:
        """Called frequently and from another thread, so it must not block."""


@dataclass
class Attempt:
    """One execution of one step. StepRunner sets `is_draining` and `is_stopped`, and never clears them.

    It also keeps `proof_kind` equal to the kind that the manager assigns.
    """

    step: str
    config: RegistrationConfig
    logs: LogShipper
    env: Mapping[str, str]
    lock_fd: int
    proof_kind: str = DEFAULT_PROOF_KIND
    is_draining: bool = False
    is_stopped: bool = False

    @property
    def is_ending(self) -> bool:
        return self.is_draining or self.is_stopped

    def raise_if_ending(self) -> None:
        if self.is_ending:
            raise StepInterruptedError(f"{self.step} was interrupted")

    def start(
        self,
        argv: Sequence[str],
        on_stdout: LineHandler,
        on_stderr: LineHandler,
        *,
        log_source: str = "",
        env: Mapping[str, str] = {},
    ) -> ManagedProcess:
        """Start a command. Its output is also sent to the manager under `log_source`, by default the step's name."""
        handlers = [partial(self._forward_line, log_source or self.step, handler) for handler in (on_stdout, on_stderr)]
        return ManagedProcess(argv, {**self.env, **env}, self.lock_fd, *handlers)

    def wait_for_exit(self, process: ManagedProcess) -> int | None:
        """Return the exit status, or None if the attempt is stopped first. A drain sends SIGTERM."""
        has_sent_sigterm = False
        while process.poll_exit_status() is None and not self.is_stopped:
            if self.is_draining and not has_sent_sigterm:
                process.send_sigterm()
                has_sent_sigterm = True
            time.sleep(POLL_INTERVAL_S)
        return process.poll_exit_status()

    def _forward_line(self, log_source: str, on_line: LineHandler, line: str) -> None:
        line = self.logs.redact_secrets(line)
        self.logs.write_line(log_source, line)
        on_line(line)
