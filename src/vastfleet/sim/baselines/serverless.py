"""A scaler modelled on the documentation of vast.ai's closed-source serverless engine."""

import math
from collections import defaultdict
from statistics import fmean

from vastfleet.common.units import HOUR, MINUTE
from vastfleet.domain.provider import Offer
from vastfleet.sim.baselines.baseline import FILTER_OPTIONS, ParameterSpace, build_log_grid
from vastfleet.sim.baselines.fleet import RUNNING, BaselineFleet
from vastfleet.sim.baselines.offer_selection import compute_nominal_rates, get_gpu_class
from vastfleet.sim.scenario import Scenario, Setting
from vastfleet.sim.world import Phase, SimInstance

_TEST_WORKERS = 3
_MIN_LOAD = 1e-9  # keeps one worker active


def compute_capacities(
    load: float, queued: int, ready: float, *, utilisation: float, queue_s: float, job_s: float, cold_mult: float
) -> tuple[float, float]:
    """Return the proofs per hour required of the active workers, and of active and stopped workers together."""
    active = load / utilisation
    if queued * HOUR > ready * queue_s:
        active += queued * HOUR / max(queue_s, job_s)
    return active, max(active, cold_mult * load)


class RateEstimator:
    """A worker's rate is its benchmark, else the mean of its GPU class, else its nominal rate."""

    def __init__(self, fleet: BaselineFleet) -> None:
        self._fleet = fleet
        self._nominal_rates = compute_nominal_rates(fleet.offers, fleet.parameters)
        self._class_rates: defaultdict[tuple[str, int], list[float]] = defaultdict(list)
        self._measured_ratios: list[float] = []
        self._unmeasured: list[SimInstance] = []
        self.rates: dict[SimInstance, float] = {}
        self._rank_offers()

    def add_instance(self, instance: SimInstance) -> None:
        self._unmeasured.append(instance)
        self.rates[instance] = self._offer_rates[instance.offer.id]

    def get_rate_per_dollar(self, instance: SimInstance) -> float:
        return self.rates[instance] / self._fleet.prices[instance.offer.id]

    def read_benchmarks(self) -> None:
        if not self._unmeasured:
            return
        results = {instance: instance.benchmark for instance in self._unmeasured if instance.benchmark}
        self._unmeasured = [
            each for each in self._unmeasured if not each.benchmark and each.phase is not Phase.DESTROYED
        ]
        for instance, rate in results.items():
            self._class_rates[get_gpu_class(instance.offer)].append(rate)
            self._measured_ratios.append(rate / self._nominal_rates[instance.offer.id])
        if results:
            self._rank_offers()
            self.rates |= results
            self.rates |= {instance: self._offer_rates[instance.offer.id] for instance in self._unmeasured}

    def _rank_offers(self) -> None:
        # Nominal rates are scaled to the measurements, or every untried class would rank first.
        scale = fmean(self._measured_ratios or [1])
        means = {name: fmean(rates) for name, rates in self._class_rates.items()}
        offers, prices = self._fleet.offers, self._fleet.prices
        self._offer_rates = {o.id: means.get(get_gpu_class(o)) or self._nominal_rates[o.id] * scale for o in offers}
        self.ranked_offers = sorted(offers, key=lambda offer: prices[offer.id] / self._offer_rates[offer.id])


class ServerlessPolicy:
    def __init__(self, fleet: BaselineFleet, setting: Setting) -> None:
        self._fleet, self._estimator = fleet, RateEstimator(fleet)
        self._sizing = {name: float(setting[name]) for name in ("utilisation", "queue_s", "cold_mult")}
        self._smoothing_s, self._min_workers = float(setting["smoothing_s"]), int(setting["min_workers"])
        self._stops_busy, self._scales_to_zero = setting["stops"] == "any", setting["inactive"] == "to zero"
        self._load, self._arrived, self._demand_at = 0.0, 0, fleet.now
        self._launch_test_workers()

    def scale_fleet(self) -> None:
        fleet, rates = self._fleet, self._estimator.rates
        self._estimator.read_benchmarks()
        ready = [rates[instance] for instance in fleet.active if instance.phase is RUNNING]
        ready_sum = sum(ready)
        job_s = HOUR * len(ready) / ready_sum if ready else 0
        active, total = compute_capacities(self._update_load(), fleet.queued, ready_sum, job_s=job_s, **self._sizing)
        active_rate = ready_sum if len(ready) == len(fleet.active) else sum([rates[each] for each in fleet.active])
        held_rate = active_rate + sum([rates[instance] for instance in fleet.stopped])
        if active_rate < active:
            self._scale_up(active - active_rate)
            return
        if ready and active_rate - min(ready) >= active and (self._stops_busy or not fleet.queued):
            self._stop_worst(active_rate - active)
        if held_rate < total or len(fleet.active) + len(fleet.stopped) < self._min_workers:
            self._add_cold_workers(total - held_rate)
        elif fleet.stopped:
            self._destroy_worst(held_rate - total)

    def _update_load(self) -> float:
        fleet = self._fleet
        if fleet.elapsed:
            rate = (fleet.arrived - self._arrived) * HOUR / fleet.elapsed
            self._load += (rate - self._load) * -math.expm1(-fleet.elapsed / self._smoothing_s)
            self._arrived = fleet.arrived
        if fleet.queued or fleet.running:
            self._demand_at = fleet.now
        is_inactive = self._scales_to_zero and fleet.now - self._demand_at > 15 * MINUTE
        return 0 if is_inactive else max(self._load, _MIN_LOAD)

    def _launch_test_workers(self) -> None:
        tried: set[tuple[str, int]] = set()
        for offer in self._fleet.iter_available(self._estimator.ranked_offers):
            if len(tried) < _TEST_WORKERS and get_gpu_class(offer) not in tried:
                tried.add(get_gpu_class(offer))
                self._launch_instance(offer)

    def _launch_instance(self, offer: Offer) -> SimInstance:
        instance = self._fleet.launch_instance(offer, benchmark=True)
        self._estimator.add_instance(instance)
        return instance

    def _scale_up(self, missing: float) -> None:
        fleet, estimator = self._fleet, self._estimator
        for instance in sorted(fleet.stopped, key=estimator.get_rate_per_dollar, reverse=True):
            if fleet.restart_instance(instance) and (missing := missing - estimator.rates[instance]) <= 0:
                return
        for offer in fleet.iter_available(estimator.ranked_offers):
            if (missing := missing - estimator.rates[self._launch_instance(offer)]) <= 0:
                return

    def _add_cold_workers(self, missing: float) -> None:
        fleet = self._fleet
        for offer in fleet.iter_available(self._estimator.ranked_offers):
            instance = self._launch_instance(offer)
            fleet.stop_instance(instance)
            missing -= self._estimator.rates[instance]
            if missing <= 0 and len(fleet.active) + len(fleet.stopped) >= self._min_workers:
                return

    def _stop_worst(self, surplus: float) -> None:
        rates = self._estimator.rates
        for instance in sorted(self._fleet.active, key=self._estimator.get_rate_per_dollar):
            if instance.phase is RUNNING and rates[instance] <= surplus and (self._stops_busy or not instance.is_busy):
                surplus -= rates[instance]
                self._fleet.stop_instance(instance)

    def _destroy_worst(self, surplus: float) -> None:
        fleet, rates = self._fleet, self._estimator.rates
        for instance in sorted(fleet.stopped, key=self._estimator.get_rate_per_dollar):
            if rates[instance] > surplus or len(fleet.active) + len(fleet.stopped) <= self._min_workers:
                return
            surplus -= rates[instance]
            fleet.retire_instance(instance)


def build_space(scenario: Scenario) -> ParameterSpace:
    return ParameterSpace(
        primary_key="queue_s",
        primary_values=build_log_grid(4 * scenario.max_wait, scenario.max_wait / 50),
        initial_value=scenario.max_wait,
        options={
            **FILTER_OPTIONS,
            "utilisation": (3, 0.9, 1.2, 1.5, 2, 5, 10),
            "smoothing_s": (4 * HOUR, MINUTE, HOUR, 12 * HOUR, 24 * HOUR),
            "cold_mult": (1, 0, 2, 3),
            "min_workers": (0, 5, 10, 20),
            "stops": ("idle", "any"),
            "inactive": ("to zero", "keep one"),
        },
    )
