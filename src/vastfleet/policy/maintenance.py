"""The actions that every control mode takes: for timeouts, dead workers, orphans, proof kinds, limits and shutdown."""

import math
from collections.abc import Iterator
from dataclasses import replace

from vastfleet.common.units import MINUTE, format_duration
from vastfleet.config.settings.fleet import Timeouts
from vastfleet.domain.actions import Action, EndDrain, MarkOutbid, Retire
from vastfleet.domain.budget import SCALE_DOWN_HORIZON_H, compute_committed_dph
from vastfleet.domain.instance import HEARTBEAT_STATES, INACTIVE_STATES, Instance, InstanceState, RetireCause
from vastfleet.domain.outage_detection import GRACE_PERIOD
from vastfleet.domain.provider import STATUS_GONE, IntendedStatus
from vastfleet.domain.snapshot import MAX_MISSED_POLLS, FleetSnapshot
from vastfleet.policy.campaigns import enforce_campaign_budget
from vastfleet.policy.guard import is_past_idle_timeout
from vastfleet.policy.proof_kinds import plan_kind_change
from vastfleet.policy.scheduled_jobs import lacks_required_job

UNSENT_LAUNCH_TIMEOUT = 10 * MINUTE
DESTROY_TIMEOUT = 10 * MINUTE  # after which other instances are removed to pay for an unconfirmed destroy
DESTROY_RETRY_TIME = MINUTE  # after the manager's downtime, during which no destroy was sent
MIN_RATE_FRACTION = 0.9  # so that counting noise does not remove an instance that is at its minimum rate

_TIMEOUT_REASONS = {
    InstanceState.LOADING: "its worker did not register",
    InstanceState.REGISTERED: "it did not fetch its parameters",
    InstanceState.PARAMS_DONE: "it did not finish its benchmark",
    InstanceState.BENCH_DONE: "it did not start work",
    InstanceState.STARTING: "it did not restart",
}


def plan_maintenance(snapshot: FleetSnapshot) -> list[Action]:
    live_instances = [each for each in snapshot.instances.values() if each.state is not InstanceState.KILLED]
    overcharges: list[Action] = [
        Retire(launch_id=each.launch_id, cause=RetireCause.FAULT, reason=each.overcharge.reason, force=True)
        for each in live_instances
        if each.overcharge
    ]
    if overcharges:  # before the limits, which would remove other instances to pay for these
        return overcharges
    actions = [*(_check_instance(instance, snapshot) for instance in live_instances), plan_kind_change(snapshot)]
    # Limits are enforced first and alone, since the guard may reject a removal that has another cause.
    return (
        [*_enforce_limits(snapshot)] or [*enforce_campaign_budget(snapshot)] or [action for action in actions if action]
    )


def get_state_timeout(instance: Instance, timeouts: Timeouts) -> float | None:
    match instance.state:
        case InstanceState.STARTING if instance.heartbeat and instance.heartbeat.at > instance.state_since:
            return max(timeouts.boot, timeouts.bench)  # its worker is back, and warms cuzk up as for a benchmark
        case InstanceState.LOADING | InstanceState.STARTING | InstanceState.BENCH_DONE:
            return timeouts.boot
        case InstanceState.REGISTERED:
            return timeouts.params
        case InstanceState.PARAMS_DONE:
            return timeouts.bench
        case InstanceState.DRAINING:
            return timeouts.drain
        case InstanceState.STOPPED | InstanceState.OUTBID:
            return timeouts.stopped
    return None


def compute_stopped_deadline(instance: Instance, stopped_at: float, timeouts: Timeouts) -> float:
    """Return when maintenance destroys `instance`, if it is stopped or outbid from `stopped_at`."""
    return min(stopped_at + timeouts.stopped, instance.offer.ends_at or math.inf)


def compute_state_deadline(instance: Instance, timeouts: Timeouts) -> float | None:
    """Return when maintenance ends the current state of `instance`."""
    if instance.state in INACTIVE_STATES:
        return compute_stopped_deadline(instance, instance.state_since, timeouts)
    timeout = get_state_timeout(instance, timeouts)
    drain_sent_at = instance.state is InstanceState.DRAINING and instance.heartbeat and instance.heartbeat.drain_sent_at
    return (drain_sent_at or instance.state_since) + timeout if timeout else None


def is_launch_expired(instance: Instance, now: float, up_since: float) -> bool:
    """Rule 2: an unsent launch from before the startup may come from a restored backup, and have been sent since."""
    return instance.state_since < max(up_since, now - UNSENT_LAUNCH_TIMEOUT)


def _check_instance(instance: Instance, snapshot: FleetSnapshot) -> Action | None:
    if snapshot.runtime_settings.is_shutting_down and not _is_draining_to_destroy(instance):
        if _is_awaiting_adoption(instance, snapshot):
            return None
        return Retire(launch_id=instance.launch_id, cause=RetireCause.SHUTDOWN, reason="the fleet is shutting down")
    if instance.sent_at is None:
        # A restored backup may be older than the create request, so the cancellation waits for a listing.
        is_expired = is_launch_expired(instance, snapshot.now, snapshot.up_since)
        if snapshot.runtime_settings.is_paused or (is_expired and snapshot.account.listed_at is not None):
            return _retire_for_expiry(instance, "cancelled before it was sent")
        return None
    if instance.state is InstanceState.DRAINING:
        reason = _check_drain(instance, snapshot)
        return EndDrain(launch_id=instance.launch_id, reason=reason) if reason else None
    if instance.state in INACTIVE_STATES:
        return _check_inactive(instance, snapshot)
    if instance.launch_id in snapshot.grace_period_ids or _is_waiting_for_uplink(instance, snapshot):
        return None
    return (
        _check_liveness(instance, snapshot)
        or _check_state_timeout(instance, snapshot)
        or _check_contract_end(instance, snapshot)
        or _check_throughput(instance, snapshot)
    )


def _is_draining_to_destroy(instance: Instance) -> bool:
    return instance.state is InstanceState.DRAINING and not instance.keep_disk


def _is_awaiting_adoption(instance: Instance, snapshot: FleetSnapshot) -> bool:
    """Rule 6: only the first heartbeat of an orphan shows whether it needs a drain."""
    max_wait_s = 2 * snapshot.settings.timeouts.heartbeat_interval
    return instance.is_orphan and 0 <= snapshot.now - instance.created_at <= max_wait_s


def _has_uplink_failed(instance: Instance, snapshot: FleetSnapshot) -> bool:
    """To connect, the manager needs its uplink and a listed address. A failed listing casts doubt on both."""
    failed_at, status = snapshot.account.listing_failed_at, instance.provider_status
    is_dialed = not snapshot.settings.server.public_url or (status is not None and status.endpoint is not None)
    return is_dialed and failed_at is not None and failed_at > instance.last_contact_at


def _is_waiting_for_uplink(instance: Instance, snapshot: FleetSnapshot) -> bool:
    """Rule 8 for a single instance: it gets a heartbeat timeout after the latest failure, within the grace period."""
    if not _has_uplink_failed(instance, snapshot):
        return False
    timeouts = snapshot.settings.timeouts
    max_wait_s = GRACE_PERIOD + (timeouts.boot if instance.state not in HEARTBEAT_STATES else 0)
    is_recent = snapshot.now - (snapshot.account.listing_failed_at or 0.0) < timeouts.heartbeat
    return is_recent and snapshot.now - instance.last_contact_at < max_wait_s


def _retire_for_expiry(instance: Instance, reason: str) -> Retire:
    return Retire(launch_id=instance.launch_id, cause=RetireCause.EXPIRY, reason=reason)


def _retire_for_fault(instance: Instance, reason: str, snapshot: FleetSnapshot) -> Retire:
    launch_id = instance.launch_id
    is_confirmed = instance.provider_instance_id is not None and launch_id not in snapshot.unconfirmed_ids
    penalize = is_confirmed and not instance.is_orphan and not _may_have_lacked_credit(instance, snapshot)
    penalize = penalize and not _has_uplink_failed(instance, snapshot)
    return Retire(launch_id=launch_id, cause=RetireCause.FAULT, reason=reason, force=True, penalize_machine=penalize)


def _may_have_lacked_credit(instance: Instance, snapshot: FleetSnapshot) -> bool:
    """vast.ai stops every instance when the credit runs out, which a top-up may hide from the next reading."""
    account, status = snapshot.account, instance.provider_status
    was_stopped = (
        instance.heartbeat is not None and status is not None and status.intended_status == IntendedStatus.STOPPED
    )
    return was_stopped or account.is_out_of_credit or account.out_of_credit_at >= instance.last_contact_at


def _check_drain(instance: Instance, snapshot: FleetSnapshot) -> str | None:
    """Return the reason to end the drain, or None if it continues."""
    timeouts, has_reported = snapshot.settings.timeouts, instance.last_contact_at >= snapshot.listening_since
    if instance.heartbeat and (drain_sent_at := instance.heartbeat.drain_sent_at):
        if has_reported and not instance.is_busy:
            return "drained"
        if snapshot.now - max(drain_sent_at, snapshot.up_since) > timeouts.drain:
            return f"still busy after {format_duration(timeouts.drain)}"
    elif snapshot.now - max(instance.state_since, snapshot.listening_since) > timeouts.drain:
        return "its worker sends requests, but no heartbeat"
    if instance.quota.is_missed:
        return f"too few proofs in {format_duration(instance.quota.work_s)} with work available"
    is_routine = instance.retire_cause in (RetireCause.SURPLUS, RetireCause.REPLACE)
    if is_routine and instance.launch_id in snapshot.grace_period_ids:
        return None  # rule 8: its removal could also end the grace period of another instance
    no_contact_s = snapshot.now - max(instance.last_contact_at, snapshot.listening_since)
    timeout = timeouts.heartbeat if has_reported else 2 * timeouts.heartbeat_interval
    return "its worker is unresponsive" if no_contact_s > timeout else None


def _check_inactive(instance: Instance, snapshot: FleetSnapshot) -> Retire | None:
    timeout, status = snapshot.settings.timeouts.stopped, instance.provider_status
    if snapshot.now - snapshot.up_since < 2 * snapshot.settings.timeouts.heartbeat_interval:
        return None  # a restored backup may be older than its restart, which its first heartbeat shows
    if snapshot.now > compute_stopped_deadline(instance, instance.state_since, snapshot.settings.timeouts):
        is_timed_out = snapshot.now - instance.state_since > timeout
        reason = f"{instance.state} for over {format_duration(timeout)}" if is_timed_out else "its contract has ended"
        return _retire_for_expiry(instance, reason)
    if lacks_required_job(instance, snapshot.settings):
        reason = "vast.ai refused to schedule the job that would end it, and planner.stop_without_schedule is off"
        return _retire_for_expiry(instance, reason)
    if status and status.status == STATUS_GONE and instance.is_reported_down:
        return _retire_for_expiry(instance, "vast.ai no longer has it")
    return None


def _check_liveness(instance: Instance, snapshot: FleetSnapshot) -> Action | None:
    """Rule 8: a bad provider status counts only if the worker has stopped reporting too."""
    timeout, two_intervals = snapshot.settings.timeouts.heartbeat, 2 * snapshot.settings.timeouts.heartbeat_interval
    no_contact_s = snapshot.now - max(instance.last_contact_at, snapshot.listening_since)
    if (status := instance.provider_status) and status.down_since is not None and no_contact_s > two_intervals:
        is_stopped_by_provider = status.intended_status == IntendedStatus.STOPPED and not instance.is_power_pending
        if instance.is_bid and is_stopped_by_provider and status.down_readings > 1:
            if instance.state in (InstanceState.RUNNING, InstanceState.STARTING):
                return MarkOutbid(launch_id=instance.launch_id, reason="vast.ai stopped it for a higher bid")
            return _retire_for_expiry(instance, "it was outbid before it was ready")
        # STARTING is left to its state timeout, since a restarted instance is listed as exited for a while.
        is_down = instance.is_reported_down and snapshot.now - status.down_since > timeout
        if is_down and no_contact_s > timeout and instance.state is InstanceState.LOADING:
            reason = f"it never started, and vast.ai reports it as {status.status or 'stopped'}"
            return _retire_for_fault(instance, reason, snapshot)
    if instance.launch_id in snapshot.unresponsive_ids and no_contact_s > min(timeout, two_intervals):
        unresponsive_s = snapshot.now - instance.last_contact_at
        reason = f"its worker was unresponsive for {format_duration(unresponsive_s)}"
        retire = _retire_for_fault(instance, reason, snapshot)
        had_grace_period = unresponsive_s > timeout + two_intervals
        return replace(retire, penalize_machine=False) if had_grace_period else retire
    return None


def _check_state_timeout(instance: Instance, snapshot: FleetSnapshot) -> Retire | None:
    timeouts = snapshot.settings.timeouts
    timeout, since = get_state_timeout(instance, timeouts), instance.state_since
    if instance.kind_change and instance.is_changing_kind:
        timeout, since = timeouts.params, max(since, instance.kind_change.started_at)
    if instance.is_changing_kind or instance.state is InstanceState.STARTING:
        since = max(since, snapshot.up_since)  # the step may not have begun before the manager's downtime
    if timeout is None or snapshot.now - since <= timeout:
        return None
    if snapshot.grace_period_ids or snapshot.now - snapshot.listening_since < min(timeout, timeouts.heartbeat):
        return None  # it may have finished the step while the manager was unreachable
    if instance.last_contact_at < snapshot.up_since and snapshot.now - snapshot.up_since < min(timeout, GRACE_PERIOD):
        return None  # a restored backup may be older than all of its reports
    if instance.is_changing_kind:
        reason = "it did not change its proof kind"
    else:
        reason = "no worker claimed this orphan" if instance.is_orphan else _TIMEOUT_REASONS[instance.state]
    return _retire_for_fault(instance, f"{reason} within {format_duration(timeout)}", snapshot)


def _check_contract_end(instance: Instance, snapshot: FleetSnapshot) -> Retire | None:
    if instance.offer.ends_at is None or instance.offer.ends_at - snapshot.now > snapshot.settings.timeouts.drain:
        return None
    return _retire_for_expiry(instance, "its contract is about to end")


def _check_throughput(instance: Instance, snapshot: FleetSnapshot) -> Retire | None:
    if instance.state is not InstanceState.RUNNING:
        return None
    was_demand_polled = snapshot.now - snapshot.up_since > MAX_MISSED_POLLS * snapshot.settings.demand.poll
    if was_demand_polled and not snapshot.is_demand_known and is_past_idle_timeout(instance, snapshot.now):
        reason = "idle for an hour while demand is unknown"
        return Retire(launch_id=instance.launch_id, cause=RetireCause.IDLE, reason=reason, keep_disk=True)
    if (quota := instance.quota).is_missed:
        reason = f"it delivered too few proofs in {format_duration(quota.work_s)} with work available"
        retire = _retire_for_fault(instance, reason, snapshot)
        return replace(retire, penalize_machine=False) if snapshot.demand.reading.bottleneck else retire
    rate, min_rate = instance.delivered_rate, instance.compute_min_rate(snapshot.settings.limits.max_cost_per_proof)
    if rate is None or rate >= MIN_RATE_FRACTION * min_rate:
        return None
    reason = f"it delivers {rate:.1f} proofs/h, below its minimum rate of {min_rate:.1f}"
    if rate < min(min_rate, instance.nominal_rate) / 2:
        return _retire_for_fault(instance, reason, snapshot)
    return Retire(launch_id=instance.launch_id, cause=RetireCause.REPLACE, reason=reason)


def _find_overdue_destroys(snapshot: FleetSnapshot) -> list[Instance]:
    """If an instance is no longer listed, only the reply to its destroy may have been lost."""
    if snapshot.now - snapshot.up_since < DESTROY_RETRY_TIME:
        return []
    unconfirmed = snapshot.get_unconfirmed_destroys(DESTROY_TIMEOUT)
    return [each for each in unconfirmed if not (each.provider_status and each.provider_status.status == STATUS_GONE)]


def _enforce_limits(snapshot: FleetSnapshot) -> Iterator[Retire]:
    """Rule 3: remove the most expensive instances until the rest fit every limit."""
    budget, limits, workload = snapshot.budget, snapshot.settings.limits, snapshot.settings.workload
    max_rate, tightest_limit = budget.compute_max_rate(SCALE_DOWN_HORIZON_H)
    if budget.spend_rate <= max_rate + 1e-9 and len(snapshot.instances) <= limits.max_instances:
        return
    # The daily and monthly budgets reserve the cost of a drain. Once a limit is exceeded, nothing pays for one.
    force = budget.spend_rate > limits.max_spend_per_hour + 1e-9 or budget.is_exhausted
    # An unconfirmed destroy displaces other instances, unless budget removals, or listings, fail too.
    overdue = _find_overdue_destroys(snapshot)
    is_removal_failing = not snapshot.is_listing_fresh or any(
        each.retire_cause is RetireCause.BUDGET for each in overdue
    )
    spend_rate = 0.0 if is_removal_failing else sum(compute_committed_dph(instance, workload) for instance in overdue)
    retained = []
    for instance in snapshot.instances.values():
        if instance.state is not InstanceState.KILLED and (force or not _is_draining_to_destroy(instance)):
            retained.append(instance)
            spend_rate += compute_committed_dph(instance, workload)
    # The records that may have no instance behind them are removed first.
    uncertain_ids = snapshot.unconfirmed_ids | {each.launch_id for each in retained if each.sent_at is None}
    retained.sort(key=lambda each: (each.launch_id in uncertain_ids, not each.has_capacity, each.cost_per_proof))
    while retained and (spend_rate > max_rate + 1e-9 or len(retained) > limits.max_instances):
        instance = retained.pop()
        limit = f"the ${max_rate:.2f}/h that {tightest_limit} allows" if spend_rate > max_rate else "max_instances"
        reason = f"the fleet is over {limit}, and this instance is the most expensive"
        yield Retire(launch_id=instance.launch_id, cause=RetireCause.BUDGET, reason=reason, force=force)
        spend_rate -= compute_committed_dph(instance, workload)
