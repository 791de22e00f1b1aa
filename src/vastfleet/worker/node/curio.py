"""Monitors one `curio run` process: reads its task counts, and cordons or uncordons it."""

from __future__ import annotations

import math
import time
from typing import Mapping

from ..cuzk.diagnosis import FailureClassifier
from ..http_client import fetch_local_page
from ..process import ManagedProcess
from ..step_policy import compute_backoff_s
from ..workload import POLL_INTERVAL_S, Attempt
from .metrics import TaskCounts, parse_task_counts

_MAX_METRICS_INTERVAL_S = 2
_COMMAND_TIMEOUT_S = 60


class CurioMonitor:
    """`run_poll_loop` blocks, so it gets its own thread and never delays the health checks on cuzk."""

    def __init__(self, attempt: Attempt, process: ManagedProcess, address: str, env: Mapping[str, str]) -> None:
        self.task_counts: TaskCounts | None = None
        self.proof_count = 0
        self.is_cordoned: bool | None = None  # initially unknown, because a cordon persists across Curio restarts
        self.cordon_errors: list[str] = []  # consecutive failures of `curio cli cordon` or `uncordon`
        self._attempt = attempt
        self._process = process
        self._address = address
        self._env = env
        self._cordoned_at = self._idle_since = math.inf

    def is_drained(self, cordon_wait_s: float) -> bool:
        """Curio claims tasks until it detects the cordon, and decrements its gauge before it records a result."""
        now = time.monotonic()
        return now - self._cordoned_at >= cordon_wait_s and now - self._idle_since >= cordon_wait_s / 6

    def run_poll_loop(self) -> None:
        while self._process.poll_exit_status() is None:
            self._read_task_counts()
            is_draining = self._attempt.is_draining
            if self.task_counts and self.is_cordoned != is_draining:
                self._set_cordon(is_draining)
            time.sleep(min(_MAX_METRICS_INTERVAL_S, self._attempt.config.heartbeat_interval_s))

    def _read_task_counts(self) -> None:
        self.task_counts = counts = parse_task_counts(fetch_local_page(self._address, "/debug/metrics"))
        self._idle_since = min(self._idle_since, time.monotonic()) if counts and not counts.active_tasks else math.inf
        if counts:
            self.proof_count = counts.completed_proofs

    def _set_cordon(self, is_cordoned: bool) -> None:
        action = "cordon" if is_cordoned else "uncordon"
        classifier, deadline = FailureClassifier(f"curio cli {action}"), time.monotonic() + _COMMAND_TIMEOUT_S
        argv, on_line = ["curio", "cli", "--machine", self._address, action], classifier.handle_line
        with self._attempt.start(argv, on_line, on_line, log_source="curio", env=self._env) as command:
            while (exit_status := command.poll_exit_status()) is None:
                if time.monotonic() > deadline or self._process.poll_exit_status() is not None:
                    break
                time.sleep(POLL_INTERVAL_S)
        if exit_status == 0:
            self._cordoned_at = time.monotonic() if is_cordoned else math.inf
            self.is_cordoned, self.cordon_errors = is_cordoned, []
            return
        message = classifier.describe_exit(exit_status) if exit_status else f"curio cli {action} did not finish"
        self.cordon_errors.append(message)
        self._attempt.logs.log_message(message)
        time.sleep(compute_backoff_s(len(self.cordon_errors), self._attempt.config.heartbeat_interval_s))
