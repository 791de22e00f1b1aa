"""The costs page: spend by category, and by day, month, machine, miner or proof kind."""

import calendar
from collections.abc import Sequence
from typing import get_args

from nicegui import ui

from vastfleet.common.units import DAY
from vastfleet.store.repositories.ledger import Costs
from vastfleet.ui.components.charts import LOADING_TEXT, ChartRows, add_chart
from vastfleet.ui.components.date_range import DateRange, DateRangePicker
from vastfleet.ui.components.layout import open_page
from vastfleet.ui.components.snark_market import render_snark_market
from vastfleet.ui.components.table import Column, Table, TableSource
from vastfleet.ui.components.widgets import render_machine_link
from vastfleet.ui.cost_queries import (
    SPEND_SERIES,
    Period,
    get_category_amounts,
    get_chart_rows,
    get_total_costs,
    render_cost_totals,
)
from vastfleet.ui.rendering import formatting, nodes
from vastfleet.ui.rendering.frames import Frame, FrameProvider
from vastfleet.ui.rendering.nodes import Child, Node, h
from vastfleet.ui.rendering.tab import ButtonGroup, add_container
from vastfleet.views.costs import TIME_FORMATS, CostGrouping, CostReport, CostRow, build_cost_report
from vastfleet.views.csv_export import format_costs_csv

GROUPINGS: dict[str, CostGrouping] = {f"By {by}": by for by in get_args(CostGrouping)}


def build_page(frames: FrameProvider) -> None:
    def get_period() -> Period:
        start, last_day = (calendar.timegm(day.timetuple()) for day in dates.value)
        return Period(last_day + DAY - start, end=last_day + DAY)

    def get_report(frame: Frame) -> CostReport | None:
        return _get_report(frame, GROUPINGS[grouping.value], dates.value)

    def get_spend_rows(frame: Frame) -> ChartRows | None:
        return get_chart_rows(frame, get_period(), get_category_amounts)

    def download_csv(_: None) -> None:
        if report := get_report(tab.frame):
            ui.download.content(format_costs_csv(report), f"costs-by-{report.by}.csv", "text/csv")

    with open_page(frames, "Costs") as tab:
        with add_container("heading"):
            tab.add_region(_render_title)
            dates = DateRangePicker(tab, "7 days")
        tab.add_region(lambda frame: render_cost_totals(get_total_costs(frame, get_period())))
        tab.add_region(render_snark_market)
        with add_container("columns"):
            add_chart(tab, "Spend", SPEND_SERIES, get_spend_rows, dollar_decimals=2, classes="double")
            tab.add_region(lambda frame: _render_categories(get_total_costs(frame, get_period())))
        with add_container("heading apart"):
            grouping = ButtonGroup(tab, *GROUPINGS, default="By day")
            tab.add_region(
                lambda frame: nodes.render_button("Download CSV", "download", disabled=not get_report(frame)),
                download=download_csv,
            )
        Table(tab, lambda: _build_table_source(GROUPINGS[grouping.value], dates.value))


def _render_title(frame: Frame) -> Node:
    status = "Not yet audited against vast.ai's charges."
    if audit := frame.controller.charge_audit.latest_audit:
        charged, recorded = formatting.format_dollars(audit.charged), formatting.format_dollars(audit.recorded)
        amounts = f"vast.ai charged {charged}, the ledger had {recorded}"
        status = f"Audited {formatting.format_age(audit.at, frame.now)}: {amounts}."
    return nodes.render_heading("Costs", f"From the fleet's ledger, in whole UTC days. {status}")


def _render_categories(costs: Costs | None) -> Node:
    body = h("p.sub", LOADING_TEXT)
    if costs:
        amounts = dict(zip((series.name for series in SPEND_SERIES), get_category_amounts(costs), strict=True))
        body = nodes.render_breakdown(amounts, formatting.format_dollars, [series.color for series in SPEND_SERIES])
    return nodes.render_card("Spend by category", body)


def _get_report(frame: Frame, by: CostGrouping, dates: DateRange) -> CostReport | None:
    return frame.cache.get_background_view(("report", by, dates), lambda: build_cost_report(frame.store, by, *dates))


def _build_table_source(by: CostGrouping, dates: DateRange) -> TableSource[CostRow]:
    def get_items(frame: Frame) -> dict[str, CostRow]:
        rows = report.rows if (report := _get_report(frame, by, dates)) else []
        return {row.key: row for row in (reversed(rows) if by in TIME_FORMATS else rows)}

    def render_cells(row: CostRow, _: Frame) -> Sequence[Child]:
        key = render_machine_link(int(row.key)) if by == "machine" and row.key.isdigit() else row.key
        return (
            h("", key, h("span.sub.wide", f" · {row.gpu_name}") if row.gpu_name else None),
            h("b", formatting.format_dollars(row.dollars)),
            formatting.format_number(row.proofs),
            formatting.format_unit_price(row.cost_per_proof),
            *map(formatting.format_dollars, get_category_amounts(row)),
        )

    def render_empty(frame: Frame) -> Node:
        if _get_report(frame, by, dates) is None:
            return h(".empty", LOADING_TEXT)
        return nodes.render_placeholder(
            "payments", "No spend in this period", "Choose a longer one, or launch an instance."
        )

    def build_category_column(index: int) -> Column[CostRow]:
        return Column(SPEND_SERIES[index].name, lambda row: get_category_amounts(row)[index], "num.wide")

    return TableSource(
        name=f"{dates.since} to {dates.until}, by {by}",
        get_items=get_items,
        render_cells=render_cells,
        render_empty=render_empty,
        columns=(
            Column(formatting.capitalize_first(by), lambda row: row.key),
            Column("Spent", lambda row: row.dollars, "num"),
            Column("Proofs", lambda row: row.proofs, "num"),
            Column("$/proof", lambda row: row.cost_per_proof or float("inf"), "num"),
            *map(build_category_column, range(len(SPEND_SERIES))),
        ),
    )
