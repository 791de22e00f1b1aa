"""A simulated fleet serves PoRep and Snap with one kind on each instance."""

from unittest.mock import Mock

import pytest

from tests.support.simulation import RATE, SLOW_POLLS, simulate_fleet, start_running_fleet
from vastfleet.common.units import HOUR, MINUTE
from vastfleet.sim.world import NO_ARRIVALS, create_binned_arrivals, create_steady_arrivals, split_arrivals
from vastfleet.store.database import IN_MEMORY
from vastfleet.store.engines import StoreUnavailableError
from vastfleet.store.store import Store

MAX_WAIT = 4 * HOUR
ONE_INSTANCE = {"limits": {"max_instances": 1}}


def count_changes(sim):
    return sum("is changing to" in event.message for event in sim.get_events("proof_kind"))


def get_longest_wait(queue):
    return max([*queue.waits, queue.oldest_wait_s])


@pytest.mark.parametrize("options", [{}, ONE_INSTANCE, {"target": 35}], ids=["queue", "max_instances", "fixed target"])
async def test_lone_snap_among_poreps_is_on_time(options):
    async with simulate_fleet(arrivals=create_steady_arrivals(30), **SLOW_POLLS, **options) as sim:
        await sim.run_for(2 * HOUR)
        sim.world.snap_queue.add_proofs(1)
        await sim.run_for(7 * HOUR)

        assert sim.world.snap_queue.compute_score(MAX_WAIT).on_time == 1
        assert get_longest_wait(sim.world.queue) <= MAX_WAIT
        assert count_changes(sim) <= 2
        assert {instance.proof_kind for instance in sim.running} == {"porep"}
        assert not any(machine.failures for machine in sim.snapshot.machines.values())


async def test_paused_fleet_serves_both_kinds():
    async with start_running_fleet(1, **SLOW_POLLS) as sim:
        sim.controller.commands.pause_launches()
        sim.world.snap_queue.add_proofs(1)
        await sim.run_for(MAX_WAIT)

        assert sim.world.snap_queue.completed_total == 1


async def test_snap_only_demand_launches_for_snap_and_measures_no_machine():
    snaps = create_binned_arrivals([60])
    async with simulate_fleet(arrivals=NO_ARRIVALS, snap_arrivals=snaps, **SLOW_POLLS, **ONE_INSTANCE) as sim:
        await sim.run_until(lambda: any(each.delivered_rate for each in sim.running), step_s=10 * MINUTE)
        delivered_rate = max(each.delivered_rate or 0 for each in sim.running)
        async with sim.create_operator_client() as client:
            views = (await client.get("/api/dashboard")).json()["instances"]
        await sim.run_until(lambda: sim.world.snap_queue.completed_total == 60, MAX_WAIT, 10 * MINUTE)

        assert delivered_rate == pytest.approx(RATE, rel=0.1)
        assert {view["proof_kind"] for view in views} == {"snap"}
        assert sim.world.snap_queue.compute_score(MAX_WAIT).on_time == 1
        assert count_changes(sim) == 0
        assert not any(machine.measurements for machine in sim.snapshot.machines.values())


@pytest.mark.parametrize(("rate", "options"), [(20, ONE_INSTANCE), (100, {})], ids=["one instance", "several"])
async def test_even_mix_is_on_time_with_few_changes(rate, options):
    poreps, snaps = split_arrivals(create_steady_arrivals(rate), 0.5)
    async with simulate_fleet(arrivals=poreps, snap_arrivals=snaps, **SLOW_POLLS, **options) as sim:
        await sim.run_for(12 * HOUR)

        assert max(map(get_longest_wait, (sim.world.queue, sim.world.snap_queue))) <= MAX_WAIT
        assert count_changes(sim) <= 6


async def test_change_ends_only_when_heartbeat_names_assigned_kind():
    async with start_running_fleet(1, **SLOW_POLLS) as sim:
        sim.world.snap_queue.add_proofs(200)
        await sim.run_until(lambda: sim.running[0].is_changing_kind, step_s=MINUTE)
        launch_id, states = sim.running[0].launch_id, []
        async with sim.create_worker_client(launch_id) as client:
            for kind in (None, "porep", "invalid", "snap"):
                body = {"uuid": launch_id, "busy": False, "completed": 0, "proof_kind": kind}
                assert (await client.post("/heartbeat", json=body)).json()["proof_kind"] == "snap"
                states.append(sim.get_instance(launch_id).is_changing_kind)

        assert states == [True, True, True, False]


async def test_orphan_keeps_kind_that_its_worker_reports():
    async with start_running_fleet(1, arrivals=NO_ARRIVALS, **SLOW_POLLS) as sim:
        sim.world.snap_queue.add_proofs(200)
        await sim.run_until(lambda: sim.world.snap_queue.completed_total, step_s=MINUTE)
        (instance,) = sim.running
        await sim.crash_manager()
        sim.store.close()
        sim.store = Store(IN_MEMORY)
        sim.start()
        await sim.run_for(20 * MINUTE)

        assert instance.proof_kind == sim.get_instance(instance.launch_id).proof_kind == "snap"


async def test_heartbeat_counts_when_end_of_change_cannot_be_stored(monkeypatch):
    async with start_running_fleet(1, **SLOW_POLLS) as sim:
        sim.world.snap_queue.add_proofs(200)
        await sim.run_until(lambda: sim.running[0].is_changing_kind, step_s=MINUTE)
        launch_id = sim.running[0].launch_id
        body = {"uuid": launch_id, "busy": False, "completed": 0, "proof_kind": "snap"}
        async with sim.create_worker_client(launch_id) as client:
            with monkeypatch.context() as patch:
                patch.setattr(sim.store, "save_changes", Mock(side_effect=StoreUnavailableError("the disk is full")))
                assert (await client.post("/heartbeat", json=body)).status_code == 200
            assert sim.get_instance(launch_id).last_contact_at == sim.clock.now()
            assert not sim.get_instance(launch_id).is_changing_kind
            assert sim.store.find_instance(launch_id).is_changing_kind

        await sim.run_until(lambda: not sim.controller.state.store_failure)
        assert not sim.store.find_instance(launch_id).is_changing_kind
