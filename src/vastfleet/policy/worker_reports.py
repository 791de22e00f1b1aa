"""The state changes that each worker report causes. A worker is untrusted, and reports only on its own instance."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from vastfleet.common.errors import ConflictError
from vastfleet.common.units import HOUR, format_duration
from vastfleet.domain.changes import Change
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import WORKING_STATES, HeartbeatStats, Instance, InstanceState, JobFailure, RetireCause
from vastfleet.domain.lifecycle import change_state, kill_instance
from vastfleet.domain.machine import Machine
from vastfleet.domain.proof import ProofKind
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.policy.benchmark_claims import is_claim_possible, review_claims
from vastfleet.policy.delivery import MAX_RATE_FACTOR
from vastfleet.policy.effects import apply_penalty, build_kind_event, get_machine, measure_machine

type WorkerStep = Literal["prepare", "benchmark", "run"]

MAX_BURST_PROOFS = 500
_THROTTLING_REASON = "its worker failed: the parameter gateway is throttling"  # see worker/cuzk/params.py


def get_next_step(instance: Instance) -> WorkerStep:
    if InstanceState.PARAMS_DONE not in instance.entered_at:
        return "prepare"
    return "run" if InstanceState.BENCH_DONE in instance.entered_at or instance.skip_benchmark else "benchmark"


def get_command(instance: Instance) -> Literal["run", "drain", "stop"]:
    if instance.state in (InstanceState.STOPPED, InstanceState.KILLED):
        return "stop"
    return "drain" if instance.state is InstanceState.DRAINING else "run"


def apply_registration(instance: Instance, snapshot: FleetSnapshot) -> list[Change]:
    instance = _record_contact(instance, snapshot.now)
    changes: list[Change] = []
    if instance.runner_id is None:
        runner_id = snapshot.runtime_settings.last_runner_id + 1
        instance = instance.with_changes(runner_id=runner_id)
        changes.append(replace(snapshot.runtime_settings, last_runner_id=runner_id))
    reasons = {}
    if instance.state is InstanceState.LOADING:
        reason = "adopted when its worker registered" if instance.is_orphan else "its worker registered"
        instance, reasons = instance.with_changes(is_orphan=False), {InstanceState.REGISTERED: reason}
    elif instance.state is InstanceState.OUTBID:
        reasons = {InstanceState.STARTING: "its bid is the highest again"}
    return changes + _apply_transitions(instance, snapshot, reasons)


def resume_running(instance: Instance, snapshot: FleetSnapshot) -> list[Change]:
    """Move an orphan, or an instance recorded as outbid, to RUNNING, because its worker reports that it is proving."""
    skipped = [] if instance.has_reached_running else [InstanceState.PARAMS_DONE, InstanceState.BENCH_DONE]
    reasons = dict.fromkeys([*skipped, InstanceState.RUNNING], "its worker is already working")
    return _apply_transitions(instance, snapshot, reasons)


def update_stale_record(instance: Instance, is_busy: bool, kind: ProofKind | None, now: float) -> list[Change]:
    """Apply the first heartbeat since startup. A restored backup may be older than a start or a change of kind."""
    if is_busy and instance.state is InstanceState.STOPPED:
        instance = replace(instance, keep_disk=True, is_power_pending=False, is_billing_gpu=True)
        reason = "its worker is still working"
        return [*change_state(instance, InstanceState.DRAINING, now=now, actor=Actor.WORKER, reason=reason)]
    if kind and instance.has_reached_running and not instance.can_prove(kind) and not instance.is_changing_kind:
        return apply_ready_kind(replace(instance, proof_kind=None), kind, now)
    return []


def apply_prepared(instance: Instance, snapshot: FleetSnapshot) -> list[Change]:
    instance = _record_contact(instance, snapshot.now)
    if instance.state in (InstanceState.PARAMS_DONE, InstanceState.DRAINING):
        return [instance]
    return _apply_transitions(instance, snapshot, {InstanceState.PARAMS_DONE: "its parameters are downloaded"})


def apply_benchmark(instance: Instance, rate: float, snapshot: FleetSnapshot) -> list[Change]:
    instance = _record_contact(instance, snapshot.now)
    if instance.state in (InstanceState.BENCH_DONE, InstanceState.DRAINING):
        return [instance]
    if instance.state is not InstanceState.PARAMS_DONE:
        raise ConflictError(f"{instance.name} is {instance.state}, so no benchmark is expected")
    min_rate = instance.compute_min_rate(snapshot.settings.limits.max_cost_per_proof)
    instance = instance.with_changes(bench_rate=rate, max_plausible_rate=None)
    machine = get_machine(instance, snapshot)
    if is_claim_possible(instance, snapshot.settings):
        machine = measure_machine(instance, "benchmark", snapshot)  # as claimed, so that another machine can confirm it
    instance, *reviewed = review_claims(instance, snapshot)
    if rate >= min_rate and rate > 0:
        reason = f"benchmarked at {rate:.1f} proofs/h"
        return [machine, *reviewed, *_apply_transitions(instance, snapshot, {InstanceState.BENCH_DONE: reason})]
    reason = f"benchmark of {rate:.1f} proofs/h is below its minimum rate of {min_rate:.1f}"
    return _kill_with_penalty(instance, machine, reason, snapshot)


def apply_started(instance: Instance, snapshot: FleetSnapshot) -> list[Change]:
    instance = _record_contact(instance, snapshot.now)
    if instance.state in WORKING_STATES:
        return [instance]
    reasons = {InstanceState.RUNNING: "it is taking work"}
    if instance.state is InstanceState.PARAMS_DONE and instance.skip_benchmark:
        reasons = {InstanceState.BENCH_DONE: "no benchmark was needed"} | reasons
    machine = replace(get_machine(instance, snapshot), last_success_at=snapshot.now)
    return [*_apply_transitions(instance, snapshot, reasons), machine]


def apply_failure(instance: Instance, reason: str, snapshot: FleetSnapshot) -> list[Change]:
    reason = f"its worker failed: {reason}"
    changes = _kill_with_penalty(instance, get_machine(instance, snapshot), reason, snapshot)
    # The claim is untrusted, and an unpenalized machine may be rented again at once, so it is accepted only once.
    was_throttled = any(
        other.offer.machine_id == instance.offer.machine_id and (other.kill_reason or "").startswith(_THROTTLING_REASON)
        for other in snapshot.recent_instances
    )
    if was_throttled or not reason.startswith(_THROTTLING_REASON):
        return changes
    return [each.without_failure(instance.launch_id) if isinstance(each, Machine) else each for each in changes]


def apply_ready_kind(instance: Instance, kind: ProofKind, now: float) -> list[Change]:
    """End a change to `kind`, or give `kind` to an instance whose record was lost. Any other report has no effect."""
    if instance.proof_kind is None:
        instance = replace(instance, proof_kind=kind, skip_benchmark=instance.skip_benchmark or kind == "snap")
        reason = "its worker reports that kind"
    elif (change := instance.kind_change) and instance.is_changing_kind and kind == instance.proof_kind:
        instance = replace(instance, kind_change=replace(change, finished_at=now))
        reason = f"the change took {format_duration(now - change.started_at)}"
    else:
        return []
    return [instance, build_kind_event(instance, "is ready for", Actor.WORKER, reason, now)]


def update_heartbeat(
    instance: Instance,
    now: float,
    *,
    busy: bool,
    completed: int,
    progress: float | None,
    engine: Mapping[str, Any] | None,
    last_failure: JobFailure | None,
) -> HeartbeatStats:
    last = instance.heartbeat or HeartbeatStats(now, busy_since=now)
    elapsed_s = max(0.0, now - last.at)
    new_proofs = completed - last.reported_count if completed >= last.reported_count else completed
    # The ledger charges traffic for each proof, so an inflated count could exhaust the fleet's budget.
    max_proofs = MAX_BURST_PROOFS + MAX_RATE_FACTOR * instance.nominal_rate * (now - instance.created_at) / HOUR
    new_proofs = 0 if instance.is_warming_up else max(0, min(new_proofs, int(max_proofs) - last.proofs))
    return HeartbeatStats(
        now,
        busy,
        last.busy_since if busy == last.busy else now,
        completed,
        last.proofs + new_proofs,
        now if new_proofs else last.last_proof_at,
        last.busy_s + (elapsed_s if last.busy else 0.0),
        last.measured_s,
        last.measured_proofs,
        progress,
        engine,
        (last.drain_sent_at or now) if instance.state is InstanceState.DRAINING else None,
        last_failure,
        last.quota,
    )


def _record_contact(instance: Instance, now: float) -> Instance:
    if instance.state is InstanceState.KILLED:
        raise ConflictError(f"{instance.name} is killed: {instance.kill_reason}")
    last = instance.heartbeat or HeartbeatStats(now, busy_since=now)
    # A step report resets `busy`, except on a working instance, where the next heartbeat updates it.
    heartbeat = last._replace(at=now, busy=instance.is_busy, progress=None)
    is_billing_gpu = instance.is_billing_gpu or instance.state is not InstanceState.STOPPED
    return instance.with_changes(heartbeat=heartbeat, is_billing_gpu=is_billing_gpu)


def _apply_transitions(instance: Instance, snapshot: FleetSnapshot, reasons: dict[InstanceState, str]) -> list[Change]:
    """Move `instance` through the keys of `reasons`, in order."""
    events = []
    for state, reason in reasons.items():
        instance, event = change_state(instance, state, now=snapshot.now, actor=Actor.WORKER, reason=reason)
        events.append(event)
    return [instance, *events]


def _kill_with_penalty(instance: Instance, machine: Machine, reason: str, snapshot: FleetSnapshot) -> list[Change]:
    instance, event = kill_instance(instance, RetireCause.FAULT, now=snapshot.now, actor=Actor.WORKER, reason=reason)
    return [instance, event, *apply_penalty(instance, machine, snapshot)]
