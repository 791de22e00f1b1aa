"""Commands that change the fleet through a running `serve`."""

from typing import Annotated, Any, Literal
lazy from urllib.parse import urlencode

import typer

from vastfleet.cli.options import DEFAULT_CONFIG, AsJson, ConfigPath, InstanceId, Yes, print_result
from vastfleet.common.errors import InvalidInputError
lazy from vastfleet.cli import render
lazy from vastfleet.cli.client import create_client
lazy from vastfleet.cli.confirmation import confirm_command
lazy from vastfleet.common.local_time import format_local_time

app = typer.Typer()

WAIT_S = 30  # for vast.ai's answer to a launch or start

Force = Annotated[bool, typer.Option("--force", help="Act immediately, even if it is busy or work would be late.")]
Stance = Literal["avoid", "prefer", "neutral"]


def _reject_blank_time(text: str) -> str:
    """An unset shell variable would otherwise make the change permanent."""
    if not text.strip():
        raise InvalidInputError("--until is empty; write a time, or omit it for a change with no end")
    return text


_UNTIL_HELP = "End it at a local time, at the end of a date, or after a duration."
Until = Annotated[str | None, typer.Option("--until", parser=_reject_blank_time, metavar="WHEN", help=_UNTIL_HELP)]


@app.command("launch")
def launch_instance(
    offer_id: Annotated[int, typer.Argument(metavar="offer", help="An id from `vastfleet offers`.")],
    config_path: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Launch an instance from an offer. The planner does not remove it for 4 hours."""
    client = create_client(config_path)
    confirmed = confirm_command(client, f"Rent offer {offer_id}?", yes, command="launch", offer_id=offer_id)
    # Without a prompt, `serve` compares with the price that `vastfleet offers` showed.
    decision = client.post("/api/deploy", offer_id=offer_id, dph=confirmed and confirmed["dph"], wait_s=WAIT_S)
    print_result(decision, as_json, render.print_decisions)


@app.command("drain")
def drain_instance(
    instance_id: InstanceId,
    config_path: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
    force: Force = False,
    yes: Yes = False,
) -> None:
    """Let an instance finish its work, then stop it. Its disk is kept, and still bills."""
    client, question = create_client(config_path), f"Stop #{instance_id} immediately?"
    confirm_command(client, question, yes or not force, command="drain", vast_id=instance_id, force=force)
    decision = client.post("/api/drain", vast_id=instance_id, force=force)
    print_result(decision, as_json, render.print_decisions)


@app.command("start")
def start_instance(
    instance_id: InstanceId, config_path: ConfigPath = DEFAULT_CONFIG, as_json: AsJson = False, yes: Yes = False
) -> None:
    """Restart a stopped instance, or cancel a drain."""
    client = create_client(config_path)
    confirm_command(client, f"Start #{instance_id}?", yes, command="start", vast_id=instance_id)
    print_result(client.post("/api/start", vast_id=instance_id, wait_s=WAIT_S), as_json, render.print_decisions)


@app.command("restart")
def restart_prover(instance_id: InstanceId, config_path: ConfigPath = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """Restart an instance's prover, after it has finished its proofs."""
    result = create_client(config_path).post("/api/restart", vast_id=instance_id)
    print_result(result, as_json, lambda _: print(f"Accepted: restart the prover of #{instance_id}"))


@app.command("destroy")
def destroy_instance(
    instance_id: InstanceId,
    config_path: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
    force: Force = False,
    yes: Yes = False,
) -> None:
    """Destroy an instance and its disk, after a drain if it is busy."""
    client = create_client(config_path)
    confirm_command(client, f"Destroy #{instance_id}?", yes, command="destroy", vast_id=instance_id, force=force)
    print_result(client.post("/api/kill", vast_id=instance_id, force=force), as_json, render.print_decisions)


@app.command("note")
def add_or_list_notes(
    machine_id: Annotated[int, typer.Argument(metavar="machine", help="The machine's id.")],
    text: Annotated[str | None, typer.Argument(metavar="text", help="The note. Omit it to list the notes.")] = None,
    stance: Annotated[
        Stance | None, typer.Option("--stance", case_sensitive=False, help="Direct the planner, until set to neutral.")
    ] = None,
    config_path: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Add or list notes on a machine."""

    def print_notes(notes: list[dict[str, Any]]) -> None:
        for note in notes:
            print(f"{note['author']}{' (' + note['stance'] + ')' if note['stance'] else ''}: {note['note']}")

    client = create_client(config_path)
    if text is not None:
        note = client.post(f"/api/machine-notes/{machine_id}", note=text, stance=stance)
        print_result(note, as_json, lambda _: print_notes([note]))
    elif stance:
        raise InvalidInputError(f'--stance needs a reason: vastfleet note {machine_id} "reason" --stance {stance}')
    else:
        print_result(client.get("/api/machine-notes", machine_id=machine_id), as_json, print_notes)


@app.command("set")
def change_settings(
    changes: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="KEY= restores the file's value.")
    ] = None,
    until: Until = None,
    config_path: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Show or change the live settings, such as target_proofs_hr=500. Changes persist across restarts."""

    def print_settings(settings: dict[str, Any]) -> None:
        overrides, end_times = settings.pop("overrides"), settings.pop("end_times")
        settings.pop("consequences", None)  # already printed
        for key, value in settings.items():
            suffix = f"  (the file says {render.format_setting(overrides[key]['file'])})" if key in overrides else ""
            print(f"{key} = {render.format_setting(value)}{_format_end_time(end_times.get(key))}{suffix}")

    pairs = [change.partition("=") for change in changes or []]
    if not all(separator for _, separator, _ in pairs):
        raise InvalidInputError("write each change as KEY=VALUE, without spaces")
    body = {key: value or None for key, _, value in pairs}
    if until is not None and not body:
        raise InvalidInputError("--until needs a change, as in `vastfleet set max_instances=30 --until 06:00`")
    client, query = create_client(config_path), f"?{urlencode({'until': until})}" if until else ""
    if body:
        confirm_command(client, "Change the settings?", yes, only_if_destructive=True, command="set", settings=body)
    settings = client.send_request("PATCH", f"/api/settings{query}", body) if body else client.get("/api/settings")
    print_result(settings, as_json, print_settings)


@app.command("pause")
def pause_fleet(until: Until = None, config_path: ConfigPath = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """Stop launches until `resume`. Existing instances keep billing."""
    summary = create_client(config_path).post("/api/pause", until=until)
    message = f"Paused{_format_end_time(summary['mode_until'])}. {render.format_spending(summary)}."
    print_result(summary, as_json, lambda _: print(message))


@app.command("resume")
def resume_fleet(until: Until = None, config_path: ConfigPath = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """Allow launches again, after `pause` or `shutdown`."""
    summary = create_client(config_path).post("/api/resume", until=until)
    print_result(summary, as_json, lambda _: print(f"Resumed{_format_end_time(summary['mode_until'])}."))


def _format_end_time(end_time: float | None) -> str:
    return "" if end_time is None else f" until {format_local_time(end_time)}"
