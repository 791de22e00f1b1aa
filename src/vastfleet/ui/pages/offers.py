"""The offers page: the market, ranked by expected total cost per proof."""

from collections.abc import Sequence
from functools import partial

from vastfleet.common.text import format_count
from vastfleet.common.units import MB_PER_GB
from vastfleet.ui.components import actions
from vastfleet.ui.components.charts import BLUE
from vastfleet.ui.components.layout import open_page
from vastfleet.ui.components.notes import render_note_list
from vastfleet.ui.components.table import Column, Table, TableSource
from vastfleet.ui.components.widgets import render_machine_link
from vastfleet.ui.pages.machines import (
    block_selected,
    build_machine_handlers,
    get_machines,
    render_block_button,
    render_history,
)
from vastfleet.ui.rendering import formatting, nodes
from vastfleet.ui.rendering.frames import Frame, FrameProvider
from vastfleet.ui.rendering.nodes import Child, Node, h
from vastfleet.views.market import Offers, OfferView, build_offers_view

_CATEGORY_LABELS = {"gpu": "GPU", "warm_up": "Warm-up", "duds": "Failed launches"}


def build_page(frames: FrameProvider) -> None:
    async def launch_selected(offers: list[OfferView]) -> bool:
        return await actions.launch_offers(tab, [offer.offer_id for offer in offers])

    with open_page(frames, "Offers") as tab:
        tab.add_region(_render_search_status)
        handlers = {"launch": lambda offer_id: actions.launch_offers(tab, [offer_id]), **build_machine_handlers(tab)}
        Table(tab, OFFERS, {"Launch": launch_selected, "Block": partial(block_selected, tab)}, **handlers)


def _get_market(frame: Frame) -> Offers:
    return frame.cache.get_view("offers", lambda: build_offers_view(frame.snapshot))


def _render_search_status(frame: Frame) -> Node:
    market = _get_market(frame)
    age = f"Last search: {formatting.format_age(market.searched_at, frame.now)}."
    if market.error:
        return nodes.render_banner(
            "warn", f"The offer search failed, so offers may be out of date: {market.error}. {age}"
        )
    return h("p.sub", f"Ranked by expected cost per proof, including all costs. {age}")


def _render_resource(text: str, value: float, minimum: float) -> Node:
    """Color `text` by the margin of `value` over the workload's `minimum`."""
    tone = "good" if value >= 2 * minimum else "warn" if value < 1.25 * minimum else None
    return h(f"span.toned.{tone}" if tone else "span", text)


def _render_cells(offer: OfferView, frame: Frame) -> Sequence[Child]:
    workload, machine = frame.snapshot.settings.workload, get_machines(frame).get(str(offer.machine_id))
    notes, failure_count = offer.notes, len(machine.failures) if machine else 0
    remarks = h(
        "",
        h(".clip", nodes.render_pill(format_count(len(notes), "note"), "info"), " ", notes[-1].note) if notes else None,
        nodes.render_pill("blocked", "bad") if offer.blocked else None,
        nodes.render_pill(format_count(failure_count, "failure"), "bad") if failure_count else None,
        h(".sub.clip", offer.passed_over, title=offer.passed_over) if offer.passed_over else None,
    )
    location = h("span.wide", f" · {offer.location}") if offer.location else None
    caption = h(".clip", render_machine_link(offer.machine_id), location)
    return (
        h(
            "",
            nodes.render_captioned(formatting.format_gpus(offer.num_gpus, offer.gpu_name), caption),
            h(".narrow", remarks),
        ),
        h("b", formatting.format_unit_price(offer.cost_per_proof)),
        formatting.format_dollars(offer.dph),
        nodes.render_captioned(formatting.format_number(offer.rate), "measured" if offer.measured else "estimated"),
        _render_resource(f"{offer.ram_mb / MB_PER_GB:,.0f} GB", offer.ram_mb / MB_PER_GB, workload.min_ram_gb),
        _render_resource(f"{offer.cores:.0f}", offer.cores, workload.min_cores),
        _render_resource(f"{offer.down_mbps:,.0f}", offer.down_mbps, workload.min_down_mbps),
        formatting.format_seconds(offer.ready_in_s),
        remarks,
        _render_buttons(offer, frame),
    )


def _render_buttons(offer: OfferView, frame: Frame) -> Node:
    launch = nodes.render_button("Launch", "launch", offer.offer_id)
    return h(".buttons", launch, render_block_button(offer.machine_id, frame))


def _render_detail(offer: OfferView, frame: Frame) -> Node:
    amounts = {
        _CATEGORY_LABELS.get(key, formatting.format_label(key).capitalize()): cost
        for key, cost in offer.breakdown.items()
    }
    breakdown = nodes.render_breakdown(amounts, formatting.format_unit_price, [BLUE])
    summary = formatting.join_parts(
        f"Offer {offer.offer_id}",
        f"{offer.rate:,.0f} proofs/h",
        f"{offer.reliability:.1%} reliability",
        f"{formatting.format_unit_price(offer.down_cost)}/GB",
        offer.passed_over and f"ineligible: {offer.passed_over}",
    )
    return h(
        ".columns",
        nodes.render_section(
            "Cost per proof", breakdown, h("p.sub", summary), h(".narrow", _render_buttons(offer, frame))
        ),
        nodes.render_section("Machine history", render_history(get_machines(frame).get(str(offer.machine_id)))),
        nodes.render_section("Notes", render_note_list(offer.machine_id, offer.notes, frame)),
    )


def _get_search_text(offer: OfferView) -> str:
    notes = " ".join(note.note for note in offer.notes)
    return f"offer {offer.offer_id} {notes}"


def _render_empty(frame: Frame) -> Node:
    if _get_market(frame).searched_at is None:
        return nodes.render_placeholder("storefront", "No offers yet", "The first offer search has not finished.")
    return nodes.render_placeholder(
        "storefront", "No offer matches", "Lower a minimum under [workload] in the settings file."
    )


OFFERS: TableSource[OfferView] = TableSource(
    name="offers",
    get_items=lambda frame: {str(offer.offer_id): offer for offer in _get_market(frame).offers},
    render_cells=_render_cells,
    render_empty=_render_empty,
    render_detail=_render_detail,
    get_search_text=_get_search_text,
    columns=(
        Column("Offer", lambda offer: (offer.gpu_name, offer.num_gpus)),
        Column("$/proof", lambda offer: offer.cost_per_proof, "num"),
        Column("$/h", lambda offer: offer.dph, "num"),
        Column("Proofs/h", lambda offer: offer.rate, "num.wide"),
        Column("RAM", lambda offer: offer.ram_mb, "num.wide"),
        Column("Threads", lambda offer: offer.cores, "num.wider"),
        Column("Mbit/s", lambda offer: offer.down_mbps, "num.wider"),
        Column("Ready in", lambda offer: offer.ready_in_s, "num.wider"),
        Column("Remarks", lambda offer: (len(offer.notes), offer.blocked, offer.passed_over or ""), "wide"),
        Column("", classes="wide"),
    ),
    filters={
        "All": lambda _: True,
        "Eligible": lambda offer: offer.passed_over is None,
        "Measured": lambda offer: offer.measured,
        "Blocked": lambda offer: offer.blocked,
        "With notes": lambda offer: bool(offer.notes),
    },
)
