"""Renders campaigns, and the parts of a quote that they share, as text."""

import time
from collections.abc import Mapping
from typing import Any


def format_deadline(timestamp: float) -> str:
    return time.strftime("%a %Y-%m-%d %H:%M %Z", time.localtime(timestamp))


def format_cost_range(quote: Mapping[str, Any]) -> str:
    return f"${quote['cost_low']:,.2f} to ${quote['cost_high']:,.2f}"


def format_quote(quote: Mapping[str, Any], proof_count: int) -> str:
    """`quote` must be feasible."""
    text = f"{proof_count:,} proofs by {format_deadline(quote['deadline'])}: "
    text += f"about ${quote['expected_cost']:,.2f} ({format_cost_range(quote)})."
    return text + (f" Your own hosts compute {quote['owned_proofs']:,}." if quote["owned_proofs"] else "")


def format_preview(preview: Mapping[str, Any]) -> str:
    quote = preview["quote"]
    limit = f" limits.{quote['binding_limit']} binds." if quote["binding_limit"] else ""
    return (
        f"{format_quote(quote, preview['proofs'])}\n"
        f"Peak instances: {quote['peak_instances']}, at ${quote['peak_dph']:.2f}/h.{limit}\n"
        f"Budget: ${preview['budget']:,.2f}. Before it is exceeded, the fleet destroys every instance, and rents none "
        "for any work until you start a new campaign or cancel this one."
    )


def print_campaign(campaign: Mapping[str, Any]) -> None:
    progress = f"{campaign['completed']:,} of {campaign['proofs']:,} proofs by {format_deadline(campaign['deadline'])}"
    spend = f"${campaign['spent']:,.2f} of ${campaign['budget']:,.2f} spent"
    print(f"Campaign ({campaign['state'].replace('_', ' ')}): {progress}, {spend}")
    if campaign["state"] == "active":
        finish_at = campaign["forecast_finish"]
        finish = f"done {format_deadline(finish_at)}" if finish_at else "finish unknown"
        print(f"  {campaign['ready']:,} ready; forecast: ${campaign['forecast_cost']:,.2f}, {finish}")
