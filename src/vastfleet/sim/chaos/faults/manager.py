"""Faults of the manager's machine: its process, its clock and its database."""

import math
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from random import Random
from sqlite3 import Connection
from typing import override

from vastfleet.common.errors import VastfleetError
from vastfleet.common.units import DAY, HOUR, MINUTE
from vastfleet.sim.chaos.faults.base import FaultGroup, FaultKind
from vastfleet.sim.chaos.ground_truth import GroundTruth
from vastfleet.store.engines import StoreUnavailableError


class ManagerFaults(FaultGroup):
    def __init__(self, truth: GroundTruth, rng: Random) -> None:
        super().__init__(truth, rng)
        self._store = truth.store
        self._restart_at = 0.0
        self._backup: Connection | None = None
        self._pending_restore: Connection | None = None
        self._resume_at: float | None = None
        self._paused_backups: list[Connection] = []  # restoring one pauses the fleet, by design

    @override
    def get_kinds(self) -> Mapping[str, FaultKind]:
        return {
            "manager_crash": FaultKind(self._schedule_crash, 1),
            "clock_jump": FaultKind(partial(self._skew_clock, 30, 10 * MINUTE, HOUR), 0.2),
            "clock_jump_of_days": FaultKind(partial(self._skew_clock, DAY, 3 * DAY, 40 * DAY), 0.1),
            "store_unwritable": FaultKind(partial(self._start_store_outage, can_read=True), 0.15),
            "store_down": FaultKind(partial(self._start_store_outage, can_read=False), 0.1),
            "database_lost": FaultKind(self.lose_database, 0.1),
            "database_restored": FaultKind(self._restore_database, 0.3),
            "pause": FaultKind(self._pause_fleet, 0.1),
        }

    @override
    async def update_faults(self, until: float) -> None:
        await super().update_faults(until)
        sim, store, truth = self._sim, self._store, self._truth
        if until == math.inf:
            store.cancel_crash()
        if not sim.is_up and self._restart_at <= until:
            await sim.crash_manager()
            if self._pending_restore and not store.is_failing:
                if self._pending_restore in self._paused_backups and self._resume_at is None:
                    self._resume_at = sim.clock.now()
                store.restore_backup(self._pending_restore)
                self._pending_restore, truth.database_lost_at = None, sim.clock.now()
            store.is_manager_crashed, store.database.failure = False, None
            with suppress(StoreUnavailableError):  # the next call starts it again, as a service manager would
                sim.start()
            if store.is_manager_crashed:  # at a write during startup
                sim.cancel_tasks()
        if self._resume_at is not None and self._resume_at <= until and sim.is_up and not truth.is_shutting_down:
            self._resume_at = sim.clock.now()  # so that the next call retries a refused request
            truth.paused_at = None  # a request that fails may still have taken effect
            with suppress(VastfleetError):
                sim.controller.commands.resume_launches()
                self._resume_at = None

    def crash_manager(self, downtime_s: float) -> None:
        self._store.is_manager_crashed = True
        self._sim.cancel_tasks()
        self._restart_at = self._sim.clock.now() + downtime_s

    def lose_database(self) -> bool:
        return self._replace_database(self._store.empty_backup)

    def _start_store_outage(self, *, can_read: bool) -> bool:
        if not self._store.is_failing:
            self._store.start_outage(can_read=can_read)
            self._schedule_recovery(self._store.end_outage, 8 * HOUR)
        return True

    def _restore_database(self) -> bool:
        """The first call takes the backup."""
        if self._backup is None:
            self._backup = None if self._store.is_failing else self._store.create_backup()
            if self._backup and self._resume_at is not None:
                self._paused_backups.append(self._backup)
            return False
        backup, self._backup = self._backup, None
        return self._replace_database(backup)

    def _replace_database(self, backup: Connection) -> bool:
        """`serve` rebuilds its application when the database file changes."""
        if self._store.is_failing or not self._sim.is_up:
            return False
        self._pending_restore = backup
        self.crash_manager(downtime_s=0)
        if self._truth.paused_at is not None:
            self._truth.fault_kinds.add("database_replaced_while_paused")
        return True

    def _schedule_crash(self) -> bool:
        """The fault is recorded when the write occurs."""
        write_index, after_write = self._rng.randrange(6), self._rng.random() < 0.5
        self._store.schedule_crash(write_index, after_write=after_write, on_crash=self._on_crash)
        return False

    def _on_crash(self) -> None:
        self._truth.fault_kinds.add("manager_crash")
        self.crash_manager(HOUR * self._rng.random() ** 6)

    def _skew_clock(self, *offsets_s: float) -> bool:
        self._truth.clock_skew_s = self._rng.choice((-1, 1)) * self._rng.choice(offsets_s)
        self._schedule_recovery(partial(setattr, self._truth, "clock_skew_s", 0.0), 2 * HOUR)
        return True

    def _pause_fleet(self) -> bool:
        sim, truth, rng = self._sim, self._truth, self._rng
        if not sim.is_up or self._resume_at is not None:
            return False
        if self._backup is None and not self._store.is_failing:
            self._backup = self._store.create_backup()
        self._resume_at = sim.clock.now() + 2 * HOUR * rng.random()
        with suppress(VastfleetError):
            sim.controller.commands.pause_launches()
            truth.paused_at = sim.clock.now() if sim.is_up else None
        if rng.random() < 0.5:
            self._schedule_recovery(rng.choice((self.lose_database, self._restore_database)), 10 * MINUTE)
        return truth.paused_at is not None
