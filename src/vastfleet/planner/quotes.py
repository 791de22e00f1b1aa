"""Prices a number of proofs by a deadline, and finds the limit that binds."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from vastfleet.common.units import HOUR
from vastfleet.domain.provider import Offer
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.planner.offer_search import build_offer_query
from vastfleet.planner.parameters import EPSILON
from vastfleet.planner.quote_allocation import Allocation, Assumptions, allocate_proofs

_LIMIT_KEYS = ("max_instances", "max_spend_per_hour", "max_spend_per_day", "max_spend_per_month", "max_cost_per_proof")
_MIN_SAVING_FRACTION = 0.01  # for a limit to count as binding

# All tuned on simulated campaigns.
_TYPICAL_FLEET = Assumptions(
    selections=((1.0, 0.0), (0.5, 0.8)),  # it keeps every machine that it tries, or only the faster half
    max_machine_fraction=0.4,  # since the cheapest one may fail, be outbid or fall behind
    setup_count=1.4,
)
_MAX_PREMIUM_FACTOR = 1.5  # over the cheapest allocation; the planner spreads no work to costlier offers
_TAKEN_DURATION_S = 16 * HOUR  # the mean time until another renter frees a machine
_RATE_SIGMA_FACTOR = 0.75  # since the errors of several machines partly cancel
_RUN_SIGMA = 0.17  # of log(cost), from failures, interruptions and changes in the market
_RANGE_SIGMA_COUNT = 1.65  # on each side, so that the range holds 9 outcomes in 10


class _CostEstimate(NamedTuple):
    expected: float
    low: float
    high: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Quote:
    """If it is not feasible, the figures are those of `achievable_proof_count`."""

    duration_s: float
    is_feasible: bool
    achievable_proof_count: int
    owned_proof_count: int
    expected_cost: float
    cost_low: float
    cost_high: float
    peak_instance_count: int
    peak_dph: float
    peak_uplink_mbps: float
    binding_limit: str | None  # the setting whose removal would add the most proofs, or else save the most
    unlimited_cost: float | None  # without `binding_limit`, if that is feasible


def compute_quote(
    snapshot: FleetSnapshot, proof_count: int, duration_s: float, *, is_market_live: bool = True
) -> Quote:
    """Assume proofs that are ready as fast as the fleet takes them, and that every instance is rented anew.

    Feasibility, the peaks and the limit rely on no fast machine and no new offer. Only the cost does.
    With `is_market_live`, a measured machine that is not listed is expected to return.
    """
    # The provider does not list a machine that the fleet holds.
    held_offers = [each.offer for each in snapshot.instances.values() if not each.is_orphan]
    snapshot = _add_offers(replace(snapshot, instances={}), held_offers)
    allocation, *alternatives = (
        allocate_proofs(snapshot, proof_count, duration_s, Assumptions(), key) for key in (None, *_LIMIT_KEYS)
    )
    limit_key, unlimited = min(
        zip(_LIMIT_KEYS, alternatives, strict=True), key=lambda each: (-round(each[1].proof_count), each[1].rental_cost)
    )
    is_cheaper = unlimited.rental_cost < allocation.rental_cost * (1 - _MIN_SAVING_FRACTION)
    is_binding = is_cheaper or unlimited.proof_count >= allocation.proof_count + 1
    has_alternative = is_binding and round(unlimited.proof_count) >= proof_count
    estimate_cost = partial(_estimate_cost, snapshot, _list_taken_offers(snapshot) if is_market_live else [])
    cost = estimate_cost(allocation, duration_s)
    return Quote(
        duration_s=duration_s,
        is_feasible=round(allocation.proof_count) >= proof_count,
        achievable_proof_count=round(allocation.proof_count),
        owned_proof_count=round(allocation.owned_proof_count),
        expected_cost=cost.expected,
        cost_low=cost.low,
        cost_high=cost.high,
        peak_instance_count=allocation.instance_count,
        peak_dph=allocation.peak_dph,
        peak_uplink_mbps=allocation.peak_rate * snapshot.settings.workload.mb_per_proof * 8 / HOUR,
        binding_limit=limit_key if is_binding else None,
        unlimited_cost=estimate_cost(unlimited, duration_s, limit_key).expected if has_alternative else None,
    )


def _estimate_cost(
    snapshot: FleetSnapshot,
    taken_offers: list[Offer],
    allocation: Allocation,
    duration_s: float,
    removed_limit: str | None = None,
) -> _CostEstimate:
    """Return what a typical fleet pays for the proofs of `allocation`."""
    # The mean, over the duration, of the probability that an exponentially distributed rental has ended.
    duration_ratio = duration_s / _TAKEN_DURATION_S
    assumptions = replace(
        _TYPICAL_FLEET,
        turnover_fraction=1 - (1 - math.exp(-duration_ratio)) / duration_ratio,
        taken_ids=[offer.machine_id for offer in taken_offers],
    )
    typical = allocate_proofs(
        _add_offers(snapshot, taken_offers), allocation.proof_count, duration_s, assumptions, removed_limit
    )
    # With few offers or low limits, the typical fleet covers only part. `allocation` prices the rest.
    rented_count = allocation.proof_count - allocation.owned_proof_count
    rest_fraction = (allocation.proof_count - typical.proof_count) / max(rented_count, EPSILON)
    rental_cost = typical.rental_cost + rest_fraction * allocation.rental_cost
    cost_sigma = typical.cost_sigma + rest_fraction * allocation.cost_sigma
    log_sigma = _RATE_SIGMA_FACTOR * cost_sigma / max(rental_cost + allocation.owned_cost, EPSILON)
    rental_cost = min(rental_cost, _MAX_PREMIUM_FACTOR * allocation.rental_cost, allocation.max_rental_cost)
    spread = math.exp(_RANGE_SIGMA_COUNT * math.hypot(log_sigma, _RUN_SIGMA))
    expected = rental_cost + allocation.owned_cost
    return _CostEstimate(expected, expected / spread, expected * spread)


def _list_taken_offers(snapshot: FleetSnapshot) -> list[Offer]:
    """Return the last known offers of the trusted machines that are not listed now."""
    listed_ids, query = {offer.machine_id for offer in snapshot.account.offers}, build_offer_query(snapshot.settings)
    machines = (each for key, each in snapshot.machines.items() if key not in listed_ids)
    offers = (each.measurements[-1].offer for each in machines if each.is_trusted(snapshot.now))
    return [offer for offer in offers if query.matches_offer(offer)]


def _add_offers(snapshot: FleetSnapshot, offers: list[Offer]) -> FleetSnapshot:
    return replace(snapshot, account=replace(snapshot.account, offers=[*snapshot.account.offers, *offers]))
