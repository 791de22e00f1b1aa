"""Rule 10: without a manager, no instance that it left behind bills for ever."""

from typing import override

from vastfleet.sim.chaos.checks.base import Check
from vastfleet.sim.chaos.ground_truth import GroundTruth
from vastfleet.sim.world import Phase, SimInstance


class AbandonmentCheck(Check):
    def __init__(self, truth: GroundTruth) -> None:
        super().__init__(truth)
        self._stopped_at: dict[int, float] = {}  # when the manager last requested a stop

    @override
    def check_removal(self, instance: SimInstance, *, is_stop: bool) -> None:
        if is_stop and instance.phase is not Phase.STOPPED:
            self._stopped_at[instance.id] = self._world.now

    @override
    def check_state(self, elapsed_s: float) -> None:
        truth, now, timeouts = self._truth, self._world.now, self._sim.settings.timeouts
        for instance in truth.get_own_instances():
            worker = self._sim.workers.get_worker(instance.id)
            if worker and now - worker.accepted_at > timeouts.abandoned + truth.max_lag_s:
                truth.record_violation(10, f"instance {instance.id} outlived timeouts.abandoned without a manager")
            stopped_at = self._stopped_at.get(instance.id)
            is_stopped = instance.phase is Phase.STOPPED and instance.id not in truth.removable_ids
            if stopped_at and is_stopped and now - stopped_at > 2 * timeouts.stopped:
                truth.record_violation(10, f"nothing ends instance {instance.id}, which the manager stopped")
