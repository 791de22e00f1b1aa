"""`vastfleet triggers`."""

from typing import Annotated, Any
from urllib.parse import quote

import typer

from vastfleet.cli.options import DEFAULT_CONFIG, AsJson, ConfigPath, print_result
lazy from vastfleet.cli.client import create_client
lazy from vastfleet.cli.render import print_table
lazy from vastfleet.cli.render_history import format_time

app = typer.Typer()
triggers_app = typer.Typer(help="Get a daily summary, or a message when a condition is met.", no_args_is_help=True)
app.add_typer(triggers_app, name="triggers")

WHEN_HELP = (
    "daily 08:00 [ZONE], at 18:00 [ZONE], in 2h, queue empty, queue above 500, spend above 5/h, "
    "spend above 100/day or campaign finished."
)


@triggers_app.command("add")
def add_trigger(
    words: Annotated[list[str], typer.Argument(metavar="WHEN", help=WHEN_HELP)],
    repeat: Annotated[bool, typer.Option("--repeat", help="Keep a condition after it has fired.")] = False,
    instruction: Annotated[
        str, typer.Option("--instruction", metavar="TEXT", help="Sent with the message, and to the agent.")
    ] = "",
    config_path: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Add a trigger. A time sends the summary, and a condition sends its figures."""
    client = create_client(config_path)
    trigger = client.post("/api/triggers", when=" ".join(words), repeat=repeat, instruction=instruction)
    print_result(trigger, as_json, lambda _: _print_triggers([trigger]))


@triggers_app.command("list")
def list_triggers(config_path: ConfigPath = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """List the triggers."""
    print_result(create_client(config_path).get("/api/triggers"), as_json, _print_triggers)


@triggers_app.command("remove")
def remove_trigger(
    trigger_id: Annotated[str, typer.Argument(metavar="ID", help="From `vastfleet triggers list`.")],
    config_path: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Remove a trigger."""
    trigger = create_client(config_path).send_request("DELETE", f"/api/triggers/{quote(trigger_id, safe='')}")
    print_result(trigger, as_json, lambda _: print(f"Removed the trigger to {trigger['description']}."))


def _print_triggers(triggers: list[dict[str, Any]]) -> None:
    rows = [
        (each["id"], each["description"], each["due_at"] and format_time(each["due_at"]), each["instruction"])
        for each in triggers
    ]
    print_table("ID|TRIGGER|NEXT|INSTRUCTION", rows, if_empty="There are no triggers.")
