"""Rules 9 and 10, and the handling of instances that fail to qualify."""

import pytest

from tests.support.simulation import MODERATE_POLLS, make_offers, simulate_fleet, start_running_fleet
from vastfleet.common.units import HOUR, MINUTE
from vastfleet.domain.instance import WARM_UP_STATES, InstanceState
from vastfleet.sim.simulation import build_simulated_settings
from vastfleet.sim.world import FAULT_FREE, create_steady_arrivals, make_offer

SLOW_REPLACEMENT = {"parameters": FAULT_FREE, **MODERATE_POLLS}


async def test_instance_that_never_registers_is_replaced_at_boot_timeout():
    async with simulate_fleet(target=30) as sim:
        sim.world.override_machine(1, boots=False)
        await sim.run_for(16 * MINUTE)

        assert [instance.offer.id for instance in sim.world.instances.values()] == [2]
        assert sim.snapshot.machines[1].penalized_until > sim.snapshot.now + 5 * HOUR


@pytest.mark.parametrize(("step", "expected_text"), [("params", "parameters"), ("bench", "benchmark")])
async def test_instance_is_destroyed_when_step_times_out(step, expected_text):
    async with simulate_fleet(target=0, timeouts={step: "10m"}) as sim:
        await sim.run_for(1)
        launch = await sim.clock.run_until_complete(sim.controller.commands.launch_instance(1))
        await sim.run_for(HOUR)

        assert not sim.world.instances
        assert f"{expected_text} within 10m" in sim.get_instance(launch.launch_id).kill_reason


async def test_instance_below_minimum_benchmark_rate_is_destroyed():
    async with simulate_fleet(target=30, limits={"max_cost_per_proof": 0.03}) as sim:
        sim.world.override_machine(1, rate=14)  # $0.47/h needs 15.6
        await sim.run_until(lambda: sim.running)

        assert sim.running[0].offer.id != 1
        assert "below its minimum rate of 15.6" in sim.get_instance(min(sim.world.all_instances)).kill_reason


async def test_machine_rate_follows_latest_benchmark():
    async with simulate_fleet(target=0, fleet={"pilot": "operator"}) as sim, sim.create_operator_client() as http:
        for rate in (80, 5):
            await sim.run_for(MINUTE)
            launch = await sim.clock.run_until_complete(sim.controller.commands.launch_instance(1))
            await sim.run_for(10)
            workers = sim.controller.workers
            workers.register_worker(launch.launch_id)
            workers.record_prepared(launch.launch_id)
            if workers.record_benchmark(launch.launch_id, rate):
                sim.controller.commands.retire_instance(launch.launch_id)

        (machine,) = (await http.get("/api/host-perf")).json()
        assert (machine["rate"], [sample["rate"] for sample in machine["history"]]) == (5, [80, 5])


async def test_trusted_machine_skips_benchmark_and_is_checked_by_delivered_rate():
    async with start_running_fleet(1, offers=make_offers(1)) as sim:
        sim.controller.commands.change_settings({"target_proofs_hr": 0})
        await sim.run_until(lambda: not sim.world.instances)
        sim.world.override_machine(1, proves=False)
        sim.controller.commands.change_settings({"target_proofs_hr": 30})
        await sim.run_until(lambda: sim.running)
        (instance,) = sim.running
        assert instance.bench_rate is None
        await sim.run_for(35 * MINUTE)

        assert "too few proofs in 25m" in sim.get_instance(instance.launch_id).kill_reason
        assert not sim.snapshot.machines[1].is_trusted(sim.snapshot.now)


async def test_broken_image_penalizes_no_machine_and_launches_one_canary_at_a_time():
    async with simulate_fleet(target=150, offers=make_offers(30), **MODERATE_POLLS) as sim:
        for machine in range(1, 31):
            sim.world.override_machine(machine, boots=False)
        await sim.run_for(20 * MINUTE)
        created_count = len(sim.world.all_instances)
        await sim.run_for(4 * HOUR)
        assert len(sim.world.all_instances) - created_count <= 3
        assert len(sim.world.instances) <= 1
        assert "launches_failing" in sim.alerts
        assert not any(machine.failures for machine in sim.snapshot.machines.values())

        for machine in range(1, 31):
            sim.world.override_machine(machine, boots=True)
        await sim.run_until(lambda: len(sim.running) == 4, timeout_s=6 * HOUR)
        assert "launches_failing" not in sim.alerts


async def test_isolated_failed_launches_penalize_machines_without_alert():
    async with simulate_fleet(target=235) as sim:
        for machine in (1, 2, 3):
            sim.world.override_machine(machine, boots=False)
        await sim.run_until(lambda: len(sim.running) == 6, timeout_s=90 * MINUTE)

        assert not sim.get_events("alert")
        assert all(sim.snapshot.machines[machine].failures for machine in (1, 2, 3))


async def test_alert_is_raised_after_an_hour_of_spend_without_delivered_proofs():
    async with simulate_fleet(arrivals=create_steady_arrivals(50)) as sim:
        for machine in range(1, 13):
            sim.world.override_machine(machine, proves=False)
        await sim.run_for(55 * MINUTE)
        assert "no_delivery" not in sim.alerts
        await sim.run_for(15 * MINUTE)

        assert "no_delivery" in sim.alerts


async def test_instances_destroy_themselves_after_abandoned_timeout():
    async with start_running_fleet(2, timeouts={"abandoned": "1h"}) as sim:
        await sim.crash_manager()
        await sim.run_for(55 * MINUTE)
        assert len(sim.world.instances) == 2
        await sim.run_for(10 * MINUTE)

        assert not sim.world.instances


async def change_image(sim):
    sim.settings = build_simulated_settings(
        demand=sim.settings.demand.model_dump(), workload={"image": "example/cuzk:2"}, **MODERATE_POLLS
    )
    await sim.restart_manager()


async def test_image_rollout_starts_with_one_canary_and_keeps_capacity():
    async with start_running_fleet(3, **SLOW_REPLACEMENT) as sim:
        await change_image(sim)
        await sim.run_for(20 * MINUTE)
        assert len(sim.snapshot.get_instances(*WARM_UP_STATES)) == 1
        for _ in range(60):
            await sim.run_for(5 * MINUTE)
            assert len(sim.running) >= 3

        assert [instance.image for instance in sim.world.instances.values()] == ["example/cuzk:2"] * 3


async def test_image_rollout_completes_at_instance_limit():
    async with start_running_fleet(3, limits={"max_instances": 3}, **SLOW_REPLACEMENT) as sim:
        sim.controller.commands.change_settings({"max_instances": 3})
        await change_image(sim)
        await sim.run_for(6 * HOUR)

        assert [instance.release.image for instance in sim.running] == ["example/cuzk:2"] * 3


async def test_old_instances_keep_running_when_new_image_fails_to_boot():
    async with start_running_fleet(3, **SLOW_REPLACEMENT) as sim:
        old_ids = {instance.launch_id for instance in sim.running}
        for machine in range(1, 13):
            sim.world.override_machine(machine, boots=False)
        await change_image(sim)
        for _ in range(36):
            await sim.run_for(5 * MINUTE)
            assert len(sim.world.instances) <= 4

        assert {instance.launch_id for instance in sim.running} == old_ids


async def test_instance_is_replaced_before_its_contract_ends():
    offers = [make_offer(1, dph_base=0.1, duration=10 * HOUR), make_offer(2)]
    async with start_running_fleet(1, offers=offers, **SLOW_REPLACEMENT) as sim:
        assert sim.running[0].offer.id == 1
        for _ in range(60):
            await sim.run_for(10 * MINUTE)
            assert sim.running

        assert [instance.offer.id for instance in sim.world.instances.values()] == [2]


async def test_restart_is_cancelled_when_gpu_is_unavailable():
    async with start_running_fleet(1, fleet={"pilot": "planner"}) as sim:
        (instance,) = sim.running
        sim.controller.commands.change_settings({"pilot": "operator"})
        sim.controller.commands.retire_instance(instance.launch_id, keep_disk=True)
        await sim.run_for(5 * MINUTE)
        sim.world.override_machine(instance.offer.machine_id, taken=True)
        sim.controller.commands.start_instance(instance.launch_id)
        await sim.run_for(MINUTE)
        sim.world.override_machine(instance.offer.machine_id, taken=False)
        await sim.run_for(30 * MINUTE)
        assert sim.get_instance(instance.launch_id).state is InstanceState.STOPPED
        assert sim.world.instances[instance.provider_instance_id].phase == "stopped"

        sim.controller.commands.start_instance(instance.launch_id)
        await sim.run_until(lambda: sim.running, timeout_s=7 * MINUTE)


async def test_old_instances_keep_running_when_new_image_job_crashes():
    async with start_running_fleet(3, **SLOW_REPLACEMENT) as sim:
        old_ids = {instance.launch_id for instance in sim.running}
        await change_image(sim)
        for _ in range(3 * 120):
            await sim.run_for(30)
            for instance in sim.running:
                if instance.launch_id not in old_ids:
                    sim.controller.workers.record_failure(instance.launch_id, "the job keeps exiting")

        assert 3 < len(sim.world.all_instances) <= 9
        assert {instance.launch_id for instance in sim.running} == old_ids


async def test_creates_are_limited_when_instances_never_start():
    async with simulate_fleet(target=115, offers=make_offers(30)) as sim:
        sim.emulator.faults.create_refused_with_contract.fire_always()
        await sim.run_for(HOUR)

        assert sim.emulator.counts["create"] <= 12
        assert "launches_failing" in sim.alerts
