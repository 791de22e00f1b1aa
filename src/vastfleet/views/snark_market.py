"""The view of the Snark market."""

from vastfleet.domain.snark_market import MarketPhase
from vastfleet.views.base import ResponseModel
lazy from vastfleet.control.tasks.snark_market import SnarkMarketTask  # `vastfleet costs` needs only the view


class SnarkMarketView(ResponseModel):
    enabled: bool
    phase: MarketPhase | None  # None without `hold_while_profitable`
    reason: str  # why the fleet is not selling
    error: str | None  # the figures are then those of the last successful reading
    fil_usd: float | None
    # In the last 24 hours:
    paid_proofs: int
    challenge_proofs: int
    revenue_fil: float
    revenue: float
    cost: float
    profit: float
    # FIL per PoRep:
    price_fil: float | None
    ask_fil: float
    break_even_ask_fil: float | None


def build_snark_market_view(task: SnarkMarketTask | None, fil_usd: float | None) -> SnarkMarketView | None:
    if task is None or (figures := task.figures) is None:
        return None
    profit, state = figures.day_profit, task.market_state
    return SnarkMarketView(
        enabled=figures.reading.is_enabled,
        phase=state.phase if state else None,
        reason=state.reason if state else "",
        error=task.error,
        fil_usd=fil_usd,
        paid_proofs=profit.earnings.paid_count,
        challenge_proofs=profit.earnings.challenge_count,
        revenue_fil=profit.earnings.revenue_fil,
        revenue=round(profit.revenue, 2),
        cost=round(profit.cost, 2),
        profit=round(profit.dollars, 2),
        price_fil=figures.price,
        ask_fil=figures.reading.ask,
        break_even_ask_fil=figures.break_even_ask,
    )
