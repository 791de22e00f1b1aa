"""Operations on notes and memories. Text that the operator has approved is theirs, and does not expire."""

from collections.abc import Sequence

from vastfleet.agent.operations.base import Operation, OperationContext, Preview
from vastfleet.domain.events import Actor
from vastfleet.store.repositories.agent import Memory


class AddNote(Operation):
    name = "add_note"

    machine_id: int
    text: str
    expires_at: float | None = None

    def preview_change(self, context: OperationContext) -> Preview:
        return Preview(f"add a note to machine {self.machine_id}", [f"Its text: {self.text}"])

    def apply_change(self, context: OperationContext) -> Sequence[Operation]:
        notes = context.services.notes
        note = notes.add_note(self.machine_id, self.text, actor=context.actor, expires_at=self.expires_at)
        return [DeleteNote(note_id=note.id)]


class DeleteNote(Operation):
    name = "delete_note"

    note_id: str

    def preview_change(self, context: OperationContext) -> Preview:
        note = context.services.notes.get_note(self.note_id)
        return Preview(f"delete a note on machine {note.machine_id}", [f"Its text: {note.note}"])

    def apply_change(self, context: OperationContext) -> Sequence[Operation]:
        note = context.services.notes.get_note(self.note_id)
        context.services.notes.delete_note(note.id)
        return [AddNote(machine_id=note.machine_id, text=note.note, expires_at=note.expires_at)]


class AddMemory(Operation):
    name = "add_memory"

    text: str
    run_id: int
    sources: tuple[str, ...]
    expires_at: float | None = None

    def preview_change(self, context: OperationContext) -> Preview:
        context.agent_state.check_memory(self.text, self._author)
        return Preview(f"add a {'temporary' if self.expires_at else 'permanent'} memory", [f"Its text: {self.text}"])

    def apply_change(self, context: OperationContext) -> Sequence[Operation]:
        memory = Memory(at=context.state.clock.now(), author=self._author, **dict(self))
        return [DeleteMemory(memory_id=context.agent_state.add_memory(memory, context.actor).id)]

    @property
    def _author(self) -> Actor:
        return Actor.AGENT if self.expires_at else Actor.OPERATOR


class DeleteMemory(Operation):
    name = "delete_memory"

    memory_id: int

    def preview_change(self, context: OperationContext) -> Preview:
        memory = context.agent_state.get_memory(self.memory_id)
        return Preview(f"delete memory {memory.id}", [f"Its text: {memory.text}"])

    def apply_change(self, context: OperationContext) -> Sequence[Operation]:
        memory = context.agent_state.get_memory(self.memory_id)
        context.agent_state.delete_memory(memory.id, context.actor)
        return [AddMemory(text=memory.text, run_id=memory.run_id, sources=memory.sources, expires_at=memory.expires_at)]
