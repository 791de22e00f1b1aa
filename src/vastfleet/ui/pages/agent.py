"""The agent page: the chat, pending approvals, and the history of decisions."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from vastfleet.common.text import format_attribution, replace_host_tags
from vastfleet.domain.actions import Decision
from vastfleet.domain.directives import Note
from vastfleet.policy.effects import describe_directive
from vastfleet.store.repositories.agent import Message
from vastfleet.ui.components import actions
from vastfleet.ui.components.approvals import add_approvals
from vastfleet.ui.components.chat import add_chat
from vastfleet.ui.components.dialogs import ask_confirmation
from vastfleet.ui.components.layout import open_page
from vastfleet.ui.components.notes import build_note_handlers, render_note
from vastfleet.ui.components.pager import HistoryPager
from vastfleet.ui.components.triggers import build_trigger_handlers, render_triggers
from vastfleet.ui.components.widgets import render_machine_link
from vastfleet.ui.rendering.formatting import capitalize_first, format_time, join_parts
from vastfleet.ui.rendering.frames import Frame, FrameProvider
from vastfleet.ui.rendering.nodes import Child, Node, Rows, Tone, h, render_button, render_pill, render_placeholder
from vastfleet.ui.rendering.tab import ButtonGroup, Tab, add_container

MAX_ALERT_COUNT = 100

_STATUS_TONES: dict[str | None, Tone] = {
    **dict.fromkeys(("done", "ok"), "good"),
    **dict.fromkeys(("refused", "failed", "invalid", "critical"), "bad"),
    "pending": "info",
    "warning": "warn",
}


class _PagedContent(NamedTuple):
    load_page: Callable[[Frame, Any, int], Sequence[Any]]
    render_record: Callable[[Any, Frame], Node]


def build_page(frames: FrameProvider) -> None:
    def render_entries(frame: Frame) -> Rows:
        key, (content, hint) = ("agent", panel.value), _PANELS[panel.value]
        if isinstance(content, _PagedContent):
            records = pager.get_page(frame, key, partial(content.load_page, frame))
            rows: Rows = {record.id: content.render_record(record, frame) for record in records}
        else:
            pager.show_latest()
            rows = frame.compute_once(key, lambda: content(frame))
        return rows or {None: render_placeholder("inbox", "No entries", hint)}

    with open_page(frames, "Agent") as tab:
        add_approvals(tab)
        with add_container("columns two"):
            add_chat(tab)
            with add_container("card flush chat", "section"):
                with add_container("toolbar"):
                    panel = ButtonGroup(tab, *_PANELS, get_count=_count_entries)
                handlers = {"revoke": partial(actions.revoke_directive, tab), "forget": partial(_delete_memory, tab)}
                pager, entries = HistoryPager(), add_container("entries").props("tabindex=0")
                tab.add_rows(
                    entries, render_entries, **handlers, **build_note_handlers(tab), **build_trigger_handlers(tab)
                )
                pager.add_buttons(tab)


def _count_entries(frame: Frame, panel: str) -> int | None:
    alerts, snapshot = frame.controller.alerts.open_alerts, frame.snapshot
    return {"Alerts": len(alerts), "Notes": len(snapshot.notes), "Directives": len(snapshot.directives)}.get(panel)


def _render_entry(content: Child, *captions: Child, aside: Child = None) -> Node:
    return h(".entry", h(".grow", content, *(h(".sub", caption) for caption in captions if caption)), aside)


def _load_decisions(frame: Frame, before: str | None, limit: int) -> list[Decision]:
    return frame.store.get_decisions(before=before, limit=limit)


def _render_decision(decision: Decision, _: Frame) -> Node:
    return _render_entry(
        h("b", capitalize_first(decision.summary)),
        decision.action.reason,
        join_parts(format_time(decision.at), f"decided by {format_attribution(decision.actor, decision.user)}"),
        decision.detail,
        aside=render_pill(decision.outcome, _STATUS_TONES.get(decision.outcome, "")),
    )


def _render_alerts(frame: Frame) -> Rows:
    stored = frame.cache.get_view("alerts", lambda: frame.store.get_alerts(open_only=False, limit=MAX_ALERT_COUNT))
    rows: Rows = {}
    for alert in (*frame.controller.alerts.open_alerts.values(), *(each for each in stored if each.cleared_at)):
        cleared = f"cleared {format_time(alert.cleared_at)}" if alert.cleared_at else None
        pill = render_pill("cleared") if cleared else render_pill(alert.severity, _STATUS_TONES[alert.severity])
        caption = join_parts(f"raised {format_time(alert.raised_at)}", cleared)
        rows[alert.id] = _render_entry(alert.message, caption, aside=pill)
    return rows


def _load_messages(frame: Frame, before: int | None, limit: int) -> list[Message]:
    return frame.supervisor.get_conversation(before=before, limit=limit)[::-1]


def _render_message(message: Message, _: Frame) -> Node:
    text = message.text if message.role == "user" else replace_host_tags(message.text)
    body = h("p.prose", text)
    if message.role == "tool":
        call = f"{message.tool}({json.dumps(message.arguments, ensure_ascii=False)})"
        body = h("details", h("summary", h("code", call)), h("pre", replace_host_tags(message.result or "")))
    elif message.role == "observation":
        body = h("details", h("summary", "Fleet state sent to the model"), h("pre", text))
    tone = _STATUS_TONES.get(message.status, "info" if message.role == "assistant" else "")
    role = render_pill((message.user or "operator") if message.role == "user" else message.role, tone)
    status = "withdrawn" if message.is_withdrawn else message.text if message.tool else None
    return _render_entry(body, join_parts(format_time(message.at), status), aside=role)


def _load_notes(frame: Frame, before: str | None, limit: int) -> list[Note]:
    notes = sorted(frame.snapshot.notes, key=lambda note: -note.at)
    start = next((index + 1 for index, note in enumerate(notes) if note.id == before), 0)
    return notes[start : start + limit]


def _render_note_entry(note: Note, frame: Frame) -> Node:
    return h(".entry", h(".grow", render_machine_link(note.machine_id), render_note(note, frame)))


def _render_memories(frame: Frame) -> Rows:
    rows: Rows = {}
    for memory in frame.cache.get_view("memories", frame.supervisor.get_memories):
        expiry = f"until {format_time(memory.expires_at)}" if memory.expires_at else None
        sources = f"after reading {', '.join(memory.sources)}" if memory.sources else None
        caption = join_parts(f"from the {memory.author}", format_time(memory.at), expiry, sources)
        button = render_button("Forget", "forget", (memory.id, memory.text))
        rows["memory", memory.id] = _render_entry(h("p.prose", memory.text), caption, aside=button)
    return rows


def _render_directives(frame: Frame) -> Rows:
    return {
        ("directive", directive.id): _render_entry(
            h("b", capitalize_first(describe_directive(directive, frame.snapshot))),
            f"The {directive.author}, {format_time(directive.at)}: {directive.reason}",
            aside=render_button("Remove", "revoke", directive.id),
        )
        for directive in frame.snapshot.directives
    }


async def _delete_memory(tab: Tab, memory: tuple[int, str]) -> None:
    memory_id, text = memory
    if await ask_confirmation("Forget this memory?", h("p.prose", text), verb="Forget", is_destructive=True):
        await tab.run_command(lambda: tab.frame.supervisor.delete_memory(memory_id), "Memory deleted.")


# Each panel's content, and its hint for when it is empty.
_PANELS: dict[str, tuple[_PagedContent | Callable[[Frame], Rows], str]] = {
    "Actions": (
        _PagedContent(_load_decisions, _render_decision),
        "Each launch and stop is listed here, with its actor and reason.",
    ),
    "Alerts": (_render_alerts, "Open and cleared alerts are listed here."),
    "Conversation": (
        _PagedContent(_load_messages, _render_message),
        "Send the agent a message. Its inputs and tool calls are listed here.",
    ),
    "Notes": (_PagedContent(_load_notes, _render_note_entry), "Open an offer or a machine to write a note."),
    "Memories": (_render_memories, "Tell the agent what to remember."),
    "Triggers": (render_triggers, ""),
    "Directives": (_render_directives, "To direct the planner, block a machine or ask the agent to keep an instance."),
}
