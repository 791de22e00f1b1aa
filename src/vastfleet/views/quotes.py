"""The view of a quote, for the API and for `vastfleet quote`."""

from typing import Self

from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.planner.quotes import Quote, compute_quote
from vastfleet.views.base import ResponseModel

ALTERNATIVE_DURATION_FACTORS = (0.25, 0.5, 2, 4)


class QuoteView(ResponseModel):
    deadline: int
    duration_s: int
    feasible: bool
    achievable_proofs: int
    owned_proofs: int  # the part of `achievable_proofs` that the operator's own hosts compute
    expected_cost: float
    cost_low: float
    cost_high: float
    peak_instances: int
    peak_dph: float
    peak_uplink_mbps: float
    binding_limit: str | None
    cost_without_limit: float | None

    @classmethod
    def from_quote(cls, quote: Quote, deadline: float) -> Self:
        return cls(
            deadline=round(deadline),
            duration_s=round(quote.duration_s),
            feasible=quote.is_feasible,
            achievable_proofs=quote.achievable_proof_count,
            owned_proofs=quote.owned_proof_count,
            expected_cost=round(quote.expected_cost, 2),
            cost_low=round(quote.cost_low, 2),
            cost_high=round(quote.cost_high, 2),
            peak_instances=quote.peak_instance_count,
            peak_dph=round(quote.peak_dph, 2),
            peak_uplink_mbps=round(quote.peak_uplink_mbps, 1),
            binding_limit=quote.binding_limit,
            cost_without_limit=quote.unlimited_cost and round(quote.unlimited_cost, 2),
        )


class QuoteReport(QuoteView):
    proofs: int
    offers: int
    alternatives: list[QuoteView]  # for other deadlines


def build_quote_report(
    snapshot: FleetSnapshot, proof_count: int, duration_s: float, *, is_market_live: bool = True
) -> QuoteReport:
    quote, *alternatives = (
        QuoteView.from_quote(
            compute_quote(snapshot, proof_count, each_s, is_market_live=is_market_live), snapshot.now + each_s
        )
        for each_s in (duration_s * factor for factor in (1, *ALTERNATIVE_DURATION_FACTORS))
    )
    offer_count = len(snapshot.account.offers)
    return QuoteReport(**dict(quote), proofs=proof_count, offers=offer_count, alternatives=alternatives)
