"""Commands that set up and test a new fleet."""

import sys
from typing import Annotated, Any, BinaryIO, cast
lazy import asyncio
lazy from dataclasses import replace

import typer

from vastfleet.cli.options import DEFAULT_CONFIG, AsJson, ConfigPath, Yes, ask_confirmation, print_result
from vastfleet.common.errors import ConflictError, InvalidInputError, VastfleetError
lazy from vastfleet.cli.doctor import print_checks, run_all_checks
lazy from vastfleet.cli.init_prompts import collect_answers, render_settings, write_settings
lazy from vastfleet.config.directory import ConfigDirectory
lazy from vastfleet.config.settings.parse import parse_settings
lazy from vastfleet.server.preflight import require_launch_settings
lazy from vastfleet.server.trial import get_trial_config
lazy from vastfleet.server.trial.process import run_trial
lazy from vastfleet.server.trial.result import TrialResult

app = typer.Typer()

_FLAG_BY_SETTING_KEY = {
    "fleet.name": "--name",
    "fleet.pilot": "--pilot",
    "server.public_url": "--public-url",
    "limits.max_spend_per_hour": "--max-spend-per-hour",
    "demand.source": "--source",
    "demand.url": "--demand-url",
    "demand.queued_query": "--queued-query",
    "demand.target_proofs_hr": "--target",
    "workload.mode": "--mode",
    "workload.image": "--image",
    "workload.prepare": "--prepare",
    "workload.benchmark": "--benchmark",
    "workload.run": "--run",
    "workload.secrets": "--secrets",
    "workload.tunnel": "--tunnel",
    "relay.command": "--curio-listen",
    "agent.base_url": "--agent-url",
    "agent.model": "--agent-model",
}


def _build_option(flag: str, metavar: str, help_text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=help_text)


@app.command("init")
def create_settings(
    context: typer.Context,
    config_path: ConfigPath = DEFAULT_CONFIG,
    max_spend_per_hour: Annotated[
        str | None, _build_option("--max-spend-per-hour", "DOLLARS", "The hourly limit. Required.")
    ] = None,
    public_url: Annotated[str | None, _build_option("--public-url", "URL", "Workers connect to it, if given.")] = None,
    image: Annotated[str | None, _build_option("--image", "NAME", "The container image.")] = None,
    pilot: Annotated[str | None, _build_option("--pilot", "MODE", "planner (the default), agent or operator.")] = None,
    mode: Annotated[str | None, _build_option("--mode", "MODE", "relay (the default), node or custom.")] = None,
    source: Annotated[str | None, _build_option("--source", "NAME", "curio, relay, http, prometheus or fixed.")] = None,
    demand_url: Annotated[str | None, _build_option("--demand-url", "URL", "For curio, http and prometheus.")] = None,
    query: Annotated[str | None, _build_option("--queued-query", "PROMQL", "For prometheus: queued proofs.")] = None,
    target: Annotated[str | None, _build_option("--target", "RATE", "For fixed: proofs per hour.")] = None,
    prepare: Annotated[str | None, _build_option("--prepare", "COMMAND", "For custom: fetches the job's data.")] = None,
    benchmark: Annotated[str | None, _build_option("--benchmark", "COMMAND", "For custom: prints proofs/h.")] = None,
    run: Annotated[str | None, _build_option("--run", "COMMAND", "For custom: runs the job.")] = None,
    secrets: Annotated[str | None, _build_option("--secrets", "NAMES", "For node: variables hosts may read.")] = None,
    tunnel: Annotated[str | None, _build_option("--tunnel", "COMMAND", "For node: connects to the cluster.")] = None,
    curio_listen: Annotated[
        str | None, _build_option("--curio-listen", "ADDRESS", "For relay: a free address for its Curio process.")
    ] = None,
    agent_url: Annotated[str | None, _build_option("--agent-url", "URL", "An OpenAI-compatible endpoint.")] = None,
    agent_model: Annotated[str | None, _build_option("--agent-model", "NAME", "The agent's model.")] = None,
    name: Annotated[str | None, _build_option("--name", "NAME", "The fleet's name.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Use the defaults without prompting.")] = False,
) -> None:
    """Write a settings file. At a terminal, it prompts for the options that are omitted."""
    if config_path.exists():
        raise ConflictError(f"{config_path} exists already. Edit it, or pass another file to --config.")
    value_by_flag = {option.opts[0]: context.params.get(option.name or "") for option in context.command.params}
    values = {key: value_by_flag[flag] for key, flag in _FLAG_BY_SETTING_KEY.items()}
    answers = collect_answers(values, _FLAG_BY_SETTING_KEY, is_interactive=sys.stdin.isatty() and not yes)
    write_settings(config_path, render_settings(answers))
    print(f"Wrote {config_path}.{'' if 'workload.image' in answers else ' Fill in workload.image.'}")
    print("Next, run `vastfleet rehearse`, which needs no account and spends nothing.")


@app.command("doctor")
def run_checks(
    config_path: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
    layer: Annotated[
        typer.FileText | None,
        typer.Option("--layer", "--layers", metavar="FILE", help="The output of `curio config get`, or - for stdin."),
    ] = None,
) -> None:
    """Check the fleet's dependencies, and give a remediation for each fault. It rents nothing."""
    results = asyncio.run(run_all_checks(config_path, cast(BinaryIO, layer.buffer) if layer else None))
    failed = [result.check for result in results if result.status == "fail"]
    checks = [
        {"check": result.check, "status": result.status, "detail": result.detail, "cure": result.remediation}
        for result in results
    ]
    print_result({"ok": not failed, "checks": checks}, as_json, lambda _: print_checks(results))
    if failed:
        raise VastfleetError(f"these checks failed: {', '.join(failed)}")


@app.command("trial")
def start_trial(
    max_cost: Annotated[float, _build_option("--max-cost", "DOLLARS", "Abort before the cost reaches this.")] = 5,
    offer_id: Annotated[int | None, _build_option("--offer", "ID", "Use this offer instead of the best.")] = None,
    listen: Annotated[str | None, _build_option("--worker-listen", "ADDRESS", "Overrides that setting.")] = None,
    public_url: Annotated[str | None, _build_option("--public-url", "URL", "Overrides server.public_url.")] = None,
    check_url: Annotated[bool, typer.Option("--check-url/--no-check-url", help="Probe the public URL first.")] = True,
    config_path: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Launch one instance, test every phase, destroy it, and report any failure."""
    if not 0 < max_cost < 1e6:
        raise InvalidInputError(f"--max-cost must be above 0 and below 1,000,000 dollars, got {max_cost:g}")
    fleet_config = ConfigDirectory.from_file(config_path)
    document = fleet_config.settings.model_dump(exclude_unset=True)
    addresses = {"worker_listen": listen, "public_url": public_url}
    document.setdefault("server", {}).update({key: value for key, value in addresses.items() if value})
    config = get_trial_config(replace(fleet_config, settings=parse_settings(document)))
    require_launch_settings(config.settings)
    ask_confirmation(lambda: f"Rent one instance, for at most ${max_cost:g}?", yes)
    result = asyncio.run(run_trial(config, fleet_config, max_cost, offer_id, check_url=check_url))
    print_result(result.model_dump(), as_json, lambda _: _print_trial_result(result))
    if not result.passed:
        raise VastfleetError(f"the trial failed at {result.failed_phase}: {result.reason}\n{result.remediation}")


def _print_trial_result(result: TrialResult) -> None:
    for line in result.log:
        print(f"  {line}")
    print(f"Passed: {', '.join(result.phases_passed) or 'no phase'}")
    if result.provider_instance_id:
        print(f"Scheduled start: {result.scheduled_start} ({result.scheduled_start_detail})")
        rate = "" if result.bench_rate is None else f", {result.bench_rate:g} proofs/h"
        instance = f"#{result.provider_instance_id} ({result.gpu_name}, ${result.dph:.2f}/h{rate})"
        status = "is destroyed" if result.destroyed else "MAY STILL BILL"
        print(f"{instance} cost about ${result.cost:.2f}, and {status}.")
