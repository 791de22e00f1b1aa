"""The operator's own hosts in the simulator: only the overflow is rented, and nothing removes a host."""

from contextlib import asynccontextmanager

import pytest

from tests.support.simulation import SimulatedFleet, make_offers
from vastfleet.common.units import HOUR, MINUTE
from vastfleet.sim.owned_workers import connect_owned_hosts
from vastfleet.sim.simulation import build_simulated_settings
from vastfleet.sim.world import FAULT_FREE, NO_ARRIVALS, World, create_steady_arrivals
from vastfleet.views.costs import build_cost_report

OWNED_RATE = 40
RENTED_RATE = 32  # two instances cover 60 proofs/h


@asynccontextmanager
async def start_fleet(demand_rate, source="fixed", *, dph=0.0, snap_rate=0, **sections):
    world = World(
        make_offers(),
        parameters=FAULT_FREE,
        arrivals=create_steady_arrivals(demand_rate),
        snap_arrivals=create_steady_arrivals(snap_rate) if snap_rate else NO_ARRIVALS,
        owned_rates=[OWNED_RATE],
    )
    for offer in world.offers.values():
        world.override_machine(offer.machine_id, rate=RENTED_RATE)
    demand = {"source": source, "poll": "2m", "target_proofs_hr": demand_rate if source == "fixed" else 0}
    settings = build_simulated_settings(demand=demand, vast={"poll": "5m"}, timeouts={"heartbeat": "6m"}, **sections)
    async with SimulatedFleet(world, settings) as sim:
        with connect_owned_hosts(sim, dph):
            yield sim


def count_rented_proofs(sim):
    return sum(instance.completed for instance in sim.world.all_instances.values())


@pytest.mark.parametrize("source", ["fixed", "http"])
async def test_demand_below_owned_rate_rents_nothing_even_across_restart(source):
    async with start_fleet(30, source) as sim:
        await sim.run_for(5 * HOUR)
        await sim.restart_manager(downtime_s=20 * MINUTE)
        await sim.run_for(3 * HOUR)
        assert not sim.world.all_instances
        assert sim.world.queue.compute_score(HOUR).on_time > 0.97
        assert not sim.get_events("alert")


async def test_fixed_target_rents_only_overflow():
    async with start_fleet(100) as sim:
        await sim.run_for(3 * HOUR)
        assert len(sim.world.all_instances) == len(sim.running) == 2
        assert (sim.controller.loop.plan.target_rate, sim.snapshot.capacity) == (100, pytest.approx(104, abs=2))


async def test_queue_demand_rents_only_overflow():
    async with start_fleet(100, "http") as sim:
        await sim.run_for(8 * HOUR)
        (host,) = sim.world.owned_hosts
        rented_count, owned_count = count_rented_proofs(sim), host.completed
        await sim.run_for(10 * HOUR)
        assert (count_rented_proofs(sim) - rented_count) / 10 == pytest.approx(60, abs=10)
        assert (host.completed - owned_count) / 10 == pytest.approx(OWNED_RATE, abs=2)
        assert max(sim.world.queue.waits) < sim.settings.demand.max_wait


@pytest.mark.parametrize("source", ["fixed", "http"])
async def test_unresponsive_host_is_replaced_until_it_returns(source):
    async with start_fleet(25, source) as sim:
        await sim.run_for(HOUR)
        (host,) = sim.world.owned_hosts
        host.stop()
        await sim.run_until(lambda: sim.running, timeout_s=5 * HOUR)
        assert "gpu1 is unresponsive" in sim.alerts["host_lost:gpu1"].message

        await sim.restart_manager()
        assert sim.snapshot.owned_capacities == []
        host.start()
        await sim.run_for(5 * MINUTE)
        assert sim.running  # the host is still warming up
        await sim.run_until(lambda: not sim.running, timeout_s=6 * HOUR)
        assert "host_lost:gpu1" not in sim.alerts
        assert max(sim.world.queue.waits) < sim.settings.demand.max_wait


async def test_host_that_delivers_nothing_is_replaced_until_it_delivers():
    async with start_fleet(25) as sim:
        (host,) = sim.world.owned_hosts
        host.rate = 1e-3
        await sim.run_until(lambda: sim.running)
        assert "delivered none" in sim.alerts["host_lost:gpu1"].message

        host.stop()
        host.rate = OWNED_RATE
        host.start()
        await sim.run_until(lambda: not sim.world.instances)
        assert "host_lost:gpu1" not in sim.alerts


async def test_host_alone_alternates_between_proof_kinds():
    async with start_fleet(12, "http", snap_rate=4) as sim:
        await sim.run_for(12 * HOUR)
        assert not sim.world.all_instances
        for queue in (sim.world.queue, sim.world.snap_queue):
            assert queue.oldest_wait_s < 3 * HOUR
            assert max(queue.waits) < 3 * HOUR


async def test_host_is_in_costs_but_outside_spend_limits_and_survives_shutdown():
    limits = {"max_spend_per_hour": 2, "max_spend_per_day": 30, "max_instances": 1}
    async with start_fleet(65, dph=50, limits=limits) as sim:
        await sim.run_for(HOUR)
        await sim.restart_manager()
        await sim.run_for(HOUR)
        assert len(sim.running) == len(sim.world.all_instances) == 1
        assert sim.snapshot.budget.spent_day < 2
        for grouping in ("instance", "machine"):
            row = build_cost_report(sim.store, grouping).rows[0]
            assert (row.key, row.dollars) == ("host gpu1", pytest.approx(100, rel=0.1))
            assert row.proofs == pytest.approx(2 * OWNED_RATE, rel=0.15)

        async with sim.create_operator_client() as client:
            (await client.post("/api/shutdown", json={})).raise_for_status()
        await sim.run_until(sim.controller.is_shut_down)
        (host,) = sim.world.owned_hosts
        proof_count = host.completed
        await sim.run_for(HOUR)
        assert sim.snapshot.capacity == OWNED_RATE
        assert host.completed - proof_count == pytest.approx(OWNED_RATE, abs=1)
