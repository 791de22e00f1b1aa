"""The fleet's mutable state. `FleetState.commit` stores each change in the database, then applies it in memory."""

import contextlib
import logging
import uuid
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from random import Random
from typing import Any

from vastfleet.common.clock import Clock, WakeEvent
from vastfleet.common.errors import ActionRejectedError, NotFoundError, Rule
from vastfleet.common.units import DAY, HOUR
from vastfleet.config.identity import FleetIdentity
from vastfleet.config.settings import Settings
from vastfleet.config.settings.parse import apply_overrides
from vastfleet.domain import ledger
from vastfleet.domain.audit import apply_corrections
from vastfleet.domain.changes import Removal
from vastfleet.domain.demand import Demand
from vastfleet.domain.directives import Directive, Note
from vastfleet.domain.events import Event
from vastfleet.domain.instance import Instance, InstanceState
from vastfleet.domain.machine import Machine, record_transition
from vastfleet.domain.outage_detection import GRACE_PERIOD
from vastfleet.domain.owned_host import HOST_ID_PREFIX, HostState, OwnedHost
from vastfleet.domain.release import Release
from vastfleet.domain.runtime_settings import RuntimeSettings
from vastfleet.domain.snapshot import Account, FleetSnapshot
from vastfleet.policy.access import authorize_change
from vastfleet.store.change_writer import ChangeWriter
from vastfleet.store.engines import StoreUnavailableError
from vastfleet.store.store import Store, StoredChange

log = logging.getLogger("vastfleet.events")

DESTROYED_INSTANCE_RETENTION = DAY
SPEND_RETENTION = 32 * DAY
MAX_LEDGER_GAP = 6 * ledger.LEDGER_INTERVAL


class FleetState:
    """All callers share one event loop and no method awaits, so a check followed by its commit is atomic."""

    def __init__(
        self, settings: Settings, identity: FleetIdentity, release: Release, store: Store, clock: Clock, rng: Random
    ) -> None:
        self.file_settings = settings
        self.identity = identity
        self.release = release
        self.store = store
        self.writer = ChangeWriter(store)
        self.can_defer_writes = False  # set by `GroupCommit`, which then writes the changes and wakes the tasks
        self.clock = clock
        self.listening_since = now = clock.now()  # reset after an outage or a clock jump, for rule 8
        self.up_since = now
        self.grace_started_at = now  # the latest pass with no grace period, or with the manager's own link down
        self.version = 0  # incremented by `notify_change`, which invalidates cached plans
        self.runtime_settings = store.get_runtime_settings()
        self.settings = apply_overrides(settings, self.runtime_settings.overrides)
        self.instances: dict[str, Instance] = {}
        self.destroyed_instances: dict[str, Instance] = {}
        self.owned_hosts: dict[str, OwnedHost] = {}
        self.demand = Demand()
        self.delivered_proof_count = 0  # reported by workers since startup
        self.machines: dict[int, Machine] = {}
        self._directives: dict[str, Directive] = {}
        self._notes: dict[str, Note] = {}
        hourly_costs = store.ledger.get_costs("hour", now - SPEND_RETENTION, include_owned=False)
        self._spent_by_hour = {int(costs.key // HOUR): costs.dollars for costs in hourly_costs}
        self._rng = rng
        self._wake_events: list[WakeEvent] = []
        instances = store.get_instances(destroyed_since=now - DESTROYED_INSTANCE_RETENTION)
        self._apply_changes([*instances, *store.get_machines(), *store.get_directives(), *store.get_notes()])
        self._apply_changes(store.get_owned_hosts())
        created_ids = (launch_id for launch_id, instance in self.instances.items() if instance.provider_instance_id)
        self.account = Account(never_listed_ids=frozenset(created_ids))

    @property
    def store_failure(self) -> str | None:
        """The cause of a current database outage. The store then lacks the changes in `writer.backlog`."""
        return self.store.database.failure

    def take_snapshot(self) -> FleetSnapshot:
        now = self.clock.now()
        return FleetSnapshot(
            now=now,
            settings=self.settings,
            release=self.release,
            listening_since=self.listening_since,
            up_since=self.up_since,
            is_grace_overdue=self.is_grace_overdue(),
            runtime_settings=self.runtime_settings,
            instances=self.instances.copy(),
            destroyed=self.destroyed_instances.copy(),
            owned_hosts=self.owned_hosts.copy(),
            machines=self.machines.copy(),
            notes=[note for note in self._notes.values() if note.is_active(now)],
            directives=[directive for directive in self._directives.values() if directive.is_active(now)],
            demand=self.demand,
            account=self.account,
            spent_by_hour=self._spent_by_hour.copy(),
        )

    def commit(self, *changes: StoredChange, notify: bool = True, must_store: bool = False) -> None:
        """Store `changes` in one transaction, with each changed instance's usage so far, then apply them in memory.

        During a database outage they are stored later (rule 12). A change that could start spending needs `must_store`,
        which raises StoreUnavailableError instead.
        Pass `notify=False` for routine accounting, which should not wake the tasks.
        """
        if not changes:
            return
        now = self.clock.now()
        corrections: dict[str, list[ledger.LedgerEntry]] = defaultdict(list)
        for change in changes:
            if isinstance(change, ledger.LedgerEntry):
                corrections[change.launch_id].append(change)
        records: list[StoredChange] = []
        instances = {change.launch_id: change for change in changes if isinstance(change, Instance)}
        machines = {change.machine_id: change for change in changes if isinstance(change, Machine)}
        for launch_id, instance in instances.items():
            previous = self.instances.get(launch_id) or self.destroyed_instances.get(launch_id) or instance
            machines |= record_transition(previous, instance, ChainMap(machines, self.machines))
            entries: Sequence[ledger.LedgerEntry] = ()
            if not self.is_billing_unconfirmed(previous):
                instance, entries = ledger.record_usage(previous, instance, self.settings.workload, now)
            if launch_id in corrections:
                instance = apply_corrections(instance, corrections[launch_id], self.settings.workload)
            records += [instance, *entries]
        records += [*machines.values(), *(change for change in changes if not isinstance(change, Instance | Machine))]
        records = [authorize_change(record) for record in records]
        has_kill = any(instance.state is InstanceState.KILLED for instance in instances.values())
        if self.can_defer_writes and not (must_store or has_kill):
            self.writer.deferred_changes += records
            self._apply_changes(records)
        elif records:
            self.writer.write_changes(records, must_store=must_store)
            self._apply_changes(records)
            if notify:
                self.notify_change()

    def record_interruption(self) -> None:
        """After a process suspension or a clock jump, missed heartbeats and expired timeouts are not faults."""
        self.up_since = self.listening_since = self.clock.now()

    def is_grace_overdue(self) -> bool:
        return self.clock.now() - max(self.grace_started_at, self.up_since) > GRACE_PERIOD

    def notify_change(self) -> None:
        self.version += 1
        self.wake_tasks()

    def is_billing_unconfirmed(self, instance: Instance) -> bool:
        """Return True if `instance` is in no listing since startup and has no ledger entry or heartbeat within
        MAX_LEDGER_GAP. `commit` then leaves its cost to the charge audit, as an estimate could cause a scale-down."""
        if instance.launch_id not in self.account.never_listed_ids:
            return False
        heartbeat_at = instance.heartbeat.at if instance.heartbeat else 0.0
        return self.clock.now() - max(instance.usage.until, heartbeat_at) > MAX_LEDGER_GAP

    def update_in_memory(self, instance: Instance) -> None:
        """Apply a heartbeat or provider status, which need not survive a crash. The next commit stores it."""
        self.instances[instance.launch_id] = instance

    def update_account(self, **changes: Any) -> None:
        self.account = replace(self.account, **changes)

    def create_wake_event(self) -> WakeEvent:
        """Return an event that `wake_tasks` sets."""
        self._wake_events.append(wake_event := self.clock.create_wake_event())
        return wake_event

    def wake_tasks(self) -> None:
        for wake_event in self._wake_events:
            wake_event.set()

    def generate_id(self) -> str:
        return str(uuid.UUID(int=self._rng.getrandbits(128), version=4))

    def get_instance(self, key: str | int) -> Instance:
        """Return the instance, destroyed or not, whose launch id (str) or provider instance id (int) is `key`."""
        if isinstance(key, str):
            instance = self.instances.get(key) or self.destroyed_instances.get(key)
        else:
            instance = next((each for each in self.instances.values() if each.provider_instance_id == key), None)
            if instance is None and any(each.provider_instance_id == key for each in self.account.foreign_instances):
                raise ActionRejectedError(Rule.OWNERSHIP, f"the label of instance {key} does not have this fleet's id")
        if instance := instance or self.store.find_instance(key):
            return instance
        raise NotFoundError(f"this fleet has no instance {key}; `vastfleet status` lists its instances")

    def find_instance(self, launch_id: str) -> Instance | None:
        """Unlike `get_instance`, never raise. During a database outage, only recent instances are found."""
        if instance := self.instances.get(launch_id) or self.destroyed_instances.get(launch_id):
            return instance
        with contextlib.suppress(StoreUnavailableError, ValueError):  # ValueError is from a corrupt record
            return self.store.find_instance(launch_id)
        return None

    def prune_expired(self) -> None:
        """Delete expired directives and notes. Drop old instances and spend from memory; the store keeps them."""
        now = self.clock.now()
        for launch_id, instance in list(self.destroyed_instances.items()):
            if now - (instance.destroyed_at or 0) >= DESTROYED_INSTANCE_RETENTION:
                del self.destroyed_instances[launch_id]
        first_hour = (now - SPEND_RETENTION) // HOUR
        self._spent_by_hour = {hour: spent for hour, spent in self._spent_by_hour.items() if hour >= first_hour}
        records: list[Directive | Note] = [*self._directives.values(), *self._notes.values()]
        self.commit(*(Removal(record) for record in records if not record.is_active(now)))

    def _apply_changes(self, records: Iterable[StoredChange]) -> None:
        for record in records:
            match record:
                case Instance():
                    self._index_instance(record)
                case OwnedHost(state=HostState.REMOVED):
                    self.owned_hosts.pop(record.id, None)
                case OwnedHost():
                    self.owned_hosts[record.id] = record
                case ledger.LedgerEntry() if not record.launch_id.startswith(
                    HOST_ID_PREFIX
                ):  # the limits exclude hosts
                    self._spent_by_hour[record.hour] = self._spent_by_hour.get(record.hour, 0.0) + record.dollars
                case Event():
                    level = logging.WARNING if record.kind == "alert" else logging.INFO
                    log.log(level, "%s", record.message, extra={"event": record})
                case Machine():
                    self.machines[record.machine_id] = record
                case Directive():
                    self._directives[record.id] = record
                case Note():
                    self._notes[record.id] = record
                case Removal(record=removed):
                    (self._notes if isinstance(removed, Note) else self._directives).pop(removed.id, None)
                case RuntimeSettings():
                    self._apply_runtime_settings(record)

    def _apply_runtime_settings(self, runtime_settings: RuntimeSettings) -> None:
        if runtime_settings.overrides != self.runtime_settings.overrides:  # parsing is slow
            self.settings = apply_overrides(self.file_settings, runtime_settings.overrides)
        self.runtime_settings = runtime_settings

    def _index_instance(self, instance: Instance) -> None:
        if instance.destroyed_at is None:
            self.instances[instance.launch_id] = instance
            self.destroyed_instances.pop(instance.launch_id, None)
        else:
            self.destroyed_instances[instance.launch_id] = instance
            self.instances.pop(instance.launch_id, None)
            self.store.logs.discard_size_counter(instance.launch_id)
