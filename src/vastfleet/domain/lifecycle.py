"""The instance state machine. Every state change is made here, together with its event."""

from dataclasses import replace

from vastfleet.common.errors import ConflictError
from vastfleet.domain.events import Actor, Event
from vastfleet.domain.instance import WORKING_STATES, Instance, InstanceState, RetireCause

_TRANSITIONS = {
    InstanceState.LOADING: {InstanceState.REGISTERED, InstanceState.DRAINING},
    InstanceState.REGISTERED: {InstanceState.PARAMS_DONE, InstanceState.DRAINING},
    InstanceState.PARAMS_DONE: {InstanceState.BENCH_DONE, InstanceState.DRAINING},
    InstanceState.BENCH_DONE: {InstanceState.RUNNING, InstanceState.DRAINING},
    InstanceState.RUNNING: {InstanceState.DRAINING, InstanceState.STOPPED, InstanceState.OUTBID},
    InstanceState.DRAINING: {InstanceState.RUNNING, InstanceState.STOPPED},
    InstanceState.STOPPED: {InstanceState.STARTING, InstanceState.DRAINING},
    InstanceState.OUTBID: {InstanceState.STARTING, InstanceState.STOPPED},
    InstanceState.STARTING: {
        InstanceState.RUNNING,
        InstanceState.DRAINING,
        InstanceState.STOPPED,
        InstanceState.OUTBID,
    },
}

type Transition = tuple[Instance, Event]


def change_state(instance: Instance, target: InstanceState, *, now: float, actor: Actor, reason: str) -> Transition:
    source, is_kill = instance.state, target is InstanceState.KILLED
    if source is InstanceState.KILLED or not (is_kill or target in _TRANSITIONS[source]):
        raise ConflictError(f"{instance.name} is {source}, and cannot become {target}")
    if target in WORKING_STATES:  # the executor would send an unconfirmed start as a stop
        instance = instance.with_changes(is_power_pending=False)
    entered_at, kill_reason = {target: now, **instance.entered_at}, reason if is_kill else None
    instance = instance.with_changes(state=target, state_since=now, entered_at=entered_at, kill_reason=kill_reason)
    return instance, build_transition_event(instance, source, actor, reason)


def build_transition_event(instance: Instance, source: InstanceState | None, actor: Actor, reason: str) -> Event:
    return Event(
        at=instance.state_since,
        kind="transition",
        actor=actor,
        launch_id=instance.launch_id,
        message=f"{instance.name} {instance.offer.gpu_name} is {instance.state}: {reason}",
        data={
            "from": source,
            "to": instance.state,
            "vast_id": instance.provider_instance_id,
            "machine_id": instance.offer.machine_id,
            "reason": reason,
            "is_untrusted": instance.state is InstanceState.KILLED,  # a kill reason may quote the worker or the host
        },
    )


def kill_instance(instance: Instance, cause: RetireCause, *, now: float, actor: Actor, reason: str) -> Transition:
    """Mark `instance` for destruction. It counts as billing until the provider confirms the destroy."""
    destroyed_at = now if instance.sent_at is None else None
    instance = replace(instance, retire_cause=cause, is_power_pending=False, destroyed_at=destroyed_at)
    return change_state(instance, InstanceState.KILLED, now=now, actor=actor, reason=reason)


def stop_instance(instance: Instance, *, now: float, actor: Actor, reason: str) -> Transition:
    instance = replace(instance, is_power_pending=True)
    return change_state(instance, InstanceState.STOPPED, now=now, actor=actor, reason=reason)


def end_billing(instance: Instance, *, now: float, reason: str) -> Transition:
    launch_id, message = instance.launch_id, f"{instance.name}: {reason}"
    data = {"reason": reason, "is_untrusted": False}
    event = Event(at=now, kind="destroyed", actor=Actor.MAINTENANCE, launch_id=launch_id, message=message, data=data)
    return replace(instance, destroyed_at=now, is_billing_gpu=False), event
