"""The budget for vast.ai's daily quota of search rows."""

from vastfleet.common.units import DAY, format_duration
from vastfleet.domain.provider import QuotaExceededError

DAILY_ROWS = 20_000
RESERVE_FRACTION = 0.2
BUCKET_CAPACITY = 2048  # rows


class SearchQuota:
    """A token bucket spreads the unreserved rows over the rest of the day. Urgent searches may use every row."""

    _remaining: float  # rows that vast.ai will still serve today
    _bucket: float  # rows that ordinary searches may take now

    def __init__(self, now: float) -> None:
        self._limit: float = DAILY_ROWS
        self._blocked_until = now
        self._start_day(now)
        # An earlier process may have searched today. Until vast.ai reports a count, assume the ordinary rate.
        self._remaining -= (self._unreserved - BUCKET_CAPACITY) * (now % DAY) / DAY

    def check_allowance(self, row_count: int, now: float, *, urgent: bool) -> int:
        """Return how many of `row_count` rows a search may request. Raises QuotaExceededError if none."""
        self._advance_clock(now)
        if now < self._blocked_until or self._remaining < 1:
            wait = format_duration((self._blocked_until if now < self._blocked_until else self._resets_at) - now)
            raise QuotaExceededError(f"today's vast.ai search quota is exhausted; it resets in {wait}")
        if urgent:
            return min(row_count, int(self._remaining))
        if row_count > min(self._bucket, self._unreserved):
            raise QuotaExceededError(f"vast.ai's daily quota does not allow {row_count} more rows yet; try again later")
        return row_count

    def consume_rows(self, row_count: int, now: float, *, urgent: bool) -> int:
        """Deduct the allowance from the quota, and return it."""
        granted = self.check_allowance(row_count, now, urgent=urgent)
        self._remaining -= granted
        if not urgent:
            self._bucket -= granted
        return granted

    def refund_rows(self, row_count: float) -> None:
        self._remaining = min(self._remaining + row_count, self._limit)
        self._bucket = min(self._bucket + row_count, BUCKET_CAPACITY)

    def sync_remaining(self, now: float, *, remaining: float, limit: float) -> None:
        """Adopt vast.ai's own count, which includes the account's other users."""
        self._advance_clock(now)
        self._limit = limit
        self.refund_rows(max(0.0, remaining - self._remaining))
        self._remaining = min(remaining, limit)

    def block_searches(self, now: float, retry_after: float | None) -> None:
        """Record that vast.ai reported the quota as exceeded. `retry_after` overrides our own reset time."""
        self._advance_clock(now)
        self._blocked_until = now + min(retry_after, DAY) if retry_after else self._resets_at

    @property
    def _unreserved(self) -> float:
        return self._remaining - RESERVE_FRACTION * self._limit

    def _start_day(self, now: float) -> None:
        self._remaining = self._limit
        self._bucket = BUCKET_CAPACITY
        self._updated_at = now
        self._resets_at = _compute_next_midnight(now)

    def _advance_clock(self, now: float) -> None:
        if now >= self._resets_at:
            self._start_day(now)
        elif now >= self._updated_at:
            elapsed_fraction = (now - self._updated_at) / (self._resets_at - self._updated_at)
            refill = elapsed_fraction * max(0.0, self._unreserved - self._bucket)
            self._bucket = min(self._bucket + refill, BUCKET_CAPACITY)
        else:  # the clock was set back
            self._blocked_until -= self._updated_at - now
            self._resets_at = _compute_next_midnight(now)
        self._updated_at = now


def _compute_next_midnight(now: float) -> float:
    return (now // DAY + 1) * DAY
