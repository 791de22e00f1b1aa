"""What happens, or fails to happen, while the manager is down is not an instance's fault."""

import pytest

from tests.support.simulation import FAST_WARM_UP, MODERATE_POLLS, simulate_fleet, start_running_fleet
from vastfleet.common.units import HOUR, MINUTE
from vastfleet.domain.actions import ChangeProofKind
from vastfleet.domain.directives import DirectiveKind
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import InstanceState
from vastfleet.sim.chaos.fakes import FaultyCounterSource
from vastfleet.sim.world import FAULT_FREE, NO_ARRIVALS, Phase, create_steady_arrivals


async def test_restart_does_not_stop_idle_instance_before_demand_is_read():
    async with simulate_fleet(arrivals=NO_ARRIVALS, parameters=FAST_WARM_UP, **MODERATE_POLLS) as sim:
        sim.controller.commands.set_directive(DirectiveKind.FLOOR, proofs_hr=30)
        await sim.run_for(1.5 * HOUR)
        sim.controller.ledger_task.record_all_usage()  # stores the heartbeat
        sim.queue.is_down = True

        await sim.restart_manager()
        await sim.run_for(MINUTE)

        assert len(sim.running) == 1


async def test_unsent_start_does_not_time_out():
    async with start_running_fleet(1, arrivals=NO_ARRIVALS) as sim:
        commands, (instance_id,) = sim.controller.commands, sim.world.instances
        commands.change_settings({"pilot": "operator"})
        commands.retire_instance(instance_id, keep_disk=True)
        await sim.run_for(5 * MINUTE)
        commands.start_instance(instance_id)

        await sim.restart_manager(downtime_s=20 * MINUTE)
        await sim.run_for(10 * MINUTE)

        assert sim.get_instance(instance_id).state is InstanceState.RUNNING


async def test_unsent_kind_change_does_not_time_out():
    async with start_running_fleet(1, parameters=FAULT_FREE) as sim:
        launch_id = sim.running[0].launch_id
        change = ChangeProofKind(launch_id=launch_id, proof_kind="snap", reason="test")
        sim.controller.actions.submit_action(change, Actor.MAINTENANCE)

        await sim.restart_manager(downtime_s=100 * MINUTE)
        await sim.run_for(15 * MINUTE)

        assert sim.get_instance(launch_id).state is InstanceState.RUNNING


@pytest.mark.parametrize("keep_disk", [False, True])
async def test_unsent_removal_interrupts_no_proof_that_began_meanwhile(keep_disk):
    async with start_running_fleet(1, arrivals=NO_ARRIVALS, workload={"mode": "node"}) as sim:
        (instance,) = sim.world.instances.values()
        sim.controller.commands.retire_instance(instance.id, keep_disk=keep_disk)
        sim.world.queue.add_proofs(200)

        await sim.restart_manager(downtime_s=20 * MINUTE)
        assert instance.is_busy
        await sim.run_for(10)

        assert instance.phase is Phase.RUNNING


async def test_counter_gap_that_begins_meanwhile_removes_no_instance():
    arrivals, limits = create_steady_arrivals(200), {"max_instances": 2}
    sim = simulate_fleet(
        arrivals=arrivals, parameters=FAST_WARM_UP, limits=limits, demand={"poll": "3m"}, **MODERATE_POLLS
    )
    sim.demand = sim.queue = source = FaultyCounterSource(sim.world, sim.clock)
    async with sim:
        await sim.run_until(lambda: len(sim.running) == 2)
        await sim.run_for(20 * MINUTE)
        instance_ids = set(sim.world.instances)
        source.is_in_gap, source.gap_value = True, 0

        await sim.restart_manager(downtime_s=20 * MINUTE)
        await sim.run_for(1.5 * HOUR)

        assert set(sim.world.instances) == instance_ids


async def test_price_rise_that_may_have_exhausted_the_budget_meanwhile_prevents_launches():
    async with start_running_fleet(1, limits={"max_spend_per_hour": 3, "max_spend_per_day": 25}) as sim:
        (instance,) = sim.world.instances.values()
        instance.change_prices(gpu_dph=40)
        sim.emulator.faults.outage.fire_times(3, "charges")

        await sim.restart_manager(downtime_s=HOUR)
        await sim.run_for(10 * MINUTE)

        assert len(sim.world.all_instances) == 1


async def test_late_charge_of_instance_that_ended_meanwhile_counts_at_once():
    async with start_running_fleet(1, **MODERATE_POLLS) as sim:
        (instance_id,), sim.emulator.faults.charge_lag_s = sim.world.instances, 5 * MINUTE
        await sim.run_for(15 * MINUTE)
        sim.world.account.add_charge(instance_id, "traffic", 400)

        await sim.restart_manager(downtime_s=3 * HOUR)
        await sim.run_for(20 * MINUTE)

        assert sim.snapshot.budget.spent_day > 400
