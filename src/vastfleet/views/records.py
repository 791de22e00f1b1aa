"""Response models for events, alerts, directives, notes and logs."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, PlainSerializer

from vastfleet.domain.alerts import Alert, Severity
from vastfleet.domain.directives import Directive, DirectiveKind, Note, Stance
from vastfleet.domain.events import Actor, Event
from vastfleet.views.base import ResponseModel


class EventView(ResponseModel):
    at: float
    kind: str
    actor: Actor
    message: str
    uuid: str | None = None
    data: Mapping[str, Any] = Field(default_factory=dict)
    id: int | None = None

    @classmethod
    def from_event(cls, event: Event) -> Self:
        return cls(
            at=event.at,
            kind=event.kind,
            actor=event.actor,
            message=event.message,
            uuid=event.launch_id,
            data=event.data,
            id=event.id,
        )


class AlertView(ResponseModel):
    id: str
    key: str
    severity: Severity
    message: str
    raised_at: float
    announced_at: float
    announcements: int = 1
    cleared_at: float | None = None

    @classmethod
    def from_alert(cls, alert: Alert) -> Self:
        return cls(
            id=alert.id,
            key=alert.key,
            severity=alert.severity,
            message=alert.message,
            raised_at=alert.raised_at,
            announced_at=alert.notified_at,
            announcements=alert.notification_count,
            cleared_at=alert.cleared_at,
        )


class DirectiveView(ResponseModel):
    """A decision by a person or the agent, which the planner obeys."""

    id: str
    kind: DirectiveKind
    author: Actor
    reason: str
    at: float
    expires_at: float | None = None
    proofs_hr: float | None = None
    uuid: str | None = None
    machine_id: int | None = None

    @classmethod
    def from_directive(cls, directive: Directive) -> Self:
        return cls(
            id=directive.id,
            kind=directive.kind,
            author=directive.author,
            reason=directive.reason,
            at=directive.at,
            expires_at=directive.expires_at,
            proofs_hr=directive.proofs_hr,
            uuid=directive.launch_id,
            machine_id=directive.machine_id,
        )


class NoteView(ResponseModel):
    id: str
    machine_id: int
    note: str
    author: Actor
    at: float
    stance: Stance | None = None
    expires_at: float | None = None

    @classmethod
    def from_note(cls, note: Note) -> Self:
        return cls(
            id=note.id,
            machine_id=note.machine_id,
            note=note.note,
            author=note.author,
            at=note.at,
            stance=note.stance,
            expires_at=note.expires_at,
        )


# The dashboard renders the `Note` itself, so it is converted only for JSON.
SerializedNote = Annotated[Note, PlainSerializer(NoteView.from_note, return_type=NoteView)]


class LogChunkView(ResponseModel):
    id: int
    at: float
    source: str
    text: str
