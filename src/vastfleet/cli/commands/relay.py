"""Commands for the relay and Curio."""

import os
import sys
from typing import Annotated

import typer

from vastfleet.cli.options import DEFAULT_CONFIG, ConfigPath
lazy from vastfleet.config.directory import ConfigDirectory
lazy from vastfleet.relay.curio_layer import get_layer_warnings, render_layer
lazy from vastfleet.server.relay_process import run_relay

app = typer.Typer()


@app.command("relay")
def serve_relay(config_path: ConfigPath = DEFAULT_CONFIG) -> None:
    """Accept Curio's proving calls, and queue them for the instances."""
    config = ConfigDirectory.from_file(config_path)  # fails before the slow import of run_relay
    run_relay(config)


@app.command("curio-layer")
def print_curio_layer(
    config_path: ConfigPath = DEFAULT_CONFIG,
    market: Annotated[bool, typer.Option("--market", help="Prove for the Snark market too.")] = False,
) -> None:
    """Print the Curio layer for the relay's proving process, sized to the fleet."""
    settings = ConfigDirectory.from_file(config_path).settings
    print(render_layer(settings, market=market), end="")
    ram_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 30
    for warning in get_layer_warnings(settings, os.cpu_count() or 1, ram_gib, market=market):
        print(f"Warning: {warning}", file=sys.stderr)
