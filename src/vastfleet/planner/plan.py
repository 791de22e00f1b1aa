"""Entry point: compute the marginal value of a proof, run every instance that costs less, and meet all deadlines."""

from vastfleet.common.text import format_count
from vastfleet.domain.actions import InstanceAction, Launch, Retire, Start
from vastfleet.domain.instance import PENDING_STATES, InstanceState
from vastfleet.domain.provider import Offer
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.planner.blocking import find_blocking_reason
from vastfleet.planner.builder import Plan, PlanBuilder
from vastfleet.planner.overflow import subtract_owned_capacity
from vastfleet.planner.parameters import PLAN
from vastfleet.planner.requirements import compute_requirement
from vastfleet.planner.scale_down import remove_capacity, unblock_scale_up
from vastfleet.planner.scale_up import ScaleUpPlanner


def build_plan(snapshot: FleetSnapshot) -> Plan:
    requirement = compute_requirement(snapshot)
    builder = PlanBuilder(snapshot, subtract_owned_capacity(requirement, snapshot))
    is_demand_known = snapshot.is_demand_known or snapshot.settings.demand.source == "fixed"
    scale_up = ScaleUpPlanner(builder)
    scale_up.add_capacity()
    blocked_by = find_blocking_reason(builder, scale_up.missing_rate) if scale_up.missing_rate else None
    is_scaling_up = bool(scale_up.missing_rate or builder.actions)
    if is_demand_known and not builder.actions:
        remove_capacity(builder)
        if blocked_by and not builder.actions:
            unblock_scale_up(builder)
    # A required rate above the capacity is not a shortfall while the queue can absorb the difference.
    rate = requirement.mean_rate if is_scaling_up else min(requirement.mean_rate, snapshot.projected_capacity)
    target_rate = max(requirement.floor, rate) if is_demand_known else None
    return Plan(
        summary=_format_summary(snapshot, target_rate, builder, blocked_by),
        target_rate=target_rate,
        projected_rate=snapshot.projected_capacity,
        actions=builder.actions,
        blocked_by=blocked_by,
        is_scaling_up=is_scaling_up and not snapshot.runtime_settings.is_paused,
        marginal_value=builder.prices.marginal_value if builder.requirement.mean_rate else None,
        keep_reasons=_collect_keep_reasons(snapshot, builder, is_demand_known=is_demand_known),
        skipped_offers=_list_skipped_offers(builder),
    )


def _collect_keep_reasons(snapshot: FleetSnapshot, builder: PlanBuilder, *, is_demand_known: bool) -> dict[str, str]:
    changed_ids = {action.launch_id for action in builder.actions if isinstance(action, InstanceAction)}
    default_reason = "no scale-down during a scale-up" if is_demand_known else "no scale-down while demand is unknown"
    reasons = {}
    for launch_id, instance in snapshot.instances.items():
        if launch_id in changed_ids:
            continue
        if instance.state in (InstanceState.DRAINING, InstanceState.KILLED):
            reasons[launch_id] = f"being removed: {instance.kill_reason or instance.retire_reason}"
        elif launch_id in snapshot.unresponsive_ids:
            reasons[launch_id] = "its worker is unresponsive, which maintenance handles"
        else:
            reasons[launch_id] = builder.keep_reasons.get(launch_id, default_reason)
    return reasons


def _list_skipped_offers(builder: PlanBuilder) -> list[tuple[Offer, str]]:
    prices, table, marginal_value = builder.prices, builder.prices.table, builder.prices.marginal_value
    launched_ids = {action.offer.machine_id for action in builder.actions if isinstance(action, Launch)}
    best_rows = prices.ranked_rows[: PLAN.skipped_offer_count + len(launched_ids)]
    rows = [row for row in best_rows if table.machine_ids[row] not in launched_ids][: PLAN.skipped_offer_count]

    def explain_skip(price: float) -> str:
        is_needed = price <= marginal_value or builder.committed_rate < builder.requirement.floor
        if is_needed and builder.rejections and not launched_ids:
            return builder.rejections[-1].reason
        if builder.requirement.mean_rate and price > marginal_value:
            return f"a proof would cost ${price:.4f} including setup, above the marginal value of ${marginal_value:.4f}"
        return "there is too little work to repay its setup cost"

    return [(table.offers[row], explain_skip(prices.offer_prices[row])) for row in rows]


def _format_summary(
    snapshot: FleetSnapshot, target_rate: float | None, builder: PlanBuilder, blocked_by: str | None
) -> str:
    if target_rate is None:
        status = [f"{snapshot.projected_capacity:.0f} proofs/h projected, demand unknown"]
    else:
        status = [f"{snapshot.projected_capacity:.0f} of {target_rate:.0f} proofs/h projected"]
    if warming_count := len(snapshot.get_instances(*PENDING_STATES)):
        status.append(f"{format_count(warming_count, 'instance', 'instances')} warming up")
    verbs = {"launching": Launch, "restarting": Start, "removing": Retire}
    counts = {verb: sum(isinstance(action, kind) for action in builder.actions) for verb, kind in verbs.items()}
    changes = [f"{verb} {count}" for verb, count in counts.items() if count]
    if snapshot.runtime_settings.is_paused:
        return ", ".join([*status, *changes, "paused"])
    if blocked_by:
        return ", ".join([*status, *(changes or [f"blocked: {blocked_by}"])])
    if (
        target_rate is not None
        and snapshot.has_queued_work
        and not (changes or builder.active or snapshot.owned_capacities)
    ):
        changes = [f"{format_count(snapshot.demand.reading.queued, 'proof', 'proofs')} can wait for a larger batch"]
    return ", ".join([*status, *(changes or ["no change"])])
