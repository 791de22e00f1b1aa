"""The agent's persistent state: its inbox, checkpoint, memories and alerts."""

from collections.abc import Iterator
from typing import Any

from vastfleet.agent.formatting import EXPOSURE_MARK
from vastfleet.agent.triggers import AGENT_ALERT_PREFIX, convert_event
from vastfleet.common.errors import ActionRejectedError, ConflictError, NotFoundError, RejectionReason
from vastfleet.common.units import HOUR
from vastfleet.control.state import FleetState
from vastfleet.domain.alerts import AlertCondition
from vastfleet.domain.events import Actor, Event
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.policy.access import get_principal
from vastfleet.store.repositories.agent import HANDLED_OUTCOMES, AgentCheckpoint, AgentRepository, Memory, Message, Run

EVENT_BATCH_SIZE = 200
MAX_OPERATOR_TEXT_LENGTH = 2000  # per run; further messages wait for the next one
MAX_MEMORIES = {Actor.OPERATOR: 12, Actor.AGENT: 4}
MAX_ALERTS = 3
ALERT_DURATION = 2 * HOUR
RECOVERY_INTERVAL_COUNT = 3  # failure-free intervals that clear the alert, so that a flaky model raises only one


class AgentState:
    def __init__(self, state: FleetState) -> None:
        self._state = state
        self.repository = AgentRepository(state.store.database)
        self.checkpoint = self.repository.get_checkpoint() or self._create_checkpoint()
        self.inbox = self.repository.get_incoming_messages(after=self.checkpoint.message_cursor)
        self._copied_version = -1
        for run in self.repository.get_runs(limit=1):
            if run.outcome == "running":
                self.repository.save_progress(run=run.model_copy(update={"outcome": "interrupted"}))

    def add_operator_message(self, text: str) -> Message:
        now, user = self._state.clock.now(), principal.name if (principal := get_principal()) else None
        message = self.repository.add_entity(Message(at=now, role="user", text=text, urgency="now", user=user))
        self.inbox.append(message)
        return message

    def withdraw_message(self, message_id: int) -> None:
        """Remove an operator's message from the inbox. A run that already has it ends at its next response."""
        message = self.repository.find_message(message_id)
        if message is None or message.role != "user":
            raise NotFoundError(f"there is no operator's message {message_id}")
        if message not in self.inbox:
            raise ConflictError(
                f"message {message_id} is already {'withdrawn' if message.is_withdrawn else 'answered'}"
            )
        self.repository.update_message(message.model_copy(update={"is_withdrawn": True}))
        self.inbox.remove(message)

    def copy_events(self) -> bool:
        """Copy one batch from the event log to the transcript and the inbox. Return True if more may remain."""
        if self._copied_version == self._state.version:
            return False
        events = self._state.store.get_events(after=self.checkpoint.event_cursor, limit=EVENT_BATCH_SIZE)
        if events:
            checkpoint = self.checkpoint.model_copy(update={"event_cursor": events[-1].id})
            self.inbox += self.repository.add_events([convert_event(event) for event in events], checkpoint)
            self.checkpoint = checkpoint
        if len(events) < EVENT_BATCH_SIZE:
            self._copied_version = self._state.version
        return len(events) == EVENT_BATCH_SIZE

    def get_next_batch(self) -> list[Message]:
        text_length = 0
        for index, message in enumerate(self.inbox):
            text_length += len(message.text) if message.role == "user" else 0
            if text_length > MAX_OPERATOR_TEXT_LENGTH:
                return self.inbox[:index]
        return self.inbox.copy()

    def finish_run(self, run: Run, summary: str) -> None:
        """Store `run` and remove its messages from the inbox in one transaction."""
        now, changes = self._state.clock.now(), dict[str, Any](failure_count=0)
        if run.outcome not in ("done", "withdrawn"):
            changes = {"failure_count": self.checkpoint.failure_count + 1, "failed_at": now, "last_error": run.error}
        if run.outcome in HANDLED_OUTCOMES:
            changes |= {"message_cursor": run.last_message_id, "last_run_at": run.at, "fleet_summary": summary}
        self._update_checkpoint(run, **changes)
        self.inbox = [message for message in self.inbox if message.id > self.checkpoint.message_cursor]
        self.repository.prune_transcript(before=now - self._state.settings.agent.keep_transcript)

    def get_memories(self) -> list[Memory]:
        now, unexpired = self._state.clock.now(), []
        for memory in self.repository.get_memories():
            if memory.expires_at is None or now < memory.expires_at:
                unexpired.append(memory)
            else:
                self.repository.delete_memory(memory.id)
        return unexpired

    def get_memory(self, memory_id: int) -> Memory:
        for memory in self.get_memories():
            if memory.id == memory_id:
                return memory
        raise NotFoundError(f"there is no memory {memory_id}")

    def check_memory(self, text: str, author: Actor) -> None:
        """Each author has a separate limit, so that the agent's memories cannot displace the operator's."""
        existing = [old for old in self.get_memories() if old.author is author]
        if duplicate := next((old for old in existing if old.text == text), None):
            raise ActionRejectedError(RejectionReason.MEMORY, f"memory {duplicate.id} already has this text")
        if len(existing) >= MAX_MEMORIES[author]:
            raise ActionRejectedError(RejectionReason.MEMORY, f"the limit is {len(existing)} such memories; forget one")

    def add_memory(self, memory: Memory, actor: Actor) -> Memory:
        self.check_memory(memory.text, memory.author)
        memory = self.repository.add_entity(memory)
        self._record_memory_event(actor, f"added a memory in run {memory.run_id}", memory)
        return memory

    def delete_memory(self, memory_id: int, actor: Actor) -> None:
        memory = self.get_memory(memory_id)
        self.repository.delete_memory(memory.id)
        self._record_memory_event(actor, "removed a memory", memory)

    def raise_alert(self, condition: AlertCondition, latest_expiry: float) -> None:
        """Alerts from exposed runs have a separate limit, so that they cannot displace the others."""
        now, is_exposed = self._state.clock.now(), EXPOSURE_MARK in condition.message
        others = [(until, other) for until, other in self.checkpoint.alerts if now < until]
        others = [(until, other) for until, other in others if other.key != condition.key]
        if sum((EXPOSURE_MARK in other.message) == is_exposed for _, other in others) >= MAX_ALERTS:
            raise ActionRejectedError(RejectionReason.RATE_LIMIT, f"you already have {MAX_ALERTS} open alerts")
        self._update_checkpoint(alerts=(*others, (min(now + ALERT_DURATION, latest_expiry), condition)))

    def record_exposure(self, exposed_until: float) -> None:
        self._update_checkpoint(exposed_until=exposed_until)

    def get_alert_conditions(self, snapshot: FleetSnapshot) -> Iterator[AlertCondition]:
        return (condition for expires_at, condition in self.checkpoint.alerts if snapshot.now < expires_at)

    def check_model_health(self, snapshot: FleetSnapshot) -> Iterator[AlertCondition]:
        checkpoint, failed_at = self.checkpoint, self.checkpoint.failed_at
        recovery_s = RECOVERY_INTERVAL_COUNT * snapshot.settings.agent.interval
        if failed_at is not None and (checkpoint.failure_count or snapshot.now - failed_at < recovery_s):
            message = f"The agent's model is failing: {checkpoint.last_error}. The fleet keeps running without it."
            yield AlertCondition(f"{AGENT_ALERT_PREFIX}model", "warning", message)

    def _create_checkpoint(self) -> AgentCheckpoint:
        """Start after the latest event, so that the first run does not receive the whole event log."""
        latest = self._state.store.get_events(limit=1)
        checkpoint = AgentCheckpoint(event_cursor=max((event.id or 0 for event in latest), default=0))
        self.repository.save_progress(checkpoint=checkpoint)
        return checkpoint

    def _update_checkpoint(self, run: Run | None = None, **changes: Any) -> None:
        checkpoint = self.checkpoint.model_copy(update=changes)
        self.repository.save_progress(run=run, checkpoint=checkpoint)
        self.checkpoint = checkpoint
        self._state.wake_tasks()

    def _record_memory_event(self, actor: Actor, operation: str, memory: Memory) -> None:
        message = f"The {actor} {operation}: {memory.text}"
        data = {"id": memory.id, "run_id": memory.run_id}
        self._state.commit(Event(at=self._state.clock.now(), kind="memory", actor=actor, message=message, data=data))
