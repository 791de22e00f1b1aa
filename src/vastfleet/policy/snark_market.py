"""Computes the Snark market's profit, and decides whether the fleet sells on it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from vastfleet.common.units import HOUR, MINUTE, format_duration, format_fil
from vastfleet.domain.alerts import AlertCondition
from vastfleet.domain.budget import compute_committed_dph
from vastfleet.domain.events import Actor, Event
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.domain.snark_market import CLOSED_ASK, Ask, Earnings, MarketReading, MarketState, Profit

MIN_OPENING_MARGIN = 1.2  # of the price over the break-even ask, which must also repay the wind-down
MAX_UNPROFITABLE_S = 30 * MINUTE  # the ask prevents a sale at a loss, so a short dip costs only idle time
REOPEN_DELAY = 6 * HOUR
STARTUP_ALLOWANCE = HOUR  # not part of the window in which the realized profit is judged
REALIZED_WINDOW = 3 * HOUR
SETTLE_TIME = 5 * MINUTE  # Curio records a match up to 2 minutes late
MIN_CAPACITY_FRACTION = 0.75  # of the target; Curio holds 30 minutes of it in jobs, which are due in 45
ASK_TOLERANCE = 0.05


@dataclass(frozen=True, slots=True, kw_only=True)
class MarketFigures:
    reading: MarketReading
    has_node: bool  # a Curio node would send the market's jobs to this fleet
    price: float | None  # the provider's share; None if it cannot be read
    break_even_ask: float | None  # None if there is no instance or offer, or no proof is paid
    day_profit: Profit
    recent_profit: Profit  # in REALIZED_WINDOW


def compute_profit(
    reading: MarketReading, costs_by_hour: Mapping[int, tuple[float, float]], fil_usd: float, since: float
) -> Profit:
    """`costs_by_hour` has the fleet's dollars and proofs. The market's share of the cost is its share of the proofs."""
    rows = [each for hour, each in reading.earnings_by_hour.items() if hour >= since // HOUR]
    earnings = Earnings(*map(sum, zip(*rows, strict=True)))
    costs = [each for hour, each in costs_by_hour.items() if hour >= since // HOUR]
    dollars, proof_count = math.fsum(each[0] for each in costs), sum(each[1] for each in costs)
    market_count = earnings.paid_count + earnings.challenge_count
    fraction = min(1.0, market_count / proof_count) if proof_count else float(reading.is_enabled)
    return Profit(earnings, earnings.revenue_fil * fil_usd, dollars * fraction)


def compute_working_cost(snapshot: FleetSnapshot) -> float | None:
    """Return the dollars per proof of the working instances and owned hosts, at full utilization."""
    dph = sum(compute_committed_dph(each, snapshot.settings.workload) for each in snapshot.working_instances)
    dph += sum(host.dph for host in snapshot.owned_hosts.values() if host.is_working)
    return dph / snapshot.capacity if snapshot.capacity else None


def compute_break_even_ask(cost_per_proof: float | None, earnings: Earnings, fil_usd: float) -> float | None:
    proof_count = earnings.paid_count + earnings.challenge_count
    paid_fraction = earnings.paid_count / proof_count if proof_count else 1.0
    return cost_per_proof / paid_fraction / fil_usd if cost_per_proof is not None and paid_fraction else None


def decide_selling(state: MarketState, figures: MarketFigures, snapshot: FleetSnapshot) -> MarketState:
    now, price, break_even_ask = snapshot.now, figures.price, figures.break_even_ask
    if price is not None and break_even_ask is not None and price >= break_even_ask:
        state = replace(state, profitable_at=now)
    if reason := _find_blocking_reason(figures, snapshot):
        return replace(state, is_selling=False, changed_at=0.0, reason=reason)  # REOPEN_DELAY does not apply
    reason = (_find_closing_reason if state.is_selling else _find_waiting_reason)(state, figures, now)
    changed_at = state.changed_at if state.is_selling == (not reason) else now
    return replace(state, is_selling=not reason, changed_at=changed_at, reason=reason or "")


def _find_blocking_reason(figures: MarketFigures, snapshot: FleetSnapshot) -> str | None:
    if not figures.reading.is_enabled:
        return "the market is not enabled in Curio"
    return "the fleet is shutting down" if snapshot.runtime_settings.is_shutting_down else None


def _find_closing_reason(state: MarketState, figures: MarketFigures, now: float) -> str | None:
    """An unknown price closes nothing (rule 4), but the realized profit does not depend on it."""
    # Without jobs the profit can be 0, since other proofs then bear the whole cost.
    if now - state.changed_at >= STARTUP_ALLOWANCE + REALIZED_WINDOW and (profit := figures.recent_profit.dollars) <= 0:
        outcome = f"lost ${-profit:,.2f}" if profit else "earned nothing"
        return f"it {outcome} in {format_duration(REALIZED_WINDOW)}"
    is_known = figures.price is not None and figures.break_even_ask is not None
    if is_known and now - state.profitable_at >= MAX_UNPROFITABLE_S:
        return "the price is below the break-even ask"
    return None


def _find_waiting_reason(state: MarketState, figures: MarketFigures, now: float) -> str | None:
    if 0 <= now - state.changed_at < REOPEN_DELAY:
        return state.reason
    if not figures.has_node:
        return "no live Curio node of this fleet has EnableProofShare"
    if figures.price is None or figures.break_even_ask is None:
        return f"the {'price' if figures.price is None else 'break-even ask'} is unknown"
    if figures.price < MIN_OPENING_MARGIN * figures.break_even_ask:
        return f"the price is not {MIN_OPENING_MARGIN - 1:.0%} above the break-even ask"
    return None


def can_take_jobs(snapshot: FleetSnapshot) -> bool:
    """Their capacity must be working, since a launch takes as long as their time limit."""
    min_capacity = MIN_CAPACITY_FRACTION * snapshot.settings.demand.target_proofs_hr
    return (
        snapshot.capacity > 0 and snapshot.capacity >= min_capacity and not snapshot.runtime_settings.is_shutting_down
    )


def select_ask(state: MarketState, figures: MarketFigures, snapshot: FleetSnapshot) -> float:
    current = figures.reading.ask
    if not (state.is_selling and can_take_jobs(snapshot)):
        return CLOSED_ASK
    if figures.break_even_ask is None or math.isclose(figures.break_even_ask, current, rel_tol=ASK_TOLERANCE):
        return current
    return figures.break_even_ask


def select_stale_asks(asks: Sequence[Ask], current_ask: float) -> list[Ask]:
    """An open ask keeps its price, so those from the other side of CLOSED_ASK are withdrawn, and Curio renews them."""
    return [ask for ask in asks if (ask.price >= CLOSED_ASK) != (current_ask >= CLOSED_ASK)]


def decide_holding(state: MarketState, reading: MarketReading, asks: Sequence[Ask] | None, now: float) -> MarketState:
    """`asks` is None if they are unknown, which changes nothing (rule 4)."""
    can_match = state.is_capacity_held if asks is None else any(ask.price < CLOSED_ASK for ask in asks)
    if state.is_selling or reading.open_job_count or can_match or (reading.is_enabled and reading.ask < CLOSED_ASK):
        state = replace(state, exposed_at=now)
    return replace(state, is_capacity_held=abs(now - state.exposed_at) < SETTLE_TIME)


def is_operator_ask(ask: float, state: MarketState) -> bool:
    """Curio stores `written_ask` rounded to a nanoFIL."""
    return ask < CLOSED_ASK and (state.written_ask is None or not math.isclose(ask, state.written_ask, abs_tol=1e-9))


def build_ask_event(operator_ask: float, now: float) -> Event:
    message = f"snark_market.hold_while_profitable replaced Curio's ask of {format_fil(operator_ask)}. "
    message += "If you turn that setting off, set the ask again in Curio."
    data = {"ask_fil": operator_ask, "is_untrusted": False}
    return Event(at=now, kind="snark_market_ask", actor=Actor.MAINTENANCE, message=message, data=data)


def check_closed_ask(reading: MarketReading, operator_ask: float | None) -> Iterator[AlertCondition]:
    """For a fleet without `hold_while_profitable`, which holds capacity whenever the market is enabled."""
    if reading.is_enabled and reading.ask >= CLOSED_ASK:
        previous = "" if operator_ask is None else f" (yours was {format_fil(operator_ask)})"
        message = f"Curio's ask is {format_fil(reading.ask)}, which no buyer matches, and the fleet pays for capacity "
        message += f"while the Snark market is enabled. In Curio, set the ask{previous} or disable the market."
        yield AlertCondition("snark_market_closed", "warning", message)


def build_phase_event(state: MarketState, now: float) -> Event:
    message = {
        "selling": "The Snark market pays, so the fleet holds capacity for it.",
        "winding_down": f"The fleet takes no more Snark market jobs: {state.reason}.",
        "closed": "No Snark market job is open or can arrive, so the fleet holds no capacity for it.",
    }[state.phase]
    data = {"phase": state.phase, "is_untrusted": False}
    return Event(at=now, kind="snark_market", actor=Actor.MAINTENANCE, message=message, data=data)
