"""Rule 3, on the real bill. A failing store excuses nothing (rule 12)."""

from collections import deque
from typing import NamedTuple, override

from vastfleet.common.units import DAY
from vastfleet.sim.chaos.checks.base import Check
from vastfleet.sim.chaos.fakes import get_api_faults
from vastfleet.sim.chaos.ground_truth import GroundTruth, Overbilling

_READ_ENDPOINTS = ("list", "show", "charges")


class _CostSample(NamedTuple):
    at: float
    total: float


class SpendCheck(Check):
    """A day's bill may pass its limit only by what vast.ai had not reported yet, or billed while it was unreachable.

    Either can put the day over its limit for good. From then on, nothing else may bill.
    """

    def __init__(self, truth: GroundTruth) -> None:
        super().__init__(truth)
        self.largest_excess = 0.0  # dollars above the daily limit
        self._samples = deque([_CostSample(self._world.now, 0.0)])
        self._uncontrolled_until = 0.0
        self._visible_s = 0.0  # total time during which the manager could read prices and charges
        self._overbilled_costs: dict[int, deque[tuple[float, float]]] = {}  # (_visible_s, cost), by instance id
        self._overbilled_since: dict[Overbilling, float] = {}  # in _visible_s

    @override
    def check_state(self, elapsed_s: float) -> None:
        truth, now, faults = self._truth, self._world.now, self._sim.emulator.faults
        destroy_faults = (faults.outage, faults.hang, faults.throttled, faults.destroy_fails, faults.destroy_refused)
        if not self._sim.is_up or any(fault.applies_to("destroy") for fault in destroy_faults):
            self._uncontrolled_until = now
        elif not any(fault.applies_to(name) for fault in get_api_faults(faults) for name in _READ_ENDPOINTS):
            self._visible_s += elapsed_s
        for overbilling in truth.overbillings.values():
            self._overbilled_since.setdefault(overbilling, self._visible_s)
        self._check_hourly_rate()
        self._check_daily_bill(now)

    def _check_hourly_rate(self) -> None:
        truth, limit = self._truth, self._sim.settings.limits.max_spend_per_hour
        instances = (each for each in truth.get_own_instances() if not self._is_price_unreported(each.id))
        dph = sum(each.disk_dph + (each.gpu_dph if each.is_container_up else 0) for each in instances)
        if dph > limit + 1e-6:
            truth.record_violation(3, f"${dph:.2f}/h exceeds max_spend_per_hour of ${limit:.2f}")

    def _is_price_unreported(self, instance_id: int) -> bool:
        if not (overbilling := self._truth.overbillings.get(instance_id)):
            return False
        return self._visible_s - self._overbilled_since[overbilling] <= overbilling.reporting_delay_s

    def _check_daily_bill(self, now: float) -> None:
        truth, limits, last = self._truth, self._sim.settings.limits, self._samples[-1]
        limit = 24 * limits.max_spend_per_hour if limits.max_spend_per_day is None else limits.max_spend_per_day
        total = truth.compute_total_cost()
        self._samples.append(_CostSample(now, total))
        while self._samples[0].at < now - DAY:
            self._samples.popleft()
        day_cost = total - self._samples[0].total
        self.largest_excess = max(self.largest_excess, day_cost - limit)
        allowance = self._compute_unreported_cost()
        if (
            day_cost > limit + allowance
            and total > last.total + 1e-9
            and now > self._uncontrolled_until + truth.max_lag_s
        ):
            message = f"the fleet still bills after ${day_cost:.2f} in a day, with a daily limit of ${limit:.2f}"
            truth.record_violation(3, f"{message} and ${allowance:.2f} unreported")

    def _compute_unreported_cost(self) -> float:
        unreported = 0.0
        for instance_id, overbilling in self._truth.overbillings.items():
            costs = self._overbilled_costs.setdefault(instance_id, deque([(self._visible_s, 0.0)]))
            costs.append((self._visible_s, self._truth.compute_cost(instance_id)))
            while self._visible_s - costs[1][0] > overbilling.cost_delay_s:
                costs.popleft()
            unreported += costs[-1][1] - costs[0][1]
        return unreported
