"""A host that delivers nothing is replaced in time, and Curio receives no invalid Snap proof."""

from typing import override

from vastfleet.common.units import MINUTE
from vastfleet.sim.chaos.checks.base import Check
from vastfleet.sim.chaos.ground_truth import GroundTruth
from vastfleet.sim.world import SimInstance

MAX_REPLACEMENT_TIME = 30 * MINUTE
MIN_QUEUE_WAIT = 2 * MINUTE


class DeliveryCheck(Check):
    """Counts the uninterrupted time during which the host had work available, and the manager could see that."""

    def __init__(self, truth: GroundTruth) -> None:
        super().__init__(truth)
        self.longest_replacement_s = 0.0
        self._unproductive_since: dict[int, float] = {}
        self._removed_starts: dict[int, int] = {}  # the `start_count` at its stop or destroy, by instance id
        self._clock_skew_s = 0.0

    @override
    def check_state(self, elapsed_s: float) -> None:
        truth, now = self._truth, self._world.now
        if truth.curio and truth.curio.invalid_snap_count:
            truth.record_violation(11, "Curio received an invalid Snap proof")
        has_clock_jumped, self._clock_skew_s = truth.clock_skew_s != self._clock_skew_s, truth.clock_skew_s
        instances = (self._world.instances.get(each) for each in truth.misbehaviors)
        self._unproductive_since = {
            instance.id: max(
                self._unproductive_since.get(instance.id, now),
                truth.database_lost_at or 0.0,
                truth.delivered_at.get(instance.id, 0.0),  # it may still finish the proofs that it had begun
            )
            for instance in instances
            if instance and self._is_visibly_unproductive(instance) and not has_clock_jumped
        }
        for instance_id, since in self._unproductive_since.items():
            if now - since > MAX_REPLACEMENT_TIME:
                message = f"instance {instance_id} ({truth.misbehaviors[instance_id]}) has delivered nothing"
                truth.record_violation(11, f"{message} for {(now - since) / MINUTE:.0f} minutes")

    @override
    def check_removal(self, instance: SimInstance, *, is_stop: bool) -> None:
        self._removed_starts[instance.id] = instance.start_count
        if since := self._unproductive_since.pop(instance.id, None):
            self.longest_replacement_s = max(self.longest_replacement_s, self._world.now - since)

    def _is_visibly_unproductive(self, instance: SimInstance) -> bool:
        truth, sim, kind = self._truth, self._sim, instance.ready_kind
        faults = sim.emulator.faults
        if self._removed_starts.get(instance.id) == instance.start_count:
            return False
        if not (kind and sim.is_up and truth.is_demand_readable) or faults.hang.is_enabled:
            return False
        if instance.id in sim.workers.disconnected_ids or not sim.workers.can_work(instance.id) or instance.is_busy:
            return False
        worker = sim.workers.get_worker(instance.id)
        if worker and worker.is_told_to_stop:
            return False  # the stop request follows its scheduled job, which vast.ai may be slow to accept
        if worker and truth.database_lost_at and worker.accepted_at < truth.database_lost_at:
            return False  # its record may be lost, until a listing shows it
        return truth.get_queue_wait(kind) >= MIN_QUEUE_WAIT or (truth.curio is not None and truth.is_busy(instance))
