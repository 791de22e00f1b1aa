"""Derives the fleet's alert conditions from a snapshot."""

from collections.abc import Iterator

from vastfleet.common.text import format_count, to_single_line
from vastfleet.common.units import HOUR, MINUTE, format_duration
from vastfleet.config.identity import has_fleet_name
from vastfleet.config.settings.fleet import SpendLimit
from vastfleet.domain.alerts import AlertCondition
from vastfleet.domain.budget import SCALE_UP_HORIZON_H
from vastfleet.domain.proof import PROOF_KIND_NAMES
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.policy.campaigns import check_campaign
from vastfleet.policy.overcharges import check_overcharges
from vastfleet.policy.proof_kinds import find_unserved_kind
from vastfleet.policy.untrusted_text import remove_links_and_labels

LOW_RUNWAY_HOURS = 24
CRITICAL_RUNWAY_HOURS = 6
DESTROY_ALERT_DELAY = 5 * MINUTE
BUDGET_WARNING_FRACTION = 0.8


def get_alert_conditions(snapshot: FleetSnapshot) -> list[AlertCondition]:
    checks = (_check_data_freshness, _check_workers, _check_spend, check_overcharges, check_campaign, _check_account)
    return [*check(snapshot) for check in checks] + list(snapshot.demand.reading.alert_conditions)


def compute_runway_hours(snapshot: FleetSnapshot) -> float | None:
    credit, spend_rate = snapshot.account.credit, snapshot.budget.spend_rate
    return max(0.0, credit) / spend_rate if credit is not None and spend_rate > 0 else None


def _check_data_freshness(snapshot: FleetSnapshot) -> Iterator[AlertCondition]:
    account, demand = snapshot.account, snapshot.demand
    if not snapshot.is_listing_fresh and (account.listed_at or account.listing_error):
        reason = account.listing_error or "the last listing is too old"
        message = f"vast.ai's instance list cannot be read ({reason}). Launches and scale-downs wait."
        yield AlertCondition("listing_unknown", "critical", message)
    if not snapshot.is_demand_known and (demand.read_at or demand.error):
        reason = demand.error or "the last reading is too old"
        yield AlertCondition("demand_unknown", "critical", f"Demand is unknown ({reason}). The fleet holds its size.")


def _check_workers(snapshot: FleetSnapshot) -> Iterator[AlertCondition]:
    now, settings = snapshot.now, snapshot.settings
    route = "server.public_url" if settings.server.public_url else "the manager's outgoing connections"
    if snapshot.grace_period_ids and now - snapshot.listening_since > 2 * settings.timeouts.heartbeat_interval:
        subject = format_count(len(snapshot.grace_period_ids), "worker is", "workers are")
        message = f"{subject} unresponsive. Check {route}."
        yield AlertCondition("our_side", "critical", message)
    if snapshot.are_workers_dead and (snapshot.unresponsive_ids or _has_recent_worker_fault(snapshot)):
        subject = format_count(snapshot.demand.reading.queued, "proof is", "proofs are")
        yield AlertCondition("workers_dead", "critical", f"{subject} queued and no worker is alive.")
    if snapshot.circuit_breaker.is_tripped:
        failures = snapshot.circuit_breaker.failures
        latest = max(failures, key=lambda instance: instance.state_since)
        reason = remove_links_and_labels(latest.kill_reason or "")
        message = f"{len(failures)} launches have failed and none has succeeded (the last: {reason}). "
        message += f"Check workload.image and {route}. One canary is launched at a time."
        yield AlertCondition("launches_failing", "critical", message)
    if settings.demand.source == "fixed":
        idle_names = ", ".join(each.name for each in snapshot.working_instances if now - each.idle_since > HOUR)
        if idle_names:
            message = f"Idle for over an hour, and kept for the fixed target: {to_single_line(idle_names)}."
            yield AlertCondition("idle", "warning", message)
    if kind := find_unserved_kind(snapshot):
        message = f"{PROOF_KIND_NAMES[kind]} proofs are overdue, and no instance takes that kind. "
        message += "The spend limits leave no room for the download that a change needs."
        yield AlertCondition("kind_unserved", "critical", message)
    if (unproductive_s := _compute_unproductive_s(snapshot)) >= HOUR:
        message = f"Instances have billed for {format_duration(unproductive_s)} with work queued and none delivered."
        yield AlertCondition("no_delivery", "critical", message)


def _has_recent_worker_fault(snapshot: FleetSnapshot) -> bool:
    failed = (each for each in snapshot.recent_instances if each.has_reached_running and each.has_failed)
    return any(instance.state_since > snapshot.now - 2 * HOUR for instance in failed)


def _compute_unproductive_s(snapshot: FleetSnapshot) -> float:
    """Return how long instances have billed with work queued and none delivered, or 0 if it cannot be an hour."""
    now, current = snapshot.now, snapshot.instances.values()
    waiting_since = max(snapshot.demand.queued_since or now, snapshot.demand.completed_at or 0)
    if now - waiting_since < HOUR or all(instance.is_off for instance in current):
        return 0.0
    # Destroyed instances count too, since a series of failed launches also bills.
    instances = [*current, *(each for each in snapshot.destroyed.values() if each.state_since > waiting_since)]
    last_proof_at = max((each.heartbeat.last_proof_at or 0 for each in instances if each.heartbeat), default=0)
    start_times = [each.created_at for each in instances if not each.has_reached_running or each.has_failed]
    # The planner may have deferred the work, so a healthy instance counts only from its last start.
    start_times += [each.state_since for each in current if each.has_reached_running and not each.is_off]
    return now - max(waiting_since, last_proof_at, min(start_times, default=now))


def _check_spend(snapshot: FleetSnapshot) -> Iterator[AlertCondition]:
    budget, limits, credit = snapshot.budget, snapshot.settings.limits, snapshot.account.credit
    max_rate, tightest_limit = budget.compute_max_rate(SCALE_UP_HORIZON_H)
    is_paced = tightest_limit is SpendLimit.DAILY and min(budget.spend_rate, limits.max_spend_per_hour) > max_rate
    if limits.max_spend_per_day is None and (is_paced or budget.is_default_limit_exceeded):
        message = f"${budget.spent_day:.2f} is spent in 24 hours, against ${budget.day.limit:.2f} "
        message += "(24 times max_spend_per_hour, as max_spend_per_day is unset). The fleet scales down to fit it."
        yield AlertCondition("budget_day", "critical" if budget.is_default_limit_exceeded else "warning", message)
    for alert_key, spend_limit, limit in (
        ("budget_day", SpendLimit.DAILY, limits.max_spend_per_day),
        ("budget_month", SpendLimit.MONTHLY, limits.max_spend_per_month),
    ):
        if limit is None:
            continue
        spent = budget.spent_day if spend_limit is SpendLimit.DAILY else budget.spent_month
        if spent >= BUDGET_WARNING_FRACTION * limit or (tightest_limit is spend_limit and budget.spend_rate > max_rate):
            message = f"${spent:.2f} of {spend_limit} (${limit:.2f}) is spent. The fleet scales down to fit it."
            yield AlertCondition(alert_key, "critical" if spent >= 0.95 * limit else "warning", message)
    if snapshot.account.is_out_of_credit:
        message = f"vast.ai credit is ${credit:.2f}. Instances stop; disks still bill."
        yield AlertCondition("low_credit", "critical", message)
    elif (runway_h := compute_runway_hours(snapshot)) is not None and runway_h < LOW_RUNWAY_HOURS:
        message = f"vast.ai credit is low: ${credit:.2f} is {runway_h:.1f} hours of runway."
        yield AlertCondition("low_credit", "critical" if runway_h < CRITICAL_RUNWAY_HOURS else "warning", message)


def _check_account(snapshot: FleetSnapshot) -> Iterator[AlertCondition]:
    if names := ", ".join(instance.name for instance in snapshot.get_unconfirmed_destroys(DESTROY_ALERT_DELAY)):
        message = f"vast.ai has not confirmed the destroy of {to_single_line(names)}. It still bills, and is retried."
        yield AlertCondition("destroy_unconfirmed", "critical", message)
    if not (rows := snapshot.account.foreign_instances):
        return
    fleet_name = snapshot.settings.fleet.name
    if names := ", ".join(f"#{row.provider_instance_id}" for row in rows if has_fleet_name(row.label, fleet_name)):
        message = f"Another fleet id uses this fleet's name on {to_single_line(names)}. They bill, and are not managed."
        yield AlertCondition("lookalikes", "warning", message)
    former_ids = {instance.provider_instance_id for instance in snapshot.destroyed.values()}
    if names := ", ".join(f"#{row.provider_instance_id}" for row in rows if row.provider_instance_id in former_ids):
        message = f"Somebody relabelled {to_single_line(names)}. It bills, and this fleet no longer manages it."
        yield AlertCondition("relabelled", "critical", message)
