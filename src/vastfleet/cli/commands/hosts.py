"""`vastfleet hosts`."""

import sys
from typing import Annotated, Any
from urllib.parse import quote

import typer

from vastfleet.cli.options import DEFAULT_CONFIG, AsJson, ConfigPath, print_result
lazy from vastfleet.cli import render
lazy from vastfleet.cli.client import create_client

app = typer.Typer()
hosts_app = typer.Typer(help="Use your own GPU machines, and rent only the overflow.", no_args_is_help=True)
app.add_typer(hosts_app, name="hosts")

HostName = Annotated[str, typer.Argument(metavar="name", help="Your name for the machine.")]


@hosts_app.command("add")
def add_host(
    name: HostName,
    cost_per_hour: Annotated[float, typer.Option("--cost-per-hour", help="Dollars, for the cost reports.")] = 0.0,
    url: Annotated[
        str, typer.Option("--url", help="Where it reaches server.worker_listen, if not there or at public_url.")
    ] = "",
    config_path: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Print the command that joins a machine to the relay, with its own token."""
    host = create_client(config_path).post("/api/hosts", name=name, cost_per_hour=cost_per_hour, url=url)
    print_result(host, as_json, _print_join_command)


@hosts_app.command("list")
def list_hosts(config_path: ConfigPath = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """List your own hosts."""
    print_result(create_client(config_path).get("/api/hosts"), as_json, render.print_hosts)


@hosts_app.command("logs")
def show_host_logs(name: HostName, config_path: ConfigPath = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """Print the latest output of a host's worker and cuzk."""
    chunks = create_client(config_path).get(f"/api/hosts/{quote(name, safe='')}/logs")
    print_result(chunks, as_json, lambda _: print("".join(chunk["text"] for chunk in chunks), end=""))


@hosts_app.command("remove")
def remove_host(name: HostName, config_path: ConfigPath = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """Revoke a host's token. Other workers take over its proofs."""
    result = create_client(config_path).send_request("DELETE", f"/api/hosts/{quote(name, safe='')}")
    print_result(result, as_json, lambda _: print(f"Removed {name}, and revoked its token."))


def _print_join_command(host: dict[str, Any]) -> None:
    """Only the command goes to standard output, so that it can be saved as a script."""
    print(f"Run this on {host['name']}, which needs cuzk. It holds a token, and is not shown again:\n", file=sys.stderr)
    print(host["command"], flush=True)
    for warning in host["warnings"]:
        print(f"\nWarning: {warning}", file=sys.stderr)
