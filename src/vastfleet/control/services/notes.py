"""Notes on machines. A note with a stance also sets or revokes a directive, in the same transaction."""

from dataclasses import replace

from vastfleet.common.errors import ConflictError, InvalidInputError, NotFoundError
from vastfleet.common.text import strip_unprintable, to_single_line
from vastfleet.common.units import DAY
from vastfleet.control.services.actions import ActionService
from vastfleet.control.state import FleetState
from vastfleet.domain.actions import Action, RevokeDirective, SetDirective
from vastfleet.domain.changes import Removal
from vastfleet.domain.directives import Directive, DirectiveKind, Note, Stance
from vastfleet.domain.events import Actor, Event

MAX_NOTE_LENGTH = 2000
MAX_NOTES_PER_MACHINE = 100
AGENT_STANCE_DURATION = DAY


class NoteService:
    def __init__(self, state: FleetState, actions: ActionService) -> None:
        self._state = state
        self._actions = actions

    def add_note(
        self,
        machine_id: int,
        text: str,
        stance: Stance | None = None,
        *,
        actor: Actor = Actor.OPERATOR,
        expires_at: float | None = None,
    ) -> Note:
        state = self._state
        if sum(note.machine_id == machine_id for note in state.take_snapshot().notes) >= MAX_NOTES_PER_MACHINE:
            raise ConflictError(f"machine {machine_id} has {MAX_NOTES_PER_MACHINE} notes; delete some first")
        note = Note(
            id=state.generate_id(),
            machine_id=machine_id,
            note=_sanitize_note(text),
            author=actor,
            at=state.clock.now(),
            stance=stance,
            expires_at=expires_at,
        )
        self._submit_note(note, self._build_stance_actions(note), actor)
        return note

    def edit_note(self, note_id: str, text: str, stance: Stance | None) -> Note:
        actor, now, old_note = Actor.OPERATOR, self._state.clock.now(), self.get_note(note_id)
        note = replace(old_note, note=_sanitize_note(text), stance=stance, author=actor, at=now, expires_at=None)
        self._submit_note(note, self._build_edit_actions(old_note, note), actor)
        return note

    def delete_note(self, note_id: str) -> bool:
        """Return True if this lifted the block on the note's machine."""
        note = self.get_note(note_id)
        return self._submit_note(note, self._build_revocations(note), Actor.OPERATOR, is_deleted=True)

    def get_note(self, note_id: str) -> Note:
        for note in self._state.take_snapshot().notes:
            if note.id == note_id:
                return note
        raise NotFoundError(f"there is no note {to_single_line(note_id)}")

    def is_lifting_block(self, machine_id: int, stance: Stance | None, note_id: str | None = None) -> bool:
        """Return True if giving `stance` to a new note, or to `note_id`, would unblock the machine.

        Deleting a note has the effect of removing its stance.
        """
        blank_note = Note(id="", machine_id=machine_id, note="", author=Actor.OPERATOR, at=self._state.clock.now())
        old_note = self.get_note(note_id) if note_id else blank_note
        return self._is_block_lifted(machine_id, self._build_edit_actions(old_note, replace(old_note, stance=stance)))

    def _build_edit_actions(self, old_note: Note, note: Note) -> list[Action]:
        """An unchanged stance is not applied again, since it could undo a later directive."""
        if note.stance == old_note.stance:
            return []
        return self._build_stance_actions(note) if note.stance else self._build_revocations(note)

    def _build_stance_actions(self, note: Note) -> list[Action]:
        if note.stance is None:
            return []
        reason = to_single_line(note.note)
        if note.stance == "neutral":
            directives = (old for old in self._state.take_snapshot().directives if old.machine_id == note.machine_id)
            return [RevokeDirective(directive_id=old.id, reason=reason) for old in directives]
        directive = Directive(
            id=note.id,  # so that deleting the note can revoke it
            kind=DirectiveKind(note.stance),
            author=note.author,
            reason=reason,
            at=note.at,
            expires_at=None if note.author is Actor.OPERATOR else note.at + AGENT_STANCE_DURATION,
            machine_id=note.machine_id,
            is_from_note=True,
        )
        return [SetDirective(directive=directive, reason=reason)]

    def _build_revocations(self, note: Note) -> list[Action]:
        has_directive = any(directive.id == note.id for directive in self._state.take_snapshot().directives)
        return [RevokeDirective(directive_id=note.id, reason="its note or stance was removed")] if has_directive else []

    def _submit_note(self, note: Note, actions: list[Action], actor: Actor, *, is_deleted: bool = False) -> bool:
        """Commit the note, its actions and an event. Return True if the actions lift the machine's block."""
        is_block_lifted = self._is_block_lifted(note.machine_id, actions)
        change = f"{'deleted' if is_deleted else 'wrote'} a note on machine {note.machine_id}"
        message = f"The {actor} {change}{', which lifts its block' if is_block_lifted else ''}"
        event = Event(
            at=self._state.clock.now(),
            kind="note",
            actor=actor,
            message=f"{message}: {to_single_line(note.note)}",
            data={"machine_id": note.machine_id, "block_lifted": is_block_lifted},
        )
        self._actions.submit_actions(actions, actor, Removal(note) if is_deleted else note, event)
        return is_block_lifted

    def _is_block_lifted(self, machine_id: int, actions: list[Action]) -> bool:
        blocks = self._state.take_snapshot().get_directives(DirectiveKind.AVOID)
        block_ids = {block.id for block in blocks if block.machine_id == machine_id}
        revoked_ids = {action.directive_id for action in actions if isinstance(action, RevokeDirective)}
        new_kinds = {action.directive.kind for action in actions if isinstance(action, SetDirective)}
        return bool(block_ids) and (block_ids <= revoked_ids or DirectiveKind.PREFER in new_kinds)


def _sanitize_note(text: str) -> str:
    if len(text) > MAX_NOTE_LENGTH or not (text := strip_unprintable(text).strip()):
        raise InvalidInputError(f"note length must be 1 to {MAX_NOTE_LENGTH} characters, got {len(text)}")
    return text
