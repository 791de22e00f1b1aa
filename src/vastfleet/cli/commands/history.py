"""Commands that report what happened: events, actions, the conversation, alerts and machines' records."""

import json
import sys
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import typer

from vastfleet.cli.options import DEFAULT_CONFIG, AsJson, ConfigPath, Follow, print_result
from vastfleet.cli.polling import poll_forever
from vastfleet.common.errors import InvalidInputError
lazy from vastfleet.cli import render_history
lazy from vastfleet.cli.client import create_client

app = typer.Typer()

MAX_PAGE_SIZE = 1000

Limit = Annotated[int, typer.Option("--limit", min=1, help="How many of the latest to print.")]
Before = Annotated[str | None, typer.Option("--before", metavar="ID", help="Print those that precede this id.")]


@app.command("events")
def list_events(
    config_path: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
    follow: Follow = False,
    instance_id: Annotated[int | None, typer.Option("--instance", metavar="ID", help="Only this instance's.")] = None,
    limit: Limit = 50,
    before: Before = None,
) -> None:
    """Print the latest events, oldest first. With --follow and --json, each event is one line."""
    if follow and before:
        raise InvalidInputError("--follow cannot be used with --before")
    client = create_client(config_path)
    launch_id = None if instance_id is None else client.get(f"/api/instances/{instance_id}")["uuid"]
    get_page = partial(client.get, "/api/events", uuid=launch_id)
    if not follow:
        _print_history(get_page, limit, before, as_json, render_history.print_events)
        return
    events, last_id = _fetch_history(get_page, limit, None), 0
    pages = poll_forever(lambda: get_page(after=last_id, limit=MAX_PAGE_SIZE), 1)
    while True:
        for event in events:
            print(json.dumps(event) if as_json else render_history.format_event(event), flush=True)
            last_id = event["id"] or last_id
        events = next(pages)


@app.command("actions")
def list_actions(
    config_path: ConfigPath = DEFAULT_CONFIG, as_json: AsJson = False, limit: Limit = 50, before: Before = None
) -> None:
    """Print the latest actions and who took them, oldest first."""
    client = create_client(config_path)

    def get_page(**query: object) -> Any:
        return client.get("/api/actions", **query)[::-1]

    _print_history(get_page, limit, before, as_json, render_history.print_actions)


@app.command("conversation")
def list_messages(
    config_path: ConfigPath = DEFAULT_CONFIG, as_json: AsJson = False, limit: Limit = 50, before: Before = None
) -> None:
    """Print the agent's latest messages and tool calls, oldest first."""
    get_page = partial(create_client(config_path).get, "/api/agent/conversation")
    _print_history(get_page, limit, before, as_json, render_history.print_messages)


@app.command("alerts")
def list_alerts(
    config_path: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
    include_cleared: Annotated[bool, typer.Option("--all", help="Include recently cleared alerts.")] = False,
) -> None:
    """List the open alerts."""
    alerts = create_client(config_path).get("/api/alerts", cleared=include_cleared)
    print_result(alerts, as_json, render_history.print_alerts)


@app.command("machines")
def list_machines(config_path: ConfigPath = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """List known machines with their rates, failures and notes, fastest first."""
    client = create_client(config_path)
    machines = {machine["machine_id"]: machine | {"directive": None} for machine in client.get("/api/host-perf")}
    for directive in client.get("/api/directives"):
        if directive["machine_id"] in machines:
            machines[directive["machine_id"]]["directive"] = directive
    print_result(
        sorted(machines.values(), key=lambda each: -(each["rate"] or 0)), as_json, render_history.print_machines
    )


def _fetch_history(get_page: Callable[..., Any], limit: int, before: str | None) -> list[Any]:
    """Return the last `limit` records before the id `before`. The result and each page are oldest first."""
    records: list[Any] = []
    while page_size := min(MAX_PAGE_SIZE, limit - len(records)):
        page = get_page(limit=page_size, before=records[0]["id"] if records else before)
        records = page + records
        if len(page) < page_size:
            break
    return records


def _print_history(
    get_page: Callable[..., Any], limit: int, before: str | None, as_json: bool, print_text: Callable[[Any], None]
) -> None:
    records = _fetch_history(get_page, limit + 1, before)
    print_result(records[-limit:], as_json, print_text)
    if len(records) > limit and not as_json:
        print(f"For earlier ones, add --before {records[-limit]['id']}", file=sys.stderr)
