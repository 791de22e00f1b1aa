"""A command that is restarted on its own, because restarting the whole run step would discard a warmed-up cuzk."""

from __future__ import annotations

import time
from typing import Mapping, Sequence

from ..cuzk.diagnosis import FailureClassifier
from ..process import ManagedProcess
from ..step_policy import MAX_CONSECUTIVE_FAILURES, compute_backoff_s, count_consecutive_failures
from ..workload import Attempt, StepFailedError


class Service:
    """A context manager that kills the command on exit. Call `ensure_running` periodically."""

    def __init__(self, attempt: Attempt, name: str, argv: Sequence[str], env: Mapping[str, str]) -> None:
        self.classifier = FailureClassifier(name)
        self.process: ManagedProcess | None = None
        self._attempt = attempt
        self._name = name
        self._argv = argv
        self._env = env
        self._failure_count = 0
        self._start_at = time.monotonic()

    def __enter__(self) -> Service:
        return self

    def __exit__(self, *_: object) -> None:
        if self.process:
            self.process.__exit__()
            self.process = None

    def ensure_running(self) -> ManagedProcess | None:
        """Return the process if this call started it. Raise StepFailedError if the command keeps exiting."""
        if self.process and (exit_status := self.process.poll_exit_status()) is not None:
            self.__exit__()  # passes the remaining output to the classifier
            self.schedule_restart(self.classifier.describe_exit(exit_status))
        if self.process or time.monotonic() < self._start_at:
            return None
        self.classifier = FailureClassifier(self._name)
        on_line = self.classifier.handle_line
        self.process = self._attempt.start(self._argv, on_line, on_line, log_source=self._name, env=self._env)
        return self.process

    def schedule_restart(self, reason: str) -> None:
        """Kill the command. `ensure_running` starts it again after a backoff delay."""
        self.__exit__()
        now = time.monotonic()
        self._failure_count = count_consecutive_failures(self._failure_count, "run", now - self._start_at, 0)
        if self._failure_count >= MAX_CONSECUTIVE_FAILURES["run"]:
            raise StepFailedError(reason)
        delay_s = compute_backoff_s(self._failure_count, self._attempt.config.heartbeat_interval_s)
        self._start_at = now + delay_s
        self._attempt.logs.log_message(f"{reason}; restarting {self._name} in {delay_s:g} s")
