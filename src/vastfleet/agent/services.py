"""The manager's components that the agent depends on."""

from dataclasses import dataclass

from vastfleet.control.services.actions import ActionService
from vastfleet.control.services.alerts import AlertService
from vastfleet.control.services.commands import CommandService
from vastfleet.control.services.notes import NoteService
from vastfleet.control.services.triggers import TriggerService
from vastfleet.control.services.workers import WorkerService
from vastfleet.control.state import FleetState
from vastfleet.domain.provider import Provider


@dataclass(frozen=True, kw_only=True)
class AgentServices:
    state: FleetState
    actions: ActionService
    commands: CommandService
    notes: NoteService
    triggers: TriggerService
    workers: WorkerService
    alerts: AlertService
    provider: Provider
