"""Stored directives, notes, runtime settings and alerts."""

from typing import Any, Self

from pydantic import BaseModel

from vastfleet.domain.alerts import Alert, AlertCondition, Severity
from vastfleet.domain.directives import Directive, DirectiveKind, Note, Stance
from vastfleet.domain.events import Actor
from vastfleet.domain.runtime_settings import FleetMode, Revert, RuntimeSettings
from vastfleet.store.records.campaign import CampaignRecord
from vastfleet.store.records.trigger import TriggerRecord


class DirectiveRecord(BaseModel):
    id: str
    kind: DirectiveKind
    author: Actor
    reason: str
    at: float
    expires_at: float | None = None
    proofs_hr: float | None = None
    uuid: str | None = None
    machine_id: int | None = None
    from_note: bool = False

    @classmethod
    def from_domain(cls, directive: Directive) -> Self:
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
            from_note=directive.is_from_note,
        )

    def to_domain(self) -> Directive:
        return Directive(
            id=self.id,
            kind=self.kind,
            author=self.author,
            reason=self.reason,
            at=self.at,
            expires_at=self.expires_at,
            proofs_hr=self.proofs_hr,
            launch_id=self.uuid,
            machine_id=self.machine_id,
            is_from_note=self.from_note,
        )


class NoteRecord(BaseModel):
    id: str
    machine_id: int
    note: str
    author: Actor
    at: float
    stance: Stance | None = None
    expires_at: float | None = None

    @classmethod
    def from_domain(cls, note: Note) -> Self:
        return cls(
            id=note.id,
            machine_id=note.machine_id,
            note=note.note,
            author=note.author,
            at=note.at,
            stance=note.stance,
            expires_at=note.expires_at,
        )

    def to_domain(self) -> Note:
        return Note(
            id=self.id,
            machine_id=self.machine_id,
            note=self.note,
            author=self.author,
            at=self.at,
            stance=self.stance,
            expires_at=self.expires_at,
        )


class RuntimeSettingsRecord(BaseModel):
    paused: bool = False
    shutting_down: bool = False
    overrides: dict[str, Any] = {}
    mode_revert: tuple[float, FleetMode] | None = None  # (time, value)
    override_reverts: dict[str, tuple[float, Any]] = {}
    pause_changed_at: float = 0.0
    overrides_changed_at: float = 0.0
    takeover_pending: bool = False
    former_fleet_ids: tuple[str, ...] = ()
    last_runner_id: int = 0
    hourly_limits: tuple[tuple[float, float], ...] = ()
    campaign: CampaignRecord | None = None
    triggers: tuple[TriggerRecord, ...] = ()

    @classmethod
    def from_domain(cls, settings: RuntimeSettings) -> Self:
        return cls(
            paused=settings.is_paused,
            shutting_down=settings.is_shutting_down,
            overrides=settings.overrides,
            mode_revert=(revert.at, revert.value) if (revert := settings.mode_revert) else None,
            override_reverts={key: (each.at, each.value) for key, each in settings.override_reverts.items()},
            pause_changed_at=settings.pause_changed_at,
            overrides_changed_at=settings.overrides_changed_at,
            takeover_pending=settings.is_takeover_pending,
            former_fleet_ids=settings.former_fleet_ids,
            last_runner_id=settings.last_runner_id,
            hourly_limits=settings.hourly_limits,
            campaign=CampaignRecord.from_domain(settings.campaign) if settings.campaign else None,
            triggers=tuple(map(TriggerRecord.from_domain, settings.triggers)),
        )

    def to_domain(self) -> RuntimeSettings:
        return RuntimeSettings(
            is_paused=self.paused,
            is_shutting_down=self.shutting_down,
            overrides=self.overrides,
            mode_revert=Revert(at=self.mode_revert[0], value=self.mode_revert[1]) if self.mode_revert else None,
            override_reverts={key: Revert(at=at, value=value) for key, (at, value) in self.override_reverts.items()},
            pause_changed_at=self.pause_changed_at,
            overrides_changed_at=self.overrides_changed_at,
            is_takeover_pending=self.takeover_pending,
            former_fleet_ids=self.former_fleet_ids,
            last_runner_id=self.last_runner_id,
            hourly_limits=self.hourly_limits,
            campaign=self.campaign.to_domain() if self.campaign else None,
            triggers=tuple(record.to_domain() for record in self.triggers),
        )


class AlertConditionRecord(BaseModel):
    key: str
    severity: Severity
    message: str

    @classmethod
    def from_domain(cls, condition: AlertCondition) -> Self:
        return cls(key=condition.key, severity=condition.severity, message=condition.message)

    def to_domain(self) -> AlertCondition:
        return AlertCondition(key=self.key, severity=self.severity, message=self.message)


class AlertRecord(BaseModel):
    id: str
    key: str
    severity: Severity
    message: str
    raised_at: float
    announced_at: float
    announcements: int = 1
    cleared_at: float | None = None

    @classmethod
    def from_domain(cls, alert: Alert) -> Self:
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

    def to_domain(self) -> Alert:
        return Alert(
            id=self.id,
            key=self.key,
            severity=self.severity,
            message=self.message,
            raised_at=self.raised_at,
            notified_at=self.announced_at,
            notification_count=self.announcements,
            cleared_at=self.cleared_at,
        )
