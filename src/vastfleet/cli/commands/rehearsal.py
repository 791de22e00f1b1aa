"""The command that runs the settings end to end on fakes."""

import textwrap
lazy import asyncio

import typer

from vastfleet.cli.options import DEFAULT_CONFIG, AsJson, ConfigPath, print_result
from vastfleet.common.errors import VastfleetError
lazy from vastfleet.config.directory import ConfigDirectory
lazy from vastfleet.sim.rehearsal.process import run_rehearsal
lazy from vastfleet.sim.rehearsal.result import RehearsalResult, StepResult

app = typer.Typer()


@app.command("rehearse")
def rehearse_settings(config_path: ConfigPath = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """Run your settings up to a fake proof, on this machine. It needs no account, GPU or image, and spends nothing."""
    settings = ConfigDirectory.from_file(config_path).settings
    result = asyncio.run(run_rehearsal(settings, (lambda _: None) if as_json else _print_step))
    print_result(result.model_dump(), as_json, lambda _: _print_summary(result))
    if not result.passed:
        raise VastfleetError(f"the rehearsal failed at {result.failed_step}: {result.reason}\n{result.remediation}")


def _print_step(result: StepResult) -> None:
    print(f"{result.status.replace('fail', 'FAIL'):<4}  {result.step:<9}  {result.detail}", flush=True)


def _print_summary(result: RehearsalResult) -> None:
    for line in result.log:
        print(f"  {line}")
    print(f"\n{textwrap.fill(f'Replaced or unused: {", ".join(result.replaced_settings)}.', 100)}")
    print(f"Not rehearsed: {result.not_rehearsed}.", flush=True)
    if result.passed:
        print("The rehearsal passed. Next, set VAST_API_KEY and run `vastfleet doctor`.")
