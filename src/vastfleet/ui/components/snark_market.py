"""The Snark market's panel on the costs page."""

from vastfleet.common.units import format_fil
from vastfleet.ui.rendering import nodes
from vastfleet.ui.rendering.formatting import format_dollars, join_parts
from vastfleet.ui.rendering.frames import Frame
from vastfleet.ui.rendering.nodes import Node, h
from vastfleet.views.snark_market import build_snark_market_view


def render_snark_market(frame: Frame) -> Node:
    market = build_snark_market_view(frame.controller.snark_market, frame.snapshot.settings.snark_market.fil_usd)
    if market is None:
        return h("", hidden=True)
    proofs = f"{market.paid_proofs:,} paid proofs, {market.challenge_proofs:,} challenges"
    phase = market.phase.replace("_", " ") if market.phase else None
    stats = (
        (
            "Snark market revenue",
            format_dollars(market.revenue),
            "in 24h",
            join_parts(format_fil(market.revenue_fil), proofs),
        ),
        (
            "Snark market profit",
            format_dollars(market.profit),
            "in 24h",
            join_parts(f"cost {format_dollars(market.cost)}", phase, market.reason),
        ),
        (
            "Break-even ask",
            format_fil(market.break_even_ask_fil),
            "",
            join_parts(f"price {format_fil(market.price_fil)}", f"ask {format_fil(market.ask_fil)}"),
        ),
    )
    return h(".stats", *(nodes.render_stat(*stat, is_stale=market.error is not None) for stat in stats))
