"""Ledger queries that all tabs share. Each returns None until its first result is ready."""

from collections.abc import Callable, Iterable
from dataclasses import astuple
from itertools import groupby
from typing import Any, NamedTuple

from vastfleet.common.units import DAY
from vastfleet.store.repositories.ledger import MAX_TIMESTAMP, Costs
from vastfleet.ui.components.charts import AMBER, BLUE, GREY, PURPLE, RED, TEAL, ChartRows, Series
from vastfleet.ui.rendering.formatting import UNKNOWN, format_dollars, format_number, format_unit_price
from vastfleet.ui.rendering.frames import Frame
from vastfleet.ui.rendering.nodes import Node, h, render_stat
from vastfleet.views.costs import CostRow

# In the order of `get_category_amounts`.
SPEND_SERIES = [
    Series("Proving", BLUE, "bar"),
    Series("Idle", AMBER, "bar"),
    Series("Warm-up", PURPLE, "bar"),
    Series("Failed launches", RED, "bar"),
    Series("Disk", GREY, "bar"),
    Series("Traffic", TEAL, "bar"),
]
MAX_HOURLY_BARS = 72  # a longer chart has one bar per day

_ZERO_COSTS = Costs(0)


class Period(NamedTuple):
    duration_s: float
    end: float | None = None  # None follows the current time

    def get_bounds(self, now: float) -> tuple[float, float]:
        return (now - self.duration_s, MAX_TIMESTAMP) if self.end is None else (self.end - self.duration_s, self.end)


class _CostTotals(NamedTuple):
    total: Costs
    bars: list[Costs]


def get_total_costs(frame: Frame, period: Period) -> Costs | None:
    return totals.total if (totals := _get_totals(frame, period)) else None


def get_chart_rows(frame: Frame, period: Period, get_values: Callable[[Costs], list[Any]]) -> ChartRows | None:
    return [[bar.key, *get_values(bar)] for bar in totals.bars] if (totals := _get_totals(frame, period)) else None


def get_machine_costs(frame: Frame, machine_id: int, period: Period) -> Costs | None:
    def query_ledger() -> dict[int, Costs]:
        return {costs.key: costs for costs in frame.store.ledger.get_costs("machine", *period.get_bounds(frame.now))}

    costs_by_machine = frame.cache.get_background_view(("machine costs", period), query_ledger)
    return None if costs_by_machine is None else costs_by_machine.get(machine_id, _ZERO_COSTS)


def compute_cost_per_proof(costs: Costs | None) -> float | None:
    return costs.dollars / costs.proofs if costs and costs.proofs >= 1 else None


def get_category_amounts(costs: Costs | CostRow) -> list[float]:
    amounts = (costs.proving, costs.idle, costs.warm_up, costs.failed_launches, costs.disk, costs.traffic)
    return [round(amount, 4) for amount in amounts]


def render_cost_totals(costs: Costs | None, period_label: str = "") -> Node:
    dollars, proofs, overhead = (costs.dollars, costs.proofs, costs.dollars - costs.proving) if costs else (None,) * 3
    proving_share = f"{costs.proving / costs.dollars:.0%}" if costs and costs.dollars else UNKNOWN
    return h(
        ".stats",
        render_stat("Spent", format_dollars(dollars), period_label, "GPUs, disks and traffic"),
        render_stat("Proofs", format_number(proofs), "", "delivered"),
        render_stat("Cost per proof", format_unit_price(compute_cost_per_proof(costs)), "", "including all costs"),
        render_stat("Spent on proving", proving_share, "", f"{format_dollars(overhead)} of overhead"),
    )


def _get_totals(frame: Frame, period: Period) -> _CostTotals | None:
    def query_ledger() -> _CostTotals:
        hours = frame.store.ledger.get_costs("hour", *period.get_bounds(frame.now))
        days = [_sum_costs(day, group) for day, group in groupby(hours, lambda hour: int(hour.key // DAY * DAY))]
        return _CostTotals(_sum_costs(0, days), hours if len(hours) <= MAX_HOURLY_BARS else days)

    return frame.cache.get_background_view(("cost totals", period), query_ledger)


def _sum_costs(key: int, rows: Iterable[Costs]) -> Costs:
    _, *amounts = map(sum, zip(*map(astuple, (_ZERO_COSTS, *rows)), strict=True))
    return Costs(key, *amounts)
