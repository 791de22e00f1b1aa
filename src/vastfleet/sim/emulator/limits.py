"""Rate limits per API key and endpoint."""

from collections import defaultdict, deque

from vastfleet.common.units import MINUTE

# (maximum calls, window in seconds)
RATE_LIMITS = {
    "create": (1, 4.5),
    "bid": (1, 5.5),
    "destroy": (1, 3.0),
    "show": (1, 2.0),
    "list": (1, 1.0),
    "manage": (1, 1.0),
    "charges": (1, 1.0),
    "search": (10, MINUTE),
}
_ROUNDING = 1e-6  # the precision of a Unix time as a float


class RateLimiter:
    def __init__(self) -> None:
        self._admitted: defaultdict[tuple[str, str], deque[float]] = defaultdict(deque)

    def try_acquire(self, caller: str, endpoint: str, now: float) -> bool:
        if endpoint not in RATE_LIMITS:
            return True
        calls, window = RATE_LIMITS[endpoint]
        recent = self._admitted[caller, endpoint]
        while recent and recent[0] + window <= now + _ROUNDING:
            recent.popleft()
        if len(recent) >= calls:
            return False
        recent.append(now)
        return True
