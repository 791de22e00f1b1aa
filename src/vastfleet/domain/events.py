"""The event log's entries, and the actors that cause them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class Actor(StrEnum):
    PLANNER = "planner"
    MAINTENANCE = "upkeep"
    AGENT = "agent"
    OPERATOR = "operator"
    WORKER = "worker"


@dataclass(frozen=True, slots=True, kw_only=True)
class Event:
    at: float
    kind: str  # transition, destroyed, alert, alert_cleared, directive, note, settings, ...
    actor: Actor
    message: str
    launch_id: str | None = None
    data: Mapping[str, Any] = field(default_factory=dict)
    id: int | None = None  # assigned by the store, in increasing order

    @property
    def reason(self) -> str | None:
        """The end of `message` that gives the cause. If set, no other part of `message` holds text from a host."""
        return self.data.get("reason")

    @property
    def user(self) -> str | None:
        """The name of the token or chat user whose request caused the event."""
        return self.data.get("user")

    @property
    def is_untrusted(self) -> bool:
        """True if `reason` (without one, all of `message`) may hold text from a host."""
        return bool(self.data.get("is_untrusted", True))
