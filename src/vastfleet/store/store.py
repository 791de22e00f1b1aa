"""Saves and loads the fleet's state. `FleetState.commit` writes every change through `Store.save_changes`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Select, Table, delete, insert, literal_column, or_, select, tuple_

from vastfleet.common.errors import NotFoundError
from vastfleet.common.text import to_single_line
from vastfleet.domain.actions import Decision
from vastfleet.domain.alerts import Alert
from vastfleet.domain.changes import Removal
from vastfleet.domain.directives import Directive, Note
from vastfleet.domain.events import Event
from vastfleet.domain.instance import Instance
from vastfleet.domain.machine import Machine
from vastfleet.domain.owned_host import OwnedHost
from vastfleet.domain.proof import Proof
from vastfleet.domain.runtime_settings import RuntimeSettings
from vastfleet.store import schema
from vastfleet.store.database import Database
from vastfleet.store.database_copy import read_last_id
from vastfleet.store.records.actions import DecisionRecord
from vastfleet.store.records.fleet import AlertRecord, DirectiveRecord, NoteRecord, RuntimeSettingsRecord
from vastfleet.store.records.machines import MachineRecord
from vastfleet.store.records.owned_hosts import OwnedHostRecord
from vastfleet.store.records.rows import Entity, decode_event, decode_instance, encode_entity
from vastfleet.store.repositories.ledger import LedgerRepository
from vastfleet.store.repositories.logs import LogRepository
from vastfleet.store.repositories.proofs import write_proofs

type StoredChange = Entity | Proof | Removal

_INSERT_EVENT = insert(schema.events)  # reused, so that SQLAlchemy computes its cache key once


class Store:
    def __init__(
        self, url: str, term: str | None = None, *, auto_migrate: bool = True, queue_logs: bool = False
    ) -> None:
        """With `queue_logs`, a thread writes the instances' logs, and `close` flushes them."""
        self.database = Database(url, term, auto_migrate=auto_migrate)
        self.logs = LogRepository(self.database, is_queued=queue_logs)
        self.ledger = LedgerRepository(self.database)
        self._saved_bundles: dict[str, bytes] = {}  # so that a new instance can start during a database outage

    def save_changes(self, changes: Iterable[StoredChange]) -> None:
        """Write `changes` in one transaction."""
        rows_by_table: dict[Table, list[dict[str, Any]]] = defaultdict(list)
        proofs: list[Proof] = []
        with self.database.begin_transaction() as connection:
            for change in changes:
                if isinstance(change, Removal):
                    table, row = encode_entity(change.record)
                    connection.execute(delete(table).where(table.c.id == row["id"]))
                elif isinstance(change, Proof):
                    proofs.append(change)
                else:
                    table, row = encode_entity(change)
                    rows_by_table[table].append(row)
            write_proofs(self.database, connection, proofs)
            for table, rows in rows_by_table.items():
                summed = schema.LEDGER_AMOUNTS if table is schema.ledger else ()
                statement = _INSERT_EVENT if table is schema.events else self.database.build_upsert(table, summed)
                connection.execute(statement, rows)

    def probe_write(self) -> None:
        """Raise StoreUnavailableError if the database accepts no write."""
        self.database.probe_write()

    def get_instances(self, destroyed_since: float) -> list[Instance]:
        """Return the instances that are not destroyed, and those destroyed at or after `destroyed_since`."""
        destroyed_at = schema.instances.c.destroyed_at
        return self._read_instances(or_(destroyed_at.is_(None), destroyed_at >= destroyed_since))

    def find_instance(self, key: str | int) -> Instance | None:
        """Return the instance, destroyed or not, whose launch id (str) or provider instance id (int) is `key`."""
        column = schema.instances.c.uuid if isinstance(key, str) else schema.instances.c.vast_id
        return next(iter(self._read_instances(column == key)), None)

    def get_machines(self) -> list[Machine]:
        return [record.to_domain() for record in self._read_records(MachineRecord, select(schema.machines.c.body))]

    def get_owned_hosts(self) -> list[OwnedHost]:
        """Including the removed ones."""
        return [record.to_domain() for record in self._read_records(OwnedHostRecord, select(schema.owned_hosts.c.body))]

    def get_directives(self) -> list[Directive]:
        return [record.to_domain() for record in self._read_records(DirectiveRecord, select(schema.directives.c.body))]

    def get_notes(self) -> list[Note]:
        records = self._read_records(NoteRecord, select(schema.notes.c.body))
        return sorted((record.to_domain() for record in records), key=lambda note: note.at)

    def get_runtime_settings(self) -> RuntimeSettings:
        records = self._read_records(RuntimeSettingsRecord, select(schema.runtime_settings.c.body))
        return next((record.to_domain() for record in records), RuntimeSettings())

    def get_alerts(self, *, open_only: bool, limit: int | None = None) -> list[Alert]:
        """Open alerts first, then the newest."""
        table = schema.alerts
        query = select(table.c.body).order_by(table.c.at.desc()).limit(limit)
        # Two queries, so that each can use an index.
        records = list(self._read_records(AlertRecord, query.where(table.c.cleared_at.is_(None))))
        if not open_only:
            records += self._read_records(AlertRecord, query.where(table.c.cleared_at.is_not(None)))
        return [record.to_domain() for record in records[:limit]]

    def get_decisions(
        self, *, pending_only: bool = False, limit: int | None = None, before: str | None = None
    ) -> list[Decision]:
        """Newest first: the latest, or those that precede the decision with the id `before`."""
        table = schema.actions
        # The decisions of one plan share a time. SQLite's rowid also keeps them in the order of their insertion.
        sort_key = table.c.at, literal_column("rowid") if self.database.is_sqlite else table.c.id
        query = select(table.c.body).order_by(*(column.desc() for column in sort_key)).limit(limit)
        if before is not None:
            if not (cursors := self.database.read_rows(select(*sort_key).where(table.c.id == before))):
                raise NotFoundError(f"before: there is no action {to_single_line(before)}")
            query = query.where(tuple_(*sort_key) < tuple(cursors[0]))
        if pending_only:
            query = query.where(table.c.outcome == "pending")
        return [record.to_domain() for record in self._read_records(DecisionRecord, query)]

    def get_events(
        self,
        *,
        after: int | None = None,
        before: int | None = None,
        launch_id: str | None = None,
        kind: str | None = None,
        limit: int = 200,
    ) -> list[Event]:
        """Return the events that follow the id `after`, or else the latest, up to the id `before`. Oldest first."""
        table = schema.events
        query = select(table).limit(limit)
        if launch_id is not None:
            query = query.where(table.c.uuid == launch_id)
        if kind is not None:
            query = query.where(table.c.kind == kind)
        if before is not None:
            query = query.where(table.c.id < before)
        if after is None:
            query = query.order_by(table.c.id.desc())
        else:
            query = query.where(table.c.id > after).order_by(table.c.id)
        events = [decode_event(row) for row in self.database.read_rows(query)]
        return events[::-1] if after is None else events

    def get_last_event_id(self) -> int:
        """Unlike the latest event's id, this never decreases when old events are deleted."""
        with self.database.begin_transaction() as connection:
            return read_last_id(connection, schema.events.name) or 0

    def save_bundle(self, sha256: str, content: bytes) -> None:
        with self.database.begin_transaction() as connection:
            connection.execute(self.database.build_upsert(schema.bundles), {"sha256": sha256, "content": content})
        self._saved_bundles[sha256] = content

    def get_bundle(self, sha256: str) -> bytes | None:
        query = select(schema.bundles.c.content).where(schema.bundles.c.sha256 == sha256)
        return self._saved_bundles.get(sha256) or self.database.read_scalar(query)

    def close(self) -> None:
        self.logs.close()
        self.database.close()

    def _read_instances(self, condition: ColumnElement[bool]) -> list[Instance]:
        rows = self.database.read_rows(select(schema.instances).where(condition))
        return sorted(map(decode_instance, rows), key=lambda instance: instance.created_at)

    def _read_records[R: BaseModel](self, model: type[R], query: Select[Any]) -> Iterator[R]:
        return (model.model_validate_json(row.body) for row in self.database.read_rows(query))
