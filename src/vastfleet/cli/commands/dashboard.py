"""Commands that open a dashboard."""

from typing import Annotated

import typer

from vastfleet.cli.options import DEFAULT_CONFIG, AsJson, ConfigPath, MarketFile, Seed, parse_duration_option
from vastfleet.common.errors import InvalidInputError
lazy from vastfleet.cli.client import create_client
lazy from vastfleet.cli.demo import create_demo_simulation, run_demo

app = typer.Typer()


@app.command("demo")
def start_demo(
    market: MarketFile = None,
    duration: Annotated[
        str | None, typer.Option("--for", metavar="DURATION", help="Simulate this long at full speed, then exit.")
    ] = None,
    target: Annotated[
        float, typer.Option("--target", min=0, max=100_000, help="Peak proofs per hour, or with --for a fixed target.")
    ] = 500,
    history: Annotated[
        str, typer.Option("--history", metavar="DURATION", help="Simulated time to run before the dashboard opens.")
    ] = "30h",
    seed: Seed = 1,
    agent_url: Annotated[str, typer.Option("--agent-url", metavar="URL", help="An OpenAI-compatible endpoint.")] = "",
    agent_model: Annotated[str, typer.Option("--agent-model", metavar="NAME", help="The agent's model.")] = "",
    as_json: AsJson = False,
) -> None:
    """Run a fleet and its dashboard on a simulated vast.ai. It needs no account and spends nothing."""
    if agent_model and not agent_url:
        raise InvalidInputError("--agent-model needs --agent-url, such as http://127.0.0.1:8000/v1")
    if agent_url and duration:
        raise InvalidInputError("--agent-url cannot be used with --for: the agent runs only in the live demo")
    agent = {key: value for key, value in (("base_url", agent_url), ("model", agent_model)) if value}
    duration_s = parse_duration_option("--for" if duration else "--history", duration or history)
    simulation = create_demo_simulation(market, target, seed, agent, is_live=not duration)
    run_demo(simulation, duration_s, is_live=not duration, as_json=as_json)


@app.command("dashboard")
def print_login_link(config_path: ConfigPath = DEFAULT_CONFIG) -> None:
    """Print a single-use dashboard login link, valid for an hour."""
    client = create_client(config_path)
    print(client.url + client.post("/api/login-link")["path"])
