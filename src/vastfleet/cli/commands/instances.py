"""Commands that inspect one instance."""

import json
import os
from typing import Annotated, Any

import typer

from vastfleet.cli.options import DEFAULT_CONFIG, AsJson, ConfigPath, Follow, InstanceId, print_result
from vastfleet.cli.polling import poll_forever
from vastfleet.common.errors import ConflictError
lazy from vastfleet.cli import render_history
lazy from vastfleet.cli.client import create_client

app = typer.Typer()

SHOWN_EVENT_COUNT = 15


@app.command("show")
def show_instance(instance_id: InstanceId, config_path: ConfigPath = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """Show an instance's state, hardware, costs and latest events, even after it is destroyed."""
    client = create_client(config_path)
    instance = client.get(f"/api/instances/{instance_id}")
    instance["events"] = client.get("/api/events", uuid=instance["uuid"], limit=SHOWN_EVENT_COUNT)
    print_result(instance, as_json, render_history.print_instance)


@app.command("logs")
def show_logs(
    instance_id: InstanceId,
    config_path: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
    follow: Follow = False,
    source: Annotated[
        str | None, typer.Option("--source", help="worker, prepare, benchmark, run or cuzk; or vast.ai's container.")
    ] = None,
) -> None:
    """Print an instance's logs, even after it is destroyed."""
    client, last_id = create_client(config_path), 0
    path = f"/api/{'container-logs' if source == 'container' else 'instance-logs'}/{instance_id}"

    def fetch_new_chunks() -> Any:
        return client.get(path, after=last_id, source=source)

    for chunks in poll_forever(fetch_new_chunks, interval_s=1):
        if as_json and (chunks or not follow):
            print(json.dumps(chunks), flush=True)
        for chunk in [] if as_json else chunks:
            print("\n".join(f"{chunk['source']}: {line}" for line in chunk["text"].splitlines()), flush=True)
        if not follow or source == "container":
            return
        last_id = chunks[-1]["id"] if chunks else last_id


@app.command("ssh")
def open_ssh_session(
    instance_id: InstanceId,
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[command]...", help="A command to run, after `--`.")
    ] = None,
    config_path: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Log in to an instance that was launched with workload.ssh."""
    instance = create_client(config_path).get(f"/api/instances/{instance_id}")
    if instance["destroyed_at"] or instance["state"] in ("killed", "stopped", "outbid"):
        raise ConflictError(f"#{instance_id} is {instance['state']}, so its container is not running")
    if not instance["ssh"]:
        raise ConflictError(f"vast.ai lists no SSH address for #{instance_id}; it needs workload.ssh = true at launch")
    program, *destination = instance["ssh"].split()
    try:  # the host is untrusted, so forward neither the agent nor X11
        os.execvp(program, [program, "-a", "-x", *destination, *(["--", *command] if command else [])])
    except FileNotFoundError:
        raise ConflictError("`ssh` is not on PATH; install an OpenSSH client") from None
