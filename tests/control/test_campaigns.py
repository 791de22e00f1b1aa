"""Campaigns, through the operator API and the CLI of a simulated fleet."""

import asyncio
import json
import math
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from typer.testing import CliRunner

from tests.support.simulation import RATE, SLOW_POLLS, make_offers, simulate_fleet
from vastfleet.cli.client import ApiClient
from vastfleet.cli.main import app
from vastfleet.common.units import HOUR, MINUTE
from vastfleet.demand.combined import CombinedSource
from vastfleet.domain.campaign import Campaign, schedule_demand
from vastfleet.domain.demand import Batch, Demand, DemandReading
from vastfleet.domain.owned_host import HostState, OwnedHost
from vastfleet.sim.world import NO_ARRIVALS, create_binned_arrivals

MAX_WAIT = 4 * HOUR
CAMPAIGN = Campaign(
    proof_count=100,
    started_at=0,
    deadline=100 * HOUR,
    budget=10,
    expected_cost=5,
    updated_at=0,
    last_completed_count=0,
    initial_rental_cost=0,
)


@asynccontextmanager
async def start_fleet(arrivals=NO_ARRIVALS, **options):
    sim = simulate_fleet(arrivals=arrivals, offers=make_offers(inet_down=4000), **SLOW_POLLS, **options)
    async with sim, sim.create_operator_client() as api:
        await sim.run_for(10)
        yield sim, api


async def start_campaign(api, proof_count, deadline, **fields):
    response = await api.post("/api/campaign", json={"proofs": proof_count, "by": deadline, **fields})
    assert response.status_code == 200, response.text
    return response.json()


async def get_campaign(sim):
    async with sim.create_operator_client() as api:
        return (await api.get("/api/campaign")).json()


def list_due_hours(batches):
    return [(batch.proofs, round(batch.get_due_at(MAX_WAIT) / HOUR, 2)) for batch in batches]


@pytest.mark.parametrize(
    ("backlog", "expected"),
    [
        pytest.param([(100, 0, math.inf)], [(100, 98)], id="all ready"),
        pytest.param([(50, 0, math.inf)], [(50, 49)], id="half ready"),
        pytest.param([(10, 50, math.inf)], [(10, 54)], id="ready behind the pace"),
        pytest.param([(10, 99, math.inf)], [(10, 99.25)], id="ready just before the deadline"),
        pytest.param([(130, 0, math.inf)], [(100, 98), (30, 4)], id="beyond the count"),
        pytest.param([(1, 0, 0.5), (99, 1, math.inf)], [(1, 0.5), (99, 98)], id="hard deadline"),
        pytest.param([(60, 0, math.inf), (1, 1, 9), (39, 2, math.inf)], [(60, 9), (1, 9), (39, 98)], id="queued ahead"),
    ],
)
def test_campaign_sets_the_deadlines_of_the_backlog(backlog, expected):
    demand = Demand(backlog=tuple(Batch(count, since * HOUR, deadline * HOUR) for count, since, deadline in backlog))
    assert list_due_hours(schedule_demand(demand, CAMPAIGN, MAX_WAIT).backlog) == expected


async def test_prove_timeout_binds_only_the_calls_that_the_relay_holds():
    class StubSource:
        def __init__(self, *backlog):
            self.reading = DemandReading(queued=sum(batch.proofs for batch in backlog), backlog=backlog)

        async def read_demand(self):
            return self.reading

    curio, relay = StubSource(Batch(90, 0), Batch(10, 60, 200 * HOUR)), StubSource(Batch(10, 120, 6 * HOUR))
    reading = await CombinedSource(curio, relay).read_demand()
    demand = schedule_demand(Demand(reading=reading, backlog=reading.backlog), CAMPAIGN, MAX_WAIT)
    assert list_due_hours(demand.backlog) == [(90, 98), (10, 6)]


async def test_ready_proofs_are_spread_to_the_deadline_at_the_quoted_cost_across_a_restart():
    async with start_fleet() as (sim, api):
        started = await start_campaign(api, 2000, "20h")
        await sim.run_for(20 * MINUTE)
        assert not sim.world.instances  # nothing is ready
        sim.world.queue.add_proofs(2000)
        await sim.run_for(9.5 * HOUR)
        campaign = (await api.get("/api/dashboard")).json()["campaign"]
        assert len(sim.running) == 4  # three and one for failed launches; max_wait alone would need over 12
        assert campaign["completed"] == pytest.approx(sim.world.queue.completed_total, abs=30)
        assert campaign["forecast_cost"] == pytest.approx(started["expected_cost"], rel=0.2)
        assert not sim.alerts
        forecast_finish = campaign["forecast_finish"]
        await sim.restart_manager(downtime_s=28 * MINUTE)
        await sim.run_until(lambda: not sim.snapshot.campaign, 11 * HOUR, step_s=10 * MINUTE)
        campaign = await get_campaign(sim)
        assert (campaign["state"], sim.world.queue.completed_total) == ("done", 2000)
        assert 3 * MAX_WAIT < max(sim.world.queue.waits) < 19.66 * HOUR
        assert campaign["ended_at"] == pytest.approx(forecast_finish, abs=HOUR)
        assert campaign["spent"] == pytest.approx(sim.world.account.total, rel=0.03)
        assert campaign["spent"] == pytest.approx(started["expected_cost"], rel=0.2)
        assert [event.data["state"] for event in sim.get_events("campaign")] == ["active", "done"]


async def test_last_of_the_trickling_proofs_finishes_by_the_deadline():
    async with start_fleet(create_binned_arrivals([60] * 6, bin_s=HOUR)) as (sim, api):
        await start_campaign(api, 360, "6h30m")
        await sim.run_for(6.5 * HOUR)
        assert (sim.world.queue.completed_total, (await get_campaign(sim))["state"]) == (360, "done")


async def test_work_beyond_the_count_is_due_within_max_wait_and_is_not_charged_to_the_campaign():
    async with start_fleet(planner={"bids": False}) as (sim, api):  # no bid is outbid here, so bids would run ahead
        await start_campaign(api, 2000, "40h")
        sim.world.queue.add_proofs(2400)
        await sim.run_for(MAX_WAIT + 10 * MINUTE)
        completed_count, campaign = sim.world.queue.completed_total, await get_campaign(sim)
        assert 400 <= completed_count < 800
        assert campaign["completed"] == pytest.approx(completed_count - 400, abs=30)
        assert campaign["spent"] < sim.world.account.total / 2


@pytest.mark.parametrize("method", ["POST", "DELETE"])
async def test_budget_warns_ahead_and_bounds_the_spend_until_the_operator_continues(method):
    async with start_fleet() as (sim, api):
        for offer in sim.world.offers.values():
            sim.world.override_machine(offer.machine_id, rate=0.6 * RATE)
        budget = (await api.get("/api/quote", params={"proofs": 400, "by": "8h"})).json()["expected_cost"]
        await start_campaign(api, 400, "8h", budget=budget)
        sim.world.queue.add_proofs(400)
        await sim.run_for(2 * HOUR)
        assert (list(sim.alerts), (await get_campaign(sim))["state"]) == (["campaign_budget"], "active")
        await sim.run_for(5 * HOUR)
        await sim.restart_manager()
        await sim.run_for(3 * HOUR)

        assert 0.85 * budget < sim.world.account.total <= budget
        assert ((await get_campaign(sim))["state"], sim.world.instances) == ("budget_reached", {})
        alert = sim.alerts["campaign_unfinished"]
        assert (alert.severity, "`vastfleet campaign cancel`" in alert.message) == ("critical", True)

        async with sim.create_operator_client() as api:
            (await api.request(method, "/api/campaign", json={"proofs": 150, "by": "4h"})).raise_for_status()
        await sim.run_for(10 * MINUTE)
        assert sim.world.instances


async def test_budget_still_bounds_the_spend_after_the_deadline():
    async with start_fleet() as (sim, api):
        budget = (await start_campaign(api, 400, "4h", budget=9))["budget"]
        await sim.run_for(3.9 * HOUR)
        for offer in sim.world.offers.values():
            sim.world.override_machine(offer.machine_id, rate=0.6 * RATE)
        sim.world.queue.add_proofs(400)
        await sim.run_for(4 * HOUR)

        assert [event.data["state"] for event in sim.get_events("campaign")] == ["active", "overdue", "budget_reached"]
        assert sim.world.account.total <= budget


async def test_campaign_without_its_proofs_ends_overdue_and_rents_nothing():
    async with start_fleet() as (sim, api):
        assert (await start_campaign(api, 50, "2h"))["forecast_finish"] is None
        await sim.run_for(2.25 * HOUR)
        assert ((await get_campaign(sim))["state"], sim.world.account.total) == ("overdue", 0)
        assert "0 of 50 proofs" in sim.alerts["campaign_unfinished"].message


@pytest.mark.parametrize(
    ("options", "fields", "message"),
    [
        ({"limits": {"max_instances": 1}}, {}, "not feasible: about 4"),
        ({"limits": {"max_spend_per_hour": 0.5}}, {}, "limits.max_spend_per_hour binds"),
        ({}, {"budget": 1}, "the budget of $1.00 is below the expected"),
        ({}, {"by": "40d"}, "a campaign may last 31d"),
        ({}, {"by": "soon"}, "by: 'soon' is not a deadline"),
        ({"target": 0}, {}, 'demand.source = "fixed"'),
    ],
)
async def test_refusal_names_its_cause_and_stores_nothing(options, fields, message):
    async with start_fleet(**options) as (sim, api):
        response = await api.post("/api/campaign", json={"proofs": 1000, "by": "12h", **fields})
        assert message in response.json()["error"]
        assert ((await api.get("/api/campaign")).status_code, sim.get_events("campaign")) == (404, [])


async def test_only_one_of_two_concurrent_starts_succeeds():
    async with start_fleet() as (_, api):
        responses = await asyncio.gather(*(api.post("/api/campaign", json={"proofs": 9, "by": "9h"}) for _ in range(2)))
        assert sorted(response.status_code for response in responses) == [200, 409]


async def test_quote_uses_owned_hosts_first_at_their_stated_cost():
    async with start_fleet() as (sim, api):
        overflow = (await api.get("/api/quote?proofs=528&by=10h")).json()
        host = OwnedHost(id="host-1", name="rack", machine_id=-1, dph=0.2, state_since=0, bench_rate=100)
        sim.controller.state.commit(replace(host, state=HostState.READY))
        small, large = [(await api.get(f"/api/quote?proofs={count}&by=10h")).json() for count in (500, 1500)]
        assert (small["owned_proofs"], small["peak_instances"], small["expected_cost"]) == (500, 0, 1.0)
        assert (large["feasible"], large["owned_proofs"], large["peak_instances"]) == (True, 972, 3)
        assert large["expected_cost"] == pytest.approx(overflow["expected_cost"] + 972 * 0.002, abs=0.02)


async def test_cli_commits_the_budget_that_it_showed(tmp_path, monkeypatch):
    (tmp_path / "vastfleet.toml").write_text('[demand]\nsource = "relay"\n[limits]\nmax_spend_per_hour = 5')
    monkeypatch.chdir(tmp_path)
    loop = asyncio.get_running_loop()

    async def run_cli(*arguments):
        return await asyncio.to_thread(CliRunner().invoke, app, arguments, catch_exceptions=False)

    async with start_fleet() as (sim, api):

        def send_request(_, method, path, body=None):
            response = asyncio.run_coroutine_threadsafe(api.request(method, path, json=body), loop).result()
            if "preview" in path:  # the market changes during the confirmation
                sim.controller.state.update_account(offers=sim.snapshot.account.offers[::3])
            return response.raise_for_status().json()

        monkeypatch.setattr(ApiClient, "send_request", send_request)
        # As in the demo, the manager's clock differs from the command's.
        quote = json.loads((await run_cli("quote", "--proofs", "1000", "--by", "noon", "--json")).stdout)
        assert quote == (await api.get("/api/quote?proofs=1000&by=noon")).json()
        result = await run_cli("campaign", "start", "--proofs", "1000", "--by", "noon", "--json")
        campaign = json.loads(result.stdout)
        assert f"Budget: ${quote['cost_high']:.2f}." in result.stderr
        assert (campaign["budget"], campaign["deadline"]) == (quote["cost_high"], quote["deadline"])
        assert campaign["expected_cost"] > quote["expected_cost"]
        assert "Campaign (active): 0 of 1,000 proofs" in (await run_cli("status")).stdout
        costs = json.loads((await run_cli("costs", "--since", "today", "--json")).stdout)
        assert costs["since"] == datetime.fromtimestamp(sim.clock.now(), UTC).date().isoformat()
        await run_cli("campaign", "cancel")
        assert "Campaign (cancelled)" in (await run_cli("campaign", "show")).stdout
