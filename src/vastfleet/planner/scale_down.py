"""Stops and destroys instances, and records why each of the others is kept."""

import numpy as np

from vastfleet.common.units import HOUR, format_duration
from vastfleet.domain.actions import Retire
from vastfleet.domain.instance import PENDING_STATES, Instance, InstanceState, RetireCause
from vastfleet.planner.builder import PlanBuilder
from vastfleet.planner.cover import select_cover
from vastfleet.planner.instance_estimates import InstanceEstimate, can_restart, estimate_setup_cost
from vastfleet.planner.parameters import EPSILON, REFRESH, RESERVE, SCALE_DOWN
from vastfleet.policy.scheduled_jobs import can_plan_stops


def remove_capacity(builder: PlanBuilder) -> None:
    _retire_replaced(builder)
    _retire_surplus(builder)
    _destroy_expired_disks(builder)


def _retire_replaced(builder: PlanBuilder) -> None:
    has_pending = any(estimate.instance.state is not InstanceState.RUNNING for estimate in builder.active)
    required_rate = max(builder.requirement.floor, builder.requirement.mean_rate if has_pending else 0.0)
    total_rate = builder.snapshot.capacity - builder.snapshot.owned_rate  # the requirement excludes it too
    for launch_id, reason in builder.replace_reasons.items():
        remaining_rate = total_rate - builder.snapshot.instances[launch_id].rate
        action = Retire(launch_id=launch_id, cause=RetireCause.REPLACE, reason=reason)
        if remaining_rate >= required_rate and not builder.is_full and not builder.propose_action(action):
            total_rate = remaining_rate
        else:
            builder.keep_reasons[launch_id] = f"kept until its replacement is running: {reason}"


def _retire_surplus(builder: PlanBuilder) -> None:
    floor, marginal_value, keep_reasons = builder.requirement.floor, builder.prices.marginal_value, builder.keep_reasons
    deadlines_h = np.maximum(builder.requirement.deadlines_h, SCALE_DOWN.min_deadline_h)
    shortfall = builder.compute_shortfall(deadlines_h, SCALE_DOWN.deferred_rate_fraction)
    running = [estimate for estimate in builder.active if estimate.instance.state is InstanceState.RUNNING]
    # A pending instance is compared as if it were running; otherwise a cheaper replacement would be cancelled.
    removable = _select_above_floor(running, builder) | (_select_above_floor(builder.active, builder) - set(running))
    cheaper_rate = sum(estimate.rate for estimate in running) + builder.snapshot.owned_rate
    for estimate in sorted(builder.active, key=lambda each: (each.instance.has_reached_running, -each.running_cost)):
        instance, launch_id = estimate.instance, estimate.instance.launch_id
        is_running = instance.state is InstanceState.RUNNING
        cheaper_rate -= estimate.rate * is_running
        if directive := builder.snapshot.keep_directives.get(launch_id):
            keep_reasons[launch_id] = f"the {directive.author} keeps it: {directive.reason}"
            continue
        if is_running and instance.is_changing_kind:
            keep_reasons[launch_id] = "it is changing its proof kind"
            continue
        reason = _find_surplus_reason(estimate, marginal_value, cheaper_rate, builder)
        if reason is None:
            keep_reasons[launch_id] = _describe_keep_reason(estimate, marginal_value)
            continue
        remaining_rate = builder.committed_rate - estimate.rate * (instance.state is not InstanceState.OUTBID)
        new_shortfall = shortfall + estimate.effective_rate * np.maximum(deadlines_h - estimate.ready_h, 0)
        if estimate not in removable or (not is_running and remaining_rate < SCALE_DOWN.floor_headroom_factor * floor):
            keep_reasons[launch_id] = f"needed for the floor of {floor:.0f} proofs/h"
        elif (new_shortfall[deadlines_h > estimate.ready_h] > 0).any():
            keep_reasons[launch_id] = "without it some queued proofs would be late"
        elif _is_in_cooldown(instance, builder):
            keep_reasons[launch_id] = f"removal waits for the cooldown after its last state change: {reason}"
        elif builder.is_full:
            keep_reasons[launch_id] = f"removal waits for the next plan: {reason}"
        elif rejection := builder.propose_action(_build_retire_action(instance, reason, builder)):
            keep_reasons[launch_id] = f"removal was rejected: {rejection.reason}"
        else:
            shortfall, builder.committed_rate = new_shortfall, remaining_rate


def _is_in_cooldown(instance: Instance, builder: PlanBuilder) -> bool:
    snapshot, has_demand = builder.snapshot, bool(builder.requirement.floor or builder.requirement.backlog)
    cooldown_s = min(REFRESH.max_plan_age_s, SCALE_DOWN.cooldown_poll_count * snapshot.settings.vast.poll)
    return has_demand and 0 <= snapshot.now - instance.state_since < cooldown_s


def _select_above_floor(estimates: list[InstanceEstimate], builder: PlanBuilder) -> set[InstanceEstimate]:
    """Return those of `estimates` that can be removed together without falling below the floor."""
    candidates = [each for each in estimates if each.instance.launch_id not in builder.snapshot.keep_directives]
    needed_rate = builder.requirement.floor - sum(each.rate for each in set(estimates) - set(candidates))
    kept = select_cover([each.rate for each in candidates], [each.running_cost for each in candidates], needed_rate)
    return set(candidates) - {candidates[index] for index in kept}


def _find_surplus_reason(
    estimate: InstanceEstimate, marginal_value: float, cheaper_rate: float, builder: PlanBuilder
) -> str | None:
    """Return why the instance is surplus, or None. `cheaper_rate` is the total rate of cheaper running instances."""
    requirement, snapshot, instance = builder.requirement, builder.snapshot, estimate.instance
    if snapshot.settings.demand.source == "fixed":
        return f"the other instances cover the required {requirement.floor:.0f} proofs/h"
    if instance.state is InstanceState.RUNNING:
        # An instance may idle until that has cost as much as a stop, or as a new launch where it cannot be stopped.
        break_even_s = estimate.stop_cost / max(instance.gpu_dph, EPSILON) * HOUR
        timeout_s = min(max(break_even_s, SCALE_DOWN.min_idle_timeout_s), SCALE_DOWN.max_idle_timeout_s)
        load = requirement.forecast.compute_recent_rate(timeout_s) + requirement.latest_arrival_count * HOUR / timeout_s
        load += requirement.backlog * HOUR / SCALE_DOWN.min_idle_timeout_s
        is_idle = load - cheaper_rate < SCALE_DOWN.min_utilization_fraction * estimate.rate
        if is_idle and (cheaper_rate or not snapshot.has_queued_work):
            return f"there has been too little work for it in the last {format_duration(timeout_s)}"
    if estimate.price > marginal_value:
        return f"it costs ${estimate.running_cost:.4f} per proof, and the marginal value is ${marginal_value:.4f}"
    return None


def _describe_keep_reason(estimate: InstanceEstimate, marginal_value: float) -> str:
    state, cost = estimate.instance.state, f"${estimate.running_cost:.4f} per proof"
    if state is InstanceState.OUTBID:
        return f"outbid; it resumes automatically, and costs {cost}"
    if state in PENDING_STATES:
        return f"ready in about {format_duration(estimate.ready_h * HOUR)}, at {cost}"
    if not estimate.is_measured:
        return f"its rate is still being measured; the estimate is {cost}"
    if estimate.running_cost <= marginal_value:
        return f"it costs {cost}, and the marginal value is ${marginal_value:.4f}"
    return f"it costs {cost}, but a stop would save less than its expected cost of ${estimate.stop_cost:.2f}"


def _build_retire_action(instance: Instance, reason: str, builder: PlanBuilder) -> Retire:
    keep_disk = (
        builder.snapshot.settings.demand.source != "fixed"
        and can_plan_stops(builder.snapshot)
        and instance.has_reached_running
        and instance.release == builder.snapshot.release
        and instance.state is not InstanceState.OUTBID
        and _compute_disk_retention_h(instance, builder) > SCALE_DOWN.min_disk_retention_h
    )
    return Retire(launch_id=instance.launch_id, cause=RetireCause.SURPLUS, reason=reason, keep_disk=keep_disk)


def _compute_disk_retention_h(instance: Instance, builder: PlanBuilder) -> float:
    """Return the hours after which the disk has cost as much as the setup that it is expected to save."""
    risks = builder.prices.table.risk_model.get_risks(instance.offer.machine_id)
    is_urgent = builder.requirement.slack_h * HOUR < RESERVE.reaction_time_s
    probability = SCALE_DOWN.urgent_reuse_probability if is_urgent else SCALE_DOWN.reuse_probability
    probability *= 1 - risks.taken_probability
    if instance.retire_cause in (RetireCause.REQUEST, RetireCause.IDLE):
        probability = 1.0  # another actor stopped it, and may restart it
    return probability * estimate_setup_cost(instance, builder.snapshot) / max(instance.disk_dph, EPSILON)


def _destroy_expired_disks(builder: PlanBuilder) -> None:
    snapshot = builder.snapshot
    retired_ids = {action.launch_id for action in builder.actions if isinstance(action, Retire)}
    for instance in snapshot.get_instances(InstanceState.STOPPED, InstanceState.OUTBID):
        if instance.launch_id in retired_ids:
            continue
        if (reason := _find_expiry_reason(instance, builder)) and not builder.is_full:
            builder.propose_action(Retire(launch_id=instance.launch_id, cause=RetireCause.SURPLUS, reason=reason))
        if instance.state is InstanceState.STOPPED:
            saving = f"${estimate_setup_cost(instance, snapshot):.2f} of setup"
            builder.keep_reasons[instance.launch_id] = (
                f"stopped; its disk costs ${instance.disk_dph:.2f}/h, saving {saving}"
            )


def _find_expiry_reason(instance: Instance, builder: PlanBuilder) -> str | None:
    snapshot = builder.snapshot
    if instance.state is InstanceState.OUTBID:
        outbid_s = snapshot.now - instance.state_since
        return f"it has been outbid for {format_duration(outbid_s)}" if outbid_s > SCALE_DOWN.max_outbid_s else None
    if instance.is_retired_by_operator:
        return None  # its confirmation promised timeouts.stopped
    if instance.release != snapshot.release:
        return "its disk has an outdated image or worker"
    retention_h = _compute_disk_retention_h(instance, builder)
    # A rejected start resets `state_since`, but not the time of the last heartbeat.
    if snapshot.now - min(instance.state_since, instance.last_contact_at) > retention_h * HOUR:
        return "its disk has cost as much as a restart is expected to save"
    return None


def unblock_scale_up(builder: PlanBuilder) -> None:
    """Remove one unusable or replaced instance if a spend or instance limit blocks every launch."""
    snapshot = builder.snapshot
    is_removing = snapshot.get_instances(InstanceState.DRAINING, InstanceState.KILLED)
    if is_removing or snapshot.circuit_breaker.failures or not builder.is_at_limit:
        return
    unusable = (
        instance for instance in snapshot.get_instances(InstanceState.STOPPED) if not can_restart(instance, snapshot)
    )
    reasons = {instance.launch_id: "it cannot be restarted" for instance in unusable}
    if len(snapshot.instances) >= snapshot.settings.limits.max_instances:
        reasons |= {instance.launch_id: "it is outbid" for instance in snapshot.get_instances(InstanceState.OUTBID)}
    if not snapshot.get_instances(*PENDING_STATES):
        reasons |= builder.replace_reasons
    for launch_id, reason in reasons.items():
        action = Retire(
            launch_id=launch_id, cause=RetireCause.REPLACE, reason=f"{reason}, and a limit blocks its replacement"
        )
        if not builder.propose_action(action):
            return
