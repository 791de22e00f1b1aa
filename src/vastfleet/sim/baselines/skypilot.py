"""SkyPilot's queue-length scaler for job pools."""

from vastfleet.common.units import HOUR, MINUTE
from vastfleet.sim.baselines.baseline import FILTER_OPTIONS, ParameterSpace, build_log_grid
from vastfleet.sim.baselines.fleet import BaselineFleet
from vastfleet.sim.baselines.offer_selection import OFFER_ORDERS
from vastfleet.sim.scenario import Scenario, Setting

TICK_S = 20
_DRAIN_S = 120


class QueueScaler:
    def __init__(
        self, *, threshold: float = 1, min_workers: int = 0, max_workers: int, up_s: float = 300, down_s: float = 1200
    ) -> None:
        self._threshold, self._min_workers, self._max_workers = threshold, min_workers, max_workers
        self._up_ticks, self._down_ticks = max(1, int(up_s // TICK_S)), max(1, int(down_s // TICK_S))
        self._streak = 0  # consecutive ticks that proposed more workers; negative for fewer
        self.target = min_workers

    def run_ticks(self, queued: int, ticks: int = 1) -> None:
        while ticks:
            proposal = self._propose_target(queued)
            if proposal == self.target:
                self._streak = 0
                return
            sign, required = (1, self._up_ticks) if proposal > self.target else (-1, self._down_ticks)
            elapsed = max(0, sign * self._streak)
            remaining = required - elapsed if self.target else 1
            if ticks < remaining:
                self._streak = sign * (elapsed + ticks)
                return
            self.target, self._streak, ticks = proposal, 0, ticks - remaining

    def _propose_target(self, queued: int) -> int:
        step = (queued > self._threshold) - (queued < self._threshold)
        return min(max(max(1, self.target + step) if queued else 0, self._min_workers), self._max_workers)


class SkyPilotPolicy:
    def __init__(self, fleet: BaselineFleet, setting: Setting) -> None:
        self._fleet = fleet
        options = {name: float(setting[name]) for name in ("threshold", "up_s", "down_s")}
        self._scaler = QueueScaler(min_workers=int(setting["min_workers"]), max_workers=fleet.max_instances, **options)

    def scale_fleet(self) -> None:
        self._scaler.run_ticks(self._fleet.queued, round(self._fleet.elapsed / TICK_S))
        self._fleet.scale_to(self._scaler.target, _DRAIN_S)


def build_space(scenario: Scenario) -> ParameterSpace:
    backlog = scenario.mean_rate * scenario.max_wait / HOUR  # the queue length at which the mean wait is max_wait
    floors = (min(round(scenario.mean_rate / rate), scenario.max_instances) for rate in (100, 60, 40, 30))
    return ParameterSpace(
        primary_key="threshold",
        primary_values=build_log_grid(max(8 * backlog, 2), 1, digits=0),
        initial_value=backlog / 4,
        options={
            **FILTER_OPTIONS,
            "order": (*OFFER_ORDERS, "catalog"),
            "up_s": (10 * MINUTE, 20, MINUTE, 2 * MINUTE, 5 * MINUTE, 20 * MINUTE, 40 * MINUTE),
            "down_s": (5 * MINUTE, MINUTE, 10 * MINUTE, 20 * MINUTE, HOUR, 3 * HOUR),
            "min_workers": sorted({0, *floors}),
        },
    )
