"""Time series charts. The colors are legible in both themes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from nicegui import ui

from vastfleet.ui.rendering.frames import Frame
from vastfleet.ui.rendering.nodes import Node, h
from vastfleet.ui.rendering.tab import Tab, add_container

BLUE = "#4c86f0"
GREEN = "#2fb57c"
AMBER = "#e9a23b"
RED = "#e5606b"
PURPLE = "#9b7bea"
TEAL = "#35b5c9"
GREY = "#7d8799"

LOADING_TEXT = "Loading the ledger…"

type ChartRows = Sequence[Sequence[float | None]]  # a timestamp, then one value per series


@dataclass(frozen=True)
class Series:
    name: str
    color: str
    style: Literal["line", "area", "dashed", "bar"] = "line"


def add_chart(
    tab: Tab,
    title: str,
    series: Sequence[Series],
    get_rows: Callable[[Frame], ChartRows | None],
    *,
    dollar_decimals: int = 0,
    classes: str = "",
) -> None:
    """`get_rows` returns None while loading. Values are shown as dollars unless `dollar_decimals` is 0."""
    rows: ChartRows | None = None

    def update_chart(frame: Frame) -> None:
        nonlocal rows
        if (new_rows := get_rows(frame)) != rows:
            rows = new_rows
            chart.options["dataset"] = {"source": [[(at or 0) * 1000, *values] for at, *values in rows or ()]}
            chart.update()

    def render_header(_: Frame) -> Node:
        has_data = any(value is not None for row in rows or () for value in row[1:])
        hint = None if has_data else h(".hint", LOADING_TEXT if rows is None else "No data yet.")
        return h("header", h("h2", title), hint)

    with add_container(f"card chart {classes}", "section"):
        chart = ui.echart(_build_options(series, "$" if dollar_decimals else "", dollar_decimals), renderer="svg")
        chart.props.update({"role": "img", "aria-label": title})
        tab.add_listener(update_chart)
        tab.add_region(render_header)


def _build_options(series: Sequence[Series], prefix: str, decimals: int) -> dict[str, Any]:
    font, grid_line = {"color": GREY, "fontSize": 11}, {"lineStyle": {"color": f"{GREY}30"}}
    legend_marker = {"icon": "roundRect", "itemWidth": 12, "itemHeight": 4}
    date_formats = dict.fromkeys(("year", "month", "day"), "{MMM} {d}")
    value_formatter = f"v => v == null || isNaN(v) ? 'unknown' : '{prefix}' + v.toFixed({decimals})"
    return {
        "useUTC": True,
        "animation": False,
        "textStyle": {"fontFamily": "Roboto, sans-serif"},
        "grid": {"left": 2, "right": 18, "top": 12, "bottom": 32, "containLabel": True},
        "legend": {"type": "scroll", "bottom": 0, "left": 0, "textStyle": font, **legend_marker},
        "tooltip": {"trigger": "axis", "confine": True, "className": "chart-tip", ":valueFormatter": value_formatter},
        "xAxis": {
            "type": "time",
            "splitNumber": 5,
            "axisLine": grid_line,
            "axisTick": {"show": False},
            "axisLabel": {**font, "hideOverlap": True, "formatter": date_formats},
        },
        "yAxis": {"splitNumber": 4, "splitLine": grid_line, "axisLabel": {**font, "formatter": prefix + "{value}"}},
        "series": [_build_series(each, column) for column, each in enumerate(series, start=1)],
    }


def _build_series(series: Series, column: int) -> dict[str, Any]:
    line = {"type": "line", "showSymbol": False, "lineStyle": {"width": 1.8}}
    gradient = [{"offset": 0, "color": f"{series.color}55"}, {"offset": 1, "color": f"{series.color}08"}]
    styles: dict[str, dict[str, Any]] = {
        "line": line,
        "area": {**line, "areaStyle": {"color": {"type": "linear", "x2": 0, "y2": 1, "colorStops": gradient}}},
        "dashed": {**line, "lineStyle": {"width": 1.3, "type": "dashed"}},
        "bar": {"type": "bar", "stack": "all", "barMaxWidth": 40},
    }
    return {"name": series.name, "color": series.color, "encode": {"x": 0, "y": column}, **styles[series.style]}
