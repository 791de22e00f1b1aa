"""The baselines' scaling rules, shared maintenance and tuning."""

from dataclasses import replace
from itertools import product
from random import Random

import pytest

from vastfleet.common.units import HOUR, MINUTE
from vastfleet.sim.baselines import BASELINES, compare_baselines, run_baseline, tune_baseline
from vastfleet.sim.baselines.fleet import BaselineFleet
from vastfleet.sim.baselines.keda import PodAutoscaler
from vastfleet.sim.baselines.offer_selection import select_offers
from vastfleet.sim.baselines.runner import AbortReason, run_trial
from vastfleet.sim.baselines.serverless import compute_capacities
from vastfleet.sim.baselines.skypilot import QueueScaler
from vastfleet.sim.scenario import Scenario
from vastfleet.sim.trace import Trace
from vastfleet.sim.world import FAULT_FREE, Phase, World, create_endless_backlog, generate_market, make_offer

OFFER_SETTING = {"hardware": "any", "min_mbps": 300, "order": "price"}
SCENARIO = Scenario(
    market=generate_market(seed=1), trace=Trace((1, 3, 0, 2), 3 * HOUR), mean_rate=60, max_wait=3 * HOUR
)
SERVERLESS = {"queue_s": HOUR, "utilisation": 0.9, "smoothing_s": 600, "cold_mult": 3, "min_workers": 0}
SERVERLESS |= {"stops": "idle", "inactive": "keep one"}


class BaselineHarness:
    """A baseline on five machines of 60 proofs per hour. Machine n costs n / 10 dollars per hour."""

    def __init__(self, name, setting, **options):
        market = [make_offer(n, dph_base=n / 10) for n in range(1, 6)]
        self.world = World(market, parameters=FAULT_FREE, start=0, **options)
        for machine in range(1, 6):
            self.world.override_machine(machine, rate=60)
        self.fleet = BaselineFleet(self.world, OFFER_SETTING, max_instances=5)
        self.policy = BASELINES[name].create_policy(self.fleet, OFFER_SETTING | setting)

    def run_and_get_machines(self, seconds, phase=None):
        for _ in range(int(seconds / MINUTE)):
            self.world.advance_to(self.world.now + MINUTE)
            self.fleet.refresh_state()
            self.policy.scale_fleet()
        return {
            instance.offer.machine_id for instance in self.world.instances.values() if phase in (None, instance.phase)
        }


def test_skypilot_adds_a_worker_per_up_delay_and_removes_all_after_down_delay():
    scaler, targets = QueueScaler(max_workers=100), []
    for queued, ticks in [(50, 1), (50, 14), (50, 1), (50, 120), (0, 59), (0, 1)]:
        scaler.run_ticks(queued, ticks)
        targets.append(scaler.target)
    assert targets == [1, 1, 2, 10, 10, 0]


def test_skypilot_target_is_equal_for_batched_and_single_ticks():
    random = Random(1)
    batched, stepped = (QueueScaler(threshold=2, min_workers=1, max_workers=9, up_s=60, down_s=100) for _ in range(2))
    for _ in range(500):
        queued, ticks = random.randrange(6), random.randint(1, 9)
        batched.run_ticks(queued, ticks)
        for _ in range(ticks):
            stepped.run_ticks(queued)
        assert batched.target == stepped.target


def test_keda_replica_count_at_most_doubles_per_tick():
    hpa, workers = PodAutoscaler(per_worker=1, window_s=300), [0]
    for tick in range(6):
        workers.append(hpa.compute_replicas(tick * 15, 50, workers[-1]))
    assert workers == [0, 1, 4, 8, 16, 32, 50]


def test_keda_applies_tolerance_stabilization_window_and_cooldown():
    hpa = PodAutoscaler(per_worker=5, window_s=300)
    assert hpa.compute_replicas(0, 54, 10) == 10
    assert hpa.compute_replicas(300, 10, 10) == 10
    assert hpa.compute_replicas(315, 10, 10) == 2
    assert hpa.compute_replicas(630, 0, 2) == 0


def test_serverless_capacity_follows_load_queue_and_cold_multiplier():
    parameters = {"utilisation": 0.9, "queue_s": HOUR, "job_s": 60, "cold_mult": 3}
    assert compute_capacities(900, 0, 0, **parameters) == (1000, 2700)
    assert compute_capacities(900, 500, 600, **parameters) == (1000, 2700)
    assert compute_capacities(900, 500, 400, **parameters) == (1500, 2700)


def test_serverless_stops_worst_workers_when_idle_and_restarts_them_for_a_burst():
    harness = BaselineHarness("serverless", SERVERLESS | {"min_workers": 3, "cold_mult": 0, "utilisation": 1000})
    assert harness.run_and_get_machines(2 * HOUR, Phase.RUNNING) == {1}
    assert harness.run_and_get_machines(0, Phase.STOPPED) == {2, 3}
    harness.world.override_machine(2, taken=True)
    harness.world.queue.add_proofs(90)
    assert harness.run_and_get_machines(10 * MINUTE, Phase.RUNNING) == {1, 3}
    assert len(harness.world.all_instances) == 3


def test_predecessor_bans_expensive_machine_and_scales_to_zero_when_idle():
    harness = BaselineHarness("predecessor", {"target": 50, "max_cost_per_proof": 0.02, "idle_s": 0})
    harness.world.override_machine(1, rate=2)
    harness.world.queue.add_proofs(1000)
    working = harness.run_and_get_machines(3 * HOUR, Phase.RUNNING)
    assert 2 in working
    assert 1 not in working
    assert harness.run_and_get_machines(24 * HOUR) == set()
    harness.world.queue.add_proofs(200)
    assert harness.run_and_get_machines(MINUTE) == {2}


@pytest.mark.parametrize("fault", [{"boots": False}, {"proves": False}])
def test_failed_instance_is_replaced_and_its_machine_banned_for_six_hours(fault):
    harness = BaselineHarness("static", {"boxes": 1}, arrivals=create_endless_backlog())
    harness.world.override_machine(1, **fault)
    assert harness.run_and_get_machines(10 * MINUTE) == {1}
    assert harness.run_and_get_machines(2 * HOUR) == {2}
    harness.world.crash_instance(*harness.world.instances)
    assert harness.run_and_get_machines(5 * HOUR) == {3}
    harness.world.crash_instance(*harness.world.instances)
    assert harness.run_and_get_machines(10 * MINUTE) == {1}


def test_retired_instance_finishes_its_current_proof():
    harness = BaselineHarness("static", {"boxes": 1}, arrivals=create_endless_backlog())
    harness.world.override_machine(1, rate=6)
    harness.run_and_get_machines(2 * HOUR)
    (instance,) = harness.fleet.active
    completed = instance.completed
    harness.fleet.retire_instance(instance)
    assert 1 not in harness.run_and_get_machines(11 * MINUTE)
    assert instance.completed == completed + 1


def test_select_offers_ranks_by_the_order_setting():
    market = [
        make_offer(1, dph_base=0.2, gpu_name="slow", dlperf=10, cpu_cores_effective=32),
        make_offer(2, dph_base=0.3, gpu_name="fast", dlperf=150, cpu_cores_effective=32, score=1),
        make_offer(3, dph_base=0.4, gpu_name="fast", dlperf=150, cpu_cores_effective=32, score=9),
        make_offer(4, dph_base=0.5, gpu_name="fast", dlperf=150, cpu_cores_effective=32, score=5),
        make_offer(5, dph_base=0.1, inet_down=200),
    ]
    world = World(market, parameters=FAULT_FREE)
    orders = {"price": [1, 2, 3, 4], "price/speed": [2, 3, 4, 1], "catalog": [3, 4, 2, 1]}
    for order, ids in orders.items():
        assert [offer.id for offer in select_offers(world, OFFER_SETTING | {"order": order})] == ids


@pytest.mark.parametrize("name", BASELINES)
def test_random_setting_respects_max_instances_and_is_not_aborted_within_its_bounds(name):
    random = Random(name)
    for seed in range(12):
        scenario = replace(SCENARIO, seed=seed, max_instances=6)
        space = BASELINES[name].build_space(scenario)
        setting = {
            key: random.choice(v) for key, v in {space.primary_key: space.primary_values, **space.options}.items()
        }
        result = run_baseline(name, scenario, setting)
        assert max(hour.instance_count for hour in result.hours) <= 6
        bounds = {"min_on_time": result.on_time, "max_cost": result.cost_per_proof * 1.0001}
        assert run_trial(BASELINES[name], scenario, setting, **bounds) == result


def test_trial_is_aborted_when_certain_to_be_late_or_expensive():
    setting = OFFER_SETTING | {"boxes": 1}
    assert (
        run_trial(BASELINES["static"], replace(SCENARIO, mean_rate=600), setting, min_on_time=0.95) is AbortReason.LATE
    )
    assert run_trial(BASELINES["static"], SCENARIO, setting, max_cost=1e-6) is AbortReason.EXPENSIVE


def test_tuned_cost_is_within_two_percent_of_exhaustive_search():
    scenario = replace(SCENARIO, max_instances=8)
    space = BASELINES["static"].build_space(scenario)
    grid = {space.primary_key: space.primary_values, **space.options}
    results = (
        run_baseline("static", scenario, dict(zip(grid, values, strict=True))) for values in product(*grid.values())
    )
    cheapest = min(result.cost_per_proof for result in results if result.meets_goal)
    assert cheapest <= tune_baseline("static", scenario).cost_per_proof <= cheapest * 1.02


def test_tuning_maximises_on_time_fraction_when_goal_is_unreachable():
    result = tune_baseline("static", replace(SCENARIO, mean_rate=600, max_instances=3))
    assert not result.meets_goal
    assert result.setting["boxes"] == 3


def test_tuned_baselines_meet_goal_are_repeatable_and_cost_more_than_lower_bound():
    steps = []
    results = compare_baselines(SCENARIO, lambda *step: steps.append(step))
    assert [name for name, share in steps if share == 1] == list(results) == [*BASELINES, "hindsight"]
    for name in BASELINES:
        assert results[name].meets_goal
        assert results[name].cost_per_proof > results["hindsight"].cost_per_proof
        assert run_baseline(name, SCENARIO, results[name].setting) == results[name]
