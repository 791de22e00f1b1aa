"""Selects and formats memories and the notes on machines. Each is shown whole or not at all."""

from collections.abc import Sequence

from vastfleet.agent.formatting import escape_text, estimate_tokens, format_section, limit_lines, sanitize_text
from vastfleet.common.local_time import to_local_time
from vastfleet.domain.directives import Note
from vastfleet.domain.events import Actor
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.store.repositories.agent import Memory

MAX_NOTE_LENGTH = 2000
MAX_NOTE_TOKENS = 500  # about one note of MAX_NOTE_LENGTH


def rank_notes(snapshot: FleetSnapshot) -> list[Note]:
    """The operator's come first, so that the agent's cannot displace them; then rented machines, then the newest."""
    rented_ids = {instance.offer.machine_id for instance in snapshot.instances.values()}
    newest_first = sorted(snapshot.notes, key=lambda note: -note.at)
    return sorted(newest_first, key=lambda note: (note.author is not Actor.OPERATOR, note.machine_id not in rented_ids))


def select_notes(snapshot: FleetSnapshot, max_tokens: int = MAX_NOTE_TOKENS) -> list[Note]:
    """Return the notes that the prompt holds."""
    selected = []
    for note in rank_notes(snapshot):
        if (token_count := estimate_tokens(format_note(note))) <= max_tokens:
            selected.append(note)
            max_tokens -= token_count
    return selected


def format_note_section(snapshot: FleetSnapshot, max_tokens: int) -> str:
    lines = [format_note(note) for note in select_notes(snapshot, max_tokens)]
    if omitted_count := len(snapshot.notes) - len(lines):
        lines.append(f"({omitted_count} more not shown; get_report with a machine_id has a machine's notes)")
    return format_section("Machine notes", lines)


def format_note(note: Note) -> str:
    label = f"{note.author}, {to_local_time(note.at):%b %d}, {note.stance or 'no stance'}"
    # An operator who edits the agent's note adopts it, even if its provenance remains.
    format_text = escape_text if note.author is Actor.OPERATOR and note.expires_at is None else sanitize_text
    return f"machine {note.machine_id} [{label}]: {format_text(note.note, MAX_NOTE_LENGTH)}"


def format_memory_section(memories: Sequence[Memory], max_tokens: int) -> str:
    """The operator's come first, so that the agent's cannot displace them."""
    ranked = sorted(memories, key=lambda memory: memory.author is not Actor.OPERATOR)
    lines = limit_lines(map(format_memory, ranked), max_tokens)
    if omitted_count := len(memories) - len(lines):
        lines.append(f"({omitted_count} more not shown; get_report lists memories)")
    return format_section("Memories", lines)


def format_memory(memory: Memory) -> str:
    origin = "from the operator" if memory.author is Actor.OPERATOR else "your own, unconfirmed"
    return f"{memory.id} [{origin}]: {sanitize_text(memory.text, 300)}"
