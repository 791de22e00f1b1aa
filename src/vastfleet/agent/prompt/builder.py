"""Assembles the prompt, with what rarely changes first: a server reuses the prefix that it has already read."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from vastfleet.agent.formatting import estimate_tokens, format_age, format_section, sanitize_text
from vastfleet.agent.prompt import observation
from vastfleet.agent.prompt.context_window import VOLATILE_TITLE
from vastfleet.agent.prompt.instances import format_instance_list, format_instance_statuses
from vastfleet.agent.prompt.notes import MAX_NOTE_TOKENS, format_memory_section, format_note_section
from vastfleet.config.settings import Settings
from vastfleet.config.settings.parse import format_live_value, get_live_values
from vastfleet.domain.actions import Decision
from vastfleet.domain.alerts import Alert
from vastfleet.domain.instance import InstanceState
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.planner.builder import Plan
from vastfleet.store.repositories.agent import AgentCheckpoint, Memory, Message

_CONTROL_MODE_INSTRUCTIONS = {
    "planner": "The planner applies its plan by itself.",
    "agent": "You are in control: the plan is only advice, and nothing is launched or stopped unless you do it.",
    "operator": "Your actions wait for the operator's approval.",
}

MAX_STABLE_TOKENS = 1100  # about 30 instances, or 20 with notes and memories
MIN_INSTANCE_LIST_TOKENS = 250
# The status and the operator's messages are always whole. The stable sections shrink to leave MIN_SHARED_TOKENS.
TARGET_TOKENS = 1650
MIN_SHARED_TOKENS = 300
COMPACT_SHARED_TOKENS = 450
MAX_HISTORY_TOKENS = 450  # earlier runs change with each run, so a server must read them again
MAX_UNATTENDED_HISTORY_TOKENS = 150
CONVERSATION_TOKENS = 200  # reserved for earlier runs, since an operator's message may refer to the last reply


@dataclass(frozen=True, kw_only=True)
class PromptInput:
    snapshot: FleetSnapshot
    plan: Plan
    checkpoint: AgentCheckpoint
    inbox: Sequence[Message]
    memories: Sequence[Memory]
    alerts: Sequence[Alert]
    decisions: Sequence[Decision]  # newest first

    @property
    def operator_messages(self) -> list[Message]:
        return [message for message in self.inbox if message.role == "user"]

    @property
    def events(self) -> list[Message]:
        return [message for message in self.inbox if message.role == "event"]

    @property
    def event_summary(self) -> str:
        counts = Counter(event.topic for event in self.events)
        return ", ".join(f"{count} {topic}" for topic, count in counts.most_common())


def build_prompt(inputs: PromptInput, *, is_compact: bool = False) -> tuple[str, int]:
    """Return the prompt and the tokens left for earlier runs. `is_compact` is for a small context window."""
    snapshot, plan, now = inputs.snapshot, inputs.plan, inputs.snapshot.now
    status = format_section(VOLATILE_TITLE, [*observation.format_status(snapshot, plan), *_format_last_run(inputs)])
    requests = [f"({format_age(message.at, now)} ago) {message.text}" for message in inputs.operator_messages]
    closing = format_section("The operator says", requests)
    spare_tokens = TARGET_TOKENS - estimate_tokens(_join_sections([status, closing]))
    max_stable_tokens = min(MAX_STABLE_TOKENS, spare_tokens - MIN_SHARED_TOKENS)
    stable = _build_stable_sections(inputs, max_stable_tokens, is_compact=is_compact)
    sections = [stable, status]
    spare_tokens -= estimate_tokens(stable)
    spare_tokens = min(spare_tokens, COMPACT_SHARED_TOKENS) if is_compact else spare_tokens
    reserved_tokens = CONVERSATION_TOKENS if requests else 0
    for title, lines, max_tokens in _list_optional_sections(inputs):
        # Half, so that the first sections cannot displace all the others.
        sections.append(format_section(title, lines, min(max_tokens, (spare_tokens - reserved_tokens) / 2)))
        spare_tokens -= estimate_tokens(sections[-1])
    max_history_tokens = MAX_HISTORY_TOKENS if requests else MAX_UNATTENDED_HISTORY_TOKENS
    return _join_sections([*sections, closing]), 0 if is_compact else min(spare_tokens, max_history_tokens)


def _build_stable_sections(inputs: PromptInput, max_tokens: int, *, is_compact: bool) -> str:
    """After the shortest instance list, memories have priority over notes, and notes over a longer list."""
    snapshot = inputs.snapshot
    context = format_section("Context", _format_objectives(snapshot.settings))
    instance_list = format_instance_list(snapshot, MIN_INSTANCE_LIST_TOKENS)
    spare_tokens = max_tokens - estimate_tokens(context) - estimate_tokens(instance_list)
    memories = format_memory_section(inputs.memories, spare_tokens)
    spare_tokens -= estimate_tokens(memories)
    notes = format_note_section(snapshot, min(spare_tokens, MAX_NOTE_TOKENS // 4 if is_compact else MAX_NOTE_TOKENS))
    if not is_compact:
        spare_tokens += estimate_tokens(instance_list) - estimate_tokens(notes)
        instance_list = format_instance_list(snapshot, max(MIN_INSTANCE_LIST_TOKENS, spare_tokens))
    return _join_sections([context, memories, notes, instance_list])


def _list_optional_sections(inputs: PromptInput) -> list[tuple[str, list[str], int]]:
    """Return the title, the lines and the maximum tokens of each, by descending priority."""
    snapshot = inputs.snapshot
    return [
        ("The planner's plan", observation.format_plan(snapshot, inputs.plan), 200),
        ("Instance status", format_instance_statuses(snapshot), 150),
        ("Alerts", observation.format_alerts(inputs.alerts), 150),
        (f"New events ({inputs.event_summary})", _format_events(inputs), 300),
        ("Active directives", observation.format_directives(snapshot), 100),
        ("Recent actions", observation.format_decisions(inputs.decisions, snapshot.now), 120),
        ("Triggers", observation.format_triggers(snapshot), 60),
        ("Penalized machines", observation.format_penalties(snapshot), 80),
    ]


def _join_sections(sections: Sequence[str]) -> str:
    return "\n\n".join(filter(None, sections))


def _format_objectives(settings: Settings) -> list[str]:
    keys = (key for key, value in get_live_values(settings).items() if value not in (None, []))
    return [
        f"Finish proofs within max_wait at the lowest cost. {_CONTROL_MODE_INSTRUCTIONS[settings.fleet.pilot]}",
        "Settings: " + " ".join(f"{key}={sanitize_text(format_live_value(settings, key))}" for key in keys),
    ]


def _format_last_run(inputs: PromptInput) -> list[str]:
    checkpoint, now = inputs.checkpoint, inputs.snapshot.now
    if checkpoint.last_run_at is None:
        return []
    return [f"At your last run, {format_age(checkpoint.last_run_at, now)} ago: {checkpoint.fleet_summary}"]


def _format_events(inputs: PromptInput) -> list[str]:
    """List them by priority, then newest first."""

    def get_sort_key(event: Message) -> tuple[bool, bool, int]:
        is_routine = event.topic in set(InstanceState) - {InstanceState.KILLED}
        return is_routine or event.urgency == "never", event.urgency == "never", -event.id

    events = sorted(inputs.events, key=get_sort_key)
    return [f"{format_age(event.at, inputs.snapshot.now)} ago: {event.text}" for event in events]
