"""A simulated fleet that sells proofs on a model of the Snark market."""

from contextlib import asynccontextmanager
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import pytest

from tests.planner.snapshots import build_snapshot
from tests.support.simulation import FAST_WARM_UP, MODERATE_POLLS, RATE, make_offers, simulate_fleet
from vastfleet.cli.render import print_status
from vastfleet.common.units import HOUR, MINUTE
from vastfleet.domain.demand import DemandReading, DemandUnknownError
from vastfleet.domain.snark_market import CLOSED_ASK, JOB_TIME_LIMIT, Ask, Earnings, MarketReading, MarketState
from vastfleet.policy.consequences import preview_shutdown
from vastfleet.policy.snark_market import MarketFigures, compute_profit, decide_selling
from vastfleet.sim.world import NO_ARRIVALS
from vastfleet.ui.components.snark_market import render_snark_market

FIL_USD = 2.5
HIGH_PRICE, LOW_PRICE = 0.01, 0.002  # an instance breaks even at about 0.005
MAX_ASK_COUNT, MAX_JOB_COUNT = 8, 20


class FakeMarket:
    """Curio renews its asks at the current `ask`, and a buyer matches each one that is not above `price`."""

    def __init__(self, sim, price):
        self.price, self.ask, self.asks, self.has_buyers, self.is_rpc_down = price, 0.0, {}, True, False
        self.is_enabled, self.job_prices, self.earnings_by_hour = True, [], {}
        self._sim, self._ids, self._paid_count = sim, count(), 0

    @property
    def open_job_count(self):
        return len(self.job_prices) - self._sim.world.queue.completed_total

    def _advance_market(self):
        world, hour = self._sim.world, int(self._sim.clock.now() // HOUR)
        world.advance_to(self._sim.clock.now())
        prices, self._paid_count = (
            self.job_prices[self._paid_count : world.queue.completed_total],
            world.queue.completed_total,
        )
        earlier = self.earnings_by_hour.get(hour, Earnings())
        self.earnings_by_hour[hour] = Earnings(earlier.revenue_fil + sum(prices), earlier.paid_count + len(prices))
        for ask_id in [key for key, ask in self.asks.items() if ask <= self.price and self.has_buyers]:
            del self.asks[ask_id]
            self.job_prices.append(self.price)
            world.queue.add_proofs(1)
        while len(self.asks) < min(MAX_ASK_COUNT, MAX_JOB_COUNT - self.open_job_count):
            self.asks[next(self._ids)] = self.ask

    async def read_demand(self):
        """As in node mode, the market's jobs are not demand."""
        if self.ask:
            self._advance_market()
        return DemandReading(queued=0, completed_total=0, keep_warm=True)

    async def read_market(self, _):
        earnings = dict(self.earnings_by_hour)
        return MarketReading(
            is_enabled=self.is_enabled, ask=self.ask, open_job_count=self.open_job_count, earnings_by_hour=earnings
        )

    async def fetch_price(self):
        return self.price

    async def set_ask(self, price):
        self.ask = price

    async def list_asks(self):
        if self.is_rpc_down:
            raise DemandUnknownError("snark_market.curio_url did not respond")
        return [Ask(*item) for item in self.asks.items()]

    async def withdraw_ask(self, ask_id):
        del self.asks[ask_id]


@asynccontextmanager
async def start_fleet(price, *, hold_while_profitable=True):
    url = "http://127.0.0.1:1"  # FakeMarket replaces the adapter, so no request is sent
    sim = simulate_fleet(
        arrivals=NO_ARRIVALS,
        offers=make_offers(3),
        parameters=replace(FAST_WARM_UP, warm_up_s=20 * MINUTE),
        demand={"source": "curio", "url": "", "target_proofs_hr": RATE - 5, "poll": "2m"},
        snark_market={
            "fil_usd": FIL_USD,
            "hold_while_profitable": hold_while_profitable,
            "curio_url": url,
            "price_url": url,
        },
        **MODERATE_POLLS,
    )
    sim.demand = sim.optional_adapters["snark_market"] = market = FakeMarket(sim, price)
    async with sim:
        yield sim, market


def list_phases(sim):
    return [event.data["phase"] for event in sorted(sim.get_events("snark_market"), key=lambda event: event.at)]


async def test_status_api_and_panel_show_profit_and_nothing_is_changed_without_opt_in(capsys):
    async with start_fleet(HIGH_PRICE, hold_while_profitable=False) as (sim, market):
        market.ask = 0.003
        await sim.run_for(3 * HOUR)
        async with sim.create_operator_client() as api:
            dashboard = (await api.get("/api/dashboard")).json()
            costs = (await api.get("/api/costs")).json()
        view = dashboard["snark_market"]

        assert (market.ask, view["phase"]) == (0.003, None)
        assert view["revenue"] == pytest.approx(sim.world.queue.completed_total * HIGH_PRICE * FIL_USD, rel=0.05)
        assert view["profit"] == pytest.approx(view["revenue"] - sim.world.account.total, abs=0.1)
        assert view["break_even_ask_fil"] == pytest.approx(sim.running[0].dph / RATE / FIL_USD, rel=0.05)
        assert costs["snark_market"] == view
        print_status(dashboard)
        assert f"Snark market: ${view['profit']:.2f} profit in 24h" in capsys.readouterr().out
        panel = render_snark_market(SimpleNamespace(controller=sim.controller, snapshot=sim.snapshot))
        assert f"{view['break_even_ask_fil']:.4f} FIL" in str(panel)


@pytest.mark.parametrize("change", [{"price": LOW_PRICE}, {"is_enabled": False}], ids=str)
async def test_fleet_sells_once_capacity_runs_and_winds_down_without_missing_job(change):
    async with start_fleet(HIGH_PRICE) as (sim, market):
        await sim.run_for(15 * MINUTE)
        assert (len(sim.world.instances), market.ask, market.job_prices) == (1, CLOSED_ASK, [])
        await sim.run_for(HOUR)
        assert market.ask == pytest.approx(sim.running[0].dph / RATE / FIL_USD, rel=0.1)

        vars(market).update(change)
        await sim.run_until(lambda: not sim.running, step_s=5 * MINUTE)
        market.price = HIGH_PRICE  # an ask that was left open would match
        await sim.restart_manager(downtime_s=10 * MINUTE)
        await sim.run_for(HOUR)

        assert (list_phases(sim), sim.running) == (["selling", "winding_down", "closed"], [])
        assert sim.world.queue.completed_total == len(market.job_prices) > 30
        assert max(sim.world.queue.waits) < JOB_TIME_LIMIT


async def test_capacity_is_held_while_open_asks_are_unknown():
    async with start_fleet(HIGH_PRICE) as (sim, market):
        await sim.run_for(HOUR)
        market.price, market.is_rpc_down = LOW_PRICE, True
        await sim.run_for(3 * HOUR)

        assert (list_phases(sim)[-1], len(sim.running)) == ("winding_down", 1)
        assert "curio_url did not respond" in sim.alerts["snark_market_unknown"].message


async def test_shutdown_warns_of_open_jobs_and_closes_asks_at_once():
    async with start_fleet(HIGH_PRICE) as (sim, market):
        await sim.run_until(lambda: 0 < market.ask < CLOSED_ASK, step_s=30)
        await sim.run_for(2.5 * MINUTE)
        assert "Snark market" in preview_shutdown(sim.snapshot).text

        sim.controller.commands.shut_down_fleet()
        await sim.run_for(1)

        assert (market.ask, market.asks) == (CLOSED_ASK, {})
        assert sim.controller.snark_market.figures.reading.ask == CLOSED_ASK


async def test_replaced_ask_is_reported_and_alerted_on_after_opting_out():
    async with start_fleet(LOW_PRICE) as (sim, market):
        market.ask = 0.007
        await sim.run_for(10 * MINUTE)
        (event,) = sim.get_events("snark_market_ask")
        assert ("0.0070 FIL" in event.message, sim.alerts) == (True, {})

        section = sim.settings.snark_market.model_copy(update={"hold_while_profitable": False})
        sim.settings = sim.settings.model_copy(update={"snark_market": section})
        await sim.restart_manager()
        await sim.run_for(10 * MINUTE)

        assert "0.0070 FIL" in sim.alerts["snark_market_closed"].message


def test_selling_ends_without_revenue_even_if_other_proofs_bear_the_cost():
    reading = MarketReading(is_enabled=True, ask=0.005, open_job_count=0, earnings_by_hour={})
    profit = compute_profit(reading, {0: (1.5, 1)}, FIL_USD, since=0)
    figures = MarketFigures(
        reading=reading, has_node=True, price=HIGH_PRICE, break_even_ask=0.005, day_profit=profit, recent_profit=profit
    )

    assert not decide_selling(MarketState(is_selling=True), figures, build_snapshot()).is_selling


async def test_high_price_without_buyers_ends_selling():
    async with start_fleet(HIGH_PRICE) as (sim, market):
        market.has_buyers = False
        await sim.run_for(5 * HOUR)

        assert (list_phases(sim)[-1], sim.running) == ("closed", [])
        assert sim.controller.snark_market.market_state.reason.startswith("it lost $1.")


async def test_nothing_is_rented_for_market_that_does_not_pay():
    async with start_fleet(LOW_PRICE) as (sim, market):
        market.ask = CLOSED_ASK
        await sim.run_for(HOUR)

        assert (sim.world.account.total, market.job_prices) == (0, [])
