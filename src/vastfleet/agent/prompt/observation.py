"""Formats the fleet's state as compact prompt lines."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from vastfleet.agent.formatting import format_age, quote_host_text, sanitize_text
from vastfleet.agent.triggers import AGENT_ALERT_PREFIX, UNTRUSTED_ALERT_KEYS, get_emergencies
from vastfleet.common.local_time import format_local_time, to_local_time
from vastfleet.common.units import format_duration
from vastfleet.domain.actions import Decision, OperationCall
from vastfleet.domain.alerts import Alert
from vastfleet.domain.instance import InstanceState
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.planner.builder import Plan
from vastfleet.policy import effects
from vastfleet.policy.triggers import describe_trigger


def format_fleet_summary(snapshot: FleetSnapshot) -> str:
    queued = snapshot.demand.reading.queued if snapshot.is_demand_known else "unknown"
    working = f"{len(snapshot.working_instances)} of {len(snapshot.instances)} instances working"
    return f"{working}, {snapshot.capacity:.0f} proofs/h, queued {queued}, ${snapshot.budget.spend_rate:.2f}/h"


def format_status(snapshot: FleetSnapshot, plan: Plan) -> list[str]:
    limits, budget, runtime_settings = snapshot.settings.limits, snapshot.budget, snapshot.runtime_settings
    capacity = f"{snapshot.capacity:.0f} proofs/h working, {snapshot.projected_capacity:.0f} projected"
    lines = [
        f"Local time: {format_local_time(snapshot.now)} {to_local_time(snapshot.now):%Z (UTC%:z)}",
        _format_demand(snapshot),
        f"Capacity: {capacity}, target {'unknown' if plan.target_rate is None else f'{plan.target_rate:.0f}'}",
        f"Spend: ${budget.spend_rate:.2f}/h of ${limits.max_spend_per_hour:.2f}/h, "
        f"{_format_spend(budget.spent_day, budget.day.limit)} in 24h, "
        f"{_format_spend(budget.spent_month, limits.max_spend_per_month)} this month; "
        f"{len(snapshot.instances)} of {limits.max_instances} instances",
    ]
    if snapshot.owned_hosts:
        lines.append(f"The operator's own hosts, which no action affects, supply {snapshot.owned_rate:.0f} proofs/h")
    if names := get_emergencies(snapshot, plan):
        lines.append(f"EMERGENCY: {', '.join(names)}")
    if runtime_settings.is_paused:
        lines.append(f"The operator has {'shut down' if runtime_settings.is_shutting_down else 'paused'} the fleet")
    reverts = {"The mode": runtime_settings.mode_revert, **runtime_settings.override_reverts}
    return lines + [f"{key} reverts at {format_local_time(revert.at)}" for key, revert in reverts.items() if revert]


def _format_spend(spent: float, limit: float | None) -> str:
    return f"${spent:.0f}" if limit is None else f"${spent:.0f} of ${limit:.0f}"


def _format_demand(snapshot: FleetSnapshot) -> str:
    reading = snapshot.demand.reading
    if not snapshot.is_demand_known:
        return f"Demand: UNKNOWN, which is not zero ({sanitize_text(snapshot.demand.error or 'no fresh reading', 100)})"
    flags = (
        f"active={snapshot.is_demand_active} demand_queued={snapshot.has_queued_work} "
        f"workers_dead={snapshot.are_workers_dead} at_risk={snapshot.is_work_at_risk}"
    ).lower()
    if snapshot.settings.demand.source == "fixed":
        return f"Demand: a fixed target; {flags}"
    oldest = f", oldest {format_duration(reading.oldest_wait_s)}" if reading.oldest_wait_s else ""
    limit = f"; more instances would not help: {sanitize_text(reading.bottleneck)}" if reading.bottleneck else ""
    return f"Demand: {reading.queued} queued{oldest}, {reading.running} running; {flags}{limit}"


def format_plan(snapshot: FleetSnapshot, plan: Plan) -> list[str]:
    lines = [plan.summary, *(f"- {effects.describe_action(each, snapshot)}: {each.reason}" for each in plan.actions)]
    kept_names: dict[str, list[str]] = defaultdict(list)
    for instance in snapshot.instances.values():
        # The plan's reason for a killed instance repeats `kill_reason`, which may quote the host.
        if instance.state is not InstanceState.KILLED and (reason := plan.keep_reasons.get(instance.launch_id)):
            kept_names[reason].append(instance.name)
    for reason, names in kept_names.items():
        lines.append(f"- keep {names[0] if len(names) == 1 else f'{len(names)} instances'}: {reason}")
    return [sanitize_text(line, 300) for line in lines]


def format_penalties(snapshot: FleetSnapshot) -> list[str]:
    penalized = [machine for machine in snapshot.machines.values() if machine.penalized_until > snapshot.now]
    return [
        f"machine {machine.machine_id}: {quote_host_text(machine.failures[-1].reason, 80)}"
        for machine in sorted(penalized, key=lambda machine: -machine.failures[-1].at)
    ]


def format_directives(snapshot: FleetSnapshot) -> list[str]:
    directives = sorted(snapshot.directives, key=lambda each: (each.proofs_hr is None, -each.at))
    return [f"{directive.author}: {effects.describe_directive(directive, snapshot)}" for directive in directives]


def format_triggers(snapshot: FleetSnapshot) -> list[str]:
    """An instruction is omitted: it reaches the model when its trigger fires."""
    return [describe_trigger(replace(trigger, instruction="")) for trigger in snapshot.runtime_settings.triggers]


def format_decisions(decisions: Sequence[Decision], now: float) -> list[str]:
    """List pending proposals first. An operation has its id, for `revert_change`."""
    lines = []
    for decision in sorted(decisions, key=lambda decision: decision.outcome != "pending"):
        change_id = f" (change {decision.id[:8]})" if isinstance(decision.action, OperationCall) else ""
        age = format_age(decision.at, now)
        lines.append(sanitize_text(f"{age} ago, {decision.actor}{change_id}: {decision.summary}: {decision.outcome}"))
    return lines


def format_alerts(alerts: Sequence[Alert]) -> list[str]:
    return [
        quote_host_text(alert.message) if alert.key in UNTRUSTED_ALERT_KEYS else sanitize_text(alert.message)
        for alert in sorted(alerts, key=lambda alert: (alert.key.startswith(AGENT_ALERT_PREFIX), alert.severity))
    ]
