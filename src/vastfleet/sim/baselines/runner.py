"""Runs one baseline with one setting through one scenario."""

import math
from bisect import bisect_left
from enum import Enum, auto

from vastfleet.common.units import HOUR, MINUTE
from vastfleet.sim.baselines.baseline import Baseline
from vastfleet.sim.baselines.fleet import BaselineFleet
from vastfleet.sim.scenario import ResultRecorder, Scenario, ScenarioResult, Setting

_POLLS_PER_WAIT = 60
_POLL_GRID_S = 20  # SkyPilot's tick
_MAX_POLL_INTERVAL = 2 * MINUTE


class AbortReason(Enum):
    LATE = auto()
    EXPENSIVE = auto()


def run_trial(
    baseline: Baseline, scenario: Scenario, setting: Setting, *, min_on_time: float = 0, max_cost: float = math.inf
) -> ScenarioResult | AbortReason:
    """Abort once the run is certain to end below `min_on_time`, or above `max_cost` per proof."""
    world = scenario.create_world()
    recorder = ResultRecorder(scenario, world)
    fleet = BaselineFleet(world, setting, scenario.max_instances)
    policy = baseline.create_policy(fleet, setting)
    grid_steps = max(1, scenario.max_wait // (_POLLS_PER_WAIT * _POLL_GRID_S))
    interval = min(grid_steps * _POLL_GRID_S, _MAX_POLL_INTERVAL)
    arrivals, waits, max_wait = scenario.arrival_times, world.queue.waits, scenario.max_wait
    late = counted = 0
    for poll_index in range(math.ceil(scenario.duration / interval)):
        elapsed = poll_index * interval
        world.advance_to(world.started_at + elapsed)
        fleet.refresh_state()
        policy.scale_fleet()
        if elapsed % HOUR < interval:
            late += len([wait for wait in waits[counted:] if wait > max_wait])
            counted = len(waits)
            overdue = max(0, bisect_left(arrivals, elapsed - max_wait) - counted)
            if (len(arrivals) - late - overdue) / len(arrivals) < min_on_time:
                return AbortReason.LATE
            if world.account.total / len(arrivals) > max_cost:
                return AbortReason.EXPENSIVE
    world.advance_to(world.started_at + scenario.duration)
    return recorder.build_result(setting)
