"""Divides the fleet between PoRep and Snap. The planner sizes the fleet as a whole, in PoReps.

Work is counted in PoReps here too: a Snap is SNAP_WORK_FACTOR of them.
"""

from collections import Counter

from vastfleet.common.text import format_count
from vastfleet.common.units import HOUR, MINUTE, format_duration
from vastfleet.domain.actions import ChangeProofKind
from vastfleet.domain.budget import SCALE_DOWN_HORIZON_H
from vastfleet.domain.capacity import InstanceCapacity, compute_shortfall, estimate_kind_change_s
from vastfleet.domain.demand import ARRIVAL_BIN_S
from vastfleet.domain.instance import Instance
from vastfleet.domain.proof import PROOF_KIND_NAMES, PROOF_KINDS, ProofKind, get_work_factor
from vastfleet.domain.snapshot import FleetSnapshot

MARGIN_FRACTION = 0.25  # of max_wait, reserved for a change that is slow or fails
CATCH_UP_S = 30 * MINUTE  # overdue work counts as due this far ahead
MIN_PRESSURE_RATIO = 1.5  # so that a change does not call for its reversal
MIN_IDLE_S = 5 * MINUTE  # a shorter pause is only a gap between arrivals
MAX_IDLE_S = 30 * MINUTE  # while work waits that no instance can take
COOLDOWN_FACTOR = 4  # an instance with work keeps its kind this many times as long as a change takes


class KindLoad:
    """The outstanding work of one kind, and the instances that take it."""

    def __init__(self, kind: ProofKind, snapshot: FleetSnapshot) -> None:
        self.kind, self._snapshot = kind, snapshot
        work_by_due_time: dict[float, float] = {}  # in bins, so that a long queue is cheap to evaluate
        for batch in snapshot.scheduled_demand.reading.get_backlog(kind):
            due_at = batch.get_due_at(snapshot.settings.demand.max_wait) // ARRIVAL_BIN_S * ARRIVAL_BIN_S
            work_by_due_time[due_at] = work_by_due_time.get(due_at, 0.0) + batch.proofs * get_work_factor(kind)
        self._deadlines = sorted(work_by_due_time.items())
        self.work = sum(work_by_due_time.values())
        self.capacities = [each for each in snapshot.capacities if snapshot.instances[each.launch_id].can_prove(kind)]
        self.is_growing = any(snapshot.instances[each.launch_id].is_changing_kind for each in self.capacities)
        hosts = snapshot.owned_hosts
        self.capacities += [each for each in snapshot.owned_capacities if hosts[each.launch_id].proof_kind == kind]
        self.rate = sum(each.rate for each in self.capacities)

    def compute_pressure(self, added_rate: float) -> float:
        """Return the rate that the deadlines require, over the capacity midway through adding `added_rate`."""
        now, due_work, required_rate = self._snapshot.now, 0.0, 0.0
        for due_at, work in self._deadlines:
            due_work += work
            required_rate = max(required_rate, due_work * HOUR / max(due_at - now, CATCH_UP_S))
        return required_rate / max(self.rate + added_rate / 2, 1.0)

    def estimate_change_s(self, instance: Instance) -> float:
        return estimate_kind_change_s(instance.offer, self._snapshot.settings.workload.get_download_gb(self.kind))

    def estimate_change_cost(self, instance: Instance) -> float:
        download_cost = self._snapshot.settings.workload.get_download_gb(self.kind) * instance.offer.down_cost
        return instance.dph * self.estimate_change_s(instance) / HOUR + download_cost

    def is_needed_now(self, instance: Instance) -> bool:
        """Return True if proofs would be late, were `instance` to join this kind only after the margin."""
        now, margin_s = self._snapshot.now, MARGIN_FRACTION * self._snapshot.settings.demand.max_wait
        delayed = InstanceCapacity(now + margin_s + self.estimate_change_s(instance), instance.rate, instance.launch_id)
        others = [each for each in self.capacities if each.launch_id != instance.launch_id]
        return compute_shortfall(self._deadlines, [*others, delayed], now) > 1e-6


def select_launch_kind(rate: float, snapshot: FleetSnapshot) -> ProofKind | None:
    """Select the kind under more pressure, or with no backlog the one that the fleet has mostly proved."""
    if snapshot.settings.workload.mode != "relay":
        return None
    loads = [KindLoad(kind, snapshot) for kind in PROOF_KINDS]
    proof_counts: Counter[ProofKind | None] = Counter()
    for instance in snapshot.recent_instances:
        proof_counts[instance.proof_kind] += instance.heartbeat.proofs if instance.heartbeat else 0
    return max(loads, key=lambda load: (load.compute_pressure(rate), proof_counts[load.kind])).kind


def plan_kind_change(snapshot: FleetSnapshot) -> ChangeProofKind | None:
    """Return at most one change, since it alters the capacity of both kinds."""
    if not snapshot.is_snap_in_use or not snapshot.is_demand_known or snapshot.runtime_settings.is_shutting_down:
        return None
    porep, snap = (KindLoad(kind, snapshot) for kind in PROOF_KINDS)
    return _find_change(porep, snap, snapshot) or _find_change(snap, porep, snapshot)


def find_change_overspend(instance: Instance, kind: ProofKind, snapshot: FleetSnapshot) -> str | None:
    """A change adds no instance, so its download need only fit the limits within which the fleet is kept."""
    download_cost = snapshot.settings.workload.get_download_gb(kind) * instance.offer.down_cost
    return snapshot.budget.find_violation(0.0, download_cost, SCALE_DOWN_HORIZON_H)


def find_unserved_kind(snapshot: FleetSnapshot) -> ProofKind | None:
    """Return a kind with overdue proofs, if instances are working and the spend limits allow none to change to it."""
    instances, max_wait = snapshot.working_instances, snapshot.settings.demand.max_wait
    for kind in PROOF_KINDS if instances and snapshot.is_snap_in_use else ():
        backlog = snapshot.scheduled_demand.reading.get_backlog(kind)
        is_overdue = any(batch.get_due_at(max_wait) < snapshot.now for batch in backlog)
        is_served = bool(KindLoad(kind, snapshot).capacities)
        if is_overdue and not is_served and all(find_change_overspend(each, kind, snapshot) for each in instances):
            return kind
    return None


def _find_change(source: KindLoad, target: KindLoad, snapshot: FleetSnapshot) -> ChangeProofKind | None:
    candidates = [
        each
        for each in snapshot.working_instances
        if target.work and each.proof_kind == source.kind and not each.is_changing_kind and not _is_stalled(each)
    ]
    # An instance that has delivered nothing may be unable to prove.
    candidates.sort(
        key=lambda each: (not (each.heartbeat and each.heartbeat.proofs), target.estimate_change_cost(each))
    )
    is_urgent = bool(candidates) and target.is_needed_now(candidates[0])
    for instance in candidates:
        reason = _check_deadlines(instance, source, target, snapshot) if is_urgent else None
        reason = reason or _check_idle_time(instance, source, target, snapshot)
        if reason and not find_change_overspend(instance, target.kind, snapshot):
            name, proof_count = PROOF_KIND_NAMES[target.kind], round(target.work / get_work_factor(target.kind))
            subject = format_count(proof_count, f"{name} proof is", f"{name} proofs are")
            reason = f"{subject} outstanding, and {reason}"
            return ChangeProofKind(launch_id=instance.launch_id, proof_kind=target.kind, reason=reason)
    return None


def _is_stalled(instance: Instance) -> bool:
    """A change would suspend its quota for the length of a download."""
    return instance.quota.work_s > MIN_IDLE_S and not instance.quota.proofs


def _check_deadlines(instance: Instance, source: KindLoad, target: KindLoad, snapshot: FleetSnapshot) -> str | None:
    """Return the reason to give `instance` to `target`, which is urgent, or None if `source` keeps it."""
    change_s = target.estimate_change_s(instance)
    cooldown_s = min(COOLDOWN_FACTOR * change_s, max(change_s, snapshot.settings.demand.max_wait / 2))
    if source.work and snapshot.now - instance.kind_ready_at < cooldown_s:
        return None
    if not target.capacities:
        return "no instance takes that kind"  # however late `source` is, so that neither kind starves
    if source.work and (len(source.capacities) == 1 or source.is_growing):
        return None
    if target.compute_pressure(instance.rate) > MIN_PRESSURE_RATIO * source.compute_pressure(-instance.rate):
        return "they are closer to being late than the other kind"
    return None


def _check_idle_time(instance: Instance, source: KindLoad, target: KindLoad, snapshot: FleetSnapshot) -> str | None:
    """Return the reason why a change of the idle `instance` repays its cost, or None."""
    idle_s = snapshot.now - instance.idle_since
    if idle_s < MIN_IDLE_S or (source.work and (len(source.capacities) == 1 or source.is_needed_now(instance))):
        return None
    remaining_work = target.work - target.rate * target.estimate_change_s(instance) / HOUR
    busy_h = remaining_work / max(target.rate + instance.rate, 1.0)
    if instance.dph * busy_h >= (cost := target.estimate_change_cost(instance)):
        return f"its share of them repays the ${cost:.2f} that changing this idle instance costs"
    if not target.capacities and idle_s >= MAX_IDLE_S:
        return f"no instance takes that kind, while this one has been idle for {format_duration(idle_s)}"
    return None
