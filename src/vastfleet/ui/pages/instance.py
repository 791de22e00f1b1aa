"""The page of one instance: its timeline, cost, hardware, engine status and log."""

from functools import partial
from itertools import pairwise

from nicegui import ui

from vastfleet.common.errors import VastfleetError
from vastfleet.common.text import format_attribution
from vastfleet.common.units import MB_PER_GB
from vastfleet.domain.events import Event
from vastfleet.domain.instance import WARM_UP_STATES, WORKING_STATES, InstanceState
from vastfleet.domain.proof import PROOF_KIND_NAMES
from vastfleet.ui.components import actions, widgets
from vastfleet.ui.components.engine import render_engine_panel
from vastfleet.ui.components.layout import open_page
from vastfleet.ui.components.log_pane import LogPane, read_worker_log
from vastfleet.ui.rendering import formatting, nodes
from vastfleet.ui.rendering.frames import Frame, FrameProvider
from vastfleet.ui.rendering.nodes import Child, Node, h
from vastfleet.ui.rendering.tab import Region
from vastfleet.views.instances import InstanceDetail, build_instance_detail
from vastfleet.web.parameters import parse_instance_id

_PHASE_NAMES = {
    InstanceState.LOADING: "boot",
    InstanceState.REGISTERED: "parameters",
    InstanceState.PARAMS_DONE: "benchmark",
}


def build_page(frames: FrameProvider, key: str) -> None:
    state = frames.controller.state

    def get_view(frame: Frame) -> InstanceDetail:
        return frame.compute_once(
            launch_id, lambda: build_instance_detail(state.get_instance(launch_id), frame.snapshot)
        )

    with open_page(frames, "Fleet") as tab:
        try:
            launch_id = state.get_instance(parse_instance_id(key)).launch_id
        except VastfleetError:
            link = nodes.render_link("All instances", "/fleet")
            Region(nodes.render_placeholder("search_off", "Instance not found", link))
            return
        ui.page_title(f"{widgets.format_instance_name(get_view(tab.frame))} · vastfleet")
        tab.add_region(
            lambda frame: _render_title(get_view(frame), frame.now),
            retire=lambda keep_disk: actions.retire_instances(tab, [launch_id], keep_disk=keep_disk),
            start=lambda _: actions.start_instance(tab, launch_id),
        )
        tab.add_region(lambda frame: _render_stats(get_view(frame), frame.now))
        tab.add_region(lambda frame: _render_cards(get_view(frame), frame))
        tab.add_region(lambda frame: _render_engine(get_view(frame)))
        LogPane(
            tab,
            f"instance-{get_view(tab.frame).vast_id or launch_id}",
            partial(read_worker_log, frames, launch_id),
            "The worker sends its log after it registers.",
        )


def _render_title(view: InstanceDetail, now: float) -> Node:
    state = view.state
    buttons = h(
        ".buttons",
        nodes.render_button("Start", "start") if state is InstanceState.STOPPED else None,
        nodes.render_button("Cancel drain", "start") if state is InstanceState.DRAINING else None,
        nodes.render_button("Drain", "retire", True) if state is InstanceState.RUNNING else None,
        nodes.render_button("Destroy", "retire", False, classes="danger")
        if state is not InstanceState.KILLED
        else None,
    )
    title = formatting.join_parts(
        widgets.format_instance_name(view), formatting.format_gpus(view.num_gpus, view.gpu_name)
    )
    status = (widgets.render_state_pill(view), widgets.describe_activity(view, now), widgets.render_warm_up_steps(view))
    return nodes.render_heading(title, *status, aside=buttons)


def _render_stats(view: InstanceDetail, now: float) -> Node:
    price = f"{formatting.format_dph(view.dph)} for GPU and disk when running"
    age = formatting.format_seconds((view.destroyed_at or now) - view.created_at)
    rates = f"benchmark {formatting.format_number(view.bench_rate)}, minimum {formatting.format_number(view.min_rate)}"
    cost_per_proof = formatting.format_unit_price(view.spent / view.proofs if view.proofs else None)
    return h(
        ".stats",
        nodes.render_stat("Spend rate", formatting.format_dollars(view.billing_dph), "per hour", price),
        nodes.render_stat("Spent", formatting.format_dollars(view.spent), f"in {age}", "GPU, disk and traffic"),
        nodes.render_stat("Delivered rate", formatting.format_number(view.delivered_rate), "proofs/h", rates),
        nodes.render_stat("Cost per proof", cost_per_proof, "", f"over {view.proofs:,} proofs, including warm-up"),
    )


def _render_cards(view: InstanceDetail, frame: Frame) -> Node:
    events = frame.cache.get_view(("events", view.uuid), lambda: frame.store.get_events(launch_id=view.uuid))
    durations = h("span.sub", _describe_phase_durations(view, frame.now))
    timeline = nodes.render_card("Timeline", widgets.render_timeline(reversed(events), _render_event), aside=durations)
    return h(".columns", timeline, _render_hardware(view), _render_details(view, frame))


def _render_engine(view: InstanceDetail) -> Node:
    return render_engine_panel(view.engine, is_stale=view.is_unresponsive or view.state not in WORKING_STATES)


def _describe_phase_durations(view: InstanceDetail, now: float) -> str:
    """Return the duration of each warm-up phase. The current phase counts until `now`."""
    states = [state for state in WARM_UP_STATES if state in view.entered]
    ended_at = view.entered.get(InstanceState.RUNNING) or view.entered.get(InstanceState.KILLED) or now
    durations = (end - start for start, end in pairwise([*(view.entered[state] for state in states), ended_at]))
    phases = zip(map(_PHASE_NAMES.get, states), durations, strict=True)
    return formatting.join_parts(
        *(f"{name} {formatting.format_seconds(duration)}" for name, duration in phases if name)
    )


def _render_event(event: Event) -> Child:
    """Omit the instance name from a transition, because the page title shows it."""
    if event.kind != "transition" or event.reason is None:
        return event.message
    return h("", h("b", formatting.capitalize_first(widgets.format_event_kind(event))), ": ", event.reason)


def _render_hardware(view: InstanceDetail) -> Node:
    load = None if view.gpu_util is None else f"{view.gpu_util:.0f}% at {formatting.format_number(view.gpu_temp)} °C"
    fields = {
        "GPU": f"{formatting.format_gpus(view.num_gpus, view.gpu_name)}, {view.gpu_ram_mb / 1024:.0f} GB",
        "GPU load": None if view.destroyed_at else load,
        "RAM": f"{view.ram_mb / MB_PER_GB:,.0f} GB",
        "CPU threads": f"{view.cores:.0f}",
        "Disk": f"{view.disk_gb:,.0f} GB",
        "Download": f"{view.down_mbps:,.0f} Mbit/s",
        "Reliability": f"{view.reliability:.1%}",
        "Location": view.location,
    }
    return nodes.render_card(
        "Hardware", nodes.render_fields(fields), aside=widgets.render_machine_link(view.machine_id)
    )


def _render_details(view: InstanceDetail, frame: Frame) -> Node:
    kind_name = PROOF_KIND_NAMES[view.proof_kind] if view.proof_kind else None
    fields = {
        "Launched": f"{formatting.format_time(view.created_at)} by {format_attribution(view.launched_by)}",
        "Kept because": plan.keep_reasons.get(view.uuid) if (plan := frame.controller.loop.plan) else None,
        "Proof kind": f"changing to {kind_name}" if view.is_changing_kind else kind_name,
        "Pricing": "bid" if view.is_bid else "on demand",
        "Contract ends": formatting.format_time(view.contract_ends_at) if view.contract_ends_at else None,
        "Provider status": formatting.join_parts(view.vast_status, view.status_text),
        "Last heartbeat": formatting.format_age(view.heard_at, frame.now),
        "Image": view.image,
        "Worker version": view.worker_version,
        "SSH": None if frame.snapshot.settings.workload.ssh else "off; set workload.ssh for new instances",
    }
    ssh = h(".command", h("code", view.ssh), widgets.render_ssh_button(view.ssh)) if view.ssh else None
    return nodes.render_card("Details", nodes.render_fields(fields), None if view.destroyed_at else ssh)
