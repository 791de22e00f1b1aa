"""Allocates a number of proofs to the cheapest offers in the planner's cost model, with a linear program."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

import highspy
import numpy as np
from numpy.typing import NDArray

from vastfleet.common.units import BILLING_MONTH_HOURS, DAY, HOUR
from vastfleet.config.settings.fleet import Limits
from vastfleet.config.settings.parse import apply_overrides
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.planner.arrays import FloatArray
from vastfleet.planner.launch_options import can_bid
from vastfleet.planner.offer_estimates import OfferTable
from vastfleet.planner.parameters import EPSILON, RATE_MODEL, REQUIREMENT
from vastfleet.planner.requirements import compute_margin_s

_NO_LIMIT = 1_000_000
_MISSED_PROOF_COST = 1000.0  # dollars, so that the solver delivers as many proofs as it can


@dataclass(frozen=True, slots=True, kw_only=True)
class Assumptions:
    """How the fleet and the market behave. The defaults are one launch per machine on an unchanging market."""

    # The ways to try a machine: (the probability that it is kept, its mean log rate in standard deviations).
    selections: tuple[tuple[float, float], ...] = ((1.0, 0.0),)
    max_machine_fraction: float = 1.0  # of the proofs
    setup_count: float = 1.0  # per machine
    turnover_fraction: float = 0.0  # of the duration, for which a machine that is taken now can be rented
    taken_ids: Collection[int] = ()  # the machines of the offers that are not listed now


class Allocation(NamedTuple):
    proof_count: float
    rental_cost: float
    max_rental_cost: float  # that the spend limits allow in the duration
    instance_count: int
    peak_rate: float
    peak_dph: float
    cost_sigma: float  # dollars, from the uncertainty of the rates
    owned_proof_count: float = 0.0  # part of `proof_count`
    owned_cost: float = 0.0


def allocate_proofs(
    snapshot: FleetSnapshot, proof_count: float, duration_s: float, assumptions: Assumptions, removed_limit: str | None
) -> Allocation:
    overrides = {"max_wait": f"{duration_s:.0f}s"} | ({removed_limit: _NO_LIMIT} if removed_limit else {})
    snapshot = replace(snapshot, settings=apply_overrides(snapshot.settings, overrides))
    owned_count, owned_cost = _allocate_owned(snapshot, proof_count, duration_s - compute_margin_s(snapshot))
    rented = _allocate_rented(snapshot, proof_count - owned_count, duration_s, assumptions)
    return rented._replace(
        proof_count=rented.proof_count + owned_count, owned_proof_count=owned_count, owned_cost=owned_cost
    )


def _allocate_owned(snapshot: FleetSnapshot, proof_count: float, working_s: float) -> tuple[float, float]:
    """Return the proofs and the cost of the owned hosts. The planner rents only the overflow, whatever they cost."""
    capacity = cost = 0.0
    for host in snapshot.owned_capacities:
        working_h = max(0.0, snapshot.now + working_s - host.ready_at) / HOUR
        capacity += host.rate * working_h
        cost += snapshot.owned_hosts[host.launch_id].dph * working_h
    return min(capacity, proof_count), cost * proof_count / max(capacity, proof_count, EPSILON)


def _allocate_rented(
    snapshot: FleetSnapshot, proof_count: float, duration_s: float, assumptions: Assumptions
) -> Allocation:
    """Each array has one row per selection, and one column per launch option."""
    limits, duration_h = snapshot.settings.limits, duration_s / HOUR
    table = OfferTable(snapshot, snapshot.account.offers, include_bids=can_bid(snapshot))
    kept_fraction, sigma_count = np.array(assumptions.selections).T[:, :, np.newaxis]
    # An error that all offers share gives no faster half.
    speedup = np.exp(sigma_count * table.rate_sigma.clip(max=RATE_MODEL.machine_sigma))
    rates, ready_h = table.effective_rate * speedup, table.ready_h / kept_fraction
    working_h = np.minimum(duration_h - compute_margin_s(snapshot) / HOUR - ready_h, table.lifetime_h)
    # A small job is not divided.
    max_capacities = np.maximum(assumptions.max_machine_fraction * proof_count, rates * REQUIREMENT.min_duration_h)
    capacities = np.clip(rates * working_h, 0, max_capacities.clip(max=proof_count)) * table.is_eligible
    costs = assumptions.setup_count * table.setup_cost / kept_fraction + table.running_cost / speedup * capacities
    counts = np.ones(costs.shape)
    dph = counts * table.running_cost * table.rate  # while it runs; a bid's mean is lower
    max_cost = _compute_max_cost(limits, duration_h)
    constraints = [(dph, limits.max_spend_per_hour), (costs, max_cost), (capacities, proof_count)]
    # The machines that an offer stands for. An unmeasured one includes the similar machines that are taken now.
    is_taken, turnover = np.isin(table.machine_ids, [*assumptions.taken_ids]), assumptions.turnover_fraction
    machine_counts = np.select([is_taken, table.is_measured], [turnover, 1.0], default=1 + turnover)
    attempt_counts = 1 / np.maximum(table.success_probability * kept_fraction * machine_counts, EPSILON)

    def solve_allocation(max_count: float) -> Allocation:
        objective, count_limit = costs - _MISSED_PROOF_COST * capacities, (counts, max_count)
        shares = _solve_shares(objective, [*constraints, count_limit], table.machine_ids, attempt_counts)
        columns = capacities, costs, counts, rates, dph, costs * table.rate_sigma
        delivered_count, cost, count, rate, total_dph, sigma = (float(shares @ each.ravel()) for each in columns)
        whole_count = math.ceil(round(count, 3))  # a fraction of an instance bills in full while it runs
        peak_dph = total_dph * whole_count / count if whole_count else 0.0
        return Allocation(delivered_count, cost, max_cost, whole_count, rate, peak_dph, sigma)

    allocation = solve_allocation(limits.max_instances)
    while allocation.peak_dph > limits.max_spend_per_hour + EPSILON:
        allocation = solve_allocation(allocation.instance_count - 1)
    return allocation


def _compute_max_cost(limits: Limits, duration_h: float) -> float:
    periods = (
        (limits.max_spend_per_hour, 1),
        (limits.max_spend_per_day, DAY / HOUR),
        (limits.max_spend_per_month, BILLING_MONTH_HOURS),
    )
    return min(limit * max(1, duration_h / period_h) for limit, period_h in periods if limit is not None)


def _solve_shares(
    objective: FloatArray,
    constraints: list[tuple[FloatArray, float]],
    machine_ids: NDArray[np.int64],
    attempt_counts: FloatArray,
) -> FloatArray:
    """Return the instances of each element that are rented and kept. A machine's attempts add up to at most 1."""
    columns = np.arange(objective.size, dtype=np.int32)
    solver = highspy.Highs()  # type: ignore[no-untyped-call]
    solver.silent()
    solver.addVars(len(columns), np.zeros(len(columns)), np.ones(len(columns)))
    solver.changeColsCost(len(columns), columns, objective.ravel())
    for weights, upper_bound in constraints:
        solver.addRow(0, upper_bound, len(columns), columns, weights.ravel())
    machine_ids = np.tile(machine_ids, len(objective))
    order = np.argsort(machine_ids).astype(np.int32)
    starts = np.unique(machine_ids[order], return_index=True)[1].astype(np.int32)
    ones = np.ones(len(starts))
    solver.addRows(len(starts), 0 * ones, ones, len(order), starts, order, attempt_counts.ravel()[order])
    solver.run()
    return np.maximum(solver.getSolution().col_value, 0.0)
