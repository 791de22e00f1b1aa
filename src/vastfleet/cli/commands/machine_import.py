"""`vastfleet import`."""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from vastfleet.cli.options import DEFAULT_CONFIG, AsJson, ConfigPath, Yes, ask_confirmation
lazy from vastfleet.cli import render
lazy from vastfleet.cli.machine_import.reader import read_import_rows
lazy from vastfleet.cli.machine_import.writer import import_rows
lazy from vastfleet.config.directory import ConfigDirectory

app = typer.Typer()

OUTCOME_LABELS = {"new": "new", "present": "already present", "superseded": "superseded by this fleet's records"}


@app.command("import")
def import_machines(
    file: Annotated[Path, typer.Argument(metavar="file", help="vast-manager's SQLite database.")],
    config_path: ConfigPath = DEFAULT_CONFIG,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the preview.")] = False,
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Import vast-manager's bad hosts and measured rates, after a preview. It is safe to repeat."""
    config = ConfigDirectory.from_file(config_path)
    rows, errors = read_import_rows(file)
    outcomes = import_rows(config, rows, dry_run=True)
    preview = [row.model_dump() | {"outcome": outcome} for row, outcome in zip(rows, outcomes, strict=True)]
    if not as_json:
        _print_preview(preview, errors)
    new_rows = [row for row, outcome in zip(rows, outcomes, strict=True) if outcome == "new"]
    imported_count = 0
    if new_rows and not dry_run:
        ask_confirmation(lambda: f"Import the {len(new_rows)} new rows?", yes)
        imported_count = import_rows(config, new_rows, dry_run=False).count("new")
    if as_json:
        print(json.dumps({"rows": preview, "invalid": errors, "imported": imported_count}, indent=2))
    else:
        print(f"Imported {imported_count} of {len(rows) + len(errors)} rows." if imported_count else "Nothing changed.")


def _print_preview(rows: list[dict[str, Any]], errors: list[str]) -> None:
    cells = ((row["machine_id"], _describe_row(row), OUTCOME_LABELS[row["outcome"]]) for row in rows)
    render.print_table("MACHINE|CHANGE|STATUS", cells, if_empty="The file has no valid bad host or rate.")
    for error in errors:
        print(f"Skipped {error}", file=sys.stderr)
    if counts := Counter(OUTCOME_LABELS[row["outcome"]] for row in rows):
        print(f"\n{', '.join(f'{count} {label}' for label, count in counts.items())}.", flush=True)


def _describe_row(row: dict[str, Any]) -> str:
    if row["bench_rate"] is None:
        return f"avoid: {row['reason']}"
    return f"{row['bench_rate']:.0f} proofs/h on {row['num_gpus']}x {row['gpu_name']}"
