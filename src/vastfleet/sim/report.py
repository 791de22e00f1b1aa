"""Renders a comparison of policies as one self-contained HTML file with SVG charts."""

import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape

from vastfleet.common.units import format_duration
from vastfleet.sim.scenario import COST_CATEGORIES, ScenarioResult

_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#999999")
_WIDTH, _HEIGHT, _LEFT_MARGIN, _BOTTOM_MARGIN = 900, 220, 60, 24

_STYLE = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 900px; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .3em .6em; border-bottom: 1px solid #8884; text-align: right }
th:first-child, td:first-child, th:last-child, td:last-child { text-align: left }
th { white-space: nowrap }
td:last-child { font-size: 12px; opacity: .7 }
svg { width: 100%; fill: currentColor; font-size: 12px }
.key { margin-right: 1em; white-space: nowrap }
"""


def render_html_report(title: str, results: Mapping[str, ScenarioResult]) -> str:
    """The first of `results` is vastfleet's."""
    hours = {name: result.hours for name, result in results.items()}
    first = next(iter(hours.values()))
    rates = {"arrived": [hour.arrived for hour in first], "capacity": [hour.capacity for hour in first]}
    sections = {
        "Dollars per 1,000 proofs, by category": _render_cost_bars(results),
        "Demand and vastfleet's capacity, proofs per hour": _render_line_chart(rates),
        "Proofs queued": _render_line_chart({name: [hour.queued for hour in hours[name]] for name in hours}),
        "Dollars per hour": _render_line_chart({name: [hour.spend for hour in hours[name]] for name in hours}),
    }
    charts = "".join(f"<h2>{escape(heading)}</h2>{chart}" for heading, chart in sections.items())
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>vastfleet simulation</title><style>{_STYLE}</style><h1>A simulated fleet</h1>"
        f"<p>{escape(title)}. Speeds and faults are simulated.</p>{_render_table(results)}{charts}</html>"
    )


def build_table_rows(results: Mapping[str, ScenarioResult]) -> list[list[str]]:
    """The columns are: policy, dollars per 1,000 proofs, ratio to the first row, on time, dollars, setting."""
    reference_cost = next(iter(results.values())).cost_per_proof
    return [
        [
            name,
            f"{1000 * result.cost_per_proof:.2f}" if result.proofs else "-",
            f"{result.cost_per_proof / reference_cost:.2f}x"
            if result.proofs and 0 < reference_cost < math.inf
            else "-",
            f"{result.on_time:.1%}{'' if result.meets_goal else ' (late)'}",
            f"{result.dollars:,.2f}",
            ", ".join(_format_setting(key, value) for key, value in result.setting.items()),
        ]
        for name, result in results.items()
    ]


def _format_setting(name: str, value: float | str) -> str:
    if isinstance(value, str):
        return f"{name}={value}"
    if name.endswith("_s"):
        return f"{name.removesuffix('_s')}={format_duration(value)}"
    return f"{name}={float(f'{value:.3g}'):g}"


def _render_table(results: Mapping[str, ScenarioResult]) -> str:
    head = "".join(f"<th>{name}</th>" for name in ("Policy", "$/1,000", "Ratio", "On time", "Dollars", "Tuned to"))
    rows = ("".join(f"<td>{escape(cell)}</td>" for cell in row) for row in build_table_rows(results))
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in (head, *rows))}</table>"


def _render_chart(series_names: Iterable[str], height: int, shapes: Iterable[str]) -> str:
    legend = "".join(
        f'<span class="key"><span style="color:{colour}">■</span> {escape(name)}</span> '
        for name, colour in zip(series_names, _COLOURS, strict=False)
    )
    return f'{legend}<svg role="img" viewBox="0 0 {_WIDTH} {height}">{"".join(shapes)}</svg>'


def _render_cost_bars(results: Mapping[str, ScenarioResult]) -> str:
    proved = {name: result for name, result in results.items() if result.proofs and result.dollars}
    max_cost = max((result.cost_per_proof for result in proved.values()), default=1.0)
    shapes = []
    for index, (name, result) in enumerate(proved.items()):
        x, y = 90.0, 28 * index
        shapes.append(f'<text x="0" y="{y + 15}">{escape(name)}</text>')
        for category, colour in zip(COST_CATEGORIES, _COLOURS, strict=False):
            cost = result.spent_on[category] / result.proofs
            width = max(0.0, cost / max_cost * (_WIDTH - 150))
            tooltip = f"<title>{category}: {1000 * cost:.2f}</title>"
            shapes.append(f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="20" fill="{colour}">{tooltip}</rect>')
            x += width
        shapes.append(f'<text x="{x + 6:.1f}" y="{y + 15}">{1000 * result.cost_per_proof:.1f}</text>')
    return _render_chart(COST_CATEGORIES, 28 * len(proved), shapes)


def _render_line_chart(series: Mapping[str, Sequence[float]]) -> str:
    hours = max(1, *(len(values) for values in series.values()))
    max_value = max((value for values in series.values() for value in values), default=0.0) or 1.0

    def to_x(hour: float) -> float:
        return _LEFT_MARGIN + hour / hours * (_WIDTH - _LEFT_MARGIN - 20)

    def to_y(value: float) -> float:
        return 8 + (1 - value / max_value) * (_HEIGHT - _BOTTOM_MARGIN - 8)

    shapes = []
    for level in (0, max_value / 2, max_value):
        label = f"{level:,.{0 if max_value > 20 else 1}f}"
        shapes.append(f'<path d="M{_LEFT_MARGIN} {to_y(level):.0f}H{_WIDTH}" stroke="#8884"/>')
        shapes.append(f'<text x="{_LEFT_MARGIN - 6}" y="{to_y(level) + 4:.0f}" text-anchor="end">{label}</text>')
    for hour in range(0, hours, 24 * math.ceil(hours / 240) if hours > 24 else 2):
        shapes.append(f'<text x="{to_x(hour):.0f}" y="{_HEIGHT - 4}" text-anchor="middle">{hour}h</text>')
    for index, values in reversed(list(enumerate(series.values()))):
        points = " ".join(f"{to_x(hour + 1):.1f},{to_y(value):.1f}" for hour, value in enumerate(values))
        stroke = f'stroke="{_COLOURS[index]}" stroke-width="{1 if index else 2}"'
        shapes.append(f'<polyline points="{points}" fill="none" {stroke}/>')
    return _render_chart(series, _HEIGHT, shapes)
