"""One host's claim neither removes capacity nor prices other machines, and no instance is rented to fail."""

from dataclasses import replace

import pytest

from tests.domain.factories import make_offer
from tests.support.simulation import FAST_WARM_UP, RATE, simulate_fleet, start_running_fleet
from vastfleet.common.units import HOUR
from vastfleet.config.settings.workload import WorkloadSettings
from vastfleet.domain.actions import Retire
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import InstanceState, RetireCause
from vastfleet.planner.offer_search import build_offer_query
from vastfleet.planner.rate_model import RateModel, fit_rate_model
from vastfleet.policy.benchmark_claims import review_claims
from vastfleet.sim.simulation import build_simulated_settings
from vastfleet.worker.cuzk.sizing import MIN_BUDGET_GIB_BY_KIND, CuzkSizing

CUSTOM = {"mode": "custom", "benchmark": "true", "run": "true"}


async def report_benchmarks(sim, rates):
    """Report one rate for each launch, in place of its worker, and return the launch ids."""
    await sim.run_until(lambda: len(sim.world.instances) == len(rates), step_s=5)
    sim.workers.disconnected_ids.update(sim.world.instances)
    workers, launch_ids = sim.controller.workers, list(sim.snapshot.instances)
    for launch_id, rate in zip(launch_ids, rates, strict=True):
        workers.register_worker(launch_id)
        workers.record_prepared(launch_id)
        workers.record_benchmark(launch_id, rate)
        await sim.run_for(5)
    return launch_ids


@pytest.mark.parametrize("workload", [CUSTOM, {}])
@pytest.mark.parametrize("rates", [(5000, 40, 40, 40), (1e9, 40, 40, 40), (40, 40, 40, 110)])
async def test_one_inflated_benchmark_removes_no_instance(workload, rates):
    async with simulate_fleet(target=4 * RATE - 25, workload=workload, limits={"max_instances": 4}) as sim:
        launch_ids = await report_benchmarks(sim, rates)

        assert [sim.get_instance(launch_id).state for launch_id in launch_ids] == [InstanceState.BENCH_DONE] * 4
        assert sim.snapshot.projected_capacity == pytest.approx(4 * RATE, rel=0.05)


async def test_one_inflated_benchmark_displaces_no_running_instance():
    async with simulate_fleet(target=4 * RATE - 25, workload=CUSTOM, parameters=FAST_WARM_UP) as sim:
        workers, claims = sim.controller.workers, [5000]
        record_benchmark = workers.record_benchmark
        workers.record_benchmark = lambda launch_id, rate: record_benchmark(launch_id, claims.pop() if claims else rate)
        await sim.run_for(HOUR)

        assert len(sim.running) == len(sim.world.all_instances) == 4


async def test_fast_custom_job_is_believed_once_two_machines_agree():
    async with simulate_fleet(target=2 * RATE - 15, workload=CUSTOM) as sim:
        launch_ids = await report_benchmarks(sim, (5000, 4800))

        assert [sim.get_instance(launch_id).rate for launch_id in launch_ids] == [5000, 4800]


@pytest.mark.parametrize(("rates", "expected_factor"), [((RATE, 300, 300), 1), ((300, 300, 300), 3)])
async def test_impossible_prover_benchmarks_raise_capacity_only_if_three_machines_agree(rates, expected_factor):
    async with simulate_fleet(target=3 * RATE - 20, limits={"max_instances": 3}) as sim:
        instance = sim.get_instance((await report_benchmarks(sim, rates))[-1])

        assert instance.rate == pytest.approx(expected_factor * RATE, rel=0.06)


async def test_two_impossible_prover_benchmarks_price_no_machine():
    async with simulate_fleet(target=2 * RATE - 15) as sim:
        launch_ids = await report_benchmarks(sim, (5000, 4800))
        instances = [sim.get_instance(launch_id) for launch_id in launch_ids]

        rates, *_ = fit_rate_model(sim.snapshot.machines).predict_rates([each.offer for each in instances])

        assert list(rates) == pytest.approx([each.expected_rate for each in instances])


async def test_refuted_benchmark_confirms_no_other_claim():
    async with start_running_fleet(3) as sim:
        first, second, third = sim.running
        heartbeat = first.heartbeat._replace(measured_s=HOUR, measured_proofs=RATE / 2)
        refuted = replace(first, bench_rate=5000, max_plausible_rate=first.expected_rate, heartbeat=heartbeat)
        sim.controller.state.commit(refuted, replace(third, bench_rate=5000, max_plausible_rate=third.expected_rate))

        reviewed, *_ = review_claims(replace(second, bench_rate=4800), sim.snapshot)

        assert reviewed.max_plausible_rate == second.expected_rate


@pytest.mark.parametrize("claimed_rate", [5000, 1e9, 1e-9])
@pytest.mark.parametrize("honest_count", [0, 3])
def test_one_stored_claim_prices_no_other_machine(claimed_rate, honest_count):
    liar, unmeasured, *others = (make_offer(machine_id=number) for number in range(2 + honest_count))
    honest = [(offer, 45.0) for offer in others]
    (expected_rate,), *_ = RateModel(honest).predict_rates([unmeasured])

    rates, *_ = RateModel([(liar, claimed_rate), *honest]).predict_rates([liar, unmeasured])

    assert list(rates) == pytest.approx([min(claimed_rate, expected_rate), expected_rate])


async def test_inflated_proof_count_removes_no_instance():
    async with start_running_fleet(3, workload=CUSTOM) as sim:
        liar, *honest = sim.running
        for _ in range(12):
            sim.world.instances[liar.provider_instance_id].completed += 1000
            await sim.run_for(HOUR / 12)

        assert all(sim.get_instance(each.launch_id).state is InstanceState.RUNNING for each in honest)
        assert sim.get_instance(liar.launch_id).rate <= 1.21 * RATE


async def test_one_proof_count_does_not_condemn_job_that_counts_none():
    async with simulate_fleet(target=3 * RATE - 5, workload=CUSTOM) as sim:
        await sim.run_until(lambda: len(sim.world.instances) == 3, step_s=5)
        liar_id, record_heartbeat = next(iter(sim.snapshot.instances)), sim.controller.workers.record_heartbeat

        def record_only_liar_count(launch_id, *, completed, **fields):
            return record_heartbeat(launch_id, completed=completed * (launch_id == liar_id), **fields)

        sim.controller.workers.record_heartbeat = record_only_liar_count
        await sim.run_until(lambda: len(sim.running) == 3)
        await sim.run_for(HOUR)

        assert len(sim.running) == len(sim.world.all_instances) == 3


async def test_instance_that_passed_its_benchmark_is_drained():
    async with simulate_fleet(target=RATE - 15, workload=CUSTOM) as sim:
        (launch_id,) = await report_benchmarks(sim, (RATE,))
        retire = Retire(launch_id=launch_id, cause=RetireCause.REQUEST, reason="test")
        sim.controller.actions.submit_actions([retire], Actor.OPERATOR)
        for is_busy, expected_state in ((True, InstanceState.DRAINING), (False, InstanceState.KILLED)):
            sim.controller.workers.record_heartbeat(launch_id, busy=is_busy, completed=0)
            await sim.run_for(30)

            assert sim.get_instance(launch_id).state is expected_state


@pytest.mark.parametrize("share", [None, 0.3, 0.68, 1.0])
def test_smallest_searched_offer_has_enough_ram_for_cuzk(share):
    workload = {"min_ram_gb": 32} | ({"cuzk_memory_share": share} if share else {})
    ram_gib = build_offer_query(build_simulated_settings(workload=workload)).min_ram_mb / 1024

    assert CuzkSizing.from_limits(ram_gib, share, 8).budget_gib == MIN_BUDGET_GIB_BY_KIND["porep"]


def test_disk_that_cannot_hold_parameters_is_rejected():
    with pytest.raises(ValueError, match=r"disk_gb is 40, which cannot hold the download of 47\.3 GB"):
        WorkloadSettings(disk_gb=40)
