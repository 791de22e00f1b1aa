"""Polls the Snark market's earnings. With `hold_while_profitable`, it also sets the ask and decides `keep_warm`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from vastfleet.common.units import HOUR, MINUTE
from vastfleet.control.state import FleetState
from vastfleet.domain.alerts import AlertCondition
from vastfleet.domain.demand import DemandReading, DemandSource, DemandUnknownError
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.domain.snark_market import EARNINGS_WINDOW, Ask, MarketReading, MarketState, SnarkMarket
from vastfleet.planner.offer_estimates import estimate_offers
from vastfleet.policy import snark_market as policy
from vastfleet.store.engines import StoreUnavailableError
from vastfleet.store.records.snark_market import MarketStateRecord
from vastfleet.store.repositories.checkpoints import load_checkpoint, save_checkpoint

POLL_INTERVAL = 2 * MINUTE
CHECKPOINT_ID = "snark_market"


class SnarkMarketTask:
    """It is also the fleet's DemandSource, which wraps `demand`."""

    def __init__(self, state: FleetState, market: SnarkMarket, demand: DemandSource) -> None:
        self._state = state
        self._market = market
        self._demand = demand
        self._settings = state.settings.snark_market
        self._has_node: bool | None = None  # None until the first demand poll ends
        self._wake_event = state.create_wake_event()
        self.figures: policy.MarketFigures | None = None  # of the last successful reading
        self.error: str | None = None  # of the latest poll
        record = load_checkpoint(state.store.database, CHECKPOINT_ID, MarketStateRecord)
        self._stored_operator_ask = record.operator_ask if record else None
        # None without the opt-in, and before the first decision
        self.market_state = record.to_domain() if record and self._settings.hold_while_profitable else None

    async def read_demand(self) -> DemandReading:
        try:
            reading = await self._demand.read_demand()
        finally:
            self._has_node = bool(self._has_node)
        self._has_node = reading.keep_warm
        if self.market_state:
            return replace(reading, keep_warm=self.market_state.is_capacity_held)
        if self._settings.hold_while_profitable and not (self.error or self._state.instances):
            return replace(reading, keep_warm=False)  # a launch can wait for the first poll
        return reading

    async def aclose(self) -> None:
        await self._demand.aclose()

    async def run_once(self) -> None:
        if self._has_node is None:  # a decision without it would withdraw asks, at one challenge proof each
            await self._state.clock.sleep(1)
            return
        errors: list[str] = []
        could_take_jobs = policy.can_take_jobs(self._state.take_snapshot())
        try:
            reading = await self._market.read_market(self._state.clock.now())
            self.figures = figures = self._compute_figures(reading, await self._fetch_price(reading, errors))
            if self._settings.hold_while_profitable:
                await self._control_market(figures, errors)
        except (DemandUnknownError, StoreUnavailableError) as error:
            errors.append(str(error))
        self.error = errors[-1] if errors else None
        await self._wait_for_next_poll(ends_on_capacity_loss=could_take_jobs and self.market_state is not None)

    async def _wait_for_next_poll(self, *, ends_on_capacity_loss: bool) -> None:
        """An ask that stays open after a shutdown or a loss of capacity takes jobs that are then missed."""
        state, started_at = self._state, self._state.clock.now()
        if not ends_on_capacity_loss:
            await state.clock.sleep(POLL_INTERVAL)
            return
        while policy.can_take_jobs(state.take_snapshot()):
            if not 0 <= (elapsed_s := state.clock.now() - started_at) < POLL_INTERVAL - 1:
                return
            await self._wake_event.wait(POLL_INTERVAL - elapsed_s)

    def get_alert_conditions(self, _: FleetSnapshot) -> Iterator[AlertCondition]:
        if self.error:
            message = f"The Snark market cannot be read or controlled ({self.error}). Capacity held for it is kept."
            yield AlertCondition("snark_market_unknown", "warning", message)
        if self.figures and not self._settings.hold_while_profitable:
            yield from policy.check_closed_ask(self.figures.reading, self._stored_operator_ask)

    async def _fetch_price(self, reading: MarketReading, errors: list[str]) -> float | None:
        try:
            return await self._market.fetch_price() if reading.is_enabled and self._settings.price_url else None
        except DemandUnknownError as error:
            errors.append(str(error))
            return None

    def _compute_figures(self, reading: MarketReading, price: float | None) -> policy.MarketFigures:
        snapshot, fil_usd = self._state.take_snapshot(), self._settings.fil_usd
        assert fil_usd is not None
        rows = self._state.store.ledger.get_costs("hour", snapshot.now - EARNINGS_WINDOW)
        costs = {int(row.key // HOUR): (row.dollars, row.proofs) for row in rows}
        day, recent = (
            policy.compute_profit(reading, costs, fil_usd, snapshot.now - window_s)
            for window_s in (EARNINGS_WINDOW, policy.REALIZED_WINDOW)
        )
        break_even_ask = policy.compute_break_even_ask(_estimate_cost_per_proof(snapshot), day.earnings, fil_usd)
        return policy.MarketFigures(
            reading=reading,
            has_node=bool(self._has_node),
            price=price,
            break_even_ask=break_even_ask,
            day_profit=day,
            recent_profit=recent,
        )

    async def _control_market(self, figures: policy.MarketFigures, errors: list[str]) -> None:
        snapshot, reading, asks = self._state.take_snapshot(), figures.reading, None
        previous = self.market_state or MarketState(is_capacity_held=reading.is_enabled)
        market_state = policy.decide_selling(previous, figures, snapshot)
        try:
            # The ask is set first, since Curio replaces a withdrawn ask at once.
            if (ask := policy.select_ask(market_state, figures, snapshot)) != reading.ask:
                market_state = await self._replace_ask(reading.ask, ask, market_state)
                self.figures = replace(figures, reading=replace(reading, ask=ask))
            asks = await self._withdraw_stale_asks(ask)
        except DemandUnknownError as error:
            errors.append(str(error))
        self.market_state = market_state = policy.decide_holding(market_state, reading, asks, snapshot.now)
        if market_state.phase != previous.phase:
            self._state.commit(policy.build_phase_event(market_state, snapshot.now))
        save_checkpoint(self._state.store.database, CHECKPOINT_ID, MarketStateRecord.from_domain(market_state))

    async def _replace_ask(self, old_ask: float, new_ask: float, market_state: MarketState) -> MarketState:
        await self._market.set_ask(new_ask)
        if policy.is_operator_ask(old_ask, market_state):
            self._state.commit(policy.build_ask_event(old_ask, self._state.clock.now()))
            market_state = replace(market_state, operator_ask=old_ask)
        return replace(market_state, written_ask=new_ask)

    async def _withdraw_stale_asks(self, price: float) -> Sequence[Ask]:
        """Return the asks that were open."""
        asks = await self._market.list_asks()
        for ask in policy.select_stale_asks(asks, price):
            await self._market.withdraw_ask(ask.id)
        return asks


def _estimate_cost_per_proof(snapshot: FleetSnapshot) -> float | None:
    """Of the working capacity, or else of the best offer."""
    if (cost := policy.compute_working_cost(snapshot)) is not None:
        return cost
    return next((each.cost_per_proof for each in estimate_offers(snapshot) if not each.exclusion_reason), None)
