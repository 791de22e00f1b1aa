"""Starts and monitors one cuzk daemon process."""

from __future__ import annotations

import socket
import time
from typing import Any

from ..http_client import fetch_local_page
from ..workload import POLL_INTERVAL_S, Attempt, PermanentStepError, StepFailedError, WorkloadContext, start_thread
from .diagnosis import FailureClassifier
from .params import ParamsCache
from .sizing import CuzkSizing
from .status import collect_progress_markers, list_allocations, parse_status, truncate_status

_HOST = "127.0.0.1"
_MAX_STATUS_TIMEOUT_S = 180
_EXIT_DETECTION_TIMEOUT_S = 2
_MAX_STATUS_INTERVAL_S = 1


class CuzkHungError(StepFailedError):
    """cuzk is running, but it is unresponsive or makes no progress."""


class CuzkDaemon:
    """A cuzk process that proves only `proof_kind`. It can outlive the attempt that started it."""

    def __init__(
        self, attempt: Attempt, context: WorkloadContext, sizing: CuzkSizing, params: ParamsCache, proof_kind: str
    ) -> None:
        # Both sockets are open at once, so that the two free ports differ.
        with socket.create_server((_HOST, 0)) as first, socket.create_server((_HOST, 0)) as second:
            self._port, status_port = context.job["cuzk_port"] or first.getsockname()[1], second.getsockname()[1]
        self.address, self._status_address = f"{_HOST}:{self._port}", f"{_HOST}:{status_port}"
        self.sizing, self.proof_kind = sizing, proof_kind
        self.stall_timeout_s: float = context.job["cuzk_stall_timeout_s"]
        self.classifier = FailureClassifier("cuzk")
        self.status: dict[str, Any] = {}  # truncated for the heartbeat
        # Until this is set, each job starts another build of the pre-compiled circuit, and a few deadlock cuzk.
        self.has_pce = False
        self._status_interval_s = min(attempt.config.heartbeat_interval_s, _MAX_STATUS_INTERVAL_S)
        self._last_status_at = self._last_progress_at = time.monotonic()
        config_path, on_line = context.state_path / "cuzk.toml", self.classifier.handle_line
        config_path.write_text(sizing.render_config(self.address, self._status_address, params.path), "utf-8")
        argv, env = ["cuzk", "--config", str(config_path)], {**params.env, "NO_COLOR": "1"}
        self._process = attempt.start(argv, on_line, on_line, log_source="cuzk", env=env)
        start_thread(self._poll_status)

    def kill_process(self) -> None:
        """cuzk has no state that needs a graceful shutdown. A process that is blocked in the GPU driver never exits."""
        thread = start_thread(self._process.__exit__)
        thread.join(self.stall_timeout_s)
        if thread.is_alive():
            raise PermanentStepError(f"cuzk has not exited {self.stall_timeout_s:g} s after it was killed")

    def wait_until_listening(self, attempt: Attempt) -> None:
        """Probe the port, because cuzk logs that it is ready before it binds."""
        while not attempt.is_ending:
            self.check_health()
            with socket.socket() as probe:
                if self.status and probe.connect_ex((_HOST, self._port)) == 0:
                    return
            time.sleep(POLL_INTERVAL_S)

    def wait_for_pce(self, attempt: Attempt) -> None:
        while not (self.has_pce or attempt.is_ending):
            self.check_health()
            time.sleep(POLL_INTERVAL_S)

    def check_health(self, *, is_idle: bool = False) -> None:
        """Raise StepFailedError if cuzk has exited or hung. Only the caller knows `is_idle`: /status lists failed jobs
        indefinitely, and omits a job that waits for memory for its proving key."""
        if (exit_status := self._process.poll_exit_status()) is not None:
            self._process.__exit__()  # passes the remaining output to the classifier
            raise StepFailedError(self.classifier.describe_exit(exit_status))
        now, status_timeout_s = time.monotonic(), min(self.stall_timeout_s, _MAX_STATUS_TIMEOUT_S)
        if is_idle:
            self._last_progress_at = now
        if now - self._last_status_at > status_timeout_s:
            raise CuzkHungError(self.append_diagnosis(f"cuzk has not responded to /status for {status_timeout_s:g} s"))
        if now - self._last_progress_at > self.stall_timeout_s:
            raise CuzkHungError(self.append_diagnosis(f"cuzk has made no progress for {self.stall_timeout_s:g} s"))

    def check_health_after_failed_call(self, attempt: Attempt) -> None:
        """A crashing cuzk drops its calls before it exits. Wait briefly for the exit, which is the better diagnosis."""
        deadline = time.monotonic() + _EXIT_DETECTION_TIMEOUT_S
        while time.monotonic() < deadline and not attempt.is_stopped:
            self.check_health(is_idle=True)
            time.sleep(POLL_INTERVAL_S)

    def append_diagnosis(self, message: str) -> str:
        diagnosis = self.classifier.diagnosis
        return f"{message}: {diagnosis}" if diagnosis else message

    def _poll_status(self) -> None:
        previous_markers: set[tuple[str, object]] = set()
        while self._process.poll_exit_status() is None:
            if status := parse_status(fetch_local_page(self._status_address, "/status")):
                markers, now = collect_progress_markers(status), time.monotonic()
                if markers - previous_markers:
                    self._last_progress_at = now
                self.has_pce = self.has_pce or f"{self.proof_kind}-32g" in list_allocations(status, "pce")
                self.status, self._last_status_at, previous_markers = truncate_status(status), now, markers
            time.sleep(self._status_interval_s if self.status else POLL_INTERVAL_S)
