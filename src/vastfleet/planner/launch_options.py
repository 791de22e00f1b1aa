"""Launch options: whether to bid and how much, and whether to skip the benchmark."""

import math

from vastfleet.common.units import HOUR
from vastfleet.domain.capacity import RESTART_S
from vastfleet.domain.provider import Offer
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.planner.parameters import BID, LAUNCH, RESERVE
from vastfleet.planner.risk_model import Risks

RESTART_H = RESTART_S / HOUR


def can_bid(snapshot: FleetSnapshot) -> bool:
    """Bids need a queue with enough slack to absorb an interruption, and no recent bid that was billed on demand."""
    settings, demand = snapshot.settings, snapshot.settings.demand
    return (
        (settings.workload.mode == "relay" if settings.planner.bids is None else settings.planner.bids)
        and demand.source != "fixed"
        and demand.max_wait >= BID.min_slack_h * HOUR
        and all(each.is_bid for each in snapshot.recent_instances if each.offered_prices and each.offered_prices.is_bid)
    )


def can_skip_benchmark(snapshot: FleetSnapshot, *, has_floor: bool) -> bool:
    """Return True if a new instance can be measured on real work instead of a benchmark, whose proofs are discarded.

    The relay counts proofs itself and retries a failure at no cost, but the measurement needs a sustained queue.
    """
    settings = snapshot.settings
    if settings.workload.mode != "relay" or settings.planner.always_benchmark or not snapshot.has_queued_work:
        return False
    if snapshot.is_work_at_risk and snapshot.deadlines[0][0] - snapshot.now < RESERVE.reaction_time_s:
        return True  # a benchmark would make more proofs late
    trusted_count = sum(machine.is_trusted(snapshot.now) for machine in snapshot.machines.values())
    return not has_floor and trusted_count >= LAUNCH.min_trusted_machine_count


def compute_bid(offer: Offer) -> float | None:
    """Return dollars per hour, rounded up to $0.001, or None if the discount is too small."""
    bid = math.ceil((offer.min_bid or offer.gpu_dph) * BID.markup_factor * 1000) / 1000
    return bid if bid <= BID.max_price_fraction * offer.gpu_dph else None


def estimate_bid_uptime(risks: Risks, window_h: float, *, is_up: bool) -> float:
    """Return the fraction of the next `window_h` that a bid runs. The effect of `is_up` decays exponentially."""
    decay = window_h * (risks.outbids_per_hour + risks.resumes_per_hour)
    return risks.bid_uptime + (is_up - risks.bid_uptime) * (1 - math.exp(-decay)) / decay
