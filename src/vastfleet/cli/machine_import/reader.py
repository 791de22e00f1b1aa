"""Reads vast-manager's SQLite database, without changing it."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from vastfleet.common.errors import InvalidInputError
from vastfleet.common.text import to_single_line
from vastfleet.views.machine_import import ImportRow

MAX_ROWS_PER_TABLE = 50_000  # vast.ai has fewer machines
COLUMNS_BY_TABLE = {"bad_hosts": {"reason"}, "host_perf": {"gpu_name", "num_gpus", "bench_rate", "measured_at"}}


def read_import_rows(file: Path) -> tuple[list[ImportRow], list[str]]:
    """Return the valid rows, and a description of each invalid one."""
    rows, errors = [], []
    for table, fields in _read_tables(file):
        try:
            rows.append(_parse_row(table, fields))
        except ValidationError as error:
            causes = (f"{'.'.join(map(str, each['loc'])) or 'row'}: {each['msg']}" for each in error.errors())
            errors.append(to_single_line(f"{table}, machine {fields['machine_id']!r}: {'; '.join(causes)}"))
        except ValueError as error:
            errors.append(to_single_line(f"{table}, machine {fields['machine_id']!r}: measured_at: {error}"))
    return rows, errors


def _read_tables(file: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    if not file.is_file():
        raise InvalidInputError(f"{file} does not exist, or is not a file")
    try:
        with _open_copy(file) as connection:
            connection.row_factory = sqlite3.Row
            connection.text_factory = lambda content: content.decode(errors="replace")
            names = {name for (name,) in connection.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")}
            if not (tables := sorted(names & COLUMNS_BY_TABLE.keys())):
                raise InvalidInputError(f"{file} is not from vast-manager: it has no bad_hosts or host_perf table")
            for table in tables:
                yield from ((table, fields) for fields in _read_table(connection, table))
    except (sqlite3.Error, OSError) as error:
        raise InvalidInputError(f"{file} cannot be read as a SQLite database: {error}") from None


@contextmanager
def _open_copy(file: Path) -> Iterator[sqlite3.Connection]:
    """In WAL mode even a reader creates files beside the database, which fails in a read-only directory."""
    with tempfile.TemporaryDirectory() as directory:
        copy = shutil.copyfile(file, Path(directory, "copy.db"))
        for suffix in ("-wal", "-journal"):
            with suppress(FileNotFoundError):
                shutil.copyfile(f"{file.resolve()}{suffix}", f"{copy}{suffix}")
        with closing(sqlite3.connect(copy)) as connection:
            yield connection


def _read_table(connection: sqlite3.Connection, table: str) -> list[dict[str, Any]]:
    cursor = connection.execute(f"SELECT * FROM {table} LIMIT {MAX_ROWS_PER_TABLE + 1}")
    names = {name for name, *_ in cursor.description}
    id_column = "machine_id" if "machine_id" in names else "host_id"  # its name in vast-manager's first versions
    if missing := {id_column, *COLUMNS_BY_TABLE[table]} - names:
        raise InvalidInputError(f"the table {table} has no column {', '.join(sorted(missing))}")
    if len(rows := cursor.fetchall()) > MAX_ROWS_PER_TABLE:
        raise InvalidInputError(f"the table {table} has over {MAX_ROWS_PER_TABLE} rows")
    return [{"machine_id": row[id_column]} | {name: row[name] for name in COLUMNS_BY_TABLE[table]} for row in rows]


def _parse_row(table: str, fields: dict[str, Any]) -> ImportRow:
    if table == "bad_hosts":
        return ImportRow.model_validate(fields | {"reason": fields["reason"] or ""})
    measured_at = datetime.fromisoformat(str(fields["measured_at"]))
    timestamp = measured_at.replace(tzinfo=measured_at.tzinfo or UTC).timestamp()
    return ImportRow.model_validate(fields | {"measured_at": timestamp})
