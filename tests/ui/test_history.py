import pytest

from tests.support.simulation import simulate_fleet
from vastfleet.common.units import HOUR
from vastfleet.sim.world import create_steady_arrivals
from vastfleet.store.database import IN_MEMORY, Database
from vastfleet.store.repositories.history import RETENTION, HistoryRepository, Sample


async def test_history_survives_a_restart_and_shows_the_outage_as_a_gap():
    async with simulate_fleet(arrivals=create_steady_arrivals(60), options={"record_history": True}) as sim:
        await sim.run_for(3 * HOUR + 1)
        spend_rate = sim.snapshot.budget.spend_rate
        await sim.restart_manager(downtime_s=HOUR)
        await sim.run_for(HOUR)
        samples = HistoryRepository(sim.store.database).get_mean_samples(0, 300)
    before, during, after = samples[35], samples[40], samples[-1]
    assert before.demand == pytest.approx(60, abs=13)
    assert before.spend_rate == pytest.approx(spend_rate, rel=0.01)
    assert before.capacity > 0
    assert during == Sample(during.at)
    assert after.spend_rate > 0


def test_samples_are_averaged_per_interval_and_deleted_after_retention():
    history = HistoryRepository(Database(IN_MEMORY))
    for at, spend_rate in [(0, 1.0), (300, 3.0), (600, 8.0)]:
        history.add_sample(Sample(at, spend_rate=spend_rate))
    assert history.get_mean_samples(0, 600) == [Sample(0, spend_rate=2.0), Sample(600, spend_rate=8.0)]
    history.add_sample(Sample(int(RETENTION) + 600, spend_rate=1.0))
    assert history.get_mean_samples(0, 600)[0].at == 600
