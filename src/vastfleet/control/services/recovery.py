"""Rule 12: lost state never starts spending. Keeps the marker current, and applies it to a lost or older database."""

import contextlib
import logging
import operator
from collections.abc import Iterator
from dataclasses import replace

from vastfleet.common.errors import SettingsError
from vastfleet.common.units import DAY
from vastfleet.config.settings.parse import apply_overrides
from vastfleet.control.state import FleetState
from vastfleet.domain.alerts import AlertCondition
from vastfleet.domain.events import Actor, Event
from vastfleet.domain.owned_host import HostState, OwnedHost
from vastfleet.domain.provider import InstanceListing
from vastfleet.domain.runtime_settings import RuntimeSettings
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.policy import takeover
from vastfleet.store.engines import StoreUnavailableError
from vastfleet.store.marker import MarkedHost, Marker, MarkerStore
from vastfleet.store.records.fleet import RuntimeSettingsRecord

log = logging.getLogger(__name__)

MIN_SAVE_INTERVAL_S = 1.0
LOST_ALERT_DURATION = DAY
LOST_MESSAGE = (
    "The database was lost, or replaced by an older copy. Instances are adopted, and a pause, a shutdown, live "
    "settings and owned hosts are kept. Recent notes, directives and history are missing."
)


class RecoveryService:
    """Also a periodic task, which records the database's progress in the marker."""

    def __init__(self, state: FleetState, markers: MarkerStore) -> None:
        self._state = state
        self._markers = markers
        self._wake_event = state.create_wake_event()
        self._saved_marker: Marker | None = None
        self._last_event_id = state.store.get_last_event_id()
        marker = markers.load_marker() or Marker()
        is_own_marker = marker.fleet_id == state.identity.fleet_id
        has_records = state.instances or state.destroyed_instances or state.machines
        self._has_history = bool(is_own_marker or has_records or state.runtime_settings.pause_changed_at)
        is_lost = self._last_event_id < marker.last_event_id
        if marker.lost_at is not None:  # the event ids restarted at that loss, so an earlier backup has higher ones
            is_lost |= any(event.at < marker.lost_at for event in state.store.get_events(limit=1))
        self._lost_at = state.clock.now() if is_lost else marker.lost_at
        rebuild_s = 0.0 if is_lost else marker.ledger_rebuild_s
        state.update_account(is_ledger_incomplete=is_lost or marker.is_ledger_incomplete, ledger_rebuild_s=rebuild_s)
        self.apply_marker(marker, is_database_lost=is_lost)
        if is_lost and is_own_marker:
            self._restore_hosts(marker.hosts)

    def apply_marker(self, marker: Marker, *, is_database_lost: bool = False) -> None:
        """Take the operator's decisions from `marker` where it is the newer. A pause on either side stays."""
        is_newer = operator.ge if is_database_lost else operator.gt
        restored, marked = self._state.runtime_settings, marker.settings.to_domain()
        if is_database_lost:
            restored = replace(
                restored,
                campaign=marked.campaign,
                triggers=marked.triggers,
                hourly_limits=marked.hourly_limits,
                last_runner_id=max(marked.last_runner_id, restored.last_runner_id),
            )
        if is_newer(marked.pause_changed_at, restored.pause_changed_at):
            restored = replace(
                restored,
                is_paused=marked.is_paused or restored.is_paused,
                is_shutting_down=marked.is_shutting_down,
                mode_revert=marked.mode_revert,
                is_takeover_pending=marked.is_takeover_pending,
                former_fleet_ids=marked.former_fleet_ids or restored.former_fleet_ids,
                pause_changed_at=marked.pause_changed_at,
            )
        if is_newer(marked.overrides_changed_at, restored.overrides_changed_at):
            try:
                apply_overrides(self._state.file_settings, marked.overrides)
            except SettingsError as error:
                log.warning("The marker's live settings are invalid, so launches are paused: %s", error)
                restored = replace(restored, is_paused=True, mode_revert=None)
            else:
                restored = replace(
                    restored,
                    overrides=marked.overrides,
                    override_reverts=marked.override_reverts,
                    overrides_changed_at=marked.overrides_changed_at,
                )
        self._commit_settings(restored, "Restored the pause, shutdown and live settings that the database lacked")

    async def check_listing(self, listing: InstanceListing) -> None:
        if self._has_history:
            return
        state = self._state
        settings = takeover.apply_first_listing(listing.provider_instances, state.identity, state.take_snapshot())
        if settings.is_takeover_pending or not listing.unreadable_count:
            self._has_history = True
            self._commit_settings(settings, "Paused launches, as instances of an earlier or a second manager exist")
            self.save_marker()

    async def run_once(self) -> None:
        if not self._state.store_failure:
            with contextlib.suppress(StoreUnavailableError):
                self._last_event_id = self._state.store.get_last_event_id()
        if self.build_marker() != self._saved_marker:
            self.save_marker()
        await self._state.clock.sleep(MIN_SAVE_INTERVAL_S)
        await self._wake_event.wait(self._state.settings.timeouts.heartbeat_interval)

    def build_marker(self) -> Marker:
        return Marker(
            fleet_id=self._state.identity.fleet_id if self._has_history or self._state.instances else "",
            settings=RuntimeSettingsRecord.from_domain(self._state.runtime_settings),
            hosts=[MarkedHost.model_validate(host, from_attributes=True) for host in self._state.owned_hosts.values()],
            last_event_id=self._last_event_id,
            lost_at=self._lost_at,
            is_ledger_incomplete=bool(self._state.store_failure) or self._state.account.is_ledger_incomplete,
            ledger_rebuild_s=self._state.account.ledger_rebuild_s,
        )

    def save_marker(self) -> bool:
        marker = self.build_marker()
        is_saved = self._markers.save_marker(marker)
        self._saved_marker = marker if is_saved else None
        return is_saved

    def get_alert_conditions(self, snapshot: FleetSnapshot) -> Iterator[AlertCondition]:
        if self._lost_at is not None and abs(snapshot.now - self._lost_at) < LOST_ALERT_DURATION:
            yield AlertCondition("database_lost", "warning", LOST_MESSAGE)
        yield from takeover.get_takeover_conditions(snapshot)

    def _restore_hosts(self, marked_hosts: list[MarkedHost]) -> None:
        """An older database would otherwise accept a revoked token, and refuse that of a newer host."""
        state, now, marked_ids = self._state, self._state.clock.now(), {host.id for host in marked_hosts}
        removed = [host for host in state.owned_hosts.values() if host.id not in marked_ids]
        # As STARTING, a host counts as capacity until its heartbeat timeout, so that nothing is rented in its place.
        added = [
            OwnedHost(**dict(host), state=HostState.STARTING, state_since=now)
            for host in marked_hosts
            if host.id not in state.owned_hosts
        ]
        state.commit(*(replace(host, state=HostState.REMOVED, state_since=now) for host in removed), *added)

    def _commit_settings(self, settings: RuntimeSettings, message: str) -> None:
        state = self._state
        if settings != state.runtime_settings:
            state.commit(
                settings, Event(at=state.clock.now(), kind="settings", actor=Actor.MAINTENANCE, message=message)
            )
