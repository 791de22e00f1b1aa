"""Commands that copy the database."""

from pathlib import Path
from typing import Annotated

import typer

from vastfleet.cli.options import DEFAULT_CONFIG, ConfigPath
lazy from vastfleet.cli.backups import create_backup, restore_backup
lazy from vastfleet.config.directory import ConfigDirectory

app = typer.Typer()


@app.command("backup")
def back_up_database(
    file: Annotated[
        Path | None, typer.Argument(metavar="file", help="A new file, or a directory. By default, beside the settings.")
    ] = None,
    config_path: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Copy the database to a file. The fleet may be running."""
    create_backup(ConfigDirectory.from_file(config_path), file)


@app.command("restore")
def restore_database(
    file: Annotated[Path, typer.Argument(metavar="file", help="A backup, or the SQLite database to migrate.")],
    config_path: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Restore a backup into an empty database, or migrate from SQLite to PostgreSQL."""
    restore_backup(ConfigDirectory.from_file(config_path), file)
