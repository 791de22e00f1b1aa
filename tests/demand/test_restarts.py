"""The demand history across restarts, clock jumps, counter faults and store failures."""

from dataclasses import replace

import pytest

from tests.support.simulation import simulate_fleet
from vastfleet.common.units import DAY, HOUR, MINUTE
from vastfleet.domain.demand import MAX_HISTORY_GAP_S, Demand, DemandReading, discard_baseline
from vastfleet.sim.world import create_binned_arrivals
from vastfleet.store.engines import StoreUnavailableError


def simulate_busy_hour():
    return simulate_fleet(arrivals=create_binned_arrivals([60], HOUR), demand={"max_wait": "30m"})


@pytest.mark.parametrize("has_counter", [True, False])
async def test_crashes_change_neither_arrivals_nor_backlog(has_counter):
    async def run_fleet(*, crash):
        sim = simulate_busy_hour()
        read_demand = sim.queue.read_demand

        async def read_without_counter():
            return replace(await read_demand(), completed_total=None, oldest_wait_s=None)

        if not has_counter:
            sim.queue.read_demand = read_without_counter
        async with sim:
            for _ in range(3):
                await sim.run_for(19 * MINUTE)
                if crash:
                    await sim.restart_manager()
            await sim.run_for(2 * MINUTE)
            return sim.snapshot.demand

    expected, actual = await run_fleet(crash=False), await run_fleet(crash=True)
    assert sum(actual.arrivals) == pytest.approx(sum(expected.arrivals), abs=1.5)  # a heartbeat may be pending
    assert actual.arrivals == pytest.approx(expected.arrivals, abs=2)
    assert actual.backlog[0].since == pytest.approx(expected.backlog[0].since, abs=5 * MINUTE)


@pytest.mark.parametrize(("downtime_s", "url"), [(4 * HOUR, None), (0, "https://other.example.com")])
async def test_stale_history_or_that_of_another_source_is_discarded(downtime_s, url):
    async with simulate_busy_hour() as sim:
        await sim.run_for(20 * MINUTE)
        assert sum(sim.snapshot.demand.arrivals) > 10
        demand_settings = sim.settings.demand.model_copy(update={"url": url or sim.settings.demand.url})
        sim.settings = sim.settings.model_copy(update={"demand": demand_settings})
        await sim.restart_manager(downtime_s)
        await sim.run_for(1)
        assert sim.snapshot.demand.arrivals == (0,)


@pytest.mark.parametrize(
    ("jump_s", "expected"), [(-DAY, (7, 9)), (20 * MINUTE, (7, 9, 0, 0, 0, 0)), (MAX_HISTORY_GAP_S + 1, ())]
)
def test_clock_jump_adds_no_arrivals_and_ages_no_backlog(jump_s, expected):
    demand = Demand(read_at=2 * DAY, arrivals=(7, 9), queued_since=DAY)
    assert discard_baseline(demand, 2 * DAY + jump_s) == Demand(arrivals=expected)


async def test_demand_stays_known_while_checkpoints_fail(monkeypatch):
    def raise_disk_full(*_args, **_kwargs):
        raise StoreUnavailableError("disk full")

    monkeypatch.setattr("vastfleet.control.tasks.demand_poll.save_checkpoint", raise_disk_full)
    async with simulate_busy_hour() as sim:
        await sim.run_for(10 * MINUTE + 1)
        assert sim.snapshot.demand.read_at == pytest.approx(sim.snapshot.now - 1, abs=0.01)


@pytest.mark.parametrize("restart", [False, True])
async def test_counter_jump_rents_nothing(restart):
    async def read_demand():
        return DemandReading(queued=5, completed_total=total)

    sim, total = simulate_fleet(demand={"max_wait": "2h"}), 61_200
    sim.queue.read_demand = read_demand
    async with sim:
        await sim.run_for(MINUTE)
        total = 110_002
        if restart:
            await sim.restart_manager()
        await sim.run_for(11 * MINUTE)
        assert sum(sim.snapshot.demand.arrivals) == 0
        assert len(sim.world.all_instances) == 1
