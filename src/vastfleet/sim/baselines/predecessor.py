"""The service that vastfleet replaces: a fixed capacity while there is demand, and none otherwise."""

import math
from statistics import fmean

from vastfleet.common.units import HOUR, MINUTE
from vastfleet.domain.provider import Offer
from vastfleet.sim.baselines.baseline import FILTER_OPTIONS, ParameterSpace, build_log_grid
from vastfleet.sim.baselines.fleet import BaselineFleet
from vastfleet.sim.baselines.offer_selection import OFFER_ORDERS, compute_nominal_rates
from vastfleet.sim.scenario import Scenario, Setting


class PredecessorPolicy:
    def __init__(self, fleet: BaselineFleet, setting: Setting) -> None:
        self._fleet = fleet
        self._target, self._max_cost_per_proof = float(setting["target"]), float(setting["max_cost_per_proof"])
        self._idle_s = float(setting["idle_s"])
        self._demand_at = -math.inf
        self._checked_ids: set[int] = set()
        self._measured_rates: dict[int, float] = {}  # by offer
        self._nominal_rates = compute_nominal_rates(fleet.offers, fleet.parameters)
        if setting["order"] == "price" and self._nominal_rates:
            self._nominal_rates = dict.fromkeys(self._nominal_rates, fmean(self._nominal_rates.values()))
        self._update_estimates()

    def scale_fleet(self) -> None:
        fleet = self._fleet
        self._check_benchmarks()
        if fleet.queued or fleet.running:
            self._demand_at = fleet.now
        if fleet.now - self._demand_at > self._idle_s:
            fleet.scale_to(0)
            return
        missing = self._target - sum([self._expected_rates[instance.offer.id] for instance in fleet.active])
        if missing > 0:
            for offer in fleet.iter_available(self._ranked_offers):
                fleet.launch_instance(offer, benchmark=True)
                if (missing := missing - self._expected_rates[offer.id]) <= 0:
                    return

    def _check_benchmarks(self) -> None:
        for instance in [each for each in self._fleet.active if each.id not in self._checked_ids and each.benchmark]:
            self._checked_ids.add(instance.id)
            self._measured_rates[instance.offer.id] = instance.benchmark or 0
            self._update_estimates()
            if self._get_cost_per_proof(instance.offer) > self._max_cost_per_proof:
                self._fleet.destroy_and_ban(instance, is_permanent=True)

    def _update_estimates(self) -> None:
        """Scale the nominal rate of unmeasured offers by the mean ratio of measured to nominal rate."""
        scale = fmean([rate / self._nominal_rates[key] for key, rate in self._measured_rates.items()] or [1])
        self._expected_rates = {key: rate * scale for key, rate in self._nominal_rates.items()} | self._measured_rates
        self._ranked_offers = sorted(self._fleet.offers, key=self._get_cost_per_proof)

    def _get_cost_per_proof(self, offer: Offer) -> float:
        return self._fleet.prices[offer.id] / self._expected_rates[offer.id]


def build_space(scenario: Scenario) -> ParameterSpace:
    return ParameterSpace(
        primary_key="target",
        primary_values=build_log_grid(scenario.mean_rate / 2, scenario.mean_rate * 60),
        initial_value=scenario.mean_rate * 1.6,
        options={
            **FILTER_OPTIONS,
            "order": OFFER_ORDERS,
            "max_cost_per_proof": (0.05, 0.01, 0.015, 0.02, 0.03, 0.1),
            "idle_s": (10 * MINUTE, 0, HOUR),
        },
    )
