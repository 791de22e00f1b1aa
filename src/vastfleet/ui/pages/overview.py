"""The overview page: the plan summary, alerts, key figures and charts."""

from collections import Counter
from collections.abc import Callable
from functools import partial

from vastfleet.common.text import format_count
from vastfleet.common.units import DAY, HOUR
from vastfleet.domain.demand import ARRIVAL_BIN_S
from vastfleet.domain.instance import PENDING_STATES, InstanceState
from vastfleet.store.repositories.history import HistoryRepository, Sample
from vastfleet.ui.components import actions
from vastfleet.ui.components.approvals import add_approvals
from vastfleet.ui.components.charts import AMBER, BLUE, GREEN, GREY, PURPLE, ChartRows, Series, add_chart
from vastfleet.ui.components.layout import open_page
from vastfleet.ui.components.widgets import STATE_TONES, render_timeline
from vastfleet.ui.cost_queries import Period, compute_cost_per_proof, get_chart_rows, get_total_costs
from vastfleet.ui.rendering import nodes
from vastfleet.ui.rendering.formatting import (
    UNKNOWN,
    capitalize_first,
    format_age,
    format_dollars,
    format_dph,
    format_number,
    format_seconds,
    format_unit_price,
    join_parts,
)
from vastfleet.ui.rendering.frames import Frame, FrameProvider
from vastfleet.ui.rendering.nodes import Node, Tone, h
from vastfleet.ui.rendering.tab import ButtonGroup, Tab, add_container

RANGES_S = {"6h": 6 * HOUR, "24h": DAY, "7d": 7 * DAY, "30d": 30 * DAY}
CHART_POINT_COUNT = 96
MAX_EVENT_COUNT = 30
_CAPACITY_SERIES = [
    Series("Demand", BLUE, "area"),
    Series("Capacity", GREEN),
    Series("Projected", GREY, "dashed"),
    Series("Target", AMBER, "dashed"),
]


def build_page(frames: FrameProvider) -> None:
    with open_page(frames, "Overview") as tab:
        with add_container("heading"):
            tab.add_region(_render_title)
            time_range = ButtonGroup(tab, *RANGES_S, default="24h")
            tab.add_region(
                _render_pause_button,
                pause=lambda _: actions.pause_launches(tab),
                resume=lambda _: actions.resume_launches(tab),
            )
        tab.add_region(_render_alerts)
        add_approvals(tab)
        tab.add_region(_render_stats)
        with add_container("columns"):
            _add_charts(tab, lambda: RANGES_S[time_range.value])


def _render_title(frame: Frame) -> Node:
    summary, alert_count = frame.summary, len(frame.controller.alerts.open_alerts)
    alerts = format_count(alert_count, "open alert") if alert_count else "no open alerts"
    subtitle = join_parts(f"Control mode: {summary.control_mode}", f"demand source: {frame.demand.source}", alerts)
    overrides = (" · ", nodes.render_link(f"overrides: {', '.join(summary.overrides)}", "/settings"))
    return nodes.render_heading(capitalize_first(summary.status), subtitle, *(overrides if summary.overrides else ()))


def _render_pause_button(frame: Frame) -> Node:
    if frame.summary.paused:
        return nodes.render_button("Resume", "resume", classes="solid")
    return nodes.render_button("Pause", "pause")


def _render_alerts(frame: Frame) -> Node:
    banners = []
    for alert in sorted(frame.controller.alerts.open_alerts.values(), key=lambda alert: alert.severity):
        age = h("span.sub", format_age(alert.raised_at, frame.now))
        banners.append(nodes.render_banner("bad" if alert.severity == "critical" else "warn", alert.message, age))
    return h(".stack", *banners, hidden=not banners)


def _render_stats(frame: Frame) -> Node:
    renderers = (_render_spend_rate, _render_credit, _render_cost, _render_capacity, _render_queue, _render_instances)
    return h(".stats", *(render(frame) for render in renderers))


def _render_limit_meter(value: float, limit: float) -> Node:
    fraction = value / limit if limit else float(value > 0)
    return nodes.render_meter(fraction, "bad" if fraction > 1 else "warn" if fraction > 0.85 else "info")


def _format_spend(dollars: float, limit: float | None) -> str:
    return f"${dollars:,.0f}" if limit is None else f"${dollars:,.0f} of ${limit:,.0f}"


def _render_spend_rate(frame: Frame) -> Node:
    summary, limits = frame.summary, frame.snapshot.settings.limits
    daily = f"{_format_spend(summary.spent_day, summary.max_spend_per_day)} in 24h"
    monthly = f"{_format_spend(summary.spent_month, limits.max_spend_per_month)} this month"
    return nodes.render_stat(
        "Spend rate",
        format_dollars(summary.total_dph),
        f"of {format_dph(summary.max_spend_per_hour)}",
        join_parts(daily, monthly),
        _render_limit_meter(summary.total_dph, summary.max_spend_per_hour),
        is_stale=not summary.listing_fresh,
    )


def _render_credit(frame: Frame) -> Node:
    credit, hours = frame.summary.credit, frame.summary.runway_hours
    runway = "no current spend" if hours is None else f"lasts {format_seconds(hours * HOUR)} at this spend rate"
    caption = "not yet reported by vast.ai" if credit is None else runway
    return nodes.render_stat("Credit", format_dollars(credit), "", caption, is_stale=not frame.summary.listing_fresh)


def _render_cost(frame: Frame) -> Node:
    cost_per_proof = compute_cost_per_proof(get_total_costs(frame, Period(DAY)))
    caption = f"{format_unit_price(frame.summary.cost_per_proof)} now, at full utilization"
    return nodes.render_stat("Cost per delivered proof", format_unit_price(cost_per_proof), "in 24h", caption)


def _render_capacity(frame: Frame) -> Node:
    summary = frame.summary
    pending_rate = summary.projected_proofs_hr - summary.proofs_hr
    shortfall = (summary.target_proofs_hr or 0) - summary.projected_proofs_hr
    target = h("a.editable", f"target {format_number(summary.target_proofs_hr)}", href="/settings", title="Change it")
    caption = h("", target, f" · {pending_rate:,.0f} pending" if pending_rate >= 1 else None)
    meter = nodes.render_stacked_meter([("good", summary.proofs_hr), ("info", pending_rate), ("blank", shortfall)])
    return nodes.render_stat("Capacity", format_number(summary.proofs_hr), "proofs/h", caption, meter)


def _render_queue(frame: Frame) -> Node:
    demand, max_wait_s = frame.demand, frame.snapshot.settings.demand.max_wait
    if demand.source == "fixed":
        return nodes.render_stat("Queue", UNKNOWN, "", "a fixed target has no queue")
    wait_s = demand.oldest_wait_s or 0
    wait = f"oldest {format_seconds(wait_s)} of {format_seconds(max_wait_s)}" if wait_s else None
    status = join_parts(wait, "at risk" if demand.at_risk else None, f"{demand.running:,} in progress")
    caption = status if demand.known else f"last read {format_age(demand.read_at, frame.now)}"
    value, meter = format_number(demand.queued if demand.read_at else None), _render_limit_meter(wait_s, max_wait_s)
    return nodes.render_stat("Queue", value, "queued", caption, meter, is_stale=not demand.known)


def _render_instances(frame: Frame) -> Node:
    summary, counts = frame.summary, Counter[tuple[str, Tone]]()
    for state in sorted(summary.states, key=lambda state: (state is not InstanceState.RUNNING, state)):
        counts["warming up" if state in PENDING_STATES else state, STATE_TONES[state]] += summary.states[state]
    return nodes.render_stat(
        "Instances",
        format_number(summary.billing),
        f"with {format_count(summary.gpus, 'GPU')}",
        ", ".join(f"{count:,}\N{NO-BREAK SPACE}{label}" for (label, _), count in counts.items()) or "none billing",
        nodes.render_stacked_meter((tone, count) for (_, tone), count in counts.items()),
        is_stale=not summary.listing_fresh,
    )


def _render_activity(frame: Frame) -> Node:
    events = frame.cache.get_view("activity", lambda: frame.store.get_events(limit=MAX_EVENT_COUNT))
    hint = ("Set a target in ", nodes.render_link("Settings", "/settings"), ", or queue some work.")
    body = render_timeline(reversed(events)) if events else nodes.render_placeholder("history", "No events", *hint)
    return nodes.render_card("Activity", body, aside=nodes.render_link("All events", "/events"))


def _load_samples(frame: Frame, range_s: float) -> list[Sample]:
    def query_samples(duration_s: float) -> list[Sample]:
        interval_s = int(max(ARRIVAL_BIN_S, duration_s / CHART_POINT_COUNT))
        return HistoryRepository(frame.store.database).get_mean_samples(frame.now - duration_s, interval_s)

    samples = query_samples(range_s)
    # If the history is much shorter than `range_s`, a finer interval gives the chart enough points.
    return query_samples(frame.now - samples[0].at) if 0 < len(samples) < CHART_POINT_COUNT / 2 else samples


def _add_charts(tab: Tab, get_range_s: Callable[[], float]) -> None:
    def get_sample_rows(get_values: Callable[[Sample], list[float | None]], frame: Frame) -> ChartRows | None:
        range_s = get_range_s()
        samples = frame.cache.get_background_view(("history", range_s), lambda: _load_samples(frame, range_s))
        return None if samples is None else [[sample.at, *get_values(sample)] for sample in samples]

    def get_cost_rows(frame: Frame) -> ChartRows | None:
        return get_chart_rows(frame, Period(get_range_s()), lambda costs: [compute_cost_per_proof(costs)])

    get_capacity_rows = partial(get_sample_rows, lambda each: [each.demand, each.capacity, each.projected, each.target])
    get_spend_rows = partial(get_sample_rows, lambda each: [each.spend_rate])
    get_queue_rows = partial(get_sample_rows, lambda each: [each.queued])
    add_chart(tab, "Demand and capacity, proofs/h", _CAPACITY_SERIES, get_capacity_rows, classes="double")
    tab.add_region(_render_activity)
    add_chart(tab, "Spend rate, $/h", [Series("All charges", PURPLE, "area")], get_spend_rows, dollar_decimals=2)
    add_chart(tab, "Cost per delivered proof", [Series("All costs", GREEN, "bar")], get_cost_rows, dollar_decimals=4)
    add_chart(tab, "Queue", [Series("Queued proofs", AMBER, "area")], get_queue_rows)
