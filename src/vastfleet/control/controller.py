"""The components that API routes, views, the dashboard and the CLI use. `server.application` constructs them."""

from dataclasses import dataclass

from vastfleet.control.services.actions import ActionService
from vastfleet.control.services.alerts import AlertService
from vastfleet.control.services.campaigns import CampaignService
from vastfleet.control.services.commands import CommandService
from vastfleet.control.services.notes import NoteService
from vastfleet.control.services.owned_hosts import OwnedHostService
from vastfleet.control.services.recovery import RecoveryService
from vastfleet.control.services.triggers import TriggerService
from vastfleet.control.services.workers import WorkerService
from vastfleet.control.state import FleetState
from vastfleet.control.tasks.charge_audit import ChargeAuditTask
from vastfleet.control.tasks.group_commit import GroupCommit
from vastfleet.control.tasks.ledger import LedgerTask
from vastfleet.control.tasks.loop import ControlLoop
from vastfleet.control.tasks.offer_search import OfferSearchTask
from vastfleet.control.tasks.polls import ListingPoll
from vastfleet.control.tasks.snark_market import SnarkMarketTask
from vastfleet.domain.provider import Provider


@dataclass(frozen=True, kw_only=True, eq=False)
class Controller:
    state: FleetState
    provider: Provider
    actions: ActionService
    commands: CommandService
    campaigns: CampaignService
    notes: NoteService
    triggers: TriggerService
    workers: WorkerService
    group_commit: GroupCommit
    hosts: OwnedHostService
    alerts: AlertService
    recovery: RecoveryService | None
    loop: ControlLoop
    listing_poll: ListingPoll
    offer_search: OfferSearchTask
    ledger_task: LedgerTask
    charge_audit: ChargeAuditTask
    snark_market: SnarkMarketTask | None

    def is_shut_down(self) -> bool:
        """Return True if a full listing that began after the last destroy has confirmed the shutdown."""
        state, confirmed_at = self.state, self.listing_poll.confirmed_empty_at
        if state.instances or confirmed_at is None or not state.runtime_settings.is_shutting_down:
            return False
        return all(confirmed_at >= (instance.destroyed_at or 0) for instance in state.destroyed_instances.values())
