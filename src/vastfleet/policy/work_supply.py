"""Infers, without a relay, whether work is available to an instance and whether its job counts proofs.

A worker's `busy` can only add to the evidence against it.
"""

from collections.abc import Collection, Iterable

from vastfleet.common.units import MINUTE
from vastfleet.domain.demand import Demand
from vastfleet.domain.instance import HeartbeatStats, Instance, InstanceState
from vastfleet.domain.proof import ProofKind
from vastfleet.domain.quota import WorkSupply

MIN_QUEUE_WAIT = 2 * MINUTE  # a shorter wait may be the time that an idle worker takes to claim a proof
MIN_STALL_TIME = 4 * MINUTE  # for which a proof is outstanding, and none completes
BUSY_MEMORY = 10 * MINUTE
MIN_REPORTING_WORKERS = 2  # so that one host's reports cannot remove another


def infer_queue_supply(
    instance: Instance, is_busy: bool, fleet: Collection[Instance], demand: Demand, now: float
) -> WorkSupply:
    reading, kind, fleet_fraction = demand.reading, instance.proof_kind, 1.0
    backlog, completed_at = demand.backlog, demand.completed_at or 0.0
    if kind == "snap" or (kind and reading.snap_backlog):
        fleet_fraction = sum(each.is_busy and each.proof_kind == kind for each in fleet)
        fleet_fraction /= max(1, sum(each.is_busy for each in fleet))
        backlog = reading.get_backlog(kind)
        peers = (each.heartbeat for each in fleet if each.heartbeat and each.can_prove(kind))
        completed_at = max((heartbeat.last_proof_at or 0.0 for heartbeat in peers), default=0.0)
    if (queued := reading.estimate_queued_count(kind, fleet_fraction)) > 0:
        if queued > len(fleet) or (is_busy and instance.is_busy):
            return WorkSupply.FULL
        wait_s = reading.oldest_wait_s
        if wait_s is None:
            wait_s = now - max(demand.queued_since or now, completed_at)
        if is_busy or wait_s >= MIN_QUEUE_WAIT:
            return WorkSupply.PARTIAL
    if not backlog or now - completed_at < MIN_STALL_TIME:
        return WorkSupply.NONE
    if now - min(batch.since for batch in backlog) < MIN_STALL_TIME:
        return WorkSupply.NONE
    # Some instance holds a proof and does not finish it. If none admits that, any may be the one.
    is_admitted = any(each.can_prove(kind or "porep") and _admits_work(each.heartbeat, now) for each in fleet)
    is_suspect = is_busy or _admits_work(instance.heartbeat, now) or not is_admitted
    return WorkSupply.PARTIAL if is_suspect else WorkSupply.NONE


def infer_fixed_supply(instance: Instance, is_busy: bool, now: float) -> WorkSupply:
    """A fixed target has no queue to read. If this returns NONE, `has_saturated_workers` may still show work."""
    if is_busy and instance.is_busy:
        return WorkSupply.FULL
    return WorkSupply.PARTIAL if is_busy or _admits_work(instance.heartbeat, now) else WorkSupply.NONE


def has_saturated_workers(fleet: Iterable[Instance], kind: ProofKind | None, now: float) -> bool:
    peers = (each for each in fleet if each.state is InstanceState.RUNNING and each.proof_kind == kind)
    return sum(_is_saturated(each.heartbeat, now) for each in peers) >= MIN_REPORTING_WORKERS


def is_counting_job(recent_instances: Iterable[Instance]) -> bool:
    """Return True if a custom job is known to report its proofs. One report decides only between two instances."""
    started = [each.heartbeat for each in recent_instances if each.heartbeat and each.has_reached_running]
    if len(started) == MIN_REPORTING_WORKERS:
        return any(heartbeat.quota.met_at and heartbeat.proofs for heartbeat in started)
    return sum(heartbeat.proofs > 0 for heartbeat in started) >= MIN_REPORTING_WORKERS


def _admits_work(heartbeat: HeartbeatStats | None, now: float) -> bool:
    """Return True if the worker is busy, or recently ended a busy period without a proof."""
    if heartbeat is None or not (heartbeat.busy or heartbeat.busy_s):
        return False
    is_unfinished = heartbeat.busy_since - (heartbeat.last_proof_at or 0.0) > MIN_QUEUE_WAIT
    return heartbeat.busy or (is_unfinished and now - heartbeat.busy_since < BUSY_MEMORY)


def _is_saturated(heartbeat: HeartbeatStats | None, now: float) -> bool:
    if heartbeat is None or not heartbeat.busy:
        return False
    return now - heartbeat.busy_since >= MIN_STALL_TIME and now - (heartbeat.last_proof_at or 0.0) < BUSY_MEMORY
