"""The real controller, in virtual time, with demand from a real database."""

from dataclasses import replace
from uuid import uuid4

import pytest

from tests.demand.fake_curio import POREP_64_GIB, get_epoch
from tests.support.fake_cuzk import make_prove_request
from tests.support.simulation import simulate_fleet
from vastfleet.common.units import HOUR, MINUTE
from vastfleet.demand.combined import CombinedSource
from vastfleet.domain.demand import Batch, DemandReading, DemandUnknownError
from vastfleet.domain.instance import RetireCause
from vastfleet.relay.server.calls import Call
from vastfleet.relay.server.demand_monitor import DemandMonitor
from vastfleet.relay.server.protobuf import parse_job
from vastfleet.relay.server.scheduler import ProofScheduler
from vastfleet.sim.world import create_steady_arrivals


class StubSource:
    def __init__(self, reading):
        self.reading = reading

    async def read_demand(self):
        if self.reading is None:
            raise DemandUnknownError("no response")
        return self.reading


class InProcessRelay:
    """The real relay's demand reading for its open calls, without its listeners."""

    def __init__(self, clock, call_count):
        self._clock, scheduler = clock, ProofScheduler(lambda: uuid4().hex)
        self._monitor = DemandMonitor(scheduler, [], layer_timeout=0)
        for sector in range(call_count):
            scheduler.open_call(call := Call(id=scheduler.generate_id(), opened_at=clock.now(), send_response=print))
            scheduler.enqueue_call(call, parse_job(make_prove_request(f"porep-1000-{sector}")), clock.now())

    async def read_demand(self):
        return self._monitor.build_reading(self._clock.now())


def create_fleet(cluster, poll="10m"):
    sim = simulate_fleet(arrivals=create_steady_arrivals(0), demand={"poll": poll})
    sim.demand = cluster.create_source(now=sim.clock.now)
    return sim


def get_flags(sim):
    return sim.snapshot.is_demand_active, sim.snapshot.has_queued_work, sim.snapshot.are_workers_dead


@pytest.mark.parametrize("mode", ["node", "relay"])
async def test_fleet_replaces_instances_when_all_workers_die_with_proofs_queued(cluster, mode):
    # In relay mode the owner is the local node, which is alive and appears to run every task.
    owner = cluster.add_machine(heartbeat_age=8 * MINUTE if mode == "node" else 0)
    for _ in range(59):
        cluster.add_porep(task_id_porep=cluster.add_task("PoRep", owner))
    sim = create_fleet(cluster)
    if mode == "relay":
        sim.demand = CombinedSource(sim.demand, InProcessRelay(sim.clock, call_count=10))
    async with sim:
        await sim.run_until(lambda: sim.running)
        assert get_flags(sim) == (False, True, False)
        dead = {instance.launch_id for instance in sim.snapshot.instances.values()}
        for instance_id in list(sim.world.instances):
            sim.world.crash_instance(instance_id)
        await sim.run_until(lambda: sim.snapshot.are_workers_dead)
        assert (sim.snapshot.demand.reading.queued, get_flags(sim)) == (59, (False, True, True))
        await sim.run_until(lambda: {instance.launch_id for instance in sim.running} - dead)
        assert {instance.retire_cause for instance in sim.snapshot.destroyed.values()} == {RetireCause.FAULT}
        await sim.run_until(lambda: get_flags(sim) == (False, True, False), timeout_s=MINUTE)


async def test_instance_is_launched_for_sectors_without_tasks(cluster):
    for _ in range(20):
        cluster.add_porep(seed_in=-3 * HOUR)
    async with create_fleet(cluster) as sim:
        await sim.run_until(lambda: sim.running)


async def test_instance_is_running_when_seed_of_urgent_deal_arrives(cluster):
    lead_time = 75 * MINUTE
    for _ in range(10):
        sector, deal_at = cluster.add_porep(seed_in=lead_time), get_epoch(lead_time + 90 * MINUTE)
        cluster.insert_row("sectors_sdr_initial_pieces", sector_number=sector, direct_start_epoch=deal_at)
    async with create_fleet(cluster, poll="5m") as sim:
        for _ in range(15):
            # The database's clock is not the simulation's, so the epochs are moved earlier instead.
            cluster.execute_sql("UPDATE sectors_sdr_pipeline SET seed_epoch = seed_epoch - 10")
            cluster.execute_sql("UPDATE sectors_sdr_initial_pieces SET direct_start_epoch = direct_start_epoch - 10")
            await sim.run_for(5 * MINUTE)
        assert sim.running


async def test_market_keeps_one_instance_regardless_of_queue_length(cluster):
    cluster.enable_market()
    cluster.add_machine(tasks="PSProve")
    for task in range(200):
        cluster.insert_row("proofshare_queue", compute_task_id=task)
    async with create_fleet(cluster) as sim:
        await sim.run_until(lambda: sim.running)
        await sim.run_for(45 * MINUTE)
        assert len(sim.running) == len(sim.world.instances) == 1


async def test_stuck_sectors_alert_and_launch_nothing(cluster):
    for task in range(59):
        cluster.add_porep(task_id_porep=task)
    async with create_fleet(cluster) as sim:
        await sim.run_for(10 * MINUTE)
        assert not sim.world.instances
        assert "sectors_stuck" in str(sim.alerts)


async def test_work_that_the_fleet_cannot_take_launches_nothing(cluster):
    cluster.enable_market()
    cluster.add_machine()
    external = cluster.add_machine(address="gpu:12300", layers="base,seal-gpu")
    for _ in range(20):
        cluster.add_porep(seed_in=-4 * HOUR, reg_seal_proof=POREP_64_GIB)
        cluster.add_porep(seed_in=-4 * HOUR, task_id_porep=cluster.add_task("PoRep", external))
    sim = create_fleet(cluster)
    sim.demand = CombinedSource(sim.demand, InProcessRelay(sim.clock, call_count=0))
    async with sim:
        await sim.run_for(10 * MINUTE)
        assert not sim.world.instances
        assert get_flags(sim) == (False, False, False)
        assert "sectors_unsupported" in str(sim.alerts)


async def test_unreadable_database_alerts_and_keeps_fleet_size(cluster):
    for _ in range(59):
        cluster.add_porep()
    async with create_fleet(cluster) as sim:
        await sim.run_until(lambda: sim.running)
        cluster.execute_sql("DROP SCHEMA curio CASCADE")
        await sim.run_for(11 * MINUTE)
        instances = set(sim.snapshot.instances)
        await sim.run_for(60 * MINUTE)
        assert set(sim.snapshot.instances) == instances
        assert "demand_unknown" in str(sim.alerts)


async def test_combined_source_counts_only_leased_proofs_as_running():
    curio = DemandReading(queued=49, running=10, completed_total=7, backlog=(Batch(59, 100),), keep_warm=True)
    relay = DemandReading(queued=6, running=4, completed_total=99, backlog=(Batch(10, 200, 900),), bottleneck="uplink")
    assert await CombinedSource(StubSource(curio), StubSource(relay)).read_demand() == DemandReading(
        queued=55,
        running=4,
        completed_total=7,
        backlog=(Batch(10, 100, 900), Batch(49, 100)),
        curio_backlog=curio.backlog,
        keep_warm=True,
        bottleneck="uplink",
    )


@pytest.mark.parametrize(("stuck", "backlog"), [(4, (Batch(1, 100), Batch(2, 200, 900))), (9, ())])
async def test_combined_source_excludes_calls_that_relay_cannot_lease(stuck, backlog):
    curio = DemandReading(queued=2, running=5, stuck=1, backlog=(Batch(5, 100), Batch(2, 200, 900)))
    reading = await CombinedSource(StubSource(curio), StubSource(DemandReading(queued=0, stuck=stuck))).read_demand()
    assert (reading.queued, reading.stuck, reading.backlog) == (max(0, 7 - stuck), 1 + stuck, backlog)


async def test_combined_source_counts_calls_missing_from_database():
    relay = DemandReading(queued=2, running=1, oldest_wait_s=5, backlog=(Batch(3, 200),))
    relay = replace(relay, porep_backlog=(Batch(2, 200),), snap_backlog=(Batch(1, 200),))
    assert await CombinedSource(StubSource(DemandReading(queued=0)), StubSource(relay)).read_demand() == relay


@pytest.mark.parametrize("readings", [(None, DemandReading(queued=1)), (DemandReading(queued=1), None)])
async def test_combined_demand_is_unknown_if_either_source_fails(readings):
    with pytest.raises(DemandUnknownError):
        await CombinedSource(*map(StubSource, readings)).read_demand()
