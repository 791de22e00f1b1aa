"""The daily limit's rolling window, and the pace that it allows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from vastfleet.common.units import DAY, HOUR
from vastfleet.config.settings.fleet import Limits

MIN_DAILY_RATE_FRACTION = 0.6  # of the average rate, which a burst must leave for every later hour

type LimitHistory = tuple[tuple[float, float], ...]  # (since, max_spend_per_hour), oldest first


@dataclass(frozen=True, slots=True)
class DailyWindow:
    limit: float
    spent: float
    counted: float  # the part of `spent` that counts against `limit`
    expiring: Sequence[float]  # the counted dollars that leave the window in each of the next 24 hours

    def compute_max_rate(self, reserve: float, horizon_h: int) -> float:
        """Every window that ends within the next 24 hours must fit `limit`."""
        min_rate = MIN_DAILY_RATE_FRACTION * self.limit / 24
        remaining, max_rate = self.limit - reserve - self.counted, math.inf
        for ahead_h, expiring in enumerate(self.expiring, start=1):
            remaining += expiring
            burst_rate = (remaining - min_rate * max(0, ahead_h - horizon_h)) / min(ahead_h, horizon_h)
            max_rate = min(max_rate, max(burst_rate, remaining / ahead_h))
        return max_rate


def build_daily_window(
    spent_by_hour: Mapping[int, float], limits: Limits, history: LimitHistory, now: float
) -> DailyWindow:
    hours = range(int(now // HOUR) - 24, int(now // HOUR) + 1)
    spend = _apply_refunds([spent_by_hour.get(hour, 0.0) for hour in hours])
    if limits.max_spend_per_day is not None:
        # The oldest hour counts in full until it has left the window, so the limit is never underestimated.
        spent = math.fsum(spend)
        return DailyWindow(limits.max_spend_per_day, spent, spent, [0.0, *spend[:23]])
    # The default limit has no margin over a fleet at its hourly limit, so hours leave the window gradually.
    elapsed, hourly_limit = now % HOUR / HOUR, limits.max_spend_per_hour
    counted = [_rescale_spend(*each, hourly_limit, history) for each in zip(hours, spend, strict=True)]
    # Spend above the hourly limit may be one charge at the end of its hour, so it counts until that hour has left.
    steady = [min(each, hourly_limit) for each in counted]
    excess = [max(0.0, each - hourly_limit) for each in counted]
    steady_expiring = [(1 - elapsed) * steady[index] + elapsed * steady[index + 1] for index in range(23)]
    steady_expiring.append((1 - elapsed) * steady[23] + steady[24])
    return DailyWindow(
        limit=24 * hourly_limit,
        spent=max(0.0, math.fsum(spend) - elapsed * (spend[0] - excess[0])),
        counted=max(0.0, math.fsum(counted) - elapsed * steady[0]),
        expiring=[sum(each) for each in zip(steady_expiring, [0.0, *excess[:23]], strict=True)],
    )


def _apply_refunds(spend: list[float]) -> list[float]:
    """Subtract each negative hour from the hours before it. The rest corrects spend that has left the window."""
    net_spend, refund = [], 0.0
    for dollars in reversed(spend):
        net_spend.append(max(0.0, dollars - refund))
        refund = max(0.0, refund - dollars)
    return net_spend[::-1]


def record_hourly_limit(history: LimitHistory, limit: float, now: float) -> LimitHistory:
    """Return `history` itself if `limit` is its latest. Entries that precede the daily window are dropped."""
    if history and history[-1][1] == limit:
        return history
    old_count = sum(since < now - DAY - HOUR for since, _ in history)
    return (*history[max(0, old_count - 1) :], (now, limit))


def _rescale_spend(hour: int, spent: float, limit: float, history: LimitHistory) -> float:
    """Count spend within an earlier, higher hourly limit as the same fraction of `limit`, and any excess in full."""
    if spent <= 0:
        return spent
    past_limit = max(spent, limit)  # for an hour before the first record
    for index, (since, recorded_limit) in enumerate(history):
        if since < (hour + 1) * HOUR:
            past_limit = recorded_limit if since <= hour * HOUR or not index else max(past_limit, recorded_limit)
    return spent - min(spent, past_limit) * (1 - limit / past_limit) if past_limit > limit else spent
