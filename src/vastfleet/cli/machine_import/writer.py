"""Stores imported rows through `serve`, or in the database if `serve` is not running."""

import itertools
import time
from collections.abc import Sequence

from vastfleet.cli.client import ApiClient, ServerNotRunningError
from vastfleet.cli.database import open_store
from vastfleet.config.directory import ConfigDirectory
from vastfleet.policy.machine_import import ImportOutcome, plan_import
from vastfleet.views.machine_import import ImportRow

ROWS_PER_REQUEST = 25  # within the API's limit on a body's size, even with every character escaped


def import_rows(config: ConfigDirectory, rows: Sequence[ImportRow], *, dry_run: bool) -> list[ImportOutcome]:
    client = ApiClient(config)
    try:
        client.get("/healthz")
    except ServerNotRunningError:
        return _import_into_database(config, rows, dry_run=dry_run)
    batches = itertools.batched((row.model_dump() for row in rows), ROWS_PER_REQUEST, strict=False)
    return [*client.post("/api/import", rows=batch, dry_run=dry_run) for batch in batches]


def _import_into_database(config: ConfigDirectory, rows: Sequence[ImportRow], *, dry_run: bool) -> list[ImportOutcome]:
    """This lets the blocks apply from the fleet's first launch."""
    with open_store(config, is_writable=not dry_run) as store:
        machines = {machine.machine_id: machine for machine in store.get_machines()} if store else {}
        directives = store.get_directives() if store else []
        plan = plan_import((row.to_entry() for row in rows), machines, directives, time.time())
        if store and not dry_run:
            store.save_changes(plan.changes)
    return list(plan.outcomes)
