"""The planner in the production controller, in a simulation with random failures."""

import asyncio

import pytest

from tests.support.simulation import MODERATE_POLLS, simulate_fleet
from vastfleet.common.units import HOUR
from vastfleet.config.settings.workload import WorkloadSettings
from vastfleet.sim.baselines import run_baseline
from vastfleet.sim.evaluation import build_scenario_settings, evaluate_controller
from vastfleet.sim.footprint import apply_footprint
from vastfleet.sim.scenario import ResultRecorder, Scenario
from vastfleet.sim.simulation import Simulation, build_simulated_settings
from vastfleet.sim.trace import Trace
from vastfleet.sim.world import World, WorldParameters, create_binned_arrivals, create_endless_backlog, generate_market


def build_scenario(hourly_counts, **options):
    trace = Trace(counts=tuple(hourly_counts), period_s=HOUR)
    market = generate_market(1)
    return Scenario(market=market, trace=trace, mean_rate=trace.mean_rate, max_wait=3 * HOUR, **options)


@pytest.mark.parametrize("gpu_bound", [False, True])
def test_demand_peak_is_served_on_time_at_lower_cost_than_keda_baseline(gpu_bound):
    scenario = build_scenario(
        [60, 60, 60, 500, 500, 60, 0, 0, 60, 60, 60, 60], parameters=WorldParameters(gpu_bound=gpu_bound)
    )
    offer_selection = {"hardware": "240GB", "min_mbps": 500, "order": "price"}

    planner_result = evaluate_controller(scenario)
    keda_result = run_baseline(
        "keda", scenario, {**offer_selection, "per_worker": 90, "window_s": HOUR, "cooldown_s": 300}
    )

    assert planner_result.meets_goal
    assert planner_result.cost_per_proof < keda_result.cost_per_proof


def test_small_fleet_meets_the_deadline_when_its_largest_instance_is_outbid():
    trace, market = Trace(counts=(20, 30, 40, 20), period_s=HOUR / 2), generate_market(1, size=100)
    scenario = Scenario(market=market, trace=trace, mean_rate=60, max_wait=3 * HOUR, seed=1)

    assert evaluate_controller(apply_footprint(scenario, WorkloadSettings())).meets_goal


async def test_launches_converge_when_target_is_fixed():
    world = World(
        generate_market(2, size=100),
        seed=2,
        parameters=WorldParameters(crashes_per_hour=0),
        arrivals=create_endless_backlog(),
    )
    settings = build_simulated_settings(
        demand={"source": "fixed", "target_proofs_hr": 100, "poll": "2m"}, **MODERATE_POLLS
    )
    async with Simulation(world, settings) as simulation:
        await simulation.run_for(12 * HOUR)
        launch_count = len(world.all_instances)
        await simulation.run_for(6 * HOUR)

        assert 100 <= simulation.controller.state.take_snapshot().capacity < 160
    assert len(world.all_instances) - launch_count <= 2


def test_evaluation_with_cached_listings_matches_full_simulation():
    async def run_full_simulation():
        world = scenario.create_world()
        recorder = ResultRecorder(scenario, world)
        async with Simulation(world, build_scenario_settings(scenario)) as simulation:
            await simulation.run_for(scenario.duration)
        return recorder.build_result()

    scenario = build_scenario([200, 0, 60])
    cached_result, full_result = evaluate_controller(scenario), asyncio.run(run_full_simulation())

    assert (cached_result.proofs, cached_result.dollars) == (full_result.proofs, pytest.approx(full_result.dollars))


@pytest.mark.parametrize("counts", [[0, 0, 120], [0, 0, 40, 40, 40]])
async def test_first_batch_is_not_taken_for_a_stream(counts):
    """120 proofs within 4 hours need one or two instances. Their arrival rate would need twelve or more."""
    async with simulate_fleet(arrivals=create_binned_arrivals(counts), **MODERATE_POLLS) as sim:
        await sim.run_until(lambda: sim.world.queue.completed_total == 120, timeout_s=5 * HOUR, step_s=600)
        assert len(sim.world.all_instances) <= 2
        assert sim.world.queue.compute_score(4 * HOUR).on_time == 1
