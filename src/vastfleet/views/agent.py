"""Response models for the agent's messages, runs and memories."""

from typing import Any, Self

from vastfleet.common.text import replace_host_tags
from vastfleet.domain.events import Actor
from vastfleet.store.repositories.agent import Memory, Message, Role, Run, RunOutcome, ToolStatus, Urgency
from vastfleet.views.base import ResponseModel


class MessageView(ResponseModel):
    id: int = 0
    at: float
    run_id: int = 0
    role: Role
    text: str
    tool: str | None = None
    arguments: dict[str, Any] | None = None
    result: str | None = None
    status: ToolStatus | None = None
    topic: str | None = None
    wakes: Urgency = "never"
    user: str | None = None
    is_withdrawn: bool = False

    @classmethod
    def from_message(cls, message: Message) -> Self:
        return cls(
            id=message.id,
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


class RunView(ResponseModel):
    id: int = 0
    at: float
    trigger: str
    saw_through: int
    asked: str = ""
    news: str = ""
    outcome: RunOutcome = "running"
    reply: str = ""
    error: str = ""
    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    latency_s: float = 0.0
    tool_calls: int = 0
    refusals: int = 0
    invalid: int = 0
    proposal_ids: tuple[str, ...] = ()

    @classmethod
    def from_run(cls, run: Run) -> Self:
        return cls(
            id=run.id,
            at=run.at,
            trigger=run.trigger,
            saw_through=run.last_message_id,
            asked=run.operator_text,
            news=run.event_summary,
            outcome=run.outcome,
            reply=replace_host_tags(run.reply),
            error=run.error,
            requests=run.request_count,
            input_tokens=run.input_tokens,
            output_tokens=run.output_tokens,
            latency_s=run.latency_s,
            tool_calls=run.tool_call_count,
            refusals=run.rejection_count,
            invalid=run.invalid_count,
            proposal_ids=run.proposal_ids,
        )


class MemoryView(ResponseModel):
    id: int = 0
    at: float
    text: str
    author: Actor
    run_id: int
    sources: tuple[str, ...] = ()
    expires_at: float | None = None

    @classmethod
    def from_memory(cls, memory: Memory) -> Self:
        return cls(
            id=memory.id,
            at=memory.at,
            text=memory.text,
            author=memory.author,
            run_id=memory.run_id,
            sources=memory.sources,
            expires_at=memory.expires_at,
        )
