"""What every group of faults shares."""

from collections.abc import Callable, Mapping
from random import Random
from typing import NamedTuple

from vastfleet.sim.chaos.ground_truth import GroundTruth
from vastfleet.sim.world import Phase, SimInstance


class FaultKind(NamedTuple):
    inject: Callable[[], bool]  # returns False if the fault has not taken effect
    max_rate_per_hour: float


class FaultGroup:
    def __init__(self, truth: GroundTruth, rng: Random) -> None:
        self._truth, self._sim, self._world, self._rng = truth, truth.sim, truth.world, rng
        self._recoveries: list[tuple[float, Callable[[], object]]] = []  # (due time, callback)

    def get_kinds(self) -> Mapping[str, FaultKind]:
        raise NotImplementedError

    async def update_faults(self, until: float) -> None:
        """End the faults that expire by the time `until`, and continue the others."""
        due_callbacks = [recover for due_at, recover in self._recoveries if due_at <= until]
        self._recoveries = [(due_at, recover) for due_at, recover in self._recoveries if due_at > until]
        for recover in due_callbacks:
            recover()

    def _schedule_recovery(self, recover: Callable[[], object], max_duration_s: float) -> None:
        """Cubing the draw makes most faults short and a few long."""
        self._recoveries.append((self._sim.clock.now() + max_duration_s * self._rng.random() ** 3, recover))

    def _choose_instance(self, phase: Phase | None = None) -> SimInstance | None:
        instances = [each for each in self._truth.get_own_instances() if phase in (None, each.phase)]
        return self._rng.choice(instances) if instances else None
