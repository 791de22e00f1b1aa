"""The baselines by name, and functions that run, tune and compare them."""

from collections.abc import Callable
from functools import partial

from vastfleet.sim.baselines import keda, predecessor, serverless, skypilot, static
from vastfleet.sim.baselines.baseline import Baseline
from vastfleet.sim.baselines.runner import run_trial
from vastfleet.sim.baselines.tuning import BaselineTuner
from vastfleet.sim.lower_bound import compute_lower_bound
from vastfleet.sim.scenario import Scenario, ScenarioResult, Setting

BASELINES = {
    "static": Baseline(static.StaticPolicy, static.build_space),
    "predecessor": Baseline(predecessor.PredecessorPolicy, predecessor.build_space),
    "keda": Baseline(keda.KedaPolicy, keda.build_space),
    "skypilot": Baseline(skypilot.SkyPilotPolicy, skypilot.build_space),
    "serverless": Baseline(serverless.ServerlessPolicy, serverless.build_space),
}


def run_baseline(name: str, scenario: Scenario, setting: Setting) -> ScenarioResult:
    """`setting` must be complete, as a tuned result's is."""
    result = run_trial(BASELINES[name], scenario, setting)
    assert isinstance(result, ScenarioResult)
    return result


def tune_baseline(
    name: str, scenario: Scenario, on_progress: Callable[[float], None] = lambda _: None
) -> ScenarioResult:
    """Return the cheapest result found that meets the on-time goal, or else the one with the most proofs on time."""
    return BaselineTuner(BASELINES[name], scenario).find_best(on_progress)


def compare_baselines(
    scenario: Scenario, on_progress: Callable[[str, float], None] = lambda *_: None
) -> dict[str, ScenarioResult]:
    """Tune every baseline, then compute the lower bound. `on_progress` receives a name and its completed fraction."""
    results = {name: tune_baseline(name, scenario, partial(on_progress, name)) for name in BASELINES}
    on_progress("hindsight", 0)
    results["hindsight"] = compute_lower_bound(scenario)
    on_progress("hindsight", 1)
    return results
