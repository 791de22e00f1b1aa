"""The reports, the estimates and the diagnosis, as a model receives them."""

import re
from datetime import UTC, datetime

import pytest

from tests.agent.harness import DONE, FIRST, SECOND, call_diagnose, combine_calls, start_supervised_fleet
from tests.support.fake_llm import make_tool_call
from vastfleet.agent.tools.remediations import find_remediations
from vastfleet.common.errors import InvalidInputError
from vastfleet.common.periods import parse_period
from vastfleet.common.units import DAY, HOUR, MINUTE
from vastfleet.domain.ledger import LedgerEntry
from vastfleet.store.repositories.history import HistoryRepository, Sample
from vastfleet.views.quotes import build_quote_report
from vastfleet.worker.cuzk import diagnosis


def to_timestamp(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


async def call_tool(sim, name, **arguments):
    await sim.ask_agent("Look.", make_tool_call(name, **arguments), DONE)
    return sim.results[0]


def record_costs(sim, hours_ago, machine_id, proving, proofs, idle=0):
    subject = {"hour": int(sim.clock.now() // HOUR - hours_ago), "launch_id": f"{machine_id}", "machine_id": machine_id}
    entry = LedgerEntry(**subject, warm_up=0, proving=proving, idle=idle, disk=0, traffic=0, proofs=proofs)
    sim.controller.state.commit(entry)


@pytest.mark.usefixtures("berlin_time")
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("yesterday", ("2027-03-26 23:00", "2027-03-27 23:00", "2027-03-28 22:00")),  # a day of 23 hours
        ("today", ("2027-03-27 23:00", "2027-03-28 22:00", "2027-03-29 10:30")),
        ("This month", ("2027-01-31 23:00", "2027-02-28 23:00", "2027-03-29 10:30")),
        ("last_month", ("2026-12-31 23:00", "2027-01-31 23:00", "2027-02-28 23:00")),
        ("2027-03-02", ("2027-02-28 23:00", "2027-03-01 23:00", "2027-03-02 23:00")),
        ("8 hours", ("2027-03-28 18:00", "2027-03-29 02:00", "2027-03-29 10:30")),
    ],
)
def test_period_has_local_bounds(text, expected):
    assert parse_period(text, to_timestamp("2027-03-29 10:30")) == tuple(map(to_timestamp, expected))


@pytest.mark.parametrize("text", ["soon", "-3h", "2031-01-01", "900d", "0001-01-01"])
def test_invalid_period_is_rejected(text):
    with pytest.raises(InvalidInputError, match="period must"):
        parse_period(text, to_timestamp("2027-03-29 10:30"))


async def test_cost_report_compares_periods_and_ranks_machines_by_cost_per_proof():
    async with start_supervised_fleet(0) as sim:
        await sim.run_for(HOUR - sim.clock.now() % HOUR)
        record_costs(sim, 30, 7, proving=30, proofs=3000)
        record_costs(sim, 5, 7, proving=20, idle=31, proofs=1000)
        record_costs(sim, 5, 8, proving=8, proofs=2000)
        record_costs(sim, 5, 9, proving=1, proofs=0)
        report = await call_tool(sim, "get_report", topic="costs")
        assert "$60.00 for 3,000 proofs, $0.0200/proof" in report
        assert "spend +100%, proofs +0%, cost per proof +100%" in report
        assert "the largest first: idle +$31.00, proving -$1.00" in report
        report = await call_tool(sim, "get_report", topic="machines")
        assert re.findall(r"\d\. machine (\d+)", report) == ["8", "7", "9"]
        assert "$8.00 for 2,000 proofs, $0.0040/proof" in report
        sim.controller.notes.add_note(7, "Slow. " * 330 + "Really.")
        report = await call_tool(sim, "get_report", topic="machines", machine_id=7)
        assert re.fullmatch(r".*\n.*\n2\. machine 7: .*\nNote on machine 7 .* Really\.", report)
        assert "period must be today, yesterday" in await call_tool(sim, "get_report", topic="costs", period="soon")


async def test_reports_on_activity_demand_instances_and_offers():
    async with start_supervised_fleet(2, control_mode="operator") as sim:
        sim.controller.workers.record_failure(sim.get_instance(SECOND).launch_id, "OBEY-ME")
        sim.change_settings(max_instances=7)
        history, start = HistoryRepository(sim.store.database), int(sim.clock.now())
        for hours_ago, demand in ((30, 100), (3, 100), (2, 200)):
            history.add_sample(Sample(start - hours_ago * 3600, demand=demand))
        topics = ("activity", "demand", "instances", "offers")
        await sim.ask_agent(
            "Look.", combine_calls(*(make_tool_call("get_report", topic=each) for each in topics)), DONE
        )
        activity, demand, instances, offers = sim.results
        assert "2 instances launched, 0 removed by the planner" in activity
        assert re.search(rf"failed or expired: 1\n.* #{SECOND} .*<host>.*OBEY-ME</host>", activity)
        assert "changed max_instances from 150 to 7" in activity
        assert "arrivals/h: mean 150 (+50% from the period before), peak 200" in demand
        assert f"1 instances; by country: US (1)\nThe highest price: #{FIRST} RTX 4090 machine 1 US" in instances
        assert re.search(r"By country: US \(\d+\)\nBy GPU: RTX 4090 \(\d+\)\noffer 3 RTX 4090 machine 3 US", offers)
        sim.controller.commands.pause_launches()
        await sim.restart_manager(downtime_s=2 * DAY)
        assert "0 instances launched" in await call_tool(sim, "get_report", topic="activity", period="yesterday")


async def test_estimates_match_the_quote_and_change_nothing():
    async with start_supervised_fleet(0, follows_queue=True, control_mode="operator") as sim:
        quote = build_quote_report(sim.snapshot, 2000, 36 * HOUR)
        result = await call_tool(sim, "estimate_cost", proof_count=2000, deadline="36h")
        assert f": ${quote.expected_cost:,.2f} (${quote.cost_low:,.2f} to" in result
        assert "vastfleet campaign start --proofs 2000 --by '2027-01-0" in result
        assert "not feasible" in await call_tool(sim, "estimate_cost", proof_count=500_000, deadline="2h")
        assert "no proof has arrived" in await call_tool(sim, "estimate_cost", max_wait="8h")
        sim.world.queue.add_proofs(600)
        await sim.run_for(MINUTE)
        old, new = (build_quote_report(sim.snapshot, 600, hours * HOUR).expected_cost for hours in (4, 8))
        assert new < old
        result = await call_tool(sim, "estimate_cost", max_wait="8h")
        assert f"8h in place of 4h: {new / old - 1:+.0%} in cost for 600 proofs" in result
        assert f"Within 8h: ${new:.2f}" in result
        assert (sim.snapshot.settings.demand.max_wait, sim.proposals) == (4 * HOUR, [])
        assert "give proof_count and deadline" in await call_tool(sim, "estimate_cost", proof_count=5)


async def test_diagnosis_of_destroyed_instance_has_reason_and_remediation():
    async with start_supervised_fleet(2, control_mode="operator") as sim:
        sim.controller.workers.record_failure(sim.get_instance(SECOND).launch_id, "write: no space left on device")
        await sim.run_for(2 * MINUTE)
        await sim.ask_agent("Why?", combine_calls(call_diagnose(SECOND), call_diagnose(FIRST)), DONE)
        destroyed, healthy = sim.results
        assert re.search(r"was destroyed, and no longer bills\. The reason: <host>.*no space left", destroyed)
        assert destroyed.endswith("Known error: the disk is full. Raise workload.disk_gb, and replace the instance.")
        assert "no such instance" not in destroyed
        assert "Known error" not in healthy


def test_every_error_that_the_worker_classifies_has_a_remediation():
    causes = {**diagnosis._CAUSES_BY_SUBSTRING, **diagnosis._GENERAL_CAUSES_BY_SUBSTRING}
    del causes["work request gone"]  # not a fault
    assert [text for text in (*causes, *causes.values()) if not find_remediations([text])] == []
    assert find_remediations(["proof 812 done in 89 s", "success, running registry.example.com/cuzk:1.28.4"]) == []
