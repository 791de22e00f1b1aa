"""`vastfleet backup` and `restore`. A backup is a SQLite file, also for a PostgreSQL database."""

import os
import sys
import tempfile
import time
from pathlib import Path

from vastfleet.common.errors import ConflictError, InvalidInputError
from vastfleet.common.text import format_count
from vastfleet.config.directory import ConfigDirectory
from vastfleet.server.ha.database_owner import require_owner
from vastfleet.server.ha.locks import lock_files
from vastfleet.store.database_copy import DatabaseNotEmptyError, copy_database, read_database_owner
from vastfleet.store.engines import build_sqlite_url, resolve_database_url

_SQLITE_MAGIC = b"SQLite format 3\0"


def create_backup(config: ConfigDirectory, destination: Path | None) -> None:
    url, db_file = resolve_database_url(config.settings.fleet.database, config.path)
    if db_file and not db_file.exists():
        raise InvalidInputError(f"{db_file} does not exist; `vastfleet serve` creates it")
    file = destination or config.path
    if file.is_dir():
        file /= time.strftime(f"{config.settings.fleet.name}-%Y%m%dT%H%M%SZ.backup", time.gmtime())
    if os.path.lexists(file):
        raise ConflictError(f"{file} exists, and is never overwritten; choose another file")
    try:
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".backup-") as directory:
            (temporary_file := Path(directory).resolve() / "draft").touch(0o600)
            row_counts = copy_database(url, build_sqlite_url(temporary_file))
            temporary_file.rename(file)  # so that `file` is never incomplete
    except OSError as error:
        raise InvalidInputError(f"{file} cannot be written: {error.strerror}") from None
    print(file)
    reminder = f"Keep {config.identity_file} too: it identifies the fleet's instances, and is not in the backup."
    print(f"Saved {_describe_contents(row_counts)}. {reminder}", file=sys.stderr)


def restore_backup(config: ConfigDirectory, file: Path) -> None:
    url, db_file = resolve_database_url(config.settings.fleet.database, config.path)
    remediation = f"Move {db_file}* elsewhere first." if db_file else "Set fleet.database to a new database."
    if (identity := config.read_identity()) is None:
        raise InvalidInputError(f"{config.identity_file} is missing; restore it first, as it is not in the backup")
    if not _is_sqlite(file):
        raise InvalidInputError(f"{file} is not a vastfleet backup")
    source_url = build_sqlite_url(file.resolve())
    require_owner(config, identity, read_database_owner(source_url), str(file))
    if db_file == file.resolve():
        raise InvalidInputError(f"{file} is the fleet's own database; first set fleet.database to the new one")
    if db_file and db_file.exists() and db_file.stat().st_size and not _is_sqlite(db_file):
        raise DatabaseNotEmptyError(f"{db_file} is damaged, but is never overwritten. {remediation}")
    has_lock_file = Path(f"{file.resolve()}.lock").exists()  # then a manager may be using `file`
    try:
        with lock_files(db_file, file if has_lock_file else None, config.identity_file):
            row_counts = copy_database(source_url, url)
    except DatabaseNotEmptyError as error:
        raise DatabaseNotEmptyError(f"{error}. {remediation}") from None
    except ConflictError as error:
        raise ConflictError(f"{error}; stop it first") from None
    print(f"Restored {_describe_contents(row_counts)}. `vastfleet serve` will adopt any instance launched since.")


def _is_sqlite(file: Path) -> bool:
    try:
        with file.open("rb") as stream:
            return stream.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC
    except OSError as error:
        raise InvalidInputError(f"{file}: {error.strerror}") from None


def _describe_contents(row_counts: dict[str, int]) -> str:
    return f"{format_count(sum(row_counts.values()), 'row')}, with {format_count(row_counts['instances'], 'instance')}"
