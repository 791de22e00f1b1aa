"""Directives that the planner obeys, and notes on machines."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from vastfleet.domain.events import Actor


class DirectiveKind(StrEnum):
    FLOOR = "floor"  # hold at least `proofs_hr`
    KEEP = "keep"  # leave this instance running
    AVOID = "avoid"  # neither launch nor restart on this machine
    PREFER = "prefer"  # select this machine over a slightly cheaper one


@dataclass(frozen=True, slots=True, kw_only=True)
class Directive:
    """A decision by the operator or the agent, which the planner obeys."""

    id: str
    kind: DirectiveKind
    author: Actor
    reason: str
    at: float
    expires_at: float | None = None
    proofs_hr: float | None = None
    launch_id: str | None = None
    machine_id: int | None = None
    is_from_note: bool = False  # it then has the note's id, and ends with the note

    def is_active(self, now: float) -> bool:
        return self.expires_at is None or now < self.expires_at


Stance = Literal["avoid", "prefer", "neutral"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Note:
    id: str
    machine_id: int
    note: str
    author: Actor
    at: float
    stance: Stance | None = None
    expires_at: float | None = None  # of a note by the agent

    def is_active(self, now: float) -> bool:
        return self.expires_at is None or now < self.expires_at
