"""The state changes that an allowed action causes. The executor then makes the matching provider calls."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from vastfleet.common.units import HOUR, format_duration
from vastfleet.domain.actions import (
    Action,
    ChangeProofKind,
    EndDrain,
    Launch,
    MarkOutbid,
    Retire,
    RevokeDirective,
    SetDirective,
    Start,
)
from vastfleet.domain.changes import Change, Removal
from vastfleet.domain.directives import Directive, DirectiveKind
from vastfleet.domain.events import Actor, Event
from vastfleet.domain.instance import (
    WARM_UP_STATES,
    WORKING_STATES,
    BilledUsage,
    Instance,
    InstanceState,
    KindChange,
    RetireCause,
)
from vastfleet.domain.ledger import estimate_downloaded_gb
from vastfleet.domain.lifecycle import Transition, build_transition_event, change_state, kill_instance, stop_instance
from vastfleet.domain.machine import Failure, Machine, Measurement, MeasurementSource
from vastfleet.domain.outage_detection import evaluate_circuit_breaker
from vastfleet.domain.proof import PROOF_KIND_NAMES
from vastfleet.domain.quota import QuotaProgress
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.policy.guard import find_rejection, is_superseding
from vastfleet.policy.proof_kinds import select_launch_kind

# How long the planner may not undo a launch or a removal by the operator or the agent.
KEEP_DURATION = 4 * HOUR
AVOID_DURATION = 6 * HOUR


def compute_effects(action: Action, actor: Actor, snapshot: FleetSnapshot, new_id: str) -> list[Change]:
    """`new_id` is the id of any instance or directive that the action creates."""
    match action:
        case Launch():
            return [*_apply_launch(action, actor, snapshot, new_id)]
        case Retire():
            return [*_apply_retire(action, actor, snapshot, new_id)]
        case Start():
            return [*_apply_start(action, actor, snapshot, new_id)]
        case EndDrain():
            instance = snapshot.instances[action.launch_id]
            return [*_stop_or_kill(instance, actor, f"{instance.retire_reason} ({action.reason})", snapshot.now)]
        case MarkOutbid():
            instance = replace(snapshot.instances[action.launch_id], is_billing_gpu=False)
            return [*change_state(instance, InstanceState.OUTBID, now=snapshot.now, actor=actor, reason=action.reason)]
        case ChangeProofKind():
            return [*_apply_kind_change(action, actor, snapshot)]
        case SetDirective():
            return [*_set_directive(action.directive, snapshot)]
        case RevokeDirective():
            return [Removal(directive) for directive in snapshot.directives if directive.id == action.directive_id]


def preview_action(action: Action, actor: Actor, snapshot: FleetSnapshot) -> FleetSnapshot:
    """Return `snapshot` with its instances as they would be after `action`, to plan several steps ahead."""
    changes = compute_effects(action, actor, snapshot, f"proposed-{len(snapshot.instances)}")
    instances = {change.launch_id: change for change in changes if isinstance(change, Instance)}
    return replace(snapshot, instances={**snapshot.instances, **instances})


def describe_action(action: Action, snapshot: FleetSnapshot) -> str:
    match action:
        case Launch(offer=offer):
            return f"launch offer {offer.id} ({offer.num_gpus}x {offer.gpu_name}, ${action.gpu_dph:.2f}/h)"
        case SetDirective(directive=directive):
            return describe_directive(directive, snapshot)
        case RevokeDirective():
            return "remove a directive"
    instance = snapshot.instances.get(action.launch_id)
    name = instance.name if instance else "an unknown instance"
    if isinstance(action, ChangeProofKind):
        return f"change {name} to {PROOF_KIND_NAMES[action.proof_kind]}"
    verb = ("stop" if action.keep_disk else "destroy") if isinstance(action, Retire) else action.kind
    return f"{verb.replace('_', ' ')} {name}"


def describe_directive(directive: Directive, snapshot: FleetSnapshot) -> str:
    if directive.kind is DirectiveKind.FLOOR:
        instruction = f"hold at least {directive.proofs_hr:g} proofs/h"
    elif directive.kind is DirectiveKind.KEEP:
        instance = snapshot.instances.get(directive.launch_id or "")
        instruction = f"keep {instance.name if instance else 'the new instance'}"
    else:
        instruction = f"{directive.kind} machine {directive.machine_id}"
    if directive.expires_at is None:
        return f"{instruction} until removed"
    return f"{instruction} for {format_duration(directive.expires_at - snapshot.now)}"


def get_machine(instance: Instance, snapshot: FleetSnapshot) -> Machine:
    offer = instance.offer
    return snapshot.machines.get(offer.machine_id) or Machine(offer.machine_id, offer.gpu_name)


def measure_machine(instance: Instance, source: MeasurementSource, snapshot: FleetSnapshot) -> Machine:
    measurement = Measurement(
        at=snapshot.now, rate=instance.rate, source=source, offer=instance.offer, launch_id=instance.launch_id
    )
    return get_machine(instance, snapshot).with_measurement(measurement)


def remeasure_machine(instance: Instance, snapshot: FleetSnapshot) -> Machine | None:
    """Return the machine with the delivered rate of `instance`, or None if that is unknown or already recorded."""
    if instance.proof_kind == "snap":
        return None  # its rate in PoReps depends on SNAP_WORK_FACTOR, which is an estimate
    latest, rate = get_machine(instance, snapshot).latest_measurement, instance.delivered_rate
    is_current = latest and latest.source == "delivered" and snapshot.now - latest.at < HOUR
    if rate is None or (latest and is_current and abs(rate - latest.rate) <= 0.05 * latest.rate):
        return None
    return measure_machine(instance, "delivered", snapshot)


def apply_penalty(instance: Instance, machine: Machine, snapshot: FleetSnapshot) -> Sequence[Machine]:
    """Penalize `machine`. If `instance` trips the circuit breaker, withdraw the penalties instead (rule 9)."""
    failure = Failure(at=snapshot.now, reason=instance.kill_reason or "", launch_id=instance.launch_id)
    return _withdraw_penalties(instance, machine, snapshot) or [machine.with_failure(failure)]


def _withdraw_penalties(instance: Instance, machine: Machine, snapshot: FleetSnapshot) -> Sequence[Machine]:
    """Return the machines of the failed launches, or none unless `instance` trips the circuit breaker."""
    launches = [instance if each.launch_id == instance.launch_id else each for each in snapshot.recent_launches]
    breaker = evaluate_circuit_breaker(launches, snapshot.settings.timeouts.heartbeat)
    if not breaker.is_tripped or instance not in breaker.failures:
        return []
    machines = {machine.machine_id: machine}
    for failed in breaker.failures:
        penalized = machines.get(failed.offer.machine_id) or get_machine(failed, snapshot)
        machines[penalized.machine_id] = penalized.without_failure(failed.launch_id)
    return list(machines.values())


def _apply_launch(launch: Launch, actor: Actor, snapshot: FleetSnapshot, launch_id: str) -> Iterator[Change]:
    is_canary = snapshot.circuit_breaker.is_tripped or snapshot.is_release_unverified
    proof_kind = select_launch_kind(launch.expected_rate, snapshot)
    instance = Instance(
        launch_id=launch_id,
        state=InstanceState.LOADING,
        state_since=snapshot.now,
        entered_at={InstanceState.LOADING: snapshot.now},
        offer=launch.offer,
        gpu_dph=launch.gpu_dph,
        is_bid=launch.bid is not None,
        disk_gb=snapshot.settings.workload.disk_gb,
        release=snapshot.release,
        launched_by=actor,
        expected_rate=launch.expected_rate,
        # The image has a benchmark input only for PoRep.
        skip_benchmark=proof_kind == "snap" or (launch.skip_benchmark and not is_canary),
        proof_kind=proof_kind,
        usage=BilledUsage(snapshot.now),
    )
    yield from (instance, build_transition_event(instance, None, actor, launch.reason))
    yield from _keep_instance(launch_id, actor, launch.reason, snapshot, launch_id)


def _apply_start(start: Start, actor: Actor, snapshot: FleetSnapshot, new_id: str) -> Iterator[Change]:
    instance = replace(snapshot.instances[start.launch_id], retire_cause=None, retire_reason=None, keep_disk=False)
    target = InstanceState.RUNNING
    if instance.state is InstanceState.STOPPED:
        instance, target = replace(instance, is_power_pending=True, provider_status=None), InstanceState.STARTING
        if instance.heartbeat and actor is Actor.OPERATOR:  # the planner's restarts must not excuse a host
            quota = QuotaProgress(met_at=instance.quota.met_at)
            instance = instance.with_heartbeat(instance.heartbeat._replace(quota=quota))
    yield from change_state(instance, target, now=snapshot.now, actor=actor, reason=start.reason)
    yield from _keep_instance(start.launch_id, actor, start.reason, snapshot, new_id)


def _apply_kind_change(action: ChangeProofKind, actor: Actor, snapshot: FleetSnapshot) -> Iterator[Change]:
    instance, now = snapshot.instances[action.launch_id], snapshot.now
    if machine := remeasure_machine(instance, snapshot):
        yield machine
    downloaded_gb = max(instance.usage.downloaded_gb, estimate_downloaded_gb(instance, snapshot.settings.workload, now))
    change = KindChange(started_at=now, earlier_download_gb=downloaded_gb)
    heartbeat = instance.heartbeat and instance.heartbeat._replace(measured_s=0.0, measured_proofs=0.0)
    instance = replace(instance, proof_kind=action.proof_kind, kind_change=change, heartbeat=heartbeat)
    yield from (instance, build_kind_event(instance, "is changing to", actor, action.reason, now))


def build_kind_event(instance: Instance, verb: str, actor: Actor, reason: str, now: float) -> Event:
    assert instance.proof_kind is not None
    message = f"{instance.name} {verb} {PROOF_KIND_NAMES[instance.proof_kind]}: {reason}"
    data = {"proof_kind": instance.proof_kind, "reason": reason, "is_untrusted": False}
    return Event(at=now, kind="proof_kind", actor=actor, launch_id=instance.launch_id, message=message, data=data)


def _keep_instance(launch_id: str, actor: Actor, reason: str, snapshot: FleetSnapshot, new_id: str) -> Iterator[Change]:
    if actor in (Actor.OPERATOR, Actor.AGENT):
        keep = Directive(id=new_id, kind=DirectiveKind.KEEP, author=actor, reason=reason, at=snapshot.now)
        yield from _set_directive(replace(keep, launch_id=launch_id, expires_at=keep.at + KEEP_DURATION), snapshot)


def _apply_retire(retire: Retire, actor: Actor, snapshot: FleetSnapshot, new_id: str) -> Iterator[Change]:
    instance, reason, now = snapshot.instances[retire.launch_id], retire.reason, snapshot.now
    instance = replace(
        instance, retire_cause=retire.cause, retire_reason=reason, retired_by=actor, keep_disk=retire.keep_disk
    )
    if retire.force or not _needs_drain(instance, snapshot):
        instance, event = _stop_or_kill(instance, actor, reason, now)
        yield from (instance, event)
    elif instance.state is InstanceState.DRAINING:
        yield instance
    else:
        yield from change_state(instance, InstanceState.DRAINING, now=now, actor=actor, reason=reason)
    # The delivered rate may be the cause of the removal, and the ledger task may not have recorded it yet.
    machine = remeasure_machine(instance, snapshot)
    if retire.penalize_machine and instance.quota.is_missed and not instance.quota.met_at:
        machine = _record_no_delivery(instance, snapshot)
    if retire.penalize_machine:
        yield from apply_penalty(instance, machine or get_machine(instance, snapshot), snapshot)
    elif instance.has_failed and (
        machines := _withdraw_penalties(instance, machine or get_machine(instance, snapshot), snapshot)
    ):
        yield from machines
    elif machine:
        yield machine
    keep_directives = snapshot.get_directives(DirectiveKind.KEEP)
    yield from (Removal(directive) for directive in keep_directives if directive.launch_id == retire.launch_id)
    if retire.cause is RetireCause.REQUEST and instance.offer.machine_id not in snapshot.avoid_directives:
        avoid = Directive(id=new_id, kind=DirectiveKind.AVOID, author=actor, reason=reason, at=now)
        avoid = replace(avoid, machine_id=instance.offer.machine_id, expires_at=now + AVOID_DURATION)
        if find_rejection(SetDirective(directive=avoid, reason=reason), actor, snapshot) is None:
            yield from _set_directive(avoid, snapshot)


def _record_no_delivery(instance: Instance, snapshot: FleetSnapshot) -> Machine:
    """Replace the machine's benchmark, which would otherwise make it the best offer again after its penalty."""
    measurement = Measurement(
        at=snapshot.now, rate=0.0, source="delivered", offer=instance.offer, launch_id=instance.launch_id
    )
    return get_machine(instance, snapshot).with_measurement(measurement)


def _may_have_started_job(instance: Instance, snapshot: FleetSnapshot) -> bool:
    """A worker starts its job before it reports that. In relay mode it gets no lease until then."""
    if instance.state in WARM_UP_STATES and instance.provider_instance_id is not None:
        # After a restart or a restored backup, the record may lack any of the worker's reports.
        is_reported_busy = instance.heartbeat is not None and instance.heartbeat.busy
        if is_reported_busy or instance.last_contact_at < snapshot.listening_since:
            return True
    if snapshot.settings.workload.mode == "relay":
        return False
    is_restarted = instance.state is InstanceState.STARTING and instance.last_contact_at > instance.state_since
    is_prepared = instance.state is InstanceState.PARAMS_DONE and instance.skip_benchmark
    return is_restarted or is_prepared or instance.state is InstanceState.BENCH_DONE


def _needs_drain(instance: Instance, snapshot: FleetSnapshot) -> bool:
    if instance.launch_id in snapshot.dead_ids:
        return False
    if instance.state not in WORKING_STATES:
        return _may_have_started_job(instance, snapshot)
    if snapshot.settings.workload.mode != "relay":
        return True  # an idle worker takes work from its queue until it is told to drain
    stale_before = max(snapshot.listening_since, snapshot.now - 1.5 * snapshot.settings.timeouts.heartbeat_interval)
    return instance.is_busy or snapshot.has_queued_work or instance.last_contact_at < stale_before


def _stop_or_kill(instance: Instance, actor: Actor, reason: str, now: float) -> Transition:
    if instance.keep_disk:
        return stop_instance(instance, now=now, actor=actor, reason=reason)
    return kill_instance(instance, instance.retire_cause or RetireCause.REQUEST, now=now, actor=actor, reason=reason)


def _set_directive(new: Directive, snapshot: FleetSnapshot) -> Iterator[Change]:
    for old in snapshot.directives:
        # A note's directive coexists with others of its kind, so that removing either leaves the other in force.
        can_coexist = new.kind is old.kind and (new.is_from_note or old.is_from_note)
        if is_superseding(new, old) and old.id != new.id and not can_coexist:
            yield Removal(old)
    yield from (new, _build_directive_event(new, snapshot))


def _build_directive_event(directive: Directive, snapshot: FleetSnapshot) -> Event:
    author, launch_id, data = directive.author, directive.launch_id, {"is_untrusted": False}
    message = f"The {author} directs: {describe_directive(directive, snapshot)} ({directive.reason})"
    return Event(at=snapshot.now, kind="directive", actor=author, launch_id=launch_id, message=message, data=data)
