"""Rules 5 and 6: queued work blocks a scale-down, and a busy instance is drained."""

from contextlib import asynccontextmanager

import pytest

from tests.support.simulation import simulate_fleet, start_running_fleet
from vastfleet.common.errors import ActionRejectedError
from vastfleet.common.units import HOUR, MINUTE
from vastfleet.domain.directives import DirectiveKind
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import InstanceState
from vastfleet.sim.world import FAULT_FREE, NO_ARRIVALS, Phase


@asynccontextmanager
async def start_agent_controlled_fleet(instance_count, queued_count):
    """Yield a running fleet with queued work, in the agent control mode. Only the test acts as the agent."""
    async with simulate_fleet(arrivals=NO_ARRIVALS, options={"manual_agent": True}) as sim:
        await sim.run_for(1)
        floor = sim.controller.commands.set_directive(DirectiveKind.FLOOR, proofs_hr=40 * instance_count - 5)
        await sim.run_until(lambda: len(sim.running) == instance_count)
        sim.controller.commands.change_settings({"pilot": "agent"})
        sim.controller.commands.revoke_directive(floor.action.directive.id)
        sim.world.queue.add_proofs(queued_count)
        await sim.run_for(MINUTE)
        yield sim


@pytest.mark.parametrize("actor", [Actor.AGENT, Actor.OPERATOR])
async def test_scale_down_is_rejected_if_work_would_be_late(actor):
    # In 4 hours, three instances compute 480 proofs, and two compute 320.
    async with start_agent_controlled_fleet(3, queued_count=400) as sim:
        with pytest.raises(ActionRejectedError, match=r"rule 5.*late"):
            sim.controller.commands.retire_instance(sim.running[0].launch_id, actor=actor)


async def test_scale_down_is_allowed_if_remaining_capacity_suffices():
    async with start_agent_controlled_fleet(3, queued_count=250) as sim:
        assert sim.controller.commands.retire_instance(sim.running[0].launch_id, actor=Actor.AGENT).outcome == "done"


async def test_scale_down_is_rejected_while_workers_are_dead_with_work_queued():
    async with start_agent_controlled_fleet(2, queued_count=0) as sim, sim.create_operator_client() as http:
        await sim.clock.run_until_complete(sim.controller.commands.launch_instance(9))
        for instance in sim.running:
            sim.world.crash_instance(instance.provider_instance_id)
        sim.world.queue.add_proofs(59)
        await sim.run_for(4 * MINUTE)

        demand = (await http.get("/api/demand")).json()
        expected = {"active": False, "demand_queued": True, "workers_dead": True, "queued": 59}
        assert {key: demand[key] for key in expected} == expected
        assert "workers_dead" in sim.alerts
        newest = max(sim.snapshot.instances.values(), key=lambda instance: instance.created_at)
        rejected = await http.post("/api/kill", json={"vast_id": newest.provider_instance_id})
        assert (rejected.status_code, rejected.json()["rule"]) == (409, 5)

        sim.controller.commands.change_settings({"pilot": "planner"})
        await sim.run_until(lambda: sim.world.queue.completed_total == 59, timeout_s=4 * HOUR)


async def test_agent_cannot_remove_last_working_instance_while_work_is_queued():
    async with start_agent_controlled_fleet(1, queued_count=5) as sim:
        # The new instance would meet all five deadlines.
        await sim.clock.run_until_complete(sim.controller.commands.launch_instance(9))
        with pytest.raises(ActionRejectedError, match="last working instance"):
            sim.controller.commands.retire_instance(sim.running[0].launch_id, actor=Actor.AGENT)


async def test_only_operator_can_force_removal():
    async with start_agent_controlled_fleet(1, queued_count=400) as sim:
        (instance,) = sim.running
        with pytest.raises(ActionRejectedError, match="rule 6"):
            sim.controller.commands.retire_instance(instance.launch_id, force=True, actor=Actor.AGENT)
        sim.controller.commands.retire_instance(instance.launch_id, force=True)
        await sim.run_for(5)

        assert not sim.world.instances


@pytest.mark.parametrize("keep_disk", [False, True])
async def test_busy_instance_finishes_its_proof_before_removal(keep_disk):
    async with start_running_fleet(1) as sim:
        (instance,) = sim.world.instances.values()
        completed_count = instance.completed
        sim.controller.commands.retire_instance(instance.id, keep_disk=keep_disk)
        assert sim.get_instance(instance.id).state is InstanceState.DRAINING
        await sim.run_for(3 * MINUTE)

        assert instance.phase is (Phase.STOPPED if keep_disk else Phase.DESTROYED)
        assert instance.completed > completed_count


async def test_draining_instance_is_destroyed_at_drain_timeout():
    async with start_running_fleet(1) as sim:
        (instance,) = sim.running
        sim.workers.disconnected_ids.add(instance.provider_instance_id)
        sim.controller.commands.retire_instance(instance.launch_id)
        for minute in range(22):
            assert (instance.provider_instance_id in sim.world.instances) == (minute <= 20)
            sim.controller.workers.record_heartbeat(instance.launch_id, busy=True, completed=0)
            await sim.run_for(MINUTE)


async def test_voluntary_removals_stay_within_disruption_budget():
    async with start_agent_controlled_fleet(5, queued_count=50) as sim:
        first, second, *_ = sim.running
        sim.controller.commands.retire_instance(first.launch_id, actor=Actor.AGENT)
        with pytest.raises(ActionRejectedError, match="rule 6"):
            sim.controller.commands.retire_instance(second.launch_id, actor=Actor.AGENT)


async def test_planner_does_not_revert_operator_actions():
    async with start_running_fleet(2, parameters=FAULT_FREE) as sim:
        removed = sim.running[0]
        sim.controller.commands.retire_instance(removed.launch_id, keep_disk=True)
        await sim.clock.run_until_complete(sim.controller.commands.launch_instance(12))
        sim.controller.commands.change_settings({"target_proofs_hr": 35})
        await sim.run_for(3 * HOUR)

        assert [instance.offer.id for instance in sim.running] == [12]


async def test_manager_downtime_does_not_count_toward_drain_timeout():
    async with start_running_fleet(3) as sim:
        instance = sim.running[0]
        sim.controller.commands.retire_instance(instance.launch_id)
        await sim.restart_manager(downtime_s=HOUR)
        await sim.run_until(lambda: instance.provider_instance_id not in sim.world.instances, timeout_s=10 * MINUTE)

        assert "(drained)" in sim.get_instance(instance.launch_id).kill_reason
