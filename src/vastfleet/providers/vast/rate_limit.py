"""Per-endpoint rate limits. A caller reserves a time slot and waits for it, so no lock is needed."""

import math
from enum import StrEnum

from vastfleet.common.units import MINUTE


class Endpoint(StrEnum):
    SEARCH = "search"
    LOOKUP = "offer lookup"  # a search for one offer, which need not wait for the rare full one
    CREATE = "create"
    LIST = "list"
    SHOW = "show"
    MANAGE = "start or stop"
    DESTROY = "destroy"
    LOGS = "log"
    CREDIT = "credit"
    CHARGES = "charges"
    SCHEDULE = "scheduled job"


# vast.ai's minimum interval between calls, in seconds. It states none for logs, credit and scheduled jobs.
MIN_INTERVALS = {
    Endpoint.SEARCH: 6.0,
    Endpoint.LOOKUP: 0.2,  # searches are limited by the minute, so a short burst passes
    Endpoint.CREATE: 4.5,
    Endpoint.LIST: 1.0,
    Endpoint.SHOW: 2.0,
    Endpoint.MANAGE: 1.0,
    Endpoint.DESTROY: 3.0,
    Endpoint.LOGS: 1.0,
    Endpoint.CREDIT: 1.0,
    Endpoint.CHARGES: 1.0,
    Endpoint.SCHEDULE: 1.0,
}
MAX_BACKOFF = MINUTE
_MAX_RETRY_AFTER = 15 * MINUTE  # an excessive Retry-After must not block a destroy for days
_MARGIN = 0.1  # requests sent one interval apart can arrive closer together


class EndpointRateLimiter:
    def __init__(self, interval: float) -> None:
        self.backoff_count = 0  # each backoff invalidates the slots reserved before it
        self._interval = interval + _MARGIN
        self._backoff = 0.0
        self._updated_at = self._next_slot_at = self._blocked_until = -math.inf

    def reserve_slot(self, now: float) -> float:
        """Take the next free slot, and return the seconds until it."""
        self._advance_clock(now)
        slot = max(now, self._next_slot_at)
        self._next_slot_at = slot + self._interval
        return slot - now

    def start_backoff(self, now: float, retry_after: float | None) -> None:
        """After a 429, block calls for `retry_after`, or else for twice the previous backoff."""
        self._advance_clock(now)
        # Three intervals exceed the 12 s penalty that vast.ai lists for a create.
        self._backoff = min(2 * self._backoff or 3 * self._interval, MAX_BACKOFF)
        delay = self._backoff if retry_after is None else min(retry_after, _MAX_RETRY_AFTER)
        self._next_slot_at = self._blocked_until = max(self._blocked_until, now + max(delay, self._interval))
        self.backoff_count += 1

    def get_remaining_backoff(self, now: float) -> float:
        self._advance_clock(now)
        return max(0.0, self._blocked_until - now)

    def reset_backoff(self) -> None:
        self._backoff = 0.0

    def _advance_clock(self, now: float) -> None:
        """If the clock was set back, shift the schedule by the same amount."""
        if now < self._updated_at:
            self._next_slot_at -= self._updated_at - now
            self._blocked_until -= self._updated_at - now
        self._updated_at = now
