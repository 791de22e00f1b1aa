"""Validates every action against the safety rules, whoever proposes it."""

from vastfleet.common.errors import ActionRejectedError, RejectionReason, Rule
from vastfleet.common.text import format_count
from vastfleet.common.units import DAY, HOUR, format_duration
from vastfleet.domain.actions import Action, ChangeProofKind, Launch, Retire, RevokeDirective, SetDirective, Start
from vastfleet.domain.budget import compute_download_cost, compute_traffic_dph
from vastfleet.domain.directives import Directive, DirectiveKind
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import Instance, InstanceState, RetireCause
from vastfleet.domain.provider import Offer
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.policy.campaigns import find_campaign_overspend
from vastfleet.policy.proof_kinds import KindLoad, find_change_overspend

IDLE_TIMEOUT = HOUR  # before an instance is stopped while demand is unknown
MAX_AGENT_DIRECTIVE_DURATION = 7 * DAY

# These causes are exempt from rules 4 and 5, so only maintenance may give them.
_MANDATORY_CAUSES = frozenset({RetireCause.FAULT, RetireCause.EXPIRY, RetireCause.BUDGET, RetireCause.SHUTDOWN})
_VOLUNTARY_CAUSES = frozenset({RetireCause.REPLACE, RetireCause.REQUEST})

type Violation = tuple[Rule | RejectionReason, str]

_UNKNOWN_INSTANCE = Rule.OWNERSHIP, "this fleet holds no such instance"
_SECOND_MANAGER = Rule.OWNERSHIP, "another `serve` manages instances of this fleet; stop one of the two"
_MAINTENANCE_ONLY = RejectionReason.UNAUTHORIZED, "only maintenance may propose this action"


def validate_action(action: Action, actor: Actor, snapshot: FleetSnapshot) -> None:
    if rejection := find_rejection(action, actor, snapshot):
        raise rejection


def find_rejection(action: Action, actor: Actor, snapshot: FleetSnapshot) -> ActionRejectedError | None:
    violation = _check_action(action, actor, snapshot)
    return ActionRejectedError(*violation) if violation else None


def _check_action(action: Action, actor: Actor, snapshot: FleetSnapshot) -> Violation | None:
    match action:
        case Launch():
            violation = _check_scale_up(action.offer, actor, snapshot) or _check_launch(action, actor, snapshot)
            return violation or _check_canary(snapshot)
        case SetDirective():
            return _check_directive(action.directive, actor, snapshot)
        case RevokeDirective():
            return _check_revoke(action, actor, snapshot)
    if (instance := snapshot.instances.get(action.launch_id)) is None:
        return _UNKNOWN_INSTANCE
    if instance.state is InstanceState.KILLED:
        return RejectionReason.INVALID_STATE, f"{instance.name} is already being destroyed"
    match action:
        case Start():
            return _check_start(instance, actor, snapshot)
        case Retire():
            return _check_retire(action, instance, actor, snapshot)
        case ChangeProofKind() if actor is Actor.MAINTENANCE:
            return _check_kind_change(action, instance, snapshot)
    return None if actor is Actor.MAINTENANCE else _MAINTENANCE_ONLY


def _check_scale_up(offer: Offer, actor: Actor, snapshot: FleetSnapshot) -> Violation | None:
    if snapshot.runtime_settings.is_paused:
        return RejectionReason.PAUSED, "the fleet is paused; `vastfleet resume` allows launches again"
    if snapshot.account.rival_ids:
        return _SECOND_MANAGER
    if not snapshot.is_listing_fresh:
        return Rule.UNKNOWN_STATE, "vast.ai's instance list cannot be read, so the fleet's size is unknown"
    if snapshot.account.is_out_of_credit:
        return Rule.SPEND, "the vast.ai account has no credit"
    if overspend := find_campaign_overspend(offer, snapshot):
        return Rule.SPEND, overspend
    if snapshot.account.is_ledger_incomplete:
        return Rule.UNKNOWN_STATE, "records were lost, so spend is unknown until vast.ai's charges are read"
    if actor is Actor.OPERATOR:
        return None
    if snapshot.demand.reading.bottleneck and snapshot.working_instances:
        return RejectionReason.BOTTLENECK, f"more instances would not help: {snapshot.demand.reading.bottleneck}"
    if avoid := snapshot.avoid_directives.get(offer.machine_id):
        return RejectionReason.DIRECTIVE, f"the {avoid.author} avoids machine {offer.machine_id}: {avoid.reason}"
    return None


def _check_launch(launch: Launch, actor: Actor, snapshot: FleetSnapshot) -> Violation | None:
    offer, workload, max_instances = launch.offer, snapshot.settings.workload, snapshot.settings.limits.max_instances
    for instance in snapshot.instances.values():
        if instance.is_orphan and snapshot.now - instance.created_at < snapshot.settings.timeouts.heartbeat:
            return Rule.UNKNOWN_STATE, f"{instance.name} was just found with this fleet's label, and may be working"
        if instance.offer.machine_id == offer.machine_id:
            return Rule.ONE_CREATE, f"this fleet already holds {instance.name} on machine {offer.machine_id}"
    machine = snapshot.machines.get(offer.machine_id)
    if machine and machine.penalized_until > snapshot.now and actor is not Actor.OPERATOR:
        reason = f"machine {offer.machine_id} failed recently: {machine.failures[-1].reason}"
        return RejectionReason.PENALIZED_MACHINE, reason
    if len(snapshot.instances) >= max_instances:
        return Rule.SPEND, f"max_instances is {max_instances}, and the fleet has {len(snapshot.instances)}"
    traffic_dph = compute_traffic_dph(offer, launch.expected_rate, workload)
    added_dph = launch.gpu_dph + offer.compute_disk_dph(workload.disk_gb) + traffic_dph
    overspend = snapshot.budget.find_violation(added_dph, compute_download_cost(offer, workload))
    return (Rule.SPEND, overspend) if overspend else None


def _check_canary(snapshot: FleetSnapshot) -> Violation | None:
    is_tripped = snapshot.circuit_breaker.is_tripped
    if not is_tripped and not snapshot.is_release_unverified:
        return None
    cause = "launches keep failing" if is_tripped else "the new image or worker is unverified"
    if canary := snapshot.canary:
        return Rule.CANARY, f"{cause}; waiting for the result of the canary {canary.name}"
    if is_tripped and (delay := snapshot.circuit_breaker.next_canary_at - snapshot.now) > 0:
        return Rule.CANARY, f"{cause}; the next canary is allowed in {format_duration(delay)}"
    return None


def _check_start(instance: Instance, actor: Actor, snapshot: FleetSnapshot) -> Violation | None:
    if instance.state not in (InstanceState.STOPPED, InstanceState.DRAINING):
        reason = f"{instance.name} is {instance.state}; only a stopped or draining instance can be started"
        return RejectionReason.INVALID_STATE, reason
    if instance.is_power_pending and instance.state is InstanceState.STOPPED and actor is not Actor.OPERATOR:
        # A container that never stopped reports that it is running only after several minutes.
        return RejectionReason.INVALID_STATE, f"vast.ai has not accepted the stop of {instance.name} yet; try again"
    if not instance.has_reached_running and InstanceState.BENCH_DONE not in instance.entered_at:
        return RejectionReason.INVALID_STATE, f"{instance.name} was drained before it passed its benchmark"
    # A draining instance already bills, so the operator may cancel its drain even while launches are not allowed.
    is_cancellation = actor is Actor.OPERATOR and instance.state is InstanceState.DRAINING
    is_exempt = is_cancellation and not snapshot.runtime_settings.is_shutting_down
    if not is_exempt and (violation := _check_scale_up(instance.offer, actor, snapshot)):
        return violation
    if instance.state is InstanceState.DRAINING and instance.retire_cause in _MANDATORY_CAUSES:
        rule = Rule.SPEND if instance.retire_cause is RetireCause.BUDGET else RejectionReason.INVALID_STATE
        return rule, f"{instance.name} must be removed: {instance.retire_reason}"
    traffic_dph = compute_traffic_dph(instance.offer, instance.rate, snapshot.settings.workload)
    overspend = snapshot.budget.find_violation(instance.gpu_dph + traffic_dph if instance.is_off else 0.0)
    return (Rule.SPEND, overspend) if overspend else None


def _check_kind_change(change: ChangeProofKind, instance: Instance, snapshot: FleetSnapshot) -> Violation | None:
    if instance.can_prove(change.proof_kind):
        return RejectionReason.INVALID_STATE, f"{instance.name} already takes {change.proof_kind} proofs"
    if instance.state is not InstanceState.RUNNING or instance.is_changing_kind:
        return RejectionReason.INVALID_STATE, f"{instance.name} must be running, with no change of kind in progress"
    overspend = find_change_overspend(instance, change.proof_kind, snapshot)
    return (Rule.SPEND, overspend) if overspend else None


def _check_retire(retire: Retire, instance: Instance, actor: Actor, snapshot: FleetSnapshot) -> Violation | None:
    if retire.keep_disk and (instance.state is InstanceState.STOPPED or not instance.has_reached_running):
        reason = f"{instance.name} is {instance.state}; it can be destroyed, but not stopped"
        return RejectionReason.INVALID_STATE, reason
    is_mandatory, is_idle_stop = retire.cause in _MANDATORY_CAUSES, retire.cause is RetireCause.IDLE
    if (is_mandatory or is_idle_stop or retire.penalize_machine) and actor is not Actor.MAINTENANCE:
        return _MAINTENANCE_ONLY
    if is_mandatory or (retire.force and actor is Actor.OPERATOR):
        return None
    if retire.force:
        return Rule.DISRUPTION, "only an operator may skip a drain"
    if is_idle_stop:
        if retire.keep_disk and is_past_idle_timeout(instance, snapshot.now):
            return None
        return Rule.UNKNOWN_STATE, "while demand is unknown, only an instance idle for an hour may be stopped"
    if actor is not Actor.OPERATOR and (violation := _check_automatic_retire(retire, instance, actor, snapshot)):
        return violation
    return _check_scale_down(instance, actor, snapshot)


def is_past_idle_timeout(instance: Instance, now: float) -> bool:
    return now - instance.idle_since >= IDLE_TIMEOUT


def _check_automatic_retire(
    retire: Retire, instance: Instance, actor: Actor, snapshot: FleetSnapshot
) -> Violation | None:
    """The checks from which only the operator is exempt."""
    if snapshot.account.rival_ids:
        return _SECOND_MANAGER
    if snapshot.runtime_settings.is_takeover_pending:
        return Rule.OWNERSHIP, "another `serve` may manage these instances; if none does, run `vastfleet resume`"
    if instance.is_orphan:
        return Rule.OWNERSHIP, f"{instance.name} has no record and may be working; it has until timeouts.boot to report"
    if not snapshot.is_listing_fresh or not snapshot.is_demand_known:
        source = "demand" if snapshot.is_listing_fresh else "vast.ai's instance list"
        return Rule.UNKNOWN_STATE, f"{source} cannot be read, and unknown is not zero"
    if instance.launch_id in snapshot.grace_period_ids:
        return Rule.MANAGER_OUTAGE, f"{instance.name} is unresponsive, but has a grace period of up to 15 minutes"
    if snapshot.grace_period_ids and instance.has_capacity and not snapshot.is_grace_overdue:
        return Rule.MANAGER_OUTAGE, "other instances are unresponsive, so the capacity is unknown"
    if snapshot.unconfirmed_ids and instance.launch_id not in snapshot.unconfirmed_ids:
        subject = format_count(len(snapshot.unconfirmed_ids), "recorded instance has", "recorded instances have")
        return Rule.UNKNOWN_STATE, f"{subject} not been seen since startup, so the capacity is unknown"
    if (keep := snapshot.keep_directives.get(instance.launch_id)) and keep.author is not actor:
        return RejectionReason.DIRECTIVE, f"the {keep.author} keeps {instance.name}: {keep.reason}"
    if retire.cause is RetireCause.REPLACE and snapshot.is_release_unverified and snapshot.canary:
        return Rule.CANARY, f"outdated instances stay until the canary {snapshot.canary.name} is working"
    if instance.state is InstanceState.RUNNING and retire.cause in _VOLUNTARY_CAUSES:
        count = sum(each.retire_cause in _VOLUNTARY_CAUSES for each in snapshot.get_instances(InstanceState.DRAINING))
        if count >= snapshot.disruption_budget:
            return Rule.DISRUPTION, f"{format_count(count, 'instance is', 'instances are')} already draining"
    return None


def _check_scale_down(instance: Instance, actor: Actor, snapshot: FleetSnapshot) -> Violation | None:
    if not instance.has_capacity or instance.launch_id in snapshot.dead_ids:
        return None  # its removal takes away no capacity
    queued = format_count(snapshot.demand.reading.queued, "proof is", "proofs are")
    hint = "; `--force` overrides this" if actor is Actor.OPERATOR else ""
    if snapshot.are_workers_dead or (snapshot.has_queued_work and snapshot.unresponsive_ids):
        return Rule.WORK_AT_RISK, f"{queued} queued while workers are dead{hint}"
    if snapshot.is_at_risk_without(instance.launch_id) or _is_needed_for_kind(instance, snapshot):
        return Rule.WORK_AT_RISK, f"without {instance.name} some waiting proofs would be late{hint}"
    if actor is Actor.AGENT and snapshot.has_queued_work and [instance] == snapshot.working_instances:
        return Rule.WORK_AT_RISK, f"{instance.name} is the last working instance, and {queued} queued"
    return None


def _is_needed_for_kind(instance: Instance, snapshot: FleetSnapshot) -> bool:
    """Return True if its kind cannot wait for another instance to change. A fixed target has no deadlines."""
    if not (instance.proof_kind and snapshot.is_snap_in_use and snapshot.deadlines):
        return False
    return KindLoad(instance.proof_kind, snapshot).is_needed_now(instance)


def _check_directive(directive: Directive, actor: Actor, snapshot: FleetSnapshot) -> Violation | None:
    if directive.author is not actor:
        return RejectionReason.UNAUTHORIZED, f"the directive's author must be {actor}, got {directive.author}"
    if directive.kind is DirectiveKind.KEEP and directive.launch_id not in snapshot.instances:
        return _UNKNOWN_INSTANCE
    if actor is Actor.OPERATOR:
        return None
    if directive.expires_at is None or directive.expires_at - snapshot.now > MAX_AGENT_DIRECTIVE_DURATION:
        return RejectionReason.DIRECTIVE, f"it must expire within {format_duration(MAX_AGENT_DIRECTIVE_DURATION)}"
    for other in snapshot.directives:
        if other.author is Actor.OPERATOR and is_superseding(directive, other):
            return RejectionReason.DIRECTIVE, f"the operator has chosen to {other.kind} this machine: {other.reason}"
    return None


def _check_revoke(revoke: RevokeDirective, actor: Actor, snapshot: FleetSnapshot) -> Violation | None:
    directive = next((each for each in snapshot.directives if each.id == revoke.directive_id), None)
    if directive is None:
        return RejectionReason.DIRECTIVE, "no such directive is active"
    if actor not in (Actor.OPERATOR, directive.author):
        return RejectionReason.DIRECTIVE, f"only the {directive.author} may remove it"
    return None


def is_superseding(new: Directive, old: Directive) -> bool:
    """A machine has one directive. Each author has one floor, and one directive for each instance."""
    if new.machine_id is not None:
        return new.machine_id == old.machine_id
    return (new.kind, new.launch_id, new.author) == (old.kind, old.launch_id, old.author)
