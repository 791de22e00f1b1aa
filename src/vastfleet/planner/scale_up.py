"""Adds instances: to meet the floor, to meet deadlines, and wherever a proof costs less than its marginal value."""

import numpy as np

from vastfleet.common.errors import ActionRejectedError, Rule
from vastfleet.common.units import HOUR, format_duration
from vastfleet.domain.actions import Start
from vastfleet.domain.instance import PENDING_STATES
from vastfleet.planner.arrays import BoolArray, FloatArray, IndexArray
from vastfleet.planner.builder import PlanBuilder
from vastfleet.planner.cover import select_cover
from vastfleet.planner.instance_estimates import InstanceEstimate
from vastfleet.planner.parameters import BID, EPSILON, PRICE, SCALE_UP

type Candidate = InstanceEstimate | int  # an instance to restart, or the row of an offer


class ScaleUpPlanner:
    def __init__(self, builder: PlanBuilder) -> None:
        self._builder, self._requirement, self._prices = builder, builder.requirement, builder.prices
        self._table = table = builder.prices.table
        # The guard rejects a start while the stop is pending.
        inactive = (each for each in self._prices.estimates if not (each.is_active or each.instance.is_power_pending))
        self._restartable = sorted(inactive, key=lambda estimate: estimate.price)
        self._is_candidate: BoolArray = table.is_eligible.copy()
        # A canary avoids the machines that just failed, in case they caused the failures.
        if failed_ids := [instance.offer.machine_id for instance in builder.snapshot.circuit_breaker.failures]:
            is_untried = table.is_eligible & ~np.isin(table.machine_ids, failed_ids)
            self._is_candidate = is_untried if is_untried.any() else self._is_candidate
        self._added_rate = 0.0  # effective
        self.missing_rate = 0.0  # what the floor or a deadline needs, and cannot be added

    def add_capacity(self) -> None:
        builder = self._builder
        self._meet_floor()
        self._add_profitable_instances()
        self._meet_deadlines()
        if self._requirement.floor and builder.snapshot.is_demand_known and not (builder.actions or self.missing_rate):
            self._swap_expensive_instances()

    def _meet_floor(self) -> None:
        builder, table = self._builder, self._table
        offer_costs = (table.total_cost + self._prices.slot_cost) * self._prices.preference_factor
        while (deficit := self._requirement.floor - builder.committed_rate) > EPSILON:
            free_slot_count = builder.snapshot.settings.limits.max_instances - len(builder.snapshot.instances)
            rows = self._find_rows(~table.is_bid & (table.rate * free_slot_count >= deficit), deficit)
            if rows is None:
                return
            rates = np.append([each.rate for each in self._restartable], table.rate[rows])
            costs = np.append([each.running_cost for each in self._restartable], offer_costs[rows])
            best = [*self._restartable, *rows.tolist()][select_cover(rates, costs, deficit)[0]]
            self._add_candidate(best, f"{deficit:.0f} proofs/h below the floor")

    def _add_profitable_instances(self) -> None:
        builder, prices, requirement = self._builder, self._prices, self._requirement
        marginal_value = prices.marginal_value
        next_hour_work = requirement.forecast.compute_recent_rate(HOUR) + requirement.backlog
        next_hour_work -= builder.snapshot.owned_rate
        scenario_rates = np.sort(requirement.scenario_rates)
        max_rate = min(float(scenario_rates[int(SCALE_UP.scenario_quantile * len(scenario_rates))]), next_hour_work)
        candidates: list[tuple[float, float, Candidate]] = [
            (each.price, each.effective_rate, each) for each in self._restartable if each.price <= marginal_value
        ]
        rows = prices.ranked_rows[prices.offer_prices[prices.ranked_rows] <= marginal_value].tolist()
        candidates += [(prices.offer_prices[row], self._table.effective_rate[row], row) for row in rows]
        active = np.reshape([(each.price, each.effective_rate) for each in builder.active], (-1, 2))
        for price, rate, candidate in sorted(candidates, key=lambda each: each[0]):
            cheaper_rate = active[active[:, 0] <= price, 1].sum() + self._added_rate
            if not builder.is_full and cheaper_rate + rate / 2 <= max_rate:
                self._add_candidate(candidate, f"the marginal value of a proof is ${marginal_value:.4f}")

    def _meet_deadlines(self) -> None:
        builder, requirement, prices, table = self._builder, self._requirement, self._prices, self._table
        restart_deadlines_h = np.maximum(requirement.deadlines_h, SCALE_UP.restart_catch_up_h)
        launch_deadlines_h = np.maximum(requirement.deadlines_h, builder.lead_time_h + SCALE_UP.launch_catch_up_h)
        # Only a restart can meet a deadline that is too close for a launch.
        while self._restartable and not builder.is_full:
            shortfall = builder.compute_shortfall(restart_deadlines_h)
            is_late = (shortfall > SCALE_UP.min_shortfall_count) & (restart_deadlines_h < launch_deadlines_h)
            if not is_late.any():
                break
            self._restart_instance(self._restartable[0], self._describe_shortfall(shortfall, int(is_late.argmax())))
        while ((shortfall := builder.compute_shortfall(launch_deadlines_h)) > SCALE_UP.min_shortfall_count).any():
            needed_rates = shortfall / (launch_deadlines_h - builder.lead_time_h)
            index = int(needed_rates.argmax())
            deadline_h = launch_deadlines_h[index]
            # Without any history, the first proofs are assumed to be the start of a stream.
            has_history = bool(requirement.forecast.cumulative_history[-1])
            max_proof_count = max(requirement.backlog, requirement.mean_rate * deadline_h) if has_history else np.inf
            proof_counts = np.minimum(table.effective_rate * (deadline_h - table.ready_h), max_proof_count)
            setup_cost_per_proof = prices.unrecovered_setup_cost / np.maximum(proof_counts, EPSILON)
            costs = (table.running_cost + prices.slot_cost + setup_cost_per_proof) * prices.preference_factor
            is_suitable = (proof_counts > 0) & (~table.is_bid | (deadline_h > BID.min_slack_h))
            if (rows := self._find_rows(is_suitable, float(needed_rates[index]))) is None:
                return
            best = int(np.append([each.price for each in self._restartable], costs[rows]).argmin())
            self._add_candidate([*self._restartable, *rows.tolist()][best], self._describe_shortfall(shortfall, index))

    def _describe_shortfall(self, shortfall: FloatArray, index: int) -> str:
        deadline_h = self._requirement.deadlines_h[index]
        deadline = f"due within {format_duration(deadline_h * HOUR)}" if deadline_h > 0 else "due now"
        return f"{max(1, round(shortfall[index]))} of the proofs {deadline} would be late"

    def _swap_expensive_instances(self) -> None:
        """Under a floor every removal needs a replacement, so a launch is evaluated with the removals it allows."""
        builder, snapshot, table, floor = self._builder, self._builder.snapshot, self._table, self._requirement.floor
        if builder.replace_reasons or snapshot.get_instances(*PENDING_STATES) or snapshot.circuit_breaker.failures:
            return
        if any(each.rate <= builder.committed_rate - floor for each in builder.active):
            return  # removing a surplus instance would be credited to any swap
        swappable = [
            each
            for each in builder.active
            if each.is_measured and each.instance.launch_id not in snapshot.keep_directives
        ]
        rates, costs = np.array([(each.rate, each.running_cost) for each in swappable]).reshape(-1, 2).T
        required_rate = max(floor, self._requirement.mean_rate) - (builder.committed_rate - rates.sum())
        rows = np.flatnonzero(self._is_candidate & ~table.is_bid)
        rows = rows[np.argsort((table.total_cost * np.maximum(1, table.rate / floor))[rows])]
        best_row, best_gain, payback_h = None, 0.0, 0.0
        for row in rows[: SCALE_UP.swap_candidate_count].tolist():
            rate, cost = table.rate[row], table.running_cost[row]
            kept = select_cover(np.append(rates, rate), np.append(costs, cost), required_rate)
            if len(rates) not in kept:
                continue  # the new instance itself would be removed
            removed_dph = np.delete(np.append(rates * costs, 0), kept).sum()
            saving_dph = removed_dph - SCALE_UP.min_swap_gain_factor * rate * cost
            gain = saving_dph * min(table.lifetime_h[row], PRICE.max_payback_h) - table.setup_cost[row]
            if gain > best_gain:
                best_row, best_gain, payback_h = row, gain, table.setup_cost[row] / saving_dph
        if best_row is not None:
            payback = format_duration(payback_h * HOUR)
            self._launch_offer(best_row, f"it replaces more expensive instances, and pays back in {payback}")

    def _find_rows(self, is_suitable: BoolArray, needed_rate: float) -> IndexArray | None:
        """Return the suitable offers, or else all on demand. Return None if this plan can add nothing more."""
        rows = np.flatnonzero(self._is_candidate & is_suitable)
        rows = rows if len(rows) else np.flatnonzero(self._is_candidate & ~self._table.is_bid)
        if not self._builder.is_full and (len(rows) or self._restartable):
            return rows
        if self._builder.rejections or not self._builder.is_full:
            self.missing_rate = max(self.missing_rate, needed_rate)
        return None

    def _add_candidate(self, candidate: Candidate, reason: str) -> None:
        if isinstance(candidate, InstanceEstimate):
            self._restart_instance(candidate, reason)
        elif self._is_candidate[candidate]:
            self._launch_offer(candidate, reason)

    def _restart_instance(self, estimate: InstanceEstimate, reason: str) -> None:
        self._restartable.remove(estimate)
        reason += f"; it costs ${estimate.running_cost:.4f} per proof and needs no download"
        if not self._builder.propose_action(Start(launch_id=estimate.instance.launch_id, reason=reason)):
            self._record_capacity(estimate.ready_h, estimate.effective_rate, estimate.rate)

    def _launch_offer(self, row: int, reason: str) -> None:
        table, estimate = self._table, self._table.build_estimate(row)
        reason += f"; {'measured' if estimate.is_measured else 'estimated'} {estimate.rate:.0f} proofs/h"
        reason += f" at ${table.running_cost[row]:.4f} per proof, after ${table.setup_cost[row]:.2f} of setup"
        reason += f", on a bid of ${estimate.bid:.3f}/h" if estimate.bid else ""
        if rejection := self._builder.propose_action(estimate.build_launch(reason)):
            self._exclude_candidates(row, rejection)
        else:
            self._is_candidate &= table.machine_ids != estimate.offer.machine_id
            effective_rate = table.effective_rate[row] * table.success_probability[row]
            self._record_capacity(table.ready_h[row], effective_rate, estimate.rate)

    def _exclude_candidates(self, rejected_row: int, rejection: ActionRejectedError) -> None:
        """A cheaper offer may fit a spend limit. Any other rejection applies to every offer."""
        snapshot, dph = self._builder.snapshot, self._table.running_cost * self._table.rate
        has_free_slot = len(snapshot.instances) < snapshot.settings.limits.max_instances
        self._is_candidate &= (dph < dph[rejected_row]) & (rejection.rule is Rule.SPEND and has_free_slot)

    def _record_capacity(self, ready_h: float, effective_rate: float, rate: float) -> None:
        self._builder.capacities.append((ready_h, effective_rate))
        self._builder.committed_rate += rate
        self._added_rate += effective_rate
