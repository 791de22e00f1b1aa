"""An instance that the operator drains ends stopped, and keeps its disk for the time that is shown."""

from dataclasses import replace

import pytest

from tests.safety.test_restored_records import stop_only_instance
from tests.support.simulation import SLOW_POLLS, make_offers, start_running_fleet
from vastfleet.common.errors import ActionRejectedError
from vastfleet.common.units import HOUR, MINUTE
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import InstanceState
from vastfleet.sim.workers import SimWorker
from vastfleet.sim.world import Phase
from vastfleet.views.instances import build_instance_view


def drain_instance(sim):
    instance = sim.running[0]
    sim.controller.commands.change_settings({"target_proofs_hr": 0})
    sim.controller.commands.retire_instance(instance.launch_id, keep_disk=True, force=True)
    return instance


async def test_disk_is_destroyed_at_the_deadline_that_is_shown():
    offers = make_offers(1, storage_cost=1.0)
    async with start_running_fleet(1, offers=offers, **SLOW_POLLS) as sim:
        instance = drain_instance(sim)
        launch_id, offer = instance.launch_id, instance.offer
        view = build_instance_view(sim.get_instance(launch_id), sim.snapshot)
        assert view.is_deadline_exact
        assert view.deadline == sim.clock.now() + 24 * HOUR
        expiring = replace(sim.get_instance(launch_id), offer=replace(offer, ends_at=sim.clock.now() + HOUR))
        assert build_instance_view(expiring, sim.snapshot).deadline == sim.clock.now() + HOUR
        await sim.run_for(view.deadline - sim.clock.now() - MINUTE)
        assert sim.get_instance(launch_id).state is InstanceState.STOPPED
        await sim.run_for(10 * MINUTE)
        assert sim.get_instance(launch_id).state is InstanceState.KILLED


async def test_start_by_agent_is_refused_until_the_stop_is_accepted():
    async with start_running_fleet(1) as sim:
        instance = drain_instance(sim)
        with pytest.raises(ActionRejectedError, match="has not accepted the stop"):
            sim.controller.commands.start_instance(instance.launch_id, actor=Actor.AGENT)
        await sim.run_for(MINUTE)
        sim.controller.commands.start_instance(instance.launch_id)
        await sim.run_for(10 * MINUTE)

        assert sim.get_instance(instance.launch_id).state is InstanceState.RUNNING


@pytest.mark.parametrize(
    ("endpoints", "outage_s", "expected_phases"),
    [
        ((), 3 * MINUTE, [Phase.STOPPED]),
        ((), 40 * MINUTE, [Phase.STOPPED]),
        (("manage",), 5 * MINUTE, [Phase.STOPPED]),
        (("manage",), 20 * MINUTE, []),  # only the stop fails, so a destroy ends the billing of its GPU
    ],
)
async def test_stop_outlasts_an_outage(endpoints, outage_s, expected_phases):
    async with start_running_fleet(1) as sim:
        sim.emulator.faults.outage.fire_always(*endpoints)
        drain_instance(sim)
        await sim.run_for(outage_s)
        sim.emulator.faults.outage.disable()
        await sim.run_for(5 * MINUTE)

        assert [instance.phase for instance in sim.world.instances.values()] == expected_phases


async def test_pause_cancels_unsent_start():
    async with start_running_fleet(1) as sim:
        instance = drain_instance(sim)
        await sim.run_for(MINUTE)
        sim.controller.commands.start_instance(instance.launch_id)
        sim.controller.commands.pause_launches()
        await sim.run_for(10 * MINUTE)

        assert sim.get_instance(instance.launch_id).state is InstanceState.STOPPED
        assert sim.world.instances[instance.provider_instance_id].phase is Phase.STOPPED


@pytest.mark.parametrize("is_manager_restarted", [False, True])
async def test_instance_that_runs_before_its_start_is_confirmed_is_not_stopped(is_manager_restarted):
    async with start_running_fleet(1) as sim:
        instance, faults = await stop_only_instance(sim), sim.emulator.faults
        fault = faults.reply_502 if is_manager_restarted else faults.reply_hangs
        fault.fire_always("manage")
        sim.controller.commands.start_instance(instance.id)
        await sim.run_for(5)
        if is_manager_restarted:
            await sim.restart_manager(downtime_s=10 * MINUTE)
        await sim.run_until(lambda: sim.running, timeout_s=10 * MINUTE, step_s=1)
        fault.disable()
        await sim.run_for(10 * MINUTE)

        assert instance.phase is Phase.RUNNING


class HungWorker(SimWorker):
    def _get_activity(self):
        return True, 0


async def test_operator_restart_begins_a_new_quota_period():
    async with start_running_fleet(1) as sim:
        (instance,) = sim.world.instances.values()
        sim.workers._workers[instance.id] = HungWorker(instance, sim.clock.now())
        await sim.run_for(10 * MINUTE)
        await stop_only_instance(sim)

        sim.controller.commands.start_instance(instance.id)
        await sim.run_for(15 * MINUTE)

        assert instance.phase is Phase.RUNNING
