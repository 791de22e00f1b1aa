"""Machine notes: the list, and the dialogs that add, edit and delete them."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial

from nicegui import ui

from vastfleet.agent.prompt.notes import select_notes
from vastfleet.common.errors import NotFoundError
from vastfleet.control.services.notes import MAX_NOTE_LENGTH
from vastfleet.domain.directives import Note, Stance
from vastfleet.ui.components.dialogs import add_dialog_buttons, ask_confirmation, open_dialog
from vastfleet.ui.rendering.formatting import format_time, join_parts
from vastfleet.ui.rendering.frames import Frame
from vastfleet.ui.rendering.nodes import Node, Tone, h, render_button, render_icon_button, render_pill
from vastfleet.ui.rendering.tab import Handler, Region, Tab

STANCE_LABELS = {"": "No stance", "prefer": "Prefer", "avoid": "Avoid", "neutral": "Neutral"}
OMITTED_LABEL = "left out of the agent's prompt; it reads this note when it looks up the machine"
_STANCE_TONES: dict[str, Tone] = {"prefer": "good", "avoid": "bad", "neutral": ""}


def build_note_handlers(tab: Tab) -> dict[str, Handler]:
    return {
        "add_note": partial(_open_note_dialog, tab),
        "edit_note": partial(_edit_note, tab),
        "delete_note": partial(_delete_note, tab),
    }


def render_note_list(machine_id: int, notes: Sequence[Note], frame: Frame) -> Node:
    hint = None if notes else h("p.sub", "No notes. The agent reads notes, and a stance directs the planner.")
    items = (render_note(note, frame) for note in notes)
    return h(".stack", *items, hint, h("", render_button("Add note", "add_note", machine_id)))


def render_note(note: Note, frame: Frame) -> Node:
    is_omitted = frame.supervisor.is_enabled and note.id not in _get_prompt_note_ids(frame)
    caption = join_parts(note.author, format_time(note.at), OMITTED_LABEL if is_omitted else None)
    stance = render_pill(note.stance, _STANCE_TONES[note.stance]) if note.stance else None
    return h(
        ".note",
        h(".grow", h("p.prose", note.note), h(".sub", stance, caption)),
        render_icon_button("edit", "Edit note", "edit_note", note.id),
        render_icon_button("delete", "Delete note", "delete_note", note.id),
        key=note.id,
    )


def _get_prompt_note_ids(frame: Frame) -> set[str]:
    return frame.cache.get_view("prompt notes", lambda: {note.id for note in select_notes(frame.snapshot)})


def _find_note(tab: Tab, note_id: str) -> Note | None:
    return next((note for note in tab.frame.snapshot.notes if note.id == note_id), None)


def _open_note_dialog(tab: Tab, machine_id: int, note: Note | None = None) -> None:
    service, note_id = tab.controller.notes, note.id if note else None
    save = partial(service.edit_note, note.id) if note else partial(service.add_note, machine_id)

    async def save_note() -> bool:
        new_text, new_stance = text.value or "", stance.value or None
        is_lifting_block = partial(_is_lifting_block, tab, machine_id, new_stance, note_id)
        if is_confirmed := is_lifting_block():
            body = h("p", "This stance lifts the machine's block, so the planner may rent it again.")
            if not await ask_confirmation(f"Unblock machine {machine_id}?", body, verb="Save and unblock"):
                return False
        return await _run_change(tab, partial(save, new_text, new_stance), "Saved.", is_lifting_block, is_confirmed)

    with open_dialog(f"Note on machine {machine_id}") as dialog:
        dialog.props("no-backdrop-dismiss")
        text = ui.textarea("Note", value=note.note if note else "")
        text.props(f"outlined autofocus counter maxlength={MAX_NOTE_LENGTH}")
        stance = ui.radio(STANCE_LABELS, value=(note and note.stance) or "").props("inline dense")
        Region(h(".sub", "Prefer and Avoid direct the planner until the note is deleted. Neutral cancels either."))
        add_dialog_buttons(dialog, "Save", save_note)


def _edit_note(tab: Tab, note_id: str) -> None:
    if note := _find_note(tab, note_id):
        _open_note_dialog(tab, note.machine_id, note)


async def _delete_note(tab: Tab, note_id: str) -> None:
    if (note := _find_note(tab, note_id)) is None:
        return
    is_lifting_block, effect = partial(_is_lifting_block, tab, note.machine_id, None, note_id), None
    if is_confirmed := is_lifting_block():
        effect = h("p", f"This unblocks machine {note.machine_id}, because only this note blocks it.")
    elif note.machine_id in tab.frame.snapshot.avoid_directives:
        effect = h("p", f"Machine {note.machine_id} stays blocked.")
    if await ask_confirmation("Delete note?", h("p.prose", note.note), effect, verb="Delete", is_destructive=True):
        delete = partial(tab.controller.notes.delete_note, note_id)
        await _run_change(tab, delete, "Deleted.", is_lifting_block, is_confirmed)


def _is_lifting_block(tab: Tab, machine_id: int, stance: Stance | None, note_id: str | None) -> bool:
    with contextlib.suppress(NotFoundError):  # the change itself reports a note that was deleted meanwhile
        return tab.controller.notes.is_lifting_block(machine_id, stance, note_id)
    return False


async def _run_change(
    tab: Tab, change: Callable[[], object], message: str, is_lifting_block: Callable[[], bool], is_confirmed: bool
) -> bool:
    """Refuse a `change` that would lift a block, unless the operator confirmed that."""
    if not is_lifting_block():
        return await tab.run_command(change, message)
    if is_confirmed:
        return await tab.run_command(change, f"{message} The machine is unblocked.")
    ui.notify("Nothing was changed: the machine's blocks changed, and this would unblock it.", type="negative")
    return False
