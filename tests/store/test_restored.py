"""A manager that restarts with an empty database or an old backup, checked against the simulated provider's bill."""

from dataclasses import replace

import pytest

from tests.support.simulation import RATE, simulate_fleet, start_running_fleet
from vastfleet.common.units import DAY, HOUR, MINUTE
from vastfleet.domain.instance import InstanceState
from vastfleet.store.database_copy import copy_database
from vastfleet.store.engines import IN_MEMORY
from vastfleet.store.store import Store

LONG_INTERVALS = {"vast": {"poll": "2m"}, "timeouts": {"heartbeat": "8m"}, "demand": {"poll": "5m"}}


async def restart_with_database(sim, url, downtime_s=MINUTE):
    await sim.crash_manager()
    sim.store.close()
    sim.store = Store(url)
    await sim.restart_manager(downtime_s)


async def replace_instance(sim):
    count, old_id = len(sim.running), sim.running[0].provider_instance_id
    sim.world.override_machine(
        sim.running[0].offer.machine_id, taken=True
    )  # so that the planner cannot select it again
    sim.controller.commands.retire_instance(old_id, force=True)
    await sim.run_until(
        lambda: len(sim.running) == count == len(sim.world.instances) and old_id not in sim.world.instances
    )


def record_and_sum_spend(sim):
    sim.controller.ledger_task.record_all_usage()
    return sum(sim.snapshot.spent_by_hour.values())


async def test_spend_is_rebuilt_from_charges_after_database_loss():
    async with start_running_fleet(2, **LONG_INTERVALS) as sim:
        await replace_instance(sim)
        await sim.run_for(2 * HOUR)
        expected_ids, launch_count = set(sim.world.instances), len(sim.world.all_instances)

        await restart_with_database(sim, IN_MEMORY)

        for duration_s in (10 * MINUTE, 2 * HOUR):
            await sim.run_for(duration_s)
            assert record_and_sum_spend(sim) == pytest.approx(sim.world.account.total, rel=0.02)
        assert {instance.provider_instance_id: instance.usage.dollars for instance in sim.running} == pytest.approx(
            {instance_id: sim.world.account.sum_by_instance()[instance_id] for instance_id in expected_ids}, rel=0.02
        )
        assert len(sim.world.all_instances) == launch_count


@pytest.mark.parametrize("limits", [{}, {"max_instances": 2, "max_spend_per_hour": 6, "max_spend_per_day": 40}])
async def test_restoring_old_backup_destroys_no_working_instance(tmp_path, limits):
    live, backup = f"sqlite:///{tmp_path}/live", f"sqlite:///{tmp_path}/backup"
    async with start_running_fleet(2, store=Store(live), limits=limits, **LONG_INTERVALS) as sim:
        copy_database(live, backup)
        for _ in range(2):
            await replace_instance(sim)
        await sim.run_for(3 * HOUR)
        expected_ids, launch_count = set(sim.world.instances), len(sim.world.all_instances)

        await restart_with_database(sim, backup)

        for duration_s in (10 * MINUTE, 2 * HOUR):
            await sim.run_for(duration_s)
            assert set(sim.world.instances) == expected_ids
            assert record_and_sum_spend(sim) == pytest.approx(sim.world.account.total, rel=0.02)
        assert {instance.provider_instance_id for instance in sim.running} == expected_ids
        assert len(sim.world.all_instances) == launch_count
        assert not sim.snapshot.avoid_directives, "no machine is penalised"


@pytest.mark.parametrize("age", [MINUTE, 3 * HOUR])
async def test_launch_stored_as_unsent_in_backup_is_not_sent_again(tmp_path, age):
    live, backup = f"sqlite:///{tmp_path}/live", f"sqlite:///{tmp_path}/backup"
    async with simulate_fleet(target=3 * RATE - 5, store=Store(live), **LONG_INTERVALS) as sim:
        await sim.run_until(
            lambda: any(instance.sent_at is None for instance in sim.snapshot.instances.values()), step_s=0.5
        )
        copy_database(live, backup)
        await sim.run_for(age)
        expected_ids, create_count = set(sim.world.instances), sim.emulator.counts["create"]

        await restart_with_database(sim, backup)
        await sim.run_for(3 * HOUR)

        assert sim.emulator.counts["create"] == create_count
        assert {instance.provider_instance_id for instance in sim.running} == expected_ids == set(sim.world.instances)


async def test_old_unsent_launch_in_backup_is_not_sent_again_after_its_instance_has_ended(tmp_path):
    live, backup = f"sqlite:///{tmp_path}/live", f"sqlite:///{tmp_path}/backup"
    async with simulate_fleet(target=3 * RATE - 5, store=Store(live), **LONG_INTERVALS) as sim:
        await sim.run_until(lambda: any(each.sent_at is None for each in sim.snapshot.instances.values()), step_s=0.5)
        copy_database(live, backup)
        await sim.run_for(MINUTE)
        for instance_id in list(sim.world.instances):
            sim.world.destroy_instance(instance_id)

        sim.emulator.faults.outage.fire_always()
        await restart_with_database(sim, backup, downtime_s=HOUR)
        await sim.run_for(5 * MINUTE)
        sim.emulator.faults.outage.disable()
        await sim.run_for(5 * MINUTE)

        labels = [instance.label for instance in sim.world.all_instances.values()]
        assert len(labels) == len(set(labels))


async def test_self_destroyed_instances_are_not_charged_for_rest_of_manager_downtime():
    async with start_running_fleet(2, limits={"max_spend_per_day": 40}, **LONG_INTERVALS) as sim:
        await sim.restart_manager(downtime_s=3 * DAY)
        assert not sim.world.instances

        expected_spend = sim.world.account.total

        await sim.run_for(MINUTE)

        assert record_and_sum_spend(sim) == pytest.approx(expected_spend, rel=0.02)
        assert all(hour < sim.clock.now() // HOUR - 48 for hour in sim.snapshot.spent_by_hour)
        await sim.run_for(30 * MINUTE)
        assert len(sim.world.instances) == 2


async def test_busy_worker_without_benchmark_is_running_although_its_report_was_lost():
    async with start_running_fleet(1) as sim:
        (instance,) = sim.running
        sim.controller.state.commit(replace(instance, state=InstanceState.PARAMS_DONE, skip_benchmark=True))
        await sim.restart_manager()
        await sim.run_for(2 * MINUTE)

        assert [each.launch_id for each in sim.running] == [instance.launch_id]


async def test_shutdown_drains_worker_whose_benchmark_report_was_lost():
    async with start_running_fleet(1, workload={"mode": "node"}) as sim:
        (instance,) = sim.running
        sim.controller.state.commit(replace(instance, state=InstanceState.PARAMS_DONE))
        await sim.restart_manager(downtime_s=MINUTE + 10)
        sim.controller.commands.shut_down_fleet()
        await sim.run_for(1)

        assert sim.get_instance(instance.launch_id).state is InstanceState.DRAINING
        await sim.run_until(sim.controller.is_shut_down, timeout_s=5 * MINUTE)


async def test_shutdown_drains_worker_that_reports_busy_before_its_benchmark_is_recorded():
    async with start_running_fleet(1, workload={"mode": "node"}) as sim:
        (instance,) = sim.running
        sim.controller.state.commit(replace(instance, state=InstanceState.PARAMS_DONE))
        sim.controller.workers.record_heartbeat(instance.launch_id, busy=True, completed=0)
        sim.controller.commands.shut_down_fleet()
        await sim.run_for(1)

        assert sim.get_instance(instance.launch_id).state is InstanceState.DRAINING


async def test_shutdown_after_database_loss_drains_busy_orphan():
    async with start_running_fleet(1, workload={"mode": "node"}) as sim:
        (instance,) = sim.running
        await restart_with_database(sim, IN_MEMORY, downtime_s=MINUTE + 10)
        sim.controller.commands.shut_down_fleet()
        await sim.run_for(1)
        sim.controller.workers.record_heartbeat(instance.launch_id, busy=True, completed=0)
        await sim.run_until(sim.controller.is_shut_down, timeout_s=10 * MINUTE)

        assert InstanceState.DRAINING in sim.get_instance(instance.launch_id).entered_at
