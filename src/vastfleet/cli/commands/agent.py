"""Commands for the agent and its tools."""

import time
from pathlib import Path
from typing import Annotated, Any
lazy import asyncio

import typer

from vastfleet.cli.options import DEFAULT_CONFIG, AsJson, ConfigPath, print_result
from vastfleet.common.errors import InvalidInputError, NotFoundError, UnavailableError
lazy from vastfleet.cli import render
lazy from vastfleet.cli.agent_eval import run_evaluation, select_cases
lazy from vastfleet.cli.client import create_client
lazy from vastfleet.cli.mcp_server import run_mcp_server
lazy from vastfleet.config.directory import ConfigDirectory
lazy from vastfleet.config.settings.agent import AgentSettings
lazy from vastfleet.sim.simulation import build_simulated_settings

app = typer.Typer()

POLL_INTERVAL_S = 0.2
SHORT_ID_LENGTH = 8
ActionId = Annotated[str, typer.Argument(metavar="action", help="An id from `vastfleet approvals`, or a prefix of it.")]


@app.command("say")
def send_message(
    words: Annotated[list[str], typer.Argument(metavar="TEXT", help="The message.")],
    config_path: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Send the agent a message, and print its reply."""
    client = create_client(config_path)
    message = client.post("/api/agent/messages", text=" ".join(words))
    while (run := client.get(f"/api/agent/messages/{message['id']}/answer")) is None:
        time.sleep(POLL_INTERVAL_S)  # bounded by the run's request limit and timeout
    if run["outcome"] != "done":
        suffix = (
            ""
            if run["outcome"] == "cut_short"
            else f" Your message is kept, and will be retried. To prevent that: vastfleet withdraw {message['id']}"
        )
        raise UnavailableError(f"the agent's model failed: {run['error']}.{suffix}")
    print_result(run, as_json, lambda run: print(run["reply"]))


@app.command("withdraw")
def withdraw_message(
    message_id: Annotated[int, typer.Argument(metavar="message", help="An id from `vastfleet conversation`.")],
    config_path: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Withdraw a message that the agent has not answered."""
    result = create_client(config_path).send_request("DELETE", f"/api/agent/messages/{message_id}")
    print_result(result, as_json, lambda _: print(f"Withdrew message {message_id}."))


@app.command("memories")
def list_memories(
    forget: Annotated[int | None, typer.Option("--forget", metavar="ID", help="Delete this memory first.")] = None,
    config_path: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """List the agent's memories and their sources."""
    client = create_client(config_path)
    if forget is not None:
        client.send_request("DELETE", f"/api/agent/memories/{forget}")
    memories = client.get("/api/agent/memories")
    rows = [(each["id"], each["author"], each["run_id"], "; ".join(each["sources"]), each["text"]) for each in memories]
    headers = ">ID|AUTHOR|>RUN|SOURCES|TEXT"
    print_result(memories, as_json, lambda _: render.print_table(headers, rows, if_empty="The agent has no memories."))


@app.command("approvals")
def list_approvals(config_path: ConfigPath = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """List the agent's proposals, with their effects."""
    proposals = create_client(config_path).get("/api/actions?pending=true")
    print_result(proposals, as_json, lambda _: print("\n".join(map(_format_proposal, proposals)) or "None is pending."))


@app.command("approve")
def approve_action(action: ActionId, config_path: ConfigPath = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """Apply a proposal, unless it is stale or a safety rule refuses it."""
    _resolve_approval("approve", action, config_path, as_json)


@app.command("decline")
def decline_action(action: ActionId, config_path: ConfigPath = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """Decline a proposal."""
    _resolve_approval("decline", action, config_path, as_json)


@app.command("agent-eval")
def evaluate_agent(
    base_url: Annotated[str | None, typer.Option("--base-url", metavar="URL", help="Overrides agent.base_url.")] = None,
    model: Annotated[str | None, typer.Option("--model", metavar="NAME", help="Overrides agent.model.")] = None,
    only: Annotated[list[str] | None, typer.Option("--only", metavar="NAME", help="Run only this case.")] = None,
    sample: Annotated[int | None, typer.Option("--sample", min=1, help="Run this many random cases.")] = None,
    seed: Annotated[int, typer.Option("--seed", help="The random seed of --sample.")] = 1,
    repeats: Annotated[int, typer.Option("--repeats", min=1, help="Run each case this many times.")] = 1,
    config_path: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Score a model on simulated cases. It rents nothing, and does not need `serve`."""
    settings = _load_agent_settings(config_path, {"base_url": base_url, "model": model})
    run_evaluation(settings, select_cases(only or (), sample, seed), repeats, as_json=as_json)


@app.command("mcp")
def serve_mcp(config_path: ConfigPath = DEFAULT_CONFIG) -> None:
    """Serve the agent's tools to an MCP client over stdio. It needs `serve`, but no model."""
    ConfigDirectory.from_file(config_path)  # a client displays a startup error, but may never call a tool
    asyncio.run(run_mcp_server(config_path))


def _format_proposal(proposal: dict[str, Any]) -> str:
    details = [*proposal["effects"], f"The model's reason: {proposal['reason']}"]
    return "\n    ".join([f"{proposal['id'][:SHORT_ID_LENGTH]}  {proposal['action']}", *details])


def _resolve_approval(verb: str, prefix: str, config_path: Path, as_json: bool) -> None:
    client = create_client(config_path)
    ids = [action["id"] for action in client.get("/api/actions?pending=true") if action["id"].startswith(prefix)]
    if len(ids) != 1 or not prefix:
        raise NotFoundError(f"{prefix!r} must match exactly one pending action; `vastfleet approvals` lists them")
    print_result(client.post(f"/api/actions/{ids[0]}/{verb}"), as_json, render.print_decisions)


def _load_agent_settings(config_path: Path, overrides: dict[str, str | None]) -> AgentSettings:
    """With --base-url, the default settings file may be absent."""
    skip_file = overrides["base_url"] and config_path == DEFAULT_CONFIG and not config_path.exists()
    values = {} if skip_file else ConfigDirectory.from_file(config_path).settings.agent.model_dump(exclude_unset=True)
    settings = build_simulated_settings(agent=values | {key: value for key, value in overrides.items() if value}).agent
    if not settings.base_url:
        raise InvalidInputError("no endpoint is set; pass --base-url or set agent.base_url")
    return settings
