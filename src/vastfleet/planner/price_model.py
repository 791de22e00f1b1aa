"""Prices every instance and offer, and derives the marginal value of a proof from that supply curve."""

import math
from collections.abc import Collection

import numpy as np

from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.planner.arrays import BoolArray, FloatArray, IndexArray
from vastfleet.planner.instance_estimates import estimate_instance
from vastfleet.planner.launch_options import RESTART_H, can_bid, can_skip_benchmark
from vastfleet.planner.offer_estimates import OfferTable
from vastfleet.planner.parameters import PLAN, PRICE, RATE_MODEL
from vastfleet.planner.requirements import CapacityRequirement
from vastfleet.policy.scheduled_jobs import can_plan_stops


class PriceModel:
    """A price is the lowest marginal value, in dollars per proof, that justifies running an instance.

    It includes the cost of the launch, restart or stop, so a small change in demand causes no action.
    """

    def __init__(
        self, snapshot: FleetSnapshot, requirement: CapacityRequirement, replaced_ids: Collection[str]
    ) -> None:
        self._requirement, self._limits = requirement, snapshot.settings.limits
        self._can_stop = can_plan_stops(snapshot)
        self._payback_h = min(PRICE.max_payback_h, PRICE.payback_validity_fraction * requirement.forecast.validity_h)
        self.table = table = OfferTable(
            snapshot,
            snapshot.account.offers,
            include_bids=can_bid(snapshot),
            skip_benchmarks=can_skip_benchmark(snapshot, has_floor=bool(requirement.floor)),
        )
        estimates = (
            estimate_instance(each, snapshot, table.risk_model, requirement.slack_h)
            for each in snapshot.instances.values()
        )
        self.estimates = [estimate for estimate in estimates if estimate]
        self.retained = [estimate for estimate in self.estimates if estimate.instance.launch_id not in replaced_ids]
        table.is_eligible |= self._find_affordable_offers()

        self._slot_dph, self._historical_prices, reference_price = self._estimate_base_prices()
        self.slot_cost: FloatArray = self._slot_dph / table.effective_rate
        self.preference_factor: FloatArray = np.where(table.is_preferred, PRICE.preference_factor, 1.0)
        self._price_instances()
        self.unrecovered_setup_cost, self.offer_prices = self._price_offers()
        self.ranked_rows = self._rank_offers(reference_price)
        self.marginal_value = self._compute_marginal_value()

    def _find_affordable_offers(self) -> BoolArray:
        """Setup may take an offer above `max_cost_per_proof`, as long as the fleet's mean cost stays below it."""
        table, limit = self.table, self._limits.max_cost_per_proof
        headroom_dph = sum(
            (limit - each.running_cost) * each.effective_rate - each.setup_cost / PRICE.amortization_h
            for each in self.retained
            if each.is_active
        )
        is_covered = (table.total_cost - limit) * table.effective_rate * PLAN.max_action_count <= headroom_dph
        return table.is_usable & (table.running_cost <= limit) & is_covered

    def _estimate_base_prices(self) -> tuple[float, FloatArray, float]:
        """Return the slot price, the price at each past load quantile, and a rough current price, from costs alone."""
        table, requirement = self.table, self._requirement
        rows = table.select_row_per_machine(table.is_eligible)
        costs = np.concatenate([[each.running_cost for each in self.retained], table.total_cost[rows]])
        rates = np.concatenate([[each.effective_rate for each in self.retained], table.effective_rate[rows]])
        required_rate = max(requirement.mean_rate, requirement.floor)
        slot_dph = _find_slot_price(costs, rates, required_rate, self._limits.max_instances)
        past_loads = np.maximum(requirement.forecast.load_quantiles, requirement.floor)
        loads = np.concatenate([past_loads, requirement.scenario_rates])
        prices = self._compute_clearing_prices(loads, costs + slot_dph / rates, rates)
        historical_prices, current_prices = np.split(prices, [len(past_loads)])
        return slot_dph, historical_prices, float(max(historical_prices.mean(), current_prices.mean()))

    def _price_instances(self) -> None:
        rows = [(each.running_cost, each.effective_rate, each.instance.disk_dph) for each in self.estimates]
        running_costs, rates, disk_dph = np.array(rows).reshape(-1, 3).T
        costs = running_costs + self._slot_dph / rates
        surpluses_dph = self._compute_surplus_dph(costs, rates, disk_dph)
        for estimate, cost, surplus_dph in zip(self.estimates, costs.tolist(), surpluses_dph.tolist(), strict=True):
            restart_cost = estimate.instance.gpu_dph * RESTART_H
            proof_count = estimate.effective_rate * self._requirement.duration_h
            loss_if_taken = estimate.setup_cost + surplus_dph * PRICE.taken_payback_fraction * self._payback_h
            risks = self.table.risk_model.get_risks(estimate.instance.offer.machine_id)
            estimate.stop_cost = restart_cost + (risks.taken_probability if self._can_stop else 1.0) * loss_if_taken
            if estimate.is_active:
                is_rate_known = estimate.instance.has_reached_running and estimate.is_measured
                optimism = 1.0 if is_rate_known else math.exp(-RATE_MODEL.machine_sigma)
                estimate.price = cost * optimism - estimate.stop_cost / proof_count
            else:
                estimate.price = (cost + restart_cost / proof_count) * PRICE.min_gain_factor

    def _price_offers(self) -> tuple[FloatArray, FloatArray]:
        """Return, for each row, the setup cost that later use does not recover, and the break-even price."""
        table = self.table
        costs = table.running_cost + self.slot_cost
        surplus_dph = self._compute_surplus_dph(costs, table.effective_rate, table.disk_dph)
        recovered = surplus_dph * np.minimum(table.lifetime_h, self._payback_h)
        unrecovered = np.maximum(table.setup_cost - recovered, PRICE.min_unrecovered_fraction * table.setup_cost)
        optimism = np.exp(-PRICE.optimism_factor * table.rate_sigma)  # a machine that proves to be fast is kept
        proof_counts = table.effective_rate * np.minimum(self._requirement.duration_h, table.lifetime_h)
        break_even_prices = costs * optimism + unrecovered / proof_counts
        return unrecovered, break_even_prices * PRICE.min_gain_factor * self.preference_factor

    def _rank_offers(self, reference_price: float) -> IndexArray:
        """Return one row per machine, by price. At a high price a larger or on-demand offer is more profitable."""
        table = self.table
        profit_dph = table.effective_rate * (reference_price - table.total_cost - self.slot_cost)
        rows = table.select_row_per_machine(table.is_eligible, np.where(profit_dph > 0, -profit_dph, table.total_cost))
        return rows[np.argsort(self.offer_prices[rows], kind="stable")]

    def _compute_marginal_value(self) -> float:
        """Return the mean clearing price over the scenarios."""
        table, rows = self.table, self.ranked_rows
        prices = np.append([each.price for each in self.retained], self.offer_prices[rows])
        rates = np.append([each.effective_rate for each in self.retained], table.effective_rate[rows])
        return max(0.0, float(self._compute_clearing_prices(self._requirement.scenario_rates, prices, rates).mean()))

    def _compute_clearing_prices(self, loads: FloatArray, prices: FloatArray, rates: FloatArray) -> FloatArray:
        """Return the price of the most expensive instance needed for each of `loads`, interpolated."""
        max_price, order = self._limits.max_cost_per_proof, np.argsort(prices)
        order = order[rates[order] > 0]
        if not len(order):
            return np.where(loads > 0, max_price, 0.0)
        cumulative_rates = rates[order].cumsum()
        clearing_prices = np.interp(loads, cumulative_rates - rates[order] / 2, prices[order])
        return np.where(loads > cumulative_rates[-1], max(max_price, prices.max()), clearing_prices * (loads > 0))

    def _compute_surplus_dph(self, costs: FloatArray, rates: FloatArray, disk_dph: FloatArray) -> FloatArray:
        """Return each instance's long-term saving, if it runs only when profitable and always pays for its disk."""
        margins = np.maximum(self._historical_prices[:, np.newaxis] - (costs - disk_dph / rates), 0).mean(axis=0)
        surplus_dph: FloatArray = np.maximum(margins * rates - disk_dph, 0)
        return surplus_dph


def _find_slot_price(costs: FloatArray, rates: FloatArray, required_rate: float, slot_count: int) -> float:
    """Return the lowest hourly surcharge per instance at which the cheapest `slot_count` reach `required_rate`.

    The surcharge favours large instances when `max_instances` is the binding limit.
    """
    max_rate = PRICE.max_slot_rate_fraction * float(np.sort(rates)[::-1][:slot_count].sum())
    for slot_dph in PRICE.slot_prices_dph:
        if rates[np.argsort(costs + slot_dph / rates)[:slot_count]].sum() >= min(required_rate, max_rate):
            break
    return slot_dph
