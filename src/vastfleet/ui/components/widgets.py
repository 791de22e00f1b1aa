"""Renders instances, machines and events for several pages."""

from collections.abc import Callable, Iterable

from vastfleet.common.text import format_attribution
from vastfleet.domain.events import Event
from vastfleet.domain.instance import PENDING_STATES, WARM_UP_STATES, InstanceState
from vastfleet.ui.rendering import formatting
from vastfleet.ui.rendering.nodes import Child, Node, Tone, h, render_icon, render_link, render_meter, render_pill
from vastfleet.views.instances import InstanceView

STATE_TONES: dict[InstanceState, Tone] = {
    **dict.fromkeys(PENDING_STATES, "info"),
    InstanceState.RUNNING: "good",
    InstanceState.DRAINING: "warn",
    InstanceState.STOPPED: "",
    InstanceState.OUTBID: "warn",
    InstanceState.KILLED: "bad",
}
_ACTIVITIES = {
    InstanceState.LOADING: "booting",
    InstanceState.REGISTERED: "fetching parameters",
    InstanceState.PARAMS_DONE: "benchmarking",
    InstanceState.BENCH_DONE: "starting work",
    InstanceState.STARTING: "restarting",
    InstanceState.DRAINING: "finishing work",
    InstanceState.STOPPED: "disk kept",
    InstanceState.OUTBID: "disk kept",
}
_EVENT_TONES: dict[str, Tone] = {"alert": "bad", "alert_cleared": "good", "approval": "warn", "destroyed": ""}


def format_instance_name(view: InstanceView) -> str:
    return f"#{view.vast_id}" if view.vast_id else f"launch {view.uuid[:8]}"


def render_instance_link(view: InstanceView) -> Node:
    return render_link(format_instance_name(view), f"/fleet/{view.uuid}")


def render_machine_link(machine_id: int) -> Node:
    return render_link(f"machine {machine_id}", f"/machines/{machine_id}")


def render_ssh_button(command: str) -> Node:
    label = "Copy the SSH command"
    return h("button.icon-btn", render_icon("terminal"), data_copy=command, aria_label=label, title=label)


def render_state_pill(view: InstanceView) -> Node:
    if view.destroyed_at is not None:
        return render_pill("destroyed")
    if view.state is InstanceState.STOPPED and view.is_power_pending:
        return render_pill("stopping", "warn")
    return render_pill(formatting.format_label(view.state), "bad" if view.is_unresponsive else STATE_TONES[view.state])


def describe_activity(view: InstanceView, now: float) -> str:
    """Return the current activity of the instance, and the time left until its deadline."""
    if view.state is InstanceState.KILLED:
        return formatting.join_parts(None if view.destroyed_at else "bills until vast.ai confirms", view.kill_reason)
    if view.state is InstanceState.STOPPED and view.is_power_pending:
        return "bills until vast.ai confirms the stop"
    activity = _ACTIVITIES.get(view.state) or ("proving" if view.busy else "idle")
    if view.state is InstanceState.REGISTERED and view.progress is not None:
        activity += f" {view.progress:.0%}"
    if view.is_unresponsive:
        activity = f"unresponsive, last heartbeat {formatting.format_age(view.heard_at, now)}"
    if view.deadline is None:
        return activity
    time_left = f"{formatting.format_seconds(view.deadline - now)} left"
    return formatting.join_parts(activity, time_left if view.is_deadline_exact else f"at most {time_left}")


def render_warm_up_steps(view: InstanceView) -> Node | None:
    if view.state not in WARM_UP_STATES:
        return None
    index, step_count = WARM_UP_STATES.index(view.state), len(WARM_UP_STATES)
    progress = view.progress if view.state is InstanceState.REGISTERED and view.progress is not None else 0.2
    meters = (render_meter(progress if step == index else float(step < index)) for step in range(step_count))
    return h(".steps", *meters, role="img", aria_label=f"step {index + 1} of {step_count}")


def get_event_tone(event: Event) -> Tone:
    if event.kind == "transition":
        return STATE_TONES[InstanceState(event.data["to"])]
    return _EVENT_TONES.get(event.kind, "info")


def format_event_kind(event: Event) -> str:
    return formatting.format_label(event.data["to"] if event.kind == "transition" else event.kind)


def render_timeline(events: Iterable[Event], render_text: Callable[[Event], Child] = lambda each: each.message) -> Node:
    items = []
    for event in events:
        caption = h(
            ".sub",
            formatting.join_parts(formatting.format_time(event.at), format_attribution(event.actor, event.user)),
        )
        items.append(h(f"li.{get_event_tone(event)}", h("", render_text(event)), caption, key=event.id))
    return h("ol.timeline", *items, tabindex=0)
