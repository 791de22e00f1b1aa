"""KEDA's queue trigger driving Kubernetes' horizontal pod autoscaler."""

import math
from collections import deque

from vastfleet.common.units import HOUR, MINUTE
from vastfleet.sim.baselines.baseline import FILTER_OPTIONS, ParameterSpace, build_log_grid
from vastfleet.sim.baselines.fleet import BaselineFleet
from vastfleet.sim.baselines.offer_selection import OFFER_ORDERS
from vastfleet.sim.scenario import Scenario, Setting

TICK_S = 15
_TOLERANCE = 0.1


class PodAutoscaler:
    def __init__(self, per_worker: float, window_s: float, cooldown_s: float = 5 * MINUTE) -> None:
        self._per_worker, self._window_s, self._cooldown_s = per_worker, window_s, cooldown_s
        self._active_at = -math.inf
        self._peaks: deque[tuple[float, int]] = deque()  # (time, recommendation), for a sliding-window maximum

    def compute_replicas(self, now: float, jobs: int, workers: int) -> int:
        if jobs:
            self._active_at = now
        if now - self._active_at > self._cooldown_s:
            self._peaks.clear()
            return 0
        if not workers:
            return min(jobs, 1)
        exact = jobs / self._per_worker
        desired = workers if abs(exact / workers - 1) <= _TOLERANCE else math.ceil(exact)
        peaks = self._peaks
        while peaks and peaks[-1][1] <= desired:
            peaks.pop()
        peaks.append((now, desired))
        while peaks[0][0] < now - self._window_s:
            peaks.popleft()
        if desired >= workers:
            return min(desired, max(2 * workers, 4))
        return max(1, min(workers, peaks[0][1]))


class KedaPolicy:
    def __init__(self, fleet: BaselineFleet, setting: Setting) -> None:
        self._fleet = fleet
        self._hpa = PodAutoscaler(*(float(setting[name]) for name in ("per_worker", "window_s", "cooldown_s")))
        self._workers = 0

    def scale_fleet(self) -> None:
        fleet = self._fleet
        for _ in range(max(1, int(fleet.elapsed / TICK_S))):
            previous = self._workers
            desired = self._hpa.compute_replicas(fleet.now, fleet.queued + fleet.running, previous)
            self._workers = min(desired, fleet.max_instances)
            if self._workers == previous:
                break
        fleet.scale_to(self._workers)


def build_space(scenario: Scenario) -> ParameterSpace:
    hours = scenario.max_wait / HOUR
    return ParameterSpace(
        primary_key="per_worker",
        primary_values=build_log_grid(max(200 * hours, 5), 1),
        initial_value=35 * hours,
        options={
            **FILTER_OPTIONS,
            "order": OFFER_ORDERS,
            "window_s": [hours * HOUR for hours in (1, 1 / 12, 0.5, 2, 3, 6, 12)],
            "cooldown_s": (5 * MINUTE, HOUR, 3 * HOUR),
        },
    )
