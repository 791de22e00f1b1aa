"""Concurrent worker steps share transactions, and each is stored before its response."""

import asyncio
from contextlib import asynccontextmanager

from tests.support.simulation import RATE, simulate_fleet
from vastfleet.control.tasks.group_commit import MIN_WAKE_INTERVAL_S
from vastfleet.domain.instance import InstanceState
from vastfleet.sim.chaos.fakes import CrashingStore

INSTANCE_COUNT = 4
STEPS = {
    "/register": InstanceState.REGISTERED,
    "/param-done": InstanceState.PARAMS_DONE,
    "/bench-done": InstanceState.BENCH_DONE,
    "/running": InstanceState.RUNNING,
}


@asynccontextmanager
async def start_loading_fleet():
    async with simulate_fleet(target=INSTANCE_COUNT * RATE - 25, store=CrashingStore()) as sim:
        sim.workers.send_reports = lambda _: None
        await sim.run_until(lambda: len(sim.world.instances) == INSTANCE_COUNT, step_s=5)
        yield sim, list(sim.snapshot.instances)


async def send_step(sim, launch_id, path, rate=RATE):
    async with sim.create_worker_client(launch_id) as http:
        return await http.post(path, json={"uuid": launch_id, "rate": rate})


async def test_concurrent_steps_are_stored_in_one_transaction_before_their_responses():
    async with start_loading_fleet() as (sim, launch_ids):
        transactions, save_changes = [], sim.store.save_changes
        sim.store.save_changes = lambda changes: (transactions.append(changes), save_changes(changes))

        async def read_state_after_step(launch_id, path):
            (await send_step(sim, launch_id, path)).raise_for_status()
            return sim.store.find_instance(launch_id).state

        for path, state in STEPS.items():
            states = await asyncio.gather(*(read_state_after_step(launch_id, path) for launch_id in launch_ids))
            assert states == [state] * INSTANCE_COUNT

        assert len(transactions) == len(STEPS)
        assert sim.store.get_runtime_settings().last_runner_id == INSTANCE_COUNT


async def test_step_wakes_tasks_at_once_and_later_steps_within_the_interval():
    async with start_loading_fleet() as (sim, (first_id, second_id, *_)):
        loop, started_at = sim.controller.loop, sim.clock.now()
        await send_step(sim, first_id, "/register")
        await sim.run_for(0.1)
        first_pass_at = loop.last_pass_at
        await send_step(sim, second_id, "/register")
        await sim.run_for(MIN_WAKE_INTERVAL_S)

        assert (first_pass_at, loop.last_pass_at) == (started_at, started_at + MIN_WAKE_INTERVAL_S)


async def test_failed_benchmark_does_not_wait_for_the_interval():
    async with start_loading_fleet() as (sim, (launch_id, *_)):
        for path in ("/register", "/param-done", "/bench-done"):
            await send_step(sim, launch_id, path, rate=0.001)
            await sim.run_for(0.1)

        assert sim.get_instance(launch_id).destroyed_at is not None


async def test_steps_during_a_database_outage_are_stored_after_it():
    async with start_loading_fleet() as (sim, launch_ids):
        sim.store.start_outage(can_read=True)
        responses = await asyncio.gather(*(send_step(sim, launch_id, "/register") for launch_id in launch_ids))
        sim.store.end_outage()
        await sim.run_for(30)

        assert {response.status_code for response in responses} == {200}
        assert {sim.store.find_instance(launch_id).state for launch_id in launch_ids} == {InstanceState.REGISTERED}


async def test_former_leader_acknowledges_no_step_of_a_group():
    async with start_loading_fleet() as (sim, launch_ids):
        sim.store.database.lost_reason = "another replica is the leader"

        responses = await asyncio.gather(*(send_step(sim, launch_id, "/register") for launch_id in launch_ids))

        assert {response.status_code for response in responses} == {503}
