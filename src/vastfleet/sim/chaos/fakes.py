"""A clock that can jump, a demand source with a faulty counter, and a store that can fail or crash the manager."""

import sqlite3
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import cast

from vastfleet.domain.demand import DemandReading
from vastfleet.sim.clock import SimClock
from vastfleet.sim.emulator.faults import Fault, FaultSet
from vastfleet.sim.simulation import QueueSource
from vastfleet.store.database import IN_MEMORY, StoreUnavailableError
from vastfleet.store.marker import Marker
from vastfleet.store.store import Store, StoredChange


def get_api_faults(faults: FaultSet) -> list[Fault]:
    """Return the emulator's faults that can hide the state of the account."""
    return [fault for fault in faults.all if fault not in (faults.bid_billed_on_demand, faults.schedule_refused)]


class SkewedClock:
    """The controller's wall clock. As in a real event loop, the skew does not affect waits."""

    def __init__(self, clock: SimClock, get_skew_s: Callable[[], float]) -> None:
        self._true_now, self._get_skew_s = clock.now, get_skew_s
        self.sleep, self.create_wake_event, self.create_task = clock.sleep, clock.create_wake_event, clock.create_task

    def now(self) -> float:
        return self._true_now() + self._get_skew_s()


class FaultyCounterSource(QueueSource):
    counter_offset = 1_000_000  # the proofs that the source counted before the run
    is_in_gap = False
    gap_value: int | None = None

    def reset_counter(self) -> None:
        self.counter_offset = -self._world.queue.completed_total - self._world.snap_queue.completed_total

    async def read_demand(self) -> DemandReading:
        reading = await super().read_demand()
        total = self.gap_value if self.is_in_gap else (reading.completed_total or 0) + self.counter_offset
        return replace(reading, completed_total=total)


class CrashingStore(Store):
    """Every durable step is a write, so crashing just before or after each write covers all crash points.

    SQLite itself raises the errors of an outage, so they reach every repository.
    """

    def __init__(self) -> None:
        super().__init__(IN_MEMORY)
        with self.database.begin_transaction() as connection:
            self._connection = cast(sqlite3.Connection, connection.connection.driver_connection)
        self.empty_backup = self.create_backup()
        self.is_failing = False
        self.is_manager_crashed = False  # code that still runs in a crashed manager must have no effect
        self._scheduled_crash: tuple[int, bool, Callable[[], None]] | None = None

    def start_outage(self, *, can_read: bool) -> None:
        self.is_failing = True
        self._connection.execute("PRAGMA query_only = ON")
        if not can_read:
            self._connection.set_authorizer(_allow_only_rollback)

    def end_outage(self) -> None:
        self.is_failing = False
        self._connection.set_authorizer(None)
        self._connection.execute("PRAGMA query_only = OFF")

    def create_backup(self) -> sqlite3.Connection:
        self._connection.backup(backup := sqlite3.connect(":memory:", factory=_Backup, check_same_thread=False))
        return backup

    def restore_backup(self, backup: sqlite3.Connection) -> None:
        backup.backup(self._connection)

    def schedule_crash(self, write_index: int, *, after_write: bool, on_crash: Callable[[], None]) -> None:
        self._scheduled_crash = write_index, after_write, on_crash

    def cancel_crash(self) -> None:
        self._scheduled_crash = None

    def save_changes(self, changes: Iterable[StoredChange]) -> None:
        if self.is_manager_crashed:
            raise StoreUnavailableError("the manager crashed")
        if self._scheduled_crash is None:
            super().save_changes(changes)
            return
        write_index, after_write, on_crash = self._scheduled_crash
        self._scheduled_crash = (write_index - 1, after_write, on_crash) if write_index else None
        if write_index or after_write:
            super().save_changes(changes)
        if not write_index:
            on_crash()
            raise StoreUnavailableError("the manager crashed")


class InMemoryMarkerStore:
    def __init__(self, store: CrashingStore) -> None:
        self._store = store
        self._content: str | None = None

    def load_marker(self) -> Marker | None:
        return Marker.model_validate_json(self._content) if self._content else None

    def save_marker(self, marker: Marker) -> bool:
        if not self._store.is_manager_crashed:
            self._content = marker.model_dump_json()
        return not self._store.is_manager_crashed


class _Backup(sqlite3.Connection):
    def __del__(self) -> None:
        self.close()


def _allow_only_rollback(action: int, *_: str | None) -> int:
    return sqlite3.SQLITE_OK if action == sqlite3.SQLITE_TRANSACTION else sqlite3.SQLITE_DENY
