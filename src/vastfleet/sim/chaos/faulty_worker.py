"""A simulated worker whose host can stop delivering proofs, and report anything."""

from typing import override

from vastfleet.sim.chaos.ground_truth import GroundTruth, Misbehavior
from vastfleet.sim.workers import SimWorker
from vastfleet.sim.world import SimInstance

HEARTBEATS_PER_RUNNING_REPORT = 10  # while idle, as in the real worker


class FaultyWorker(SimWorker):
    def __init__(self, truth: GroundTruth, instance: SimInstance, now: float) -> None:
        super().__init__(instance, now)
        self._truth = truth
        self._heartbeat_count = 0

    @property
    def misbehavior(self) -> Misbehavior | None:
        return self._truth.misbehaviors.get(self.instance.id)

    @override
    def _get_activity(self) -> tuple[bool, int]:
        is_busy, completed = super()._get_activity()
        self._heartbeat_count += 1
        match self.misbehavior:
            case Misbehavior.ALWAYS_BUSY:
                is_busy = True
            case Misbehavior.ALWAYS_IDLE:
                is_busy = False
            case Misbehavior.ALTERNATING_BUSY:
                is_busy = self._heartbeat_count % 2 == 0
            case Misbehavior.FALSE_PROOF_COUNT:
                is_busy, completed = True, self._heartbeat_count
        if not is_busy and self._heartbeat_count % HEARTBEATS_PER_RUNNING_REPORT == 0:
            self._is_running = False
        return is_busy, completed

    @override
    def _get_benchmark(self) -> float:
        truth, claim = self._truth, self._truth.pending_false_benchmark
        if claim is None:
            return super()._get_benchmark()
        truth.pending_false_benchmark = None
        truth.false_benchmark_ids.add(self.instance.id)
        truth.removable_ids.add(self.instance.id)
        truth.fault_kinds.add("false_benchmark")
        return claim

    @override
    def _set_accepting(self, is_accepting: bool) -> None:
        """Without the relay, a host that misbehaves takes nothing from the world's queue."""
        super()._set_accepting(is_accepting and (self.misbehavior is None or self._truth.curio is not None))
