"""`vastfleet campaign`."""

import sys
from datetime import UTC, datetime
from typing import Annotated

import typer

from vastfleet.cli.commands.quote import Deadline, ProofCount
from vastfleet.cli.options import DEFAULT_CONFIG, AsJson, ConfigPath, Yes, ask_confirmation, print_result
from vastfleet.common.amounts import parse_budget
lazy from vastfleet.cli.client import create_client
lazy from vastfleet.cli.render_campaigns import format_preview, print_campaign

app = typer.Typer()
campaign_app = typer.Typer(help="Commit to a number of proofs by a deadline, with a budget.", no_args_is_help=True)
app.add_typer(campaign_app, name="campaign")


@campaign_app.command("start")
def start_campaign(
    proof_count: ProofCount,
    deadline: Deadline,
    budget: Annotated[
        float | None,
        typer.Option("--budget", parser=parse_budget, metavar="DOLLARS", help="By default, the quote's upper bound."),
    ] = None,
    config_path: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Show the quote, and pace the fleet toward the deadline."""
    client = create_client(config_path)
    preview = client.get("/api/campaign/preview", proofs=proof_count, by=deadline, budget=budget)
    print(format_preview(preview), file=sys.stderr if as_json else sys.stdout, flush=True)
    ask_confirmation(lambda: "Start this campaign?", yes)
    shown_deadline = datetime.fromtimestamp(preview["deadline"], UTC).isoformat()
    campaign = client.post("/api/campaign", proofs=proof_count, by=shown_deadline, budget=preview["budget"])
    print_result(campaign, as_json, print_campaign)


@campaign_app.command("show")
def show_campaign(config_path: ConfigPath = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """Show the active campaign, or else the last one."""
    print_result(create_client(config_path).get("/api/campaign"), as_json, print_campaign)


@campaign_app.command("cancel")
def cancel_campaign(config_path: ConfigPath = DEFAULT_CONFIG, as_json: AsJson = False, yes: Yes = False) -> None:
    """End the campaign and lift its budget. Its remaining proofs are then due within demand.max_wait."""
    question = "Its remaining proofs will be due within demand.max_wait, with no budget. Cancel the campaign?"
    ask_confirmation(lambda: question, yes)
    print_result(create_client(config_path).send_request("DELETE", "/api/campaign"), as_json, print_campaign)
