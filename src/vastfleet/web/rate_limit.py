"""Per-caller rate limits."""

import time

from starlette.exceptions import HTTPException


class TokenBucketLimiter:
    """A token bucket for each key. It uses real time, even in a simulation."""

    def __init__(self, description: str, *, per_second: float, burst: float) -> None:
        self._description = description
        self._per_second = per_second
        self._burst_s = burst / per_second
        self._full_at: dict[str, float] = {}
        self._prune_threshold = 1024

    def consume_tokens(self, key: str, amount: float = 1) -> None:
        """Raise a 429 if the bucket lacks `amount` tokens. An `amount` of 0 consumes none, but still requires one."""
        now = time.monotonic()
        full_at = max(now, self._full_at.get(key, now))
        if (wait_s := full_at + max(1, amount) / self._per_second - now - self._burst_s) > 0:
            raise HTTPException(429, f"the limit is {self._description}", {"Retry-After": str(int(wait_s) + 1)})
        self._full_at[key] = full_at + amount / self._per_second
        if len(self._full_at) > self._prune_threshold:
            self._full_at = {key: at for key, at in self._full_at.items() if at > now}
            self._prune_threshold = 1024 + 2 * len(self._full_at)
