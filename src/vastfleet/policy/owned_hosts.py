"""The health, proof kind and cost of an owned host. A fault ends only its count as capacity, until it proves again."""

import math
from collections.abc import Iterator
from dataclasses import replace

from vastfleet.common.units import DAY, HOUR, MINUTE, format_duration
from vastfleet.domain.alerts import AlertCondition
from vastfleet.domain.ledger import LedgerEntry
from vastfleet.domain.owned_host import HostState, OwnedHost
from vastfleet.domain.proof import ProofKind, get_work_factor
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.policy.delivery import MAX_MEASUREMENT_S

MIN_DELIVERY_TIMEOUT = 30 * MINUTE
DELIVERY_TIMEOUT_PROOFS = 5  # a slow host gets the time of this many proofs
MAX_SUSPENSION_FACTOR = 32  # times `timeouts.heartbeat`
MAX_KIND_TURN_S = 30 * MINUTE  # the least time on one kind while both are urgent, unless `max_wait` is short


def change_state(host: OwnedHost, state: HostState, now: float) -> OwnedHost:
    return host if state is host.state else replace(host, state=state, state_since=now)


def apply_heartbeat(
    host: OwnedHost, snapshot: FleetSnapshot, *, is_busy: bool, proof_count: int, ready_kind: ProofKind | None
) -> OwnedHost:
    """`proof_count` is the host's total. `ready_kind` is None while its cuzk cannot take a proof."""
    now, gap_s = snapshot.now, snapshot.now - (host.heard_at or snapshot.now)
    elapsed_s = gap_s if 0 <= gap_s <= snapshot.settings.timeouts.heartbeat else 0.0  # else an outage or a clock jump
    new_proof_count = max(0, proof_count - host.proof_count)
    host = _accumulate_usage(host, elapsed_s, new_proof_count)
    is_unhindered = snapshot.is_demand_known and not snapshot.demand.reading.bottleneck
    if host.state is HostState.READY and is_unhindered and now >= host.suspended_until:
        has_queued_work = snapshot.demand.reading.estimate_queued_count(host.proof_kind, fleet_fraction=1.0) > 0
        if has_queued_work and host.is_busy and is_busy:
            host = _measure_rate(host, elapsed_s, new_proof_count)
        if has_queued_work or is_busy:
            host = replace(host, unproductive_s=host.unproductive_s + elapsed_s)
    if new_proof_count:
        # A proof that was delivered just before a suspension does not end it.
        host = replace(host, unproductive_s=0.0, failure=host.failure if now < host.suspended_until else None)
    host = replace(host, heard_at=now, is_busy=is_busy, last_busy_at=now if is_busy else host.last_busy_at)
    return change_state(host, HostState.READY if ready_kind == host.proof_kind else HostState.STARTING, now)


def _accumulate_usage(host: OwnedHost, elapsed_s: float, new_proof_count: int) -> OwnedHost:
    is_ready = host.state is HostState.READY
    return replace(
        host,
        warm_up_s=host.warm_up_s + (0.0 if is_ready else elapsed_s),
        proving_s=host.proving_s + (elapsed_s if is_ready and host.is_busy else 0.0),
        idle_s=host.idle_s + (elapsed_s if is_ready and not host.is_busy else 0.0),
        proof_count=host.proof_count + new_proof_count,
        unrecorded_proof_count=host.unrecorded_proof_count + new_proof_count,
    )


def _measure_rate(host: OwnedHost, elapsed_s: float, new_proof_count: int) -> OwnedHost:
    weight = 0.5 if host.measured_s > MAX_MEASUREMENT_S else 1.0
    measured_proofs = weight * host.measured_proofs + new_proof_count * get_work_factor(host.proof_kind)
    return replace(host, measured_s=weight * host.measured_s + elapsed_s, measured_proofs=measured_proofs)


def suspend_host(host: OwnedHost, reason: str, snapshot: FleetSnapshot) -> OwnedHost:
    """Give it no work for a time that doubles with each repeat, since a bad proof uses one of a task's attempts."""
    if snapshot.now < host.suspended_until:
        return host
    count = host.suspension_count + 1 if snapshot.now - host.suspended_until < DAY else 1
    duration_s = min(2**count, MAX_SUSPENSION_FACTOR) * snapshot.settings.timeouts.heartbeat
    return replace(
        host,
        failure=reason,
        suspension_count=count,
        suspended_until=snapshot.now + duration_s,
        unproductive_s=0.0,
        measured_s=0.0,  # the time without proofs says nothing about its rate after a repair
        measured_proofs=0.0,
    )


def check_host(host: OwnedHost, snapshot: FleetSnapshot) -> OwnedHost:
    """Apply the timeouts, and select the proof kind. Return `host` itself if nothing changes."""
    now, timeouts = snapshot.now, snapshot.settings.timeouts
    if not host.is_connected:
        return host
    if now - max(host.heard_at or 0.0, snapshot.listening_since) > timeouts.heartbeat:
        return change_state(replace(host, is_busy=False), HostState.UNRESPONSIVE, now)
    if host.state is HostState.STARTING:
        start_timeout = timeouts.params + timeouts.bench
        is_overdue = host.failure is None and now - max(host.state_since, snapshot.listening_since) > start_timeout
        return replace(host, failure=f"it is not ready after {format_duration(start_timeout)}") if is_overdue else host
    if host.unproductive_s > max(MIN_DELIVERY_TIMEOUT, DELIVERY_TIMEOUT_PROOFS * HOUR / max(host.rate, 1.0)):
        return suspend_host(
            host, f"it had work for {format_duration(host.unproductive_s)}, and delivered none", snapshot
        )
    other_kind: ProofKind = "snap" if host.proof_kind == "porep" else "porep"
    if _is_kind_needed(other_kind, host, snapshot):
        return change_state(replace(host, proof_kind=other_kind), HostState.STARTING, now)
    return host


def _is_kind_needed(kind: ProofKind, host: OwnedHost, snapshot: FleetSnapshot) -> bool:
    """A change costs only time, so a host changes when it is idle, or when `kind` is urgent and is due first."""
    now, settings = snapshot.now, snapshot.settings
    due_at, current_due_at = (_get_first_deadline(each, snapshot) for each in (kind, host.proof_kind))
    if due_at == math.inf or not snapshot.is_demand_known:
        return False
    if now - max(host.last_busy_at, host.state_since) >= settings.timeouts.heartbeat:
        return True
    has_had_turn = now - host.state_since >= min(MAX_KIND_TURN_S, settings.demand.max_wait / 4)
    return has_had_turn and due_at < min(current_due_at, now + settings.demand.max_wait / 2)


def _get_first_deadline(kind: ProofKind, snapshot: FleetSnapshot) -> float:
    backlog = snapshot.demand.reading.get_backlog(kind)
    return min((batch.get_due_at(snapshot.settings.demand.max_wait) for batch in backlog), default=math.inf)


def record_usage(host: OwnedHost, now: float) -> tuple[OwnedHost, LedgerEntry]:
    """A host costs its stated price while it is connected."""
    entry = LedgerEntry(
        hour=int(now // HOUR),
        launch_id=host.id,
        machine_id=host.machine_id,
        warm_up=host.dph * host.warm_up_s / HOUR,
        proving=host.dph * host.proving_s / HOUR,
        idle=host.dph * host.idle_s / HOUR,
        disk=0.0,
        traffic=0.0,
        proofs=host.unrecorded_proof_count,
    )
    return replace(host, warm_up_s=0.0, proving_s=0.0, idle_s=0.0, unrecorded_proof_count=0), entry


def get_host_alert_conditions(snapshot: FleetSnapshot) -> Iterator[AlertCondition]:
    for host in snapshot.owned_hosts.values():
        if host.state is HostState.UNRESPONSIVE or host.failure:
            cause = "is unresponsive" if host.state is HostState.UNRESPONSIVE else "has failed"
            message = f"Owned host {host.name} {cause}, so its share of the work is left to rented instances."
            detail = f" The last failure: {host.failure}" if host.failure else ""
            yield AlertCondition(f"host_lost:{host.name}", "warning", message + detail)
