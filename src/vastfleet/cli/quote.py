"""`vastfleet quote`: gathers the settings, the market and the machines' history, and reports the quotes."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from vastfleet.cli.client import ApiClient
from vastfleet.cli.render import JsonObject, print_table
from vastfleet.cli.render_campaigns import format_cost_range, format_deadline, format_quote
from vastfleet.common.deadlines import parse_deadline
from vastfleet.common.errors import UnavailableError
from vastfleet.common.units import format_duration
from vastfleet.config.directory import ConfigDirectory
from vastfleet.config.settings import Settings
from vastfleet.config.settings.parse import apply_overrides, parse_settings
from vastfleet.domain.provider import Offer, ProviderError
from vastfleet.domain.release import Release
from vastfleet.domain.snapshot import Account, FleetSnapshot
from vastfleet.planner.offer_search import build_offer_query, build_second_page_query, merge_pages
from vastfleet.providers.vast.requests import parse_matching_offers
from vastfleet.views.quotes import build_quote_report
lazy from vastfleet.cli.database import open_store
lazy from vastfleet.cli.options import load_market_rows
lazy from vastfleet.server.adapters import open_provider
lazy from vastfleet.sim.world import FAULT_FREE
lazy from vastfleet.sim.world.market import complete_rows

DEFAULT_SETTINGS = {"limits": {"max_spend_per_hour": 1_000_000}, "demand": {"source": "relay"}}


def quote_market(config_path: Path | None, market: Path | None, proof_count: int, deadline: str) -> JsonObject:
    """Ask `serve` if it is running, so that the quote is the one that a campaign would get."""
    config = ConfigDirectory.from_file(config_path) if config_path else None
    if config and not market:
        with suppress(UnavailableError):  # also before its first offer search
            return dict(ApiClient(config).get("/api/quote", proofs=proof_count, by=deadline))
    duration_s = parse_deadline(deadline, datetime.now())  # noqa: DTZ005 - local, so that daylight saving applies
    snapshot = _read_fleet(config)
    settings, now = snapshot.settings, snapshot.now
    offers = _read_market(market, settings, now) if market else asyncio.run(_search_market(settings))
    snapshot = replace(snapshot, account=Account(offers=offers, offers_at=now))
    return build_quote_report(snapshot, proof_count, duration_s, is_market_live=market is None).model_dump()


def _read_fleet(config: ConfigDirectory | None) -> FleetSnapshot:
    """Use the live settings, directives, owned hosts and measured rates too, if the fleet has a database."""
    now = time.time()
    settings = config.settings if config else parse_settings(DEFAULT_SETTINGS)
    snapshot = FleetSnapshot(now=now, settings=settings, release=Release("", ""), listening_since=now)
    if config is None:
        return snapshot
    with open_store(config) as store:
        if store is None:
            return snapshot
        return replace(
            snapshot,
            settings=apply_overrides(settings, store.get_runtime_settings().overrides),
            machines={machine.machine_id: machine for machine in store.get_machines()},
            owned_hosts={host.id: host for host in store.get_owned_hosts()},
            directives=[directive for directive in store.get_directives() if directive.is_active(now)],
        )


def _read_market(file: Path, settings: Settings, now: float) -> Sequence[Offer]:
    rows = complete_rows(load_market_rows(file, seed=0), 0, now, FAULT_FREE)  # a missing price gets the median
    return parse_matching_offers(list(rows.values()), build_offer_query(settings))


async def _search_market(settings: Settings) -> Sequence[Offer]:
    async with open_provider(settings) as provider:
        try:
            offers = await provider.search_offers(query := build_offer_query(settings))
            if second_query := build_second_page_query(query, offers):
                return merge_pages(offers, await provider.search_offers(second_query), second_query)
            return offers
        except ProviderError as error:
            raise UnavailableError(f"the offer search failed: {error}. --market reads a saved search.") from None


def print_quote_report(report: JsonObject) -> None:
    if report["feasible"]:
        print(format_quote(report, report["proofs"]))
    else:
        subject = f"{report['proofs']:,} proofs by {format_deadline(report['deadline'])}"
        print(f"{subject} are not feasible. About {report['achievable_proofs']:,} are, on {report['offers']} offers.")
    if limit := report["binding_limit"]:
        cost = report["cost_without_limit"]
        print(f"limits.{limit} binds." + (f" Without it, all would cost about ${cost:,.2f}." if cost else ""))
    print()
    rows = (
        (
            format_duration(quote["duration_s"]),
            f"{quote['achievable_proofs']:,}",
            f"{quote['expected_cost']:,.2f}",
            format_cost_range(quote),
            quote["peak_instances"],
            f"{quote['peak_dph']:.2f}",
            f"{quote['peak_uplink_mbps']:.1f}",
            quote["binding_limit"] or "-",
        )
        for quote in sorted([report, *report["alternatives"]], key=lambda quote: quote["duration_s"])
    )
    print_table(">WITHIN|>PROOFS|>$|RANGE|>INSTANCES|>$/H|>UPLINK MBIT/S|BINDING LIMIT", rows)
