"""The changes that wait in memory for the database to recover."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from itertools import chain

from vastfleet.domain.changes import Removal
from vastfleet.domain.directives import Directive, Note
from vastfleet.domain.events import Event
from vastfleet.domain.instance import Instance
from vastfleet.domain.ledger import LedgerEntry
from vastfleet.domain.machine import Machine
from vastfleet.domain.owned_host import OwnedHost
from vastfleet.domain.runtime_settings import RuntimeSettings
from vastfleet.store.schema import LEDGER_AMOUNTS
from vastfleet.store.store import StoredChange

MAX_HISTORY_LENGTH = 50_000


class Backlog:
    """Holds one change for each row. The fleet's size bounds the state, and the oldest history is dropped."""

    def __init__(self) -> None:
        self._state: dict[Hashable, StoredChange] = {}
        self._history: OrderedDict[Hashable, StoredChange] = OrderedDict()
        self.dropped_count = 0

    def __iter__(self) -> Iterator[StoredChange]:
        return chain(self._state.values(), self._history.values())

    def add_changes(self, changes: Iterable[StoredChange]) -> None:
        for change in changes:
            key = _get_row_key(change)
            if isinstance(change, Instance | OwnedHost | Machine | Directive | Note | RuntimeSettings | Removal):
                self._state[key] = change
            elif isinstance(change, LedgerEntry) and (earlier := self._history.get(key)):
                amounts = {name: getattr(earlier, name) + getattr(change, name) for name in LEDGER_AMOUNTS}
                self._history[key] = replace(change, **amounts)
            else:
                self._history[key] = change
        while len(self._history) > MAX_HISTORY_LENGTH:
            self._history.popitem(last=False)
            self.dropped_count += 1


def _get_row_key(change: StoredChange) -> Hashable:
    match change:
        case Event():
            return object()  # the database assigns its id
        case Removal():
            return _get_row_key(change.record)
        case RuntimeSettings():
            return RuntimeSettings
        case Instance():
            return Instance, change.launch_id
        case Machine():
            return Machine, change.machine_id
        case LedgerEntry():
            return LedgerEntry, change.launch_id, change.hour
    return type(change).__name__, change.id
