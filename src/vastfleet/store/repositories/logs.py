"""Instance logs. Only the latest MAX_CHARACTERS_PER_INSTANCE of each are kept."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, delete, func, insert, select

from vastfleet.store.batch_writer import BatchWriter
from vastfleet.store.database import Database
from vastfleet.store.schema import logs

MAX_CHARACTERS_PER_INSTANCE = 1_000_000
ROW_OVERHEAD = 100  # so that a flood of tiny pushes is bounded too
MAX_QUEUED_CHARACTERS = 16_000_000
READ_WAIT_TIMEOUT_S = 0.25

_INSERT = insert(logs)


@dataclass(frozen=True, slots=True)
class LogChunk:
    id: int
    at: float
    source: str
    text: str


class LogRepository:
    def __init__(self, database: Database, *, is_queued: bool) -> None:
        """With `is_queued`, a thread writes the logs, so `append_chunk` never waits for the database."""
        self._database = database
        self._characters_since_trim: dict[str, int] = {}
        self._writer = BatchWriter("log writer", self._insert_rows, MAX_QUEUED_CHARACTERS) if is_queued else None

    def append_chunk(self, launch_id: str, at: float, source: str, text: str) -> None:
        """Raise StoreUnavailableError if the text is not accepted. The worker then keeps it and sends it again."""
        row = {"uuid": launch_id, "at": at, "source": source, "text": text}
        if self._writer:
            self._writer.enqueue_item(row, len(text) + ROW_OVERHEAD)
        else:
            self._insert_rows([row])

    def read_chunks(self, launch_id: str, *, after: int = 0, source: str | None = None) -> list[LogChunk]:
        """Include every appended chunk, unless the database is slow or failing: a later read then returns the rest."""
        if self._writer:
            self._writer.wait_until_written(lambda row: row["uuid"] == launch_id, READ_WAIT_TIMEOUT_S)
        return self.read_written_chunks(launch_id, after=after, source=source)

    def read_written_chunks(self, launch_id: str, *, after: int = 0, source: str | None = None) -> list[LogChunk]:
        """Do not wait for queued chunks, so that the event loop can call this."""
        query = select(logs.c.id, logs.c.at, logs.c.source, logs.c.text).order_by(logs.c.id)
        query = query.where(logs.c.uuid == launch_id, logs.c.id > after)
        if source is not None:
            query = query.where(logs.c.source == source)
        return [LogChunk(*row) for row in self._database.read_rows(query)]

    def discard_size_counter(self, launch_id: str) -> None:
        self._characters_since_trim.pop(launch_id, None)

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def _insert_rows(self, rows: Sequence[dict[str, Any]]) -> None:
        # An instance not seen since startup is trimmed at once, as its size is unknown.
        added = {row["uuid"]: self._characters_since_trim.get(row["uuid"], MAX_CHARACTERS_PER_INSTANCE) for row in rows}
        for row in rows:
            added[row["uuid"]] += len(row["text"]) + ROW_OVERHEAD
        with self._database.begin_transaction(durable=False) as connection:
            connection.execute(_INSERT, rows)
            for launch_id, character_count in added.items():
                if character_count > MAX_CHARACTERS_PER_INSTANCE // 4:
                    _trim_log(connection, launch_id)
                    added[launch_id] = 0
        self._characters_since_trim.update(added)


def _trim_log(connection: Connection, launch_id: str) -> None:
    total = func.sum(func.length(logs.c.text) + ROW_OVERHEAD).over(order_by=logs.c.id.desc()).label("total")
    running_totals = select(logs.c.id, total).where(logs.c.uuid == launch_id).subquery()
    excess_ids = select(running_totals.c.id).where(running_totals.c.total > MAX_CHARACTERS_PER_INSTANCE)
    connection.execute(delete(logs).where(logs.c.id.in_(excess_ids)))
