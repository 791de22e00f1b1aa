"""Requests a shutdown from a running `serve`, and reports the progress of a shutdown."""

import sys
import time
from typing import Any

from vastfleet.cli.client import ApiClient
from vastfleet.common.errors import VastfleetError
from vastfleet.common.text import format_count

POLL_INTERVAL_S = 0.25
LISTING_TIMEOUT_S = 60
PAUSED_MESSAGE = "Launches stay paused until `vastfleet resume`."


def request_shutdown(client: ApiClient, progress: ShutdownProgress) -> None:
    client.post("/api/shutdown")
    while not progress.is_complete(client.get("/api/summary")):
        time.sleep(POLL_INTERVAL_S)


class ShutdownProgress:
    def __init__(self, timeout_s: float) -> None:
        self._listed_at = time.monotonic()
        self._deadline = self._listed_at + timeout_s
        self._last_message = ""

    def is_complete(self, summary: dict[str, Any]) -> bool:
        if summary["shut_down"]:
            return True
        if former_instances := summary.get("shutdown_blocked_by"):
            raise VastfleetError(f"not complete. {former_instances}")
        states = ", ".join(f"{count} {state}" for state, count in summary["states"].items())
        message = f"{format_count(summary['billing'], 'instance')} left" + (f": {states}" if states else "")
        if message != self._last_message and summary["billing"]:
            self._last_message = message
            print(message, file=sys.stderr)
        if summary["listing_fresh"]:
            self.reset_listing_timeout()
        if not summary["shutting_down"]:
            raise VastfleetError(f"the fleet was resumed during the shutdown; {message}")
        if time.monotonic() - self._listed_at > LISTING_TIMEOUT_S:
            raise VastfleetError(f"not confirmed: vast.ai's instance list cannot be read. Last known: {message}.")
        if time.monotonic() > self._deadline:
            raise VastfleetError(f"not confirmed within --timeout; {message}. Retry, or check vast.ai's console.")
        return False

    def reset_listing_timeout(self) -> None:
        """Also for time spent waiting on an unresponsive `serve`, which is no failure of vast.ai."""
        self._listed_at = time.monotonic()
