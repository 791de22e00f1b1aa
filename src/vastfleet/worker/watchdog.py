"""Destroys this instance once the manager has not accepted it for `timeouts.abandoned`, so that it stops billing."""

from __future__ import annotations

import threading
import time

from .http_client import CallFailedError, HttpClient
from .logs import LogShipper
from .state_directory import StateDirectory

_TICK_INTERVAL_S = 0.25
_MAX_TICK_DURATION_S = 30  # a longer tick means that the container was frozen, and frozen time does not count
_MAX_RETRY_DELAY_S = 60


class Watchdog:
    def __init__(
        self, vast_http: HttpClient, instance_id: str, timeout_s: float, state: StateDirectory, logs: LogShipper
    ) -> None:
        self._vast_http = vast_http
        self._instance_path = f"/api/v0/instances/{instance_id}/"
        self._timeout_s = timeout_s
        self._state_directory = state
        self._logs = logs
        self._reset_requested = threading.Event()

    def reset_timer(self) -> None:
        self._reset_requested.set()

    def run_until_destroyed(self) -> None:
        """Return only once vast.ai has confirmed the destroy."""
        saved_s = self._state_directory.load_unaccepted_s()
        unaccepted_s = float(saved_s)
        # Even if the timeout has already elapsed, a worker that has just started gets time to reach the manager.
        last_tick_at = time.monotonic()
        retry_delay_s, destroy_at = 1, last_tick_at + min(self._timeout_s / 4, _MAX_RETRY_DELAY_S)
        while True:
            time.sleep(_TICK_INTERVAL_S)
            now = time.monotonic()
            unaccepted_s += min(now - last_tick_at, _MAX_TICK_DURATION_S)
            last_tick_at = now
            if self._reset_requested.is_set():
                self._reset_requested.clear()
                unaccepted_s = 0
            if int(unaccepted_s) != saved_s:
                saved_s = int(unaccepted_s)
                self._state_directory.save_unaccepted_s(saved_s)
            if unaccepted_s >= self._timeout_s and now >= destroy_at:
                self._logs.log_message(f"not accepted by the manager for {saved_s} s; destroying this instance")
                if self._destroy_instance():
                    return
                retry_delay_s, destroy_at = min(retry_delay_s * 2, _MAX_RETRY_DELAY_S), time.monotonic() + retry_delay_s

    def _destroy_instance(self) -> bool:
        try:
            return self._vast_http.send_json("DELETE", self._instance_path, {}).get("success") is True
        except CallFailedError as error:
            self._logs.log_message(f"request to vast.ai failed: {error}")
            # A 404 without one of vast.ai's error codes could come from a proxy, so it confirms nothing.
            return error.status == 404 and any(code in str(error) for code in ("no_such_instance", '"not_found"'))
