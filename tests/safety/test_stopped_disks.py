"""Rule 10 for stopped and outbid instances: something other than the manager ends them."""

from contextlib import asynccontextmanager
from dataclasses import replace

import httpx2
import pytest

from tests.providers.stub import Stub, make_response
from tests.support.simulation import FAST_WARM_UP, make_offers, simulate_fleet, start_running_fleet
from vastfleet.common.units import DAY, HOUR, MINUTE
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import InstanceState
from vastfleet.domain.provider import ScheduleRefusedError
from vastfleet.domain.scheduled_job import ScheduledJob
from vastfleet.sim.world import NO_ARRIVALS, Phase

OPTIONS = {
    "vast": {"poll": "4m"},
    "demand": {"poll": "4m"},
    "timeouts": {"heartbeat": "12m", "stopped": "4h"},
    "parameters": FAST_WARM_UP,
}
BIDS = {"planner": {"bids": True}, "demand": {"max_wait": "12h", "poll": "4m"}}


@asynccontextmanager
async def start_queue_fleet(proof_count=10, **options):
    """The planner stops its instances once the queue is empty."""
    offers = make_offers(3, min_bid=0.12, storage_cost=0.02, inet_down_cost=0.01)
    async with simulate_fleet(arrivals=NO_ARRIVALS, offers=offers, **OPTIONS | options) as sim:
        sim.world.queue.add_proofs(proof_count)
        await sim.run_until(lambda: sim.running, timeout_s=DAY)
        yield sim


async def stop_instance(sim):
    instance = sim.world.instances[sim.running[0].provider_instance_id]
    sim.controller.commands.change_settings({"pilot": "operator", "target_proofs_hr": 0})
    sim.controller.commands.retire_instance(instance.id, keep_disk=True, force=True)
    await sim.run_for(MINUTE)
    return instance


def get_phases(sim):
    return [instance.phase for instance in sim.world.instances.values()]


def get_due_times(sim):
    return [job.start_time for job in sim.emulator.schedule.jobs.values()]


async def test_instance_that_planner_stopped_ends_after_manager_dies():
    async with start_queue_fleet() as sim:
        await sim.run_until(lambda: get_phases(sim) == [Phase.STOPPED])
        await sim.crash_manager()
        await sim.run_for(4 * HOUR)
        assert get_phases(sim) == [Phase.STOPPED]
        await sim.run_for(4 * HOUR)

        assert not sim.world.instances
        assert [call.endpoint for call in sim.emulator.calls if call.endpoint in ("schedule", "manage")] == [
            "schedule",
            "manage",
        ]


async def test_stopped_bid_that_never_wins_again_ends_after_manager_dies():
    async with start_queue_fleet(300, **BIDS) as sim:
        instance = await stop_instance(sim)
        sim.world.change_bid(instance.id, 0.01)
        await sim.crash_manager()
        assert instance.id in sim.world.instances
        await sim.run_for(8 * HOUR)

        assert instance.id not in sim.world.instances


@pytest.mark.parametrize("fault", [None, "schedule_refused", "outage"])
async def test_outbid_instance_ends_after_manager_dies(fault):
    async with start_queue_fleet(300, **BIDS) as sim:
        if fault:
            getattr(sim.emulator.faults, fault).fire_always("schedule")
        launch_id, instance_id = sim.running[0].launch_id, sim.running[0].provider_instance_id
        sim.world.change_bid(instance_id, 0.01)
        await sim.run_until(lambda: InstanceState.OUTBID in sim.get_instance(launch_id).entered_at)
        await sim.run_for(5 * MINUTE)
        await sim.crash_manager()
        assert (instance_id in sim.world.instances) is (fault is None)
        await sim.run_for(6 * HOUR)

        assert instance_id not in sim.world.instances


async def test_refusal_destroys_instead_and_planner_plans_no_more_stops():
    async with start_queue_fleet() as sim:
        sim.emulator.faults.schedule_refused.fire_always()
        await sim.run_until(lambda: not sim.world.instances)
        assert "refused to schedule" in next(iter(sim.snapshot.destroyed.values())).kill_reason
        await sim.restart_manager()
        sim.world.queue.add_proofs(10)
        await sim.run_until(lambda: sim.running, timeout_s=DAY)
        await sim.run_until(lambda: not sim.world.instances, timeout_s=DAY)

        assert (sim.emulator.counts["schedule"], sim.emulator.counts["manage"]) == (1, 0)


@pytest.mark.parametrize(
    "response",
    [
        make_response(404, success=False, error="not_found"),
        make_response(400, msg="invalid api_endpoint"),
        make_response(403),
        make_response(422),
        make_response(success=False),
        httpx2.Response(200, html="<html></html>"),
    ],
)
async def test_response_without_acceptance_is_a_refusal(response):
    with pytest.raises(ScheduleRefusedError):
        await Stub(response).call("save_scheduled_job", 7, ScheduledJob(action="start", due_at=DAY))


@pytest.mark.parametrize(
    ("actor", "is_opted_in", "expected_phases"),
    [(Actor.OPERATOR, False, [Phase.STOPPED]), (Actor.AGENT, True, [Phase.STOPPED]), (Actor.AGENT, False, [])],
)
async def test_refused_stop_keeps_disk_only_for_operator(actor, is_opted_in, expected_phases):
    async with start_running_fleet(
        1, planner={"stop_without_schedule": is_opted_in}, arrivals=NO_ARRIVALS, **OPTIONS
    ) as sim:
        sim.emulator.faults.schedule_refused.fire_always()
        sim.controller.commands.retire_instance(sim.running[0].launch_id, keep_disk=True, actor=actor)
        sim.controller.commands.change_settings({"pilot": "operator"})
        await sim.run_for(10 * MINUTE)

        assert get_phases(sim) == expected_phases


@pytest.mark.parametrize(
    ("fault", "failure_count", "expected_phases"),
    [
        ("outage", 3, [Phase.STOPPED]),
        ("throttled", 2, [Phase.STOPPED]),
        ("reply_dropped", 1, [Phase.STOPPED]),
        ("outage", 8, []),
    ],
)
async def test_transient_failure_is_retried_and_is_no_refusal(fault, failure_count, expected_phases):
    async with start_queue_fleet() as sim:
        getattr(sim.emulator.faults, fault).fire_times(failure_count, "schedule")
        await sim.run_until(lambda: sim.emulator.counts["schedule"])
        await sim.run_for(5 * MINUTE)

        assert get_phases(sim) == expected_phases
        assert len(get_due_times(sim)) == len(expected_phases)
        assert not sim.get_events("schedule_refused")


@pytest.mark.parametrize("command", ["start_instance", "retire_instance"])
@pytest.mark.parametrize("is_job_id_known", [True, False])
async def test_job_is_removed_after_start_or_destroy(command, is_job_id_known):
    async with start_running_fleet(1, **OPTIONS) as sim:
        instance = await stop_instance(sim)
        assert len(get_due_times(sim)) == 1
        if not is_job_id_known:
            record = sim.get_instance(instance.id)
            sim.controller.state.commit(
                replace(record, scheduled_job=replace(record.scheduled_job, provider_job_id=None))
            )
        getattr(sim.controller.commands, command)(instance.id)
        await sim.run_for(15 * MINUTE)

        assert not get_due_times(sim)


async def test_job_moves_when_keep_limit_grows():
    async with start_running_fleet(1, **OPTIONS) as sim:
        await stop_instance(sim)
        (due_at,) = get_due_times(sim)
        timeouts = sim.settings.timeouts.model_copy(update={"stopped": 7 * HOUR})
        sim.settings = sim.settings.model_copy(update={"timeouts": timeouts})
        await sim.restart_manager()
        await sim.run_for(6 * HOUR)

        assert (get_due_times(sim), get_phases(sim)) == ([due_at + 3 * HOUR], [Phase.STOPPED])


@pytest.mark.parametrize("has_other_job", [False, True])
async def test_instance_that_was_stopped_without_record_of_a_job_gets_one(has_other_job):
    async with start_running_fleet(1, **OPTIONS) as sim:
        instance = await stop_instance(sim)
        due_times = get_due_times(sim)
        await sim.crash_manager()
        sim.store.save_changes([replace(sim.get_instance(instance.id), scheduled_job=None, retired_by=None)])
        sim.emulator.schedule.jobs.clear()
        if has_other_job:  # which vast.ai reports with a 422
            job = ScheduledJob(action="start", due_at=sim.clock.now() + HOUR)
            await sim.clock.run_until_complete(sim.create_client().save_scheduled_job(instance.id, job))
        sim.start()
        await sim.run_for(MINUTE)

        assert get_due_times(sim) == due_times
