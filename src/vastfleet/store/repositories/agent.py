"""The agent's transcript, runs, memories and checkpoint, in a format that is independent of any model library."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict
from sqlalchemy import Connection, Row, Select, Table, delete, func, insert, select, update

from vastfleet.domain.alerts import AlertCondition
from vastfleet.domain.events import Actor
from vastfleet.store.database import Database
from vastfleet.store.records.agent import AgentCheckpointRecord, MemoryRecord, MessageRecord, RunRecord
from vastfleet.store.records.fleet import AlertConditionRecord
from vastfleet.store.schema import agent_checkpoints, agent_memories, agent_messages, agent_runs

# user: the operator. observation: the prompt of a run. notice: why a reply was discarded or a run failed.
type Role = Literal["user", "event", "observation", "assistant", "tool", "notice"]
type ToolStatus = Literal["ok", "refused", "invalid"]
type Urgency = Literal["now", "soon", "timer", "never"]
type RunOutcome = Literal[
    "running", "done", "cut_short", "nonsense", "unreachable", "capped", "interrupted", "withdrawn"
]

# A run with one of these is not retried. Retrying a "cut_short" run would repeat its actions.
HANDLED_OUTCOMES = ("done", "cut_short")


class _Entity(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: int = 0  # assigned by the store, in increasing order
    at: float


class Message(_Entity):
    run_id: int = 0  # 0 for operator messages and events, which arrive outside any run
    role: Role
    text: str  # for a tool, a summary of its result
    # A call and its result are one record, so that trimming cannot separate them.
    tool: str | None = None
    arguments: dict[str, Any] | None = None
    result: str | None = None
    status: ToolStatus | None = None
    topic: str | None = None  # of an event: its kind, or the state that an instance reached
    urgency: Urgency = "never"
    user: str | None = None  # who sent an operator's message
    is_withdrawn: bool = False


class Run(_Entity):
    trigger: str
    last_message_id: int  # the last message in its prompt
    operator_text: str = ""  # the operator's messages that it answers
    event_summary: str = ""  # counts of the events in its prompt
    outcome: RunOutcome = "running"
    reply: str = ""
    error: str = ""
    request_count: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    latency_s: float = 0.0  # spent waiting for the model
    tool_call_count: int = 0
    rejection_count: int = 0
    invalid_count: int = 0  # calls and replies that could not be used
    exposed_until: float | None = None  # when its text expires, if it saw text from a host
    proposal_ids: tuple[str, ...] = ()


class Memory(_Entity):
    text: str
    author: Actor  # the operator, if they approved `text`
    run_id: int
    sources: tuple[str, ...] = ()  # what that run had read
    expires_at: float | None = None


class AgentCheckpoint(BaseModel):
    """The agent's state that persists across runs and restarts."""

    model_config = ConfigDict(frozen=True)

    event_cursor: int = 0  # the last event copied into the transcript
    message_cursor: int = 0  # the last message that a run has handled
    last_run_at: float | None = None
    fleet_summary: str = ""  # as of `last_run_at`
    failure_count: int = 0  # consecutive failed runs
    failed_at: float | None = None
    last_error: str = ""
    exposed_until: float = 0.0  # when the last text that a run wrote after it saw text from a host expires
    alerts: tuple[tuple[float, AlertCondition], ...] = ()  # (expiry time, an alert that the agent raised)


class AgentRepository:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add_entity[R: Message | Run | Memory](self, entity: R) -> R:
        """Return `entity` with its assigned id."""
        with self._database.begin_transaction() as connection:
            return _insert_entity(connection, entity)

    def add_events(self, messages: Sequence[Message], checkpoint: AgentCheckpoint) -> list[Message]:
        """Store `messages` and the advanced event cursor in one transaction, so that each event is copied once."""
        with self._database.begin_transaction(durable=False) as connection:
            self._save_checkpoint(connection, checkpoint)
            return [_insert_entity(connection, message) for message in messages]

    def save_progress(self, *, run: Run | None = None, checkpoint: AgentCheckpoint | None = None) -> None:
        with self._database.begin_transaction() as connection:
            if run:
                connection.execute(update(agent_runs).where(agent_runs.c.id == run.id), _encode_run(run))
            if checkpoint:
                self._save_checkpoint(connection, checkpoint)

    def get_checkpoint(self) -> AgentCheckpoint | None:
        body = self._database.read_scalar(select(agent_checkpoints.c.body))
        return None if body is None else _decode_checkpoint(body)

    def get_messages(
        self, *, limit: int, after: int | None = None, before: int | None = None, role: Role | None = None
    ) -> list[Message]:
        """Return the messages that follow the id `after`, or else the latest, up to the id `before`. Oldest first."""
        query, id_column = select(agent_messages).limit(limit), agent_messages.c.id
        if before is not None:
            query = query.where(id_column < before)
        if role:
            query = query.where(agent_messages.c.role == role)
        if after is None:
            return self._read_entities(_decode_message, query.order_by(id_column.desc()))[::-1]
        return self._read_entities(_decode_message, query.where(id_column > after).order_by(id_column))

    def find_message(self, message_id: int) -> Message | None:
        query = select(agent_messages).where(agent_messages.c.id == message_id)
        return next(iter(self._read_entities(_decode_message, query)), None)

    def update_message(self, message: Message) -> None:
        with self._database.begin_transaction() as connection:
            statement = update(agent_messages).where(agent_messages.c.id == message.id)
            connection.execute(statement, _encode_message(message))

    def get_incoming_messages(self, after: int) -> list[Message]:
        query = select(agent_messages).where(agent_messages.c.id > after, agent_messages.c.run_id == 0)
        messages = self._read_entities(_decode_message, query.order_by(agent_messages.c.id))
        return [message for message in messages if not message.is_withdrawn]

    def get_tool_calls(self, run_ids: Sequence[int]) -> list[Message]:
        query = select(agent_messages).where(agent_messages.c.run_id.in_(run_ids), agent_messages.c.role == "tool")
        return self._read_entities(_decode_message, query.order_by(agent_messages.c.id))

    def get_runs(self, limit: int) -> list[Run]:
        """Newest first."""
        return self._read_entities(_decode_run, select(agent_runs).order_by(agent_runs.c.id.desc()).limit(limit))

    def get_runs_since_message(self, message_id: int, limit: int) -> list[Run]:
        """Oldest first."""
        query = select(agent_runs).where(agent_runs.c.saw_through >= message_id)
        return self._read_entities(_decode_run, query.order_by(agent_runs.c.id).limit(limit))

    def count_tokens_since(self, since: float) -> int:
        query = select(func.sum(agent_runs.c.tokens)).where(agent_runs.c.at > since)
        return int(self._database.read_scalar(query) or 0)

    def get_memories(self) -> list[Memory]:
        return self._read_entities(_decode_memory, select(agent_memories).order_by(agent_memories.c.id))

    def delete_memory(self, memory_id: int) -> None:
        with self._database.begin_transaction() as connection:
            connection.execute(delete(agent_memories).where(agent_memories.c.id == memory_id))

    def prune_transcript(self, before: float) -> None:
        """Delete old messages and runs, except those of a run that a memory refers to."""
        kept_run_ids = [memory.run_id for memory in self.get_memories()]
        with self._database.begin_transaction(durable=False) as connection:
            for table, run_id in ((agent_messages, agent_messages.c.run_id), (agent_runs, agent_runs.c.id)):
                connection.execute(delete(table).where(table.c.at < before, run_id.not_in(kept_run_ids)))

    def _save_checkpoint(self, connection: Connection, checkpoint: AgentCheckpoint) -> None:
        row = {"id": "agent", "body": _encode_checkpoint(checkpoint)}
        connection.execute(self._database.build_upsert(agent_checkpoints), row)

    def _read_entities[R](self, decode_row: Callable[[Row[Any]], R], query: Select[Any]) -> list[R]:
        return [decode_row(row) for row in self._database.read_rows(query)]


def _insert_entity[R: Message | Run | Memory](connection: Connection, entity: R) -> R:
    table, row = _encode_entity(entity)
    new_id = connection.scalar(insert(table).returning(table.c.id), row)
    return copy.replace(entity, id=new_id)  # type: ignore[arg-type]


def _encode_entity(entity: Message | Run | Memory) -> tuple[Table, dict[str, Any]]:
    match entity:
        case Message():
            return agent_messages, _encode_message(entity)
        case Run():
            return agent_runs, _encode_run(entity)
        case Memory():
            return agent_memories, _encode_memory(entity)


def _encode_message(message: Message) -> dict[str, Any]:
    record = MessageRecord(
        at=message.at,
        run_id=message.run_id,
        role=message.role,
        text=message.text,
        tool=message.tool,
        arguments=message.arguments,
        result=message.result,
        status=message.status,
        topic=message.topic,
        wakes=message.urgency,
        user=message.user,
        is_withdrawn=message.is_withdrawn,
    )
    return {"at": message.at, "run_id": message.run_id, "role": message.role, "body": record.model_dump_json()}


def _decode_message(row: Row[Any]) -> Message:
    record = MessageRecord.model_validate_json(row.body)
    return Message(
        id=row.id,
        at=record.at,
        run_id=record.run_id,
        role=record.role,
        text=record.text,
        tool=record.tool,
        arguments=record.arguments,
        result=record.result,
        status=record.status,
        topic=record.topic,
        urgency=record.wakes,
        user=record.user,
        is_withdrawn=record.is_withdrawn,
    )


def _encode_run(run: Run) -> dict[str, Any]:
    record = RunRecord(
        at=run.at,
        trigger=run.trigger,
        saw_through=run.last_message_id,
        asked=run.operator_text,
        news=run.event_summary,
        outcome=run.outcome,
        reply=run.reply,
        error=run.error,
        requests=run.request_count,
        input_tokens=run.input_tokens,
        output_tokens=run.output_tokens,
        latency_s=run.latency_s,
        tool_calls=run.tool_call_count,
        refusals=run.rejection_count,
        invalid=run.invalid_count,
        exposed_until=run.exposed_until,
        proposal_ids=run.proposal_ids,
    )
    tokens = run.input_tokens + run.output_tokens
    return {"at": run.at, "saw_through": run.last_message_id, "tokens": tokens, "body": record.model_dump_json()}


def _decode_run(row: Row[Any]) -> Run:
    record = RunRecord.model_validate_json(row.body)
    return Run(
        id=row.id,
        at=record.at,
        trigger=record.trigger,
        last_message_id=record.saw_through,
        operator_text=record.asked,
        event_summary=record.news,
        outcome=record.outcome,
        reply=record.reply,
        error=record.error,
        request_count=record.requests,
        input_tokens=record.input_tokens,
        output_tokens=record.output_tokens,
        latency_s=record.latency_s,
        tool_call_count=record.tool_calls,
        rejection_count=record.refusals,
        invalid_count=record.invalid,
        exposed_until=record.exposed_until,
        proposal_ids=record.proposal_ids,
    )


def _encode_memory(memory: Memory) -> dict[str, Any]:
    record = MemoryRecord(
        at=memory.at,
        text=memory.text,
        author=memory.author,
        run_id=memory.run_id,
        sources=memory.sources,
        expires_at=memory.expires_at,
    )
    return {"at": memory.at, "body": record.model_dump_json()}


def _decode_memory(row: Row[Any]) -> Memory:
    record = MemoryRecord.model_validate_json(row.body)
    return Memory(
        id=row.id,
        at=record.at,
        text=record.text,
        author=record.author,
        run_id=record.run_id,
        sources=record.sources,
        expires_at=record.expires_at,
    )


def _encode_checkpoint(checkpoint: AgentCheckpoint) -> str:
    return AgentCheckpointRecord(
        event_cursor=checkpoint.event_cursor,
        handled_through=checkpoint.message_cursor,
        looked_at=checkpoint.last_run_at,
        fleet=checkpoint.fleet_summary,
        failures=checkpoint.failure_count,
        failed_at=checkpoint.failed_at,
        trouble=checkpoint.last_error,
        exposed_until=checkpoint.exposed_until,
        alerts=tuple((until, AlertConditionRecord.from_domain(condition)) for until, condition in checkpoint.alerts),
    ).model_dump_json()


def _decode_checkpoint(body: str) -> AgentCheckpoint:
    record = AgentCheckpointRecord.model_validate_json(body)
    return AgentCheckpoint(
        event_cursor=record.event_cursor,
        message_cursor=record.handled_through,
        last_run_at=record.looked_at,
        fleet_summary=record.fleet,
        failure_count=record.failures,
        failed_at=record.failed_at,
        last_error=record.trouble,
        exposed_until=record.exposed_until,
        alerts=tuple((until, condition.to_domain()) for until, condition in record.alerts),
    )
