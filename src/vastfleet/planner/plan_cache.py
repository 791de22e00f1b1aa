"""Decides when the last plan can be reused. The control loop wakes far more often than the plan's inputs change."""

from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.planner.parameters import REFRESH


def can_reuse_plan(previous: FleetSnapshot, snapshot: FleetSnapshot) -> bool:
    """Return True if the plan for `previous` is valid for `snapshot`. Assumes that no stored state has changed."""
    demand = snapshot.settings.demand
    max_age_s = min(
        REFRESH.max_plan_age_s,
        demand.max_wait / REFRESH.min_plans_per_wait,
        REFRESH.max_plan_age_poll_count * demand.poll,
    )
    max_queued_count = REFRESH.surge_factor * previous.demand.reading.queued + REFRESH.surge_proof_count
    return (
        0 <= snapshot.now - previous.now < max_age_s
        and snapshot.demand.reading.queued <= max_queued_count
        and _build_cache_key(previous) == _build_cache_key(snapshot)
    )


def _build_cache_key(snapshot: FleetSnapshot) -> tuple[object, ...]:
    account, reading = snapshot.account, snapshot.demand.reading
    return (
        (account.offers, account.search_error, (account.credit or 0) > 0, snapshot.is_listing_fresh),
        (
            snapshot.is_demand_known,
            snapshot.is_demand_active,
            snapshot.are_workers_dead,
            reading.keep_warm,
            reading.bottleneck,
        ),
        (bool(reading.upcoming), snapshot.unresponsive_ids, snapshot.grace_period_ids, snapshot.directives),
    )
