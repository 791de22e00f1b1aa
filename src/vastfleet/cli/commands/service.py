"""Commands that run a controller in their own process."""

from contextlib import suppress
from typing import Annotated
lazy import asyncio

import typer

from vastfleet.cli.options import DEFAULT_CONFIG, ConfigPath, Yes, ask_confirmation, can_prompt, parse_duration_option
from vastfleet.common.errors import VastfleetError
lazy from vastfleet.cli.client import ApiClient
lazy from vastfleet.cli.confirmation import print_consequences
lazy from vastfleet.cli.dry_run import start_dry_run
lazy from vastfleet.cli.shutdown import run_shutdown
lazy from vastfleet.cli.shutdown.lost_identity import shut_down_by_fleet_id
lazy from vastfleet.config.directory import ConfigDirectory
lazy from vastfleet.server.preflight import require_launch_settings
lazy from vastfleet.server.serve import run_serve
lazy from vastfleet.server.trial import get_trial_config
lazy from vastfleet.server.trial.process import clean_up_trial

app = typer.Typer()


@app.command("serve")
def serve_fleet(
    config_path: ConfigPath = DEFAULT_CONFIG,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print the plan for an empty fleet.")] = False,
) -> None:
    """Run the fleet."""
    config = ConfigDirectory.from_file(config_path)
    if dry_run:
        start_dry_run(config)
    else:
        require_launch_settings(config.settings)
        run_serve(config)


@app.command("shutdown")
def shut_down_fleet(
    config_path: ConfigPath = DEFAULT_CONFIG,
    timeout: Annotated[str, typer.Option("--timeout", metavar="DURATION", help="Fail after this long.")] = "1h",
    fleet_ids: Annotated[
        list[str] | None,
        typer.Option(
            "--fleet-id", metavar="ID", help="Destroy only the instances of this id, whose identity file is lost."
        ),
    ] = None,
    yes: Yes = False,
) -> None:
    """Drain and destroy every instance, stopped ones too, with or without `serve`."""
    config, timeout_s = ConfigDirectory.from_file(config_path), parse_duration_option("--timeout", timeout)
    if fleet_ids:
        shut_down_by_fleet_id(config, fleet_ids, timeout_s, yes=yes)
        return
    if can_prompt(yes):
        with suppress(VastfleetError):  # a shutdown must work without `serve`
            print_consequences(ApiClient(config, timeout_s=3).post("/api/preview", command="shutdown"))
    ask_confirmation(lambda: f"Destroy every instance of the fleet {config.settings.fleet.name}, and their disks?", yes)
    if not get_trial_config(config).identity_file.exists():
        run_shutdown(config, timeout_s)
        return
    try:
        run_shutdown(config, timeout_s)
    finally:
        asyncio.run(clean_up_trial(config))
    print("vast.ai lists no instance of the trial.")
