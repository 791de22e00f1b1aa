"""Classifies events and fleet conditions as triggers for a run."""

from vastfleet.agent.formatting import quote_host_text, sanitize_text
from vastfleet.domain.actions import Launch, Start
from vastfleet.domain.events import Actor, Event
from vastfleet.domain.instance import WARM_UP_STATES, InstanceState
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.domain.trigger import FIRED_EVENT_KIND
from vastfleet.planner.builder import Plan
from vastfleet.store.repositories.agent import Message, Urgency

AGENT_ALERT_PREFIX = "agent_"  # of alert keys
UNTRUSTED_ALERT_KEYS = frozenset({"launches_failing", "proof_doubted"})
_TRUSTED_KINDS = frozenset({"settings", "note", "approval", "memory"})  # written by the operator or the agent
_PROGRESS_STATES = frozenset({*WARM_UP_STATES[1:], InstanceState.RUNNING})


def convert_event(event: Event) -> Message:
    topic = str(event.data["to"]) if event.kind == "transition" else event.kind
    return Message(at=event.at, role="event", text=_format_event(event), topic=topic, urgency=get_urgency(event))


def has_instruction(message: Message) -> bool:
    """Return True if `message` is from a fired trigger that has an instruction for the agent."""
    return message.topic == FIRED_EVENT_KIND and message.urgency == "soon"


def _format_event(event: Event) -> str:
    if event.kind == FIRED_EVENT_KIND:  # the agent's reply is already in the transcript
        return "Your reply was sent." if event.actor is Actor.AGENT else sanitize_text(event.message, 600)
    if not _is_untrusted(event):
        return sanitize_text(event.message, 300)
    if event.reason and event.message.endswith(event.reason):
        return f"{sanitize_text(event.message.removesuffix(event.reason))} {quote_host_text(event.reason)}"
    return quote_host_text(event.message, 300)


def _is_untrusted(event: Event) -> bool:
    if event.kind in ("alert", "alert_cleared"):
        return event.data["key"] in UNTRUSTED_ALERT_KEYS
    return event.is_untrusted and event.kind not in _TRUSTED_KINDS


def get_urgency(event: Event) -> Urgency:
    """An event with urgency "never" triggers no run, but is included in the next one."""
    data = event.data
    if event.actor is Actor.AGENT:
        return "never"
    if event.kind == FIRED_EVENT_KIND:
        return "soon" if event.reason else "never"  # the reason is the trigger's instruction
    match event.kind:
        case "transition":
            is_progress = data["to"] in _PROGRESS_STATES and data["from"] in WARM_UP_STATES
            return "soon" if is_progress or data["to"] == InstanceState.KILLED else "timer"
        case "settings" | "note" | "directive":
            return "soon"
        case "alert" if data["announcements"] > 1 or data["key"].startswith(AGENT_ALERT_PREFIX):
            return "never"
        case "alert":
            return "soon" if data["severity"] == "critical" else "timer"
        case "approval":
            return "never" if data["outcome"] == "expired" else "timer"
        case "destroyed" | "alert_cleared" | "trigger":
            return "never"
    return "timer"


def is_adding_capacity(plan: Plan) -> bool:
    return any(isinstance(action, Launch | Start) for action in plan.actions)


def get_emergencies(snapshot: FleetSnapshot, plan: Plan | None) -> list[str]:
    """Return the flags that need immediate action. Either may be set while the planner deliberately waits."""
    is_urgent = snapshot.unresponsive_ids or (plan and (plan.blocked_by or is_adding_capacity(plan)))
    if not is_urgent or not snapshot.is_demand_known or snapshot.runtime_settings.is_shutting_down:
        return []
    flags = {"workers_dead": snapshot.are_workers_dead, "at_risk": snapshot.is_work_at_risk}
    return [name for name, is_set in flags.items() if is_set]


def is_capacity_on_target(plan: Plan, snapshot: FleetSnapshot) -> bool:
    """Return True if `plan`, which counts starting instances, is empty and not blocked."""
    return plan.target_rate is not None and not (plan.actions or plan.blocked_by or get_emergencies(snapshot, plan))
