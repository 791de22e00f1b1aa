"""Renders the Snark market's figures as text."""

from collections.abc import Mapping
from typing import Any

from vastfleet.common.units import format_fil


def print_snark_market(market: Mapping[str, Any]) -> None:
    phase = f" ({market['phase'].replace('_', ' ')})" if market["phase"] else ""
    print(
        f"Snark market{phase}: ${abs(market['profit']):,.2f} {'loss' if market['profit'] < 0 else 'profit'} in 24h, "
        f"from {format_fil(market['revenue_fil'])} (${market['revenue']:,.2f}) "
        f"for {market['paid_proofs']:,} paid proofs and {market['challenge_proofs']:,} challenges"
    )
    print(
        f"  price {format_fil(market['price_fil'])}, ask {format_fil(market['ask_fil'])}, "
        f"break-even ask {format_fil(market['break_even_ask_fil'])}"
        + (f"; {market['reason']}" if market["reason"] else "")
    )
