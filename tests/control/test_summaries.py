"""The daily summary's figures, against the simulated world's own."""

import re

import pytest

from tests.support.simulation import FAST_WARM_UP, SLOW_POLLS, make_offers, simulate_fleet
from vastfleet.common.units import DAY, HOUR
from vastfleet.domain.ledger import LedgerEntry
from vastfleet.sim.world.arrivals import create_binned_arrivals
from vastfleet.store.schema import LEDGER_AMOUNTS


async def fire_summary(sim):
    triggers = sim.controller.triggers
    triggers.add_trigger(triggers.prepare_trigger("in 1m"))
    await sim.run_for(61)
    return sim.get_events("trigger_fired")[-1].message


def find_number(pattern, text):
    return float(re.search(pattern, text)[1])


async def test_summary_agrees_with_the_world_when_a_burst_finishes_late():
    sections = {**SLOW_POLLS, "demand": {"poll": "2m", "max_wait": "2h"}, "limits": {"max_instances": 1}}
    arrivals = create_binned_arrivals([120, *[0] * 200])
    async with simulate_fleet(arrivals=arrivals, offers=make_offers(2), parameters=FAST_WARM_UP, **sections) as sim:
        await sim.run_for(2.5 * HOUR)
        assert "unfinished and overdue" in await fire_summary(sim)
        await sim.run_for(1.5 * HOUR)
        await sim.restart_manager()
        summary, score = await fire_summary(sim), sim.world.queue.compute_score(2 * HOUR)
        assert score.finished == 120
        assert 0.3 < score.on_time < 0.8
        assert find_number(r"On time: ([\d.]+)%\n", summary) == pytest.approx(100 * score.on_time, abs=3)
        spent = find_number(r"Spend: \$([\d.]+),", summary)
        assert spent == pytest.approx(1e6 - sim.world.account.credit, rel=0.05)
        assert find_number(r"Proofs: 120, at \$([\d.]+) each", summary) == pytest.approx(spent / 120, rel=0.01)


async def test_summary_compares_spend_with_the_day_before_and_counts_lost_instances():
    async with simulate_fleet(target=35, parameters=FAST_WARM_UP, **SLOW_POLLS) as sim:
        await sim.run_until(lambda: sim.running)
        lost = sim.running[0]
        async with sim.create_worker_client(lost.launch_id) as worker:
            await worker.post("/failed", json={"uuid": lost.launch_id, "reason": "visit example.com"})
        await sim.run_for(HOUR)
        for age_s, dollars in ((3 * HOUR, 3000), (DAY + 3 * HOUR, 2000), (2 * DAY + 3 * HOUR, 500)):
            amounts = dict.fromkeys(LEDGER_AMOUNTS, 0) | {"proving": dollars}
            hour = int((sim.clock.now() - age_s) // HOUR)
            sim.store.save_changes([LedgerEntry(hour=hour, launch_id="old", machine_id=1, **amounts)])
        summary = await fire_summary(sim)
        assert re.search(r"Spend: \$3,00\d\.\d\d, against \$2,000\.00 the day before \(\+50%\)", summary)
        assert "On time: not measured with a fixed target\nInstances lost: 1, and 0 failed launches\n" in summary
        assert summary.endswith("Open alerts: 0\nOpen proposals: 0")
