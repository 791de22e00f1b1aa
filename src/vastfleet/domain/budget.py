"""Rule 3's arithmetic: the committed spend rate, and the highest rate that the spend limits allow."""

import calendar
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from vastfleet.common.units import DAY, HOUR
from vastfleet.config.settings import Settings
from vastfleet.config.settings.fleet import SpendLimit
from vastfleet.config.settings.workload import WorkloadSettings
from vastfleet.domain.daily_budget import DailyWindow, LimitHistory, build_daily_window
from vastfleet.domain.instance import Instance, InstanceState
from vastfleet.domain.ledger import LEDGER_INTERVAL, compute_traffic_gb
from vastfleet.domain.proof import ProofKind
from vastfleet.domain.provider import Offer

# How long the budgets must be able to pay for the fleet. The difference prevents scaling up and down in turn.
SCALE_UP_HORIZON_H = 8
SCALE_DOWN_HORIZON_H = 2


def compute_traffic_dph(offer: Offer, rate: float, workload: WorkloadSettings) -> float:
    return compute_traffic_gb(rate, workload) * offer.down_cost


def compute_download_cost(offer: Offer, workload: WorkloadSettings, kind: ProofKind | None = None) -> float:
    """Without `kind`, return the cost of the larger download."""
    return (workload.image_gb + workload.get_download_gb(kind)) * offer.down_cost


def compute_total_download_gb(instance: Instance, workload: WorkloadSettings) -> float:
    """Return all that `instance` has downloaded once its latest download is complete."""
    earlier_gb = instance.kind_change.earlier_download_gb if instance.kind_change else workload.image_gb
    return earlier_gb + workload.get_download_gb(instance.proof_kind)


def compute_committed_dph(instance: Instance, workload: WorkloadSettings) -> float:
    """Return what `instance` bills, or will bill without a further action."""
    surcharge_dph = instance.charges.surcharge_dph if instance.charges else 0.0
    if instance.is_off:
        return instance.disk_dph + min(surcharge_dph, instance.disk_dph)  # the rest was for its GPUs
    return instance.dph + compute_traffic_dph(instance.offer, instance.rate, workload) + surcharge_dph


@dataclass(frozen=True, slots=True)
class Budget:
    now: float
    settings: Settings
    spent_by_hour: Mapping[int, float]
    spend_rate: float  # committed dollars per hour
    pending_download_cost: float
    last_hour_download_cost: float
    last_hour_overcharge: float
    day: DailyWindow

    @property
    def spent_day(self) -> float:
        return self.day.spent

    @property
    def spent_month(self) -> float:
        hours = range(int(self._get_month_bounds()[0] // HOUR), int(self.now // HOUR) + 1)
        return max(0.0, math.fsum(self.spent_by_hour.get(hour, 0.0) for hour in hours))

    @property
    def is_exhausted(self) -> bool:
        limits = self.settings.limits
        pairs = ((limits.max_spend_per_day, self.spent_day), (limits.max_spend_per_month, self.spent_month))
        unrecorded_cost = min(self.spend_rate, limits.max_spend_per_hour) * LEDGER_INTERVAL / HOUR
        return self.is_default_limit_exceeded or any(
            limit is not None and spent + unrecorded_cost >= limit for limit, spent in pairs
        )

    @property
    def is_default_limit_exceeded(self) -> bool:
        """A fleet at its hourly limit reaches the default daily one, so only an hour's spend beyond it counts."""
        limits = self.settings.limits
        return limits.max_spend_per_day is None and self.day.counted > self.day.limit + limits.max_spend_per_hour

    def find_violation(
        self, added_dph: float, added_download_cost: float = 0.0, horizon_h: int = SCALE_UP_HORIZON_H
    ) -> str | None:
        """Describe the limit that the added spend would exceed, or return None if it fits."""
        hourly_limit, rate = self.settings.limits.max_spend_per_hour, self.spend_rate + added_dph
        download_cost = self.pending_download_cost + self.last_hour_download_cost + added_download_cost
        if rate + download_cost + self.last_hour_overcharge > hourly_limit + 1e-9:
            one_off_costs = {"downloads": download_cost, "overcharges": self.last_hour_overcharge}
            details = "".join(f" and ${cost:.2f} of {name}" for name, cost in one_off_costs.items() if cost >= 0.005)
            return f"${rate:.2f}/h{details} would exceed max_spend_per_hour (${hourly_limit:.2f})"
        max_rate, limit = self.compute_max_rate(horizon_h, added_dph, added_download_cost)
        return f"${rate:.2f}/h would exceed the ${max_rate:.2f}/h that {limit} allows now" if rate > max_rate else None

    def compute_max_rate(
        self, horizon_h: int, added_dph: float = 0.0, added_download_cost: float = 0.0
    ) -> tuple[float, SpendLimit]:
        """Return the highest spend rate that every limit allows for `horizon_h` hours, and the tightest limit."""
        limits = self.settings.limits
        drain_dph = min(self.spend_rate + added_dph, limits.max_spend_per_hour)  # any excess is removed with no drain
        download_cost = self.pending_download_cost + added_download_cost
        reserve = drain_dph * (self.settings.timeouts.drain + LEDGER_INTERVAL) / HOUR + download_cost
        # A drain fits the hourly limit, and therefore the default daily one.
        daily_rate = self.day.compute_max_rate(
            download_cost if limits.max_spend_per_day is None else reserve, horizon_h
        )
        rates = [(limits.max_spend_per_hour, SpendLimit.HOURLY), (daily_rate, SpendLimit.DAILY)]
        if (monthly_limit := limits.max_spend_per_month) is not None:
            rates.append((self._compute_monthly_max_rate(monthly_limit, reserve, horizon_h), SpendLimit.MONTHLY))
        max_rate, tightest_limit = min(rates, key=lambda each: round(each[0], 9))  # a tie names the hourly limit
        return max(0.0, max_rate), tightest_limit

    def _compute_monthly_max_rate(self, limit: float, reserve: float, horizon_h: int) -> float:
        """The average rate plus any surplus. Spend may be at most a day ahead of the calendar."""
        start, end = self._get_month_bounds()
        remaining, remaining_h = limit - reserve - self.spent_month, (end - self.now) / HOUR
        average_rate = limit / ((end - start) / HOUR)
        surplus = remaining - average_rate * max(0.0, remaining_h - 24)
        burst_rate = max(remaining / remaining_h, average_rate + surplus / horizon_h)
        return min(remaining / min(horizon_h, max(1.0, remaining_h)), burst_rate)

    def _get_month_bounds(self) -> tuple[float, float]:
        today = datetime.fromtimestamp(self.now, UTC)
        start = datetime(today.year, today.month, 1, tzinfo=UTC).timestamp()
        return start, start + calendar.monthrange(today.year, today.month)[1] * DAY


def compute_budget(
    instances: Iterable[Instance],
    spent_by_hour: Mapping[int, float],
    settings: Settings,
    now: float,
    hourly_limits: LimitHistory = (),
) -> Budget:
    """`instances` includes the recently destroyed ones, whose downloads still count against the hourly limit."""
    spend_rate = pending_cost = last_hour_cost = overcharge = 0.0
    for instance in instances:
        if instance.destroyed_at is None:
            spend_rate += compute_committed_dph(instance, settings.workload)
        if instance.overcharge and now - instance.overcharge.at < HOUR:
            overcharge += instance.overcharge.dollars
        if instance.is_orphan or now - (instance.destroyed_at or now) >= HOUR:
            continue
        start_gb, end_gb, finished_at = _get_latest_download(instance, settings.workload, now)
        finished_at = instance.entered_at.get(InstanceState.KILLED) if finished_at is None else finished_at
        downloaded_cost = instance.usage.downloaded_gb * instance.offer.down_cost
        if finished_at is None:
            pending_cost += max(0.0, end_gb * instance.offer.down_cost - downloaded_cost)
        if finished_at is None or now - finished_at < HOUR:
            last_hour_cost += max(0.0, downloaded_cost - start_gb * instance.offer.down_cost)
    day = build_daily_window(spent_by_hour, settings.limits, hourly_limits, now)
    return Budget(now, settings, spent_by_hour, spend_rate, pending_cost, last_hour_cost, overcharge, day)


def _get_latest_download(
    instance: Instance, workload: WorkloadSettings, now: float
) -> tuple[float, float, float | None]:
    """Return the instance's total gigabytes before and after its latest download, and when that finished."""
    total_gb, prepared_at = (
        compute_total_download_gb(instance, workload),
        instance.entered_at.get(InstanceState.PARAMS_DONE),
    )
    if (change := instance.kind_change) is None:
        return 0.0, total_gb, prepared_at
    is_new = prepared_at is not None and now - prepared_at < HOUR  # then its first download counts too
    return 0.0 if is_new else change.earlier_download_gb, total_gb, change.finished_at
