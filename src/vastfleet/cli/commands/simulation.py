"""`vastfleet simulate`."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal
lazy import logging

import typer
lazy from rich.console import Console
lazy from rich.progress import Progress

from vastfleet.cli.options import AsJson, MarketFile, Seed, load_market_rows, parse_duration_option
from vastfleet.common.errors import InvalidInputError
from vastfleet.common.units import HOUR, format_duration
lazy from vastfleet.cli import render
lazy from vastfleet.config.directory import ConfigDirectory
lazy from vastfleet.config.settings import Settings
lazy from vastfleet.config.settings.workload import WorkloadSettings
lazy from vastfleet.sim.baselines import compare_baselines
lazy from vastfleet.sim.evaluation import evaluate_controller
lazy from vastfleet.sim.footprint import apply_footprint, build_baseline_scenario, describe_footprint, get_footprint
lazy from vastfleet.sim.report import build_table_rows, render_html_report
lazy from vastfleet.sim.scenario import Scenario, ScenarioResult
lazy from vastfleet.sim.trace import load_trace

app = typer.Typer()


@app.command("simulate")
def run_simulation(
    trace: Annotated[Path, typer.Option("--trace", help="Arrivals as CSV: a count per period, or a time per job.")],
    market: MarketFile = None,
    mean_rate: Annotated[float | None, typer.Option("--mean-rate", help="Scale the trace to this proofs/h.")] = None,
    max_wait: Annotated[
        str | None, typer.Option("--max-wait", metavar="DURATION", help="The longest wait that counts as on time [4h].")
    ] = None,
    owned_rates: Annotated[
        list[float] | None, typer.Option("--owned-rate", help="Add an owned host of this proofs/h; repeatable.")
    ] = None,
    owned_dph: Annotated[float, typer.Option("--owned-cost-per-hour", help="Dollars for each owned host.")] = 0.0,
    seed: Seed = 1,
    compare: Annotated[bool, typer.Option("--compare", help="Also tune and run the baseline autoscalers.")] = False,
    peer_footprint: Annotated[
        Literal["same", "stock"],
        typer.Option(
            "--peer-footprint",
            case_sensitive=False,
            help="The baselines pay for vastfleet's sizes, or for a standard Curio's.",
        ),
    ] = "same",
    config_path: Annotated[
        Path | None, typer.Option("--config", "-c", metavar="FILE", help="Use these settings instead of the defaults.")
    ] = None,
    report: Annotated[Path | None, typer.Option("--report", metavar="FILE.html", help="Write an HTML report.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run the real controller on recorded demand, and report the cost per proof."""
    if report and (report.is_dir() or not report.parent.is_dir()):
        raise InvalidInputError(f"--report: {report} cannot be written; it must be a file in an existing directory")
    settings, arrivals = ConfigDirectory.from_file(config_path).settings if config_path else None, load_trace(trace)
    default_max_wait = settings.demand.max_wait if settings else 4 * HOUR
    scenario = Scenario(
        market=load_market_rows(market, seed),
        trace=arrivals,
        mean_rate=arrivals.mean_rate if mean_rate is None else mean_rate,
        max_wait=parse_duration_option("--max-wait", max_wait) if max_wait else default_max_wait,
        seed=seed,
        owned_rates=owned_rates or (),
        owned_dph=owned_dph,
        max_instances=settings.limits.max_instances if settings else Scenario.max_instances,
    )
    scenario = apply_footprint(scenario, settings.workload if settings else WorkloadSettings())
    baseline_scenario = build_baseline_scenario(scenario, peer_footprint)
    results = _evaluate_policies(scenario, settings, baseline_scenario if compare else None)
    title = (
        f"{format_duration(arrivals.duration)} of {trace.name} at {scenario.mean_rate:.4g} proofs/h,"
        f" due within {format_duration(scenario.max_wait)}, seed {seed}"
    )
    if owned_rates:
        title += f", with {sum(owned_rates):g} proofs/h of owned hosts"
    title += f". vastfleet pays for {describe_footprint(scenario)}"
    if compare:
        title += f"; the others for {'the same' if peer_footprint == 'same' else describe_footprint(baseline_scenario)}"
    if as_json:
        parameters = {"mean_rate": scenario.mean_rate, "max_wait_s": scenario.max_wait, "seed": seed}
        policies = {
            name: _serialize_result(result, scenario if name == "vastfleet" else baseline_scenario)
            for name, result in results.items()
        }
        print(json.dumps({**parameters, "policies": policies}, indent=2))
    else:
        print(title)
        render.print_table("POLICY|>$/1,000|>RATIO|>ON TIME|>DOLLARS|TUNED TO", build_table_rows(results))
    if report:
        try:
            report.write_text(render_html_report(title, results), encoding="utf-8")
        except OSError as error:
            raise InvalidInputError(f"--report: {report}: {error.strerror}") from None


def _evaluate_policies(
    scenario: Scenario, settings: Settings | None, baseline_scenario: Scenario | None
) -> dict[str, ScenarioResult]:
    logging.getLogger("vastfleet").setLevel(logging.ERROR)
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("vastfleet", total=1)
        results = {"vastfleet": evaluate_controller(scenario, settings, lambda done: bar.update(task, completed=done))}
        if baseline_scenario:
            results |= compare_baselines(
                baseline_scenario, lambda name, done: bar.update(task, description=name, completed=done)
            )
    return results


def _serialize_result(result: ScenarioResult, scenario: Scenario) -> dict[str, Any]:
    return {
        "cost_per_proof": result.cost_per_proof if result.proofs else None,
        "on_time": result.on_time,
        "proofs": result.proofs,
        "dollars": result.dollars,
        "spent_on": result.spent_on,
        "setting": result.setting,
        "footprint": get_footprint(scenario),
    }
