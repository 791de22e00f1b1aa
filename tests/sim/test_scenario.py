"""Scenarios, the recorder and the lower bound, on cases with a known solution."""

import pickle
from dataclasses import replace

import pytest

from vastfleet.common.errors import InvalidInputError
from vastfleet.common.units import HOUR
from vastfleet.config.settings.workload import WorkloadSettings
from vastfleet.sim.evaluation import build_scenario_settings
from vastfleet.sim.footprint import apply_footprint
from vastfleet.sim.lower_bound import compute_lower_bound
from vastfleet.sim.scenario import ResultRecorder, Scenario
from vastfleet.sim.trace import Trace
from vastfleet.sim.world import INSTANT, WorldParameters, generate_market, make_offer

FREE_EXTRAS = {"storage_cost": 0.0, "inet_down_cost": 0.0}


def build_scenario(counts, *, prices=(0.4,), load=0.5, wait_h=1, parameters=INSTANT, **offer):
    """Identical machines at `prices`. The mean demand is `load` times the rate of one machine."""
    market = [make_offer(n, dph_base=price, **FREE_EXTRAS | offer) for n, price in enumerate(prices, 1)]
    scenario = Scenario(
        market=market, trace=Trace(counts, HOUR), mean_rate=9, max_wait=wait_h * HOUR, parameters=parameters
    )
    rate = parameters.compute_typical_rate(scenario.create_world().offers[1])
    return replace(scenario, mean_rate=load * rate), rate


def test_trace_is_scaled_to_mean_rate_after_pickling():
    scenario = Scenario(market=generate_market(seed=1), trace=Trace((1, 3), HOUR), mean_rate=50, max_wait=HOUR)
    scenario.create_world()
    world = pickle.loads(pickle.dumps(scenario)).create_world()
    world.advance_to(world.now + HOUR)
    assert world.queue.queued == 25
    assert (len(scenario.arrival_times), scenario.duration) == (100, 3 * HOUR)


@pytest.mark.parametrize("change", [{"mean_rate": 0}, {"mean_rate": 1e9}, {"mean_rate": float("nan")}, {"max_wait": 0}])
def test_scenario_rejects_out_of_range_rate_or_max_wait(change):
    with pytest.raises(InvalidInputError):
        replace(build_scenario((1, 1))[0], **change)


@pytest.mark.parametrize(
    ("workload", "expected_sizes"),
    [({}, (90, 47.3, 8)), ({"disk_gb": 100}, (100, 47.3, 8)), ({"mode": "node"}, (250, 145, 50))],
)
def test_world_and_controller_have_the_footprint_of_the_workload(workload, expected_sizes):
    scenario = apply_footprint(build_scenario([1, 1])[0], WorkloadSettings(**workload))

    world, controller = scenario.parameters, build_scenario_settings(scenario).workload

    assert (world.disk_gb, world.params_gb, 1000 * world.proof_gb) == expected_sizes
    assert (controller.disk_gb, controller.download_gb, controller.mb_per_proof) == expected_sizes


def test_recorder_accounts_for_every_dollar_and_proof():
    scenario, rate = build_scenario((1,) * 4, prices=(0.4, 0.1), wait_h=0.5, storage_cost=0.288)
    world = scenario.create_world()
    recorder = ResultRecorder(scenario, world)
    world.override_machine(2, proves=False)
    world.create_instance(1)
    world.create_instance(2)
    world.advance_to(world.now + scenario.duration)
    result = recorder.build_result()
    proving = result.proofs / rate * 0.4
    assert result.spent_on == pytest.approx(
        {"proving": proving, "idle": 1.8 - proving, "set-up": 0, "faults": 0.9, "disk": 0.45, "traffic": 0}
    )
    assert result.on_time == 1
    assert [hour.spend for hour in result.hours] == pytest.approx([0.7] * 4 + [0.35])
    assert sum(hour.finished for hour in result.hours) == result.proofs == round(2 * rate)
    assert {(hour.instance_count, hour.capacity) for hour in result.hours} == {(2, rate)}


def test_lower_bound_pays_only_for_proving_time():
    scenario, rate = build_scenario((1, 0, 1, 2), prices=(0.4, 0.9))
    assert compute_lower_bound(scenario).cost_per_proof == pytest.approx(0.4 / rate)


@pytest.mark.parametrize(("wait_h", "dph"), [(3, 0.4), (1, 0.7)])
def test_lower_bound_uses_expensive_machine_only_when_deadline_requires_it(wait_h, dph):
    scenario, rate = build_scenario((1, 0, 0, 0), prices=(0.4, 1.0), load=1, wait_h=wait_h)
    result = compute_lower_bound(scenario)
    assert result.on_time == 1
    assert result.cost_per_proof == pytest.approx(dph / rate, rel=0.01)


def test_lower_bound_pays_for_setup_and_disk():
    parameters = replace(INSTANT, warm_up_s=HOUR)
    scenario, _ = build_scenario((1,) * 9, load=10 / 9, parameters=parameters, storage_cost=0.288)
    spent_on = compute_lower_bound(scenario).spent_on
    assert (spent_on["set-up"], spent_on["disk"]) == pytest.approx((0.4, 1.1), rel=0.01)


def test_lower_bound_drops_proofs_beyond_market_or_instance_limit():
    scenario, _ = build_scenario((1, 1, 1), prices=(0.4, 0.4), load=8 / 3)
    assert compute_lower_bound(replace(scenario, max_instances=1)).on_time == pytest.approx(0.5, abs=0.01)
    assert compute_lower_bound(replace(scenario, parameters=replace(INSTANT, free_share=0))).proofs == 0
    assert compute_lower_bound(replace(scenario, parameters=WorldParameters(cannot_prove_share=1))).proofs == 0


def test_lower_bound_has_hourly_samples_when_planned_in_longer_steps():
    scenario, rate = build_scenario((1,) * 500)
    result = compute_lower_bound(scenario)
    assert len(result.hours) == 501
    assert sum(hour.spend for hour in result.hours) == pytest.approx(result.proofs * 0.4 / rate)
