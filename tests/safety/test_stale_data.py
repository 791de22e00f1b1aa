"""Rules 4 and 8: stale or missing data causes no action, and one bad status does not make an instance dead."""

import pytest

from tests.support.simulation import FAST_WARM_UP, MODERATE_POLLS, simulate_fleet, start_running_fleet
from vastfleet.common.errors import ActionRejectedError
from vastfleet.common.units import HOUR, MINUTE
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import InstanceState
from vastfleet.sim.world import FAULT_FREE, NO_ARRIVALS, Phase, create_steady_arrivals

LIST_FAULTS = ["list_gone", "list_without_instances", "list_last_page_fails", "list_empty", "list_partial"]


@pytest.mark.parametrize("fault", [*LIST_FAULTS, "list_malformed", "outage", "hang"])
@pytest.mark.parametrize(
    ("parameters", "state"), [(FAULT_FREE, InstanceState.LOADING), (FAST_WARM_UP, InstanceState.RUNNING)]
)
async def test_faulty_listing_causes_no_destroy_or_launch(fault, parameters, state):
    async with simulate_fleet(target=115, parameters=parameters) as sim:
        await sim.run_for(2 * MINUTE)
        await sim.run_until(lambda: len(sim.snapshot.get_instances(state)) == 3)
        getattr(sim.emulator.faults, fault).fire_always()
        await sim.run_for(70 * MINUTE)  # longer than a launch, a grace period and the interval between audits

        assert len(sim.running) == len(sim.world.instances) == sim.emulator.counts["create"] == 3


async def test_unreadable_listing_blocks_scaling_and_repeats_alert():
    async with start_running_fleet(3) as sim:
        sim.emulator.faults.list_gone.fire_always()
        await sim.run_for(MINUTE)
        with pytest.raises(ActionRejectedError, match="rule 4"):
            await sim.clock.run_until_complete(sim.controller.commands.launch_instance(9))
        for target in (400, 0):
            sim.controller.commands.change_settings({"target_proofs_hr": target})
            await sim.run_for(HOUR)
            assert len(sim.running) == len(sim.snapshot.instances) == 3
        assert sim.alerts["listing_unknown"].notification_count >= 4

        sim.emulator.faults.disable_all()
        await sim.run_until(lambda: not sim.world.instances, timeout_s=10 * MINUTE)
        assert not sim.alerts


async def test_unknown_demand_blocks_scale_down_of_busy_instances():
    async with simulate_fleet(arrivals=create_steady_arrivals(100), **MODERATE_POLLS) as sim:
        await sim.run_for(5 * HOUR)
        sim.world.queue.add_proofs(500)
        sim.queue.is_down = True
        await sim.run_for(MINUTE)
        original_ids = {instance.launch_id for instance in sim.running}
        await sim.run_for(2 * HOUR)

        assert original_ids
        assert original_ids <= {instance.launch_id for instance in sim.running}
        assert "demand_unknown" in sim.alerts
        with pytest.raises(ActionRejectedError, match="rule 4"):
            sim.controller.commands.retire_instance(sim.running[0].launch_id, actor=Actor.AGENT)


async def test_instances_idle_for_an_hour_are_stopped_while_demand_is_unknown():
    async with simulate_fleet(arrivals=NO_ARRIVALS, fleet={"pilot": "operator"}) as sim:
        await sim.run_for(MINUTE)
        await sim.clock.run_until_complete(sim.controller.commands.launch_instance(1))
        await sim.run_until(lambda: sim.running)
        sim.queue.is_down = True
        await sim.run_for(55 * MINUTE)
        assert sim.running
        await sim.run_for(10 * MINUTE)

        assert [instance.phase for instance in sim.world.instances.values()] == [Phase.STOPPED]


async def test_offline_provider_status_alone_causes_no_destroy():
    async with simulate_fleet(target=115) as sim:
        sim.emulator.faults.status_offline.fire_randomly(0.3)
        sim.emulator.faults.status_lag_s = 60
        await sim.run_for(2 * HOUR)
        sim.emulator.faults.status_offline.fire_always()
        await sim.run_for(HOUR)

        assert len(sim.running) == len(sim.world.all_instances) == 3


async def test_unresponsive_instance_is_replaced_on_another_machine():
    async with start_running_fleet(3) as sim:
        dead = sim.running[0]
        sim.world.crash_instance(dead.provider_instance_id)
        await sim.run_for(2 * MINUTE)
        assert len(sim.running) == 3
        await sim.run_for(2 * MINUTE)
        assert dead.provider_instance_id not in sim.world.instances
        assert "unresponsive" in sim.get_instance(dead.launch_id).kill_reason
        await sim.run_until(lambda: len(sim.running) == 3)

        assert dead.offer.machine_id not in [instance.offer.machine_id for instance in sim.running]


async def test_heartbeat_timeout_is_enforced_while_provider_hangs():
    async with start_running_fleet(3) as sim:
        dead = sim.running[0]
        sim.emulator.faults.hang.fire_always()
        sim.world.crash_instance(dead.provider_instance_id)
        await sim.run_for(3 * MINUTE + 1)

        assert sim.get_instance(dead.launch_id).state is InstanceState.KILLED


async def test_simultaneously_unresponsive_instances_get_15_minute_grace_period():
    async with start_running_fleet(4) as sim:
        sim.workers.disconnected_ids = set(sim.world.instances)
        await sim.run_for(14 * MINUTE)
        assert "our_side" in sim.alerts
        with pytest.raises(ActionRejectedError, match="rule 8"):
            sim.controller.commands.retire_instance(sim.running[0].launch_id, actor=Actor.AGENT)
        sim.workers.disconnected_ids = set()
        await sim.run_for(5 * MINUTE)
        assert len(sim.running) == len(sim.world.all_instances) == 4

        sim.workers.disconnected_ids = set(sim.world.instances)
        await sim.run_for(17 * MINUTE)
        assert not sim.workers.disconnected_ids & set(sim.world.instances)


async def test_manager_downtime_does_not_count_toward_timeouts():
    async with simulate_fleet(target=115) as sim:
        await sim.run_for(MINUTE)
        await sim.restart_manager(downtime_s=100 * MINUTE)
        await sim.run_for(HOUR)
        await sim.restart_manager(downtime_s=HOUR)
        await sim.run_for(HOUR)

        assert len(sim.running) == len(sim.world.all_instances) == 3


async def test_instance_that_died_during_manager_downtime_is_destroyed():
    async with start_running_fleet(3) as sim:
        dead = sim.running[0].provider_instance_id
        await sim.crash_manager()
        sim.world.crash_instance(dead)
        await sim.restart_manager(downtime_s=HOUR)
        await sim.run_for(4 * MINUTE)

        assert dead not in sim.world.instances
        assert len(sim.running) == 2


async def test_instance_missing_at_provider_is_marked_destroyed_and_replaced():
    async with simulate_fleet(target=30) as sim:
        await sim.run_for(MINUTE)
        (missing_id,) = sim.world.instances
        sim.world.destroy_instance(missing_id)
        await sim.run_for(6 * MINUTE)

        assert sim.get_instance(missing_id).destroyed_at is not None
        assert len(sim.world.instances) == 1


async def test_instance_with_lost_container_is_destroyed_and_replaced():
    async with start_running_fleet(2) as sim:
        lost_id = sim.running[0].provider_instance_id
        sim.emulator.lose_container(lost_id)
        await sim.run_for(5 * MINUTE)
        assert lost_id not in sim.world.instances

        await sim.run_until(lambda: len(sim.running) == 2)


async def test_instances_survive_staggered_reconnection_after_shared_outage():
    async with start_running_fleet(4) as sim:
        sim.workers.disconnected_ids = set(sim.world.instances)
        await sim.run_for(10 * MINUTE)
        while sim.workers.disconnected_ids:
            sim.workers.disconnected_ids.pop()
            await sim.run_for(30)
        await sim.run_for(5 * MINUTE)

        assert len(sim.running) == len(sim.world.all_instances) == 4


async def test_instances_survive_an_hour_of_manager_network_outage():
    async with start_running_fleet(4) as sim:
        sim.workers.disconnected_ids = set(sim.world.instances)
        sim.emulator.faults.outage.fire_always()
        await sim.run_for(HOUR)
        sim.workers.disconnected_ids = set()
        sim.emulator.faults.disable_all()
        await sim.run_for(10 * MINUTE)

        assert len(sim.running) == len(sim.world.all_instances) == 4


async def test_manager_restart_raises_no_alert():
    async with start_running_fleet(3) as sim:
        await sim.restart_manager(downtime_s=10 * MINUTE)
        await sim.run_for(5 * MINUTE)

        assert not sim.get_events("alert")


async def test_timeouts_and_alerts_work_when_planner_raises(monkeypatch):
    async with start_running_fleet(3) as sim:
        monkeypatch.setattr("vastfleet.control.tasks.loop.build_plan", lambda _: 1 / 0)
        monkeypatch.setattr("vastfleet.control.tasks.loop.log.disabled", True)
        dead = sim.running[0].provider_instance_id
        sim.world.crash_instance(dead)
        await sim.run_for(15 * MINUTE)

        assert dead not in sim.world.instances
        assert "planner failed" in sim.alerts["short"].message


async def test_instance_survives_backward_clock_jump_during_heartbeat(monkeypatch):
    async with start_running_fleet(1) as sim:
        (instance,) = sim.running
        sim.workers.disconnected_ids.add(instance.provider_instance_id)
        true_now = sim.clock.now
        monkeypatch.setattr(sim.clock, "now", lambda: true_now() - HOUR)
        sim.controller.workers.record_heartbeat(instance.launch_id, busy=True, completed=0)
        await sim.clock.advance(0.2)
        monkeypatch.undo()
        await sim.run_for(40)
        sim.workers.disconnected_ids.clear()
        await sim.run_for(MINUTE)

        assert [running.launch_id for running in sim.running] == [instance.launch_id]


async def test_instance_whose_idle_report_is_stale_is_drained():
    async with start_running_fleet(1, arrivals=NO_ARRIVALS) as sim:
        sim.workers.disconnected_ids.update(sim.world.instances)
        await sim.run_for(MINUTE)
        launch_id = sim.running[0].launch_id
        sim.controller.commands.retire_instance(launch_id)

        assert sim.get_instance(launch_id).state is InstanceState.DRAINING


async def test_last_working_instance_is_kept_while_the_others_have_a_grace_period():
    async with start_running_fleet(3) as sim:
        await sim.run_for(10 * MINUTE)
        *cheaper, survivor = sorted(sim.world.instances.values(), key=lambda each: each.gpu_dph)
        for instance in cheaper:
            sim.world.crash_instance(instance.id)
        await sim.run_for(4 * MINUTE)
        sim.controller.commands.change_settings({"target_proofs_hr": 70})
        await sim.run_for(5 * MINUTE)

        assert survivor.id in sim.world.instances
