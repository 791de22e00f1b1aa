"""Searches for a baseline's cheapest setting that meets the on-time goal.

Options are varied one at a time from the best setting so far: first over all their values, then over the neighbouring
ones. For each, the primary setting is moved to where the goal is just met, since the cheapest setting lies there.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from vastfleet.sim.baselines.baseline import Baseline
from vastfleet.sim.baselines.runner import AbortReason, run_trial
from vastfleet.sim.scenario import ON_TIME_GOAL, Scenario, ScenarioResult, Setting

_MAX_PASSES = 3
_ABORT_COST_RATIO = 1.5  # a run is aborted at this multiple of the best cost; a lower cost guides the next trial
_FIRST_STRIDE = 4  # grid steps
_REFINEMENT_OFFSETS = (-1, 1, -2, 2, -3, 3, -4, -6, 6, -9, 12, 24)  # grid steps from the best; the boundary is noisy


class BaselineTuner:
    def __init__(self, baseline: Baseline, scenario: Scenario) -> None:
        self._baseline, self._space = baseline, baseline.build_space(scenario)
        self._scenario = _drop_unusable_offers(scenario)
        self._grid = self._space.primary_values
        self._costs: dict[tuple[object, ...], float | None] = {}  # None if the goal was missed
        self._best: ScenarioResult | None = None
        self._best_options: Setting = {name: values[0] for name, values in self._space.options.items()}
        self._best_index = min(range(len(self._grid)), key=lambda i: abs(self._grid[i] - self._space.initial_value))

    def find_best(self, on_progress: Callable[[float], None]) -> ScenarioResult:
        choices = self._space.options
        for pass_index in range(_MAX_PASSES):
            previous_best = self._best
            for position, (name, values) in enumerate(choices.items(), 1):
                for value in _get_neighbours(self._best_options[name], values) if pass_index else values:
                    self._search_boundary({**self._best_options, name: value})
                on_progress(1 - 0.4 ** (pass_index + position / len(choices)))
            options, index = self._best_options, self._best_index
            for offset in _REFINEMENT_OFFSETS:
                if 0 <= index + offset < len(self._grid):
                    self._get_cost(options, index + offset)
            if self._best is previous_best:
                break
        on_progress(1)
        assert self._best is not None  # the first trial is never aborted
        return self._best

    def _search_boundary(self, options: Setting) -> None:
        """Search exponentially, then bisect, between a late index and the highest that could still beat the best."""
        late, top = -1, len(self._grid) - 1
        index, stride, has_met_goal = self._best_index, _FIRST_STRIDE, False
        while late < top:
            cost = self._get_cost(options, index)
            if cost is None:
                late = index
            else:
                top, has_met_goal = self._find_next_candidate(index, cost), True
            if late >= 0 and has_met_goal:
                index = (late + top + 1) // 2
            else:
                index = max(0, min(top, index + (stride if cost is None else -stride)))
                stride *= 2

    def _find_next_candidate(self, index: int, cost: float) -> int:
        """Return the next lower index that could beat the best, if cost falls no faster than the primary setting."""
        excess = math.log(cost / self._best_cost) if cost > self._best_cost > 0 else 0
        return next(
            (i for i in reversed(range(index)) if abs(math.log(self._grid[i] / self._grid[index])) >= excess), -1
        )

    @property
    def _best_cost(self) -> float:
        return self._best.cost_per_proof if self._best and self._best.meets_goal else math.inf

    def _get_cost(self, options: Setting, index: int) -> float | None:
        key = (index, *options.values())
        if key not in self._costs:
            self._costs[key] = self._evaluate_setting(options, index)
        return self._costs[key]

    def _evaluate_setting(self, options: Setting, index: int) -> float | None:
        max_cost = _ABORT_COST_RATIO * self._best_cost
        min_on_time = min(ON_TIME_GOAL, self._best.on_time) if self._best else 0
        setting = {self._space.primary_key: self._grid[index], **options}
        result = run_trial(self._baseline, self._scenario, setting, min_on_time=min_on_time, max_cost=max_cost)
        if isinstance(result, AbortReason):
            return max_cost if result is AbortReason.EXPENSIVE else None
        if self._best is None or _score_result(result) > _score_result(self._best):
            self._best, self._best_options, self._best_index = result, options, index
        return result.cost_per_proof if result.meets_goal else None


def _get_neighbours(value: float | str, values: Sequence[float | str]) -> Sequence[float | str]:
    """Return a numeric `value` and its two neighbours. Names have no order, so return them all."""
    if isinstance(value, str):
        return values
    ordered = sorted(values)
    index = ordered.index(value)
    return ordered[max(0, index - 1) : index + 2]


def _drop_unusable_offers(scenario: Scenario) -> Scenario:
    """A baseline gets the same result in the smaller world, which is faster to build."""
    world = scenario.create_world()
    usable = [world.rows[offer.id] for offer in world.offers.values() if world.parameters.is_usable(offer)]
    return replace(scenario, market=usable)


def _score_result(result: ScenarioResult) -> tuple[float, float]:
    return min(result.on_time, ON_TIME_GOAL), -result.cost_per_proof
