"""Stored agent state. The agent's repository defines the domain classes, so it also holds the conversions."""

from typing import Any

from pydantic import BaseModel

from vastfleet.domain.events import Actor
from vastfleet.store.records.fleet import AlertConditionRecord


class MessageRecord(BaseModel):
    at: float
    run_id: int = 0
    role: str
    text: str
    tool: str | None = None
    arguments: dict[str, Any] | None = None
    result: str | None = None
    status: str | None = None
    topic: str | None = None
    wakes: str = "never"
    user: str | None = None
    is_withdrawn: bool = False


class RunRecord(BaseModel):
    at: float
    trigger: str
    saw_through: int
    asked: str = ""
    news: str = ""
    outcome: str = "running"
    reply: str = ""
    error: str = ""
    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    latency_s: float = 0.0
    tool_calls: int = 0
    refusals: int = 0
    invalid: int = 0
    exposed_until: float | None = None
    proposal_ids: tuple[str, ...] = ()


class MemoryRecord(BaseModel):
    at: float
    text: str
    author: Actor
    run_id: int
    sources: tuple[str, ...] = ()
    expires_at: float | None = None


class AgentCheckpointRecord(BaseModel):
    event_cursor: int = 0
    handled_through: int = 0
    looked_at: float | None = None
    fleet: str = ""
    failures: int = 0
    failed_at: float | None = None
    trouble: str = ""
    exposed_until: float = 0.0
    alerts: tuple[tuple[float, AlertConditionRecord], ...] = ()
