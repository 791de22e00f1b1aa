"""Writes the fleet's changes at once, or from a backlog after a database outage (rule 12)."""

import logging
from collections.abc import Callable, Sequence

from vastfleet.store.backlog import Backlog
from vastfleet.store.engines import InvalidRowError, StoreUnavailableError
from vastfleet.store.store import Store, StoredChange

log = logging.getLogger(__name__)

type _Saver = Callable[[Sequence[StoredChange]], None]


class ChangeWriter:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.backlog = Backlog()
        self.deferred_changes: list[StoredChange] = []  # applied in memory, and not yet acknowledged

    def write_changes(self, changes: Sequence[StoredChange], *, must_store: bool) -> None:
        """During an outage, raise StoreUnavailableError if `must_store`, and otherwise add `changes` to the backlog."""
        self.write_deferred_changes()
        self._write_or_queue(self._store.save_changes, changes, must_store=must_store)

    def write_deferred_changes(self) -> None:
        if changes := self.deferred_changes:
            self.deferred_changes = []
            self._write_or_queue(self._save_valid_changes, changes, must_store=False)

    def _write_or_queue(self, save_changes: _Saver, changes: Sequence[StoredChange], *, must_store: bool) -> None:
        database = self._store.database
        try:
            database.require_available()
            save_changes(changes)
        except InvalidRowError:
            raise
        except StoreUnavailableError as error:
            database.failure = str(error)
            if must_store or database.is_lost():  # a former leader's state is stale, so it must not act
                raise
            self.backlog.add_changes(changes)

    async def check_database(self) -> None:
        """Set `Database.failure` from a test write, or clear it once the backlog is written."""
        database = self._store.database
        try:
            await database.run_in_thread(self._store.probe_write)
            if database.failure:
                await self._write_backlog()
        except StoreUnavailableError as error:
            database.failure = str(error)

    async def _write_backlog(self) -> None:
        database, older = self._store.database, self.backlog
        self.backlog = Backlog()
        try:
            await database.run_in_thread(lambda: self._save_valid_changes(list(older)))
        except StoreUnavailableError:
            older.add_changes(self.backlog)
            self.backlog = older
            raise
        if older.dropped_count:
            log.error("The backlog was full, so the oldest %d history records are lost", older.dropped_count)
        # Without an `await` from here on, so that no later change can overtake those that arrived meanwhile.
        database.failure = None
        self._save_valid_changes(list(self.backlog))
        self.backlog = Backlog()

    def _save_valid_changes(self, changes: Sequence[StoredChange]) -> None:
        """Use one transaction, unless a change is invalid. It is then skipped, or the outage would never end."""
        try:
            self._store.save_changes(changes)
        except InvalidRowError, OverflowError, ValueError:
            if len(changes) == 1:
                log.exception("A change cannot be stored and is lost: %r", changes[0])
                return
            self._save_valid_changes(changes[: len(changes) // 2])
            self._save_valid_changes(changes[len(changes) // 2 :])
