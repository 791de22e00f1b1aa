"""Commands that report on a running fleet."""

import json
from typing import Annotated

import typer

from vastfleet.cli.options import DEFAULT_CONFIG, AsJson, ConfigPath, Yes, print_result
from vastfleet.cli.polling import poll_forever
from vastfleet.common.errors import ConflictError
lazy from vastfleet.cli import render
lazy from vastfleet.cli.client import create_client
lazy from vastfleet.cli.confirmation import confirm_command

app = typer.Typer()

REFRESH_INTERVAL_S = 2.0


@app.command("status")
def show_status(
    config_path: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Refresh until interrupted.")] = False,
) -> None:
    """Show instances, spend, demand and alerts."""
    client = create_client(config_path)
    if not watch:
        print_result(client.get("/api/dashboard"), as_json, render.print_status)
        return
    for dashboard in poll_forever(lambda: client.get("/api/dashboard"), REFRESH_INTERVAL_S):
        if as_json:
            print(json.dumps(dashboard), flush=True)
        else:
            render.create_console().clear()
            render.print_status(dashboard)
            print(flush=True)


@app.command("offers")
def list_offers(
    config_path: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
    limit: Annotated[int, typer.Option("--limit", min=1, help="The maximum number of offers.")] = 20,
) -> None:
    """List offers by estimated total cost per proof."""
    response = create_client(config_path).get("/api/offers")
    print_result({**response, "offers": response["offers"][:limit]}, as_json, render.print_offers)


@app.command("plan")
def show_plan(
    config_path: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
    apply: Annotated[bool, typer.Option("--apply", help="Apply it, if the control mode is not `planner`.")] = False,
    yes: Yes = False,
) -> None:
    """Show the planner's next actions and their reasons."""
    client = create_client(config_path)
    plan = client.get("/api/plan")
    if not as_json:
        render.print_plan(plan)
    if apply:
        plan["decisions"] = []
    if apply and plan["actions"]:
        confirm_command(client, "Apply this plan?", yes, command="plan")
        plan["decisions"] = client.post("/api/plan/apply", id=plan["id"])
    print_result(plan, as_json, lambda _: render.print_decisions(*plan.get("decisions", [])))
    if failure_count := sum(decision["outcome"] == "failed" for decision in plan.get("decisions", [])):
        raise ConflictError(f"vast.ai refused {failure_count} of the plan's actions")
