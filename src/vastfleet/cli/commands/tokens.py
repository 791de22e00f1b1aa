"""`vastfleet tokens`."""

import sys
from typing import Annotated, Any, Literal
from urllib.parse import quote

import typer

from vastfleet.cli.options import DEFAULT_CONFIG, AsJson, ConfigPath, print_result
lazy from vastfleet.cli import render, render_history
lazy from vastfleet.cli.client import create_client

app = typer.Typer()
tokens_app = typer.Typer(help="Give each person or program a revocable token with a role.", no_args_is_help=True)
app.add_typer(tokens_app, name="tokens")

TokenName = Annotated[str, typer.Argument(metavar="name", help="Who uses it. The history shows this name.")]


@tokens_app.command("create")
def create_token(
    name: TokenName,
    role: Annotated[
        Literal["viewer", "operator", "metrics"],
        typer.Option("--role", case_sensitive=False, help="A viewer only reads; metrics reads only /metrics."),
    ],
    config_path: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Print a new token for the API, the dashboard and MCP."""
    print_result(create_client(config_path).post("/api/tokens", name=name, role=role), as_json, _print_created_token)


@tokens_app.command("list")
def list_tokens(config_path: ConfigPath = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """List the named tokens."""
    print_result(create_client(config_path).get("/api/tokens"), as_json, _print_tokens)


@tokens_app.command("revoke")
def revoke_token(name: TokenName, config_path: ConfigPath = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """Revoke a token, and end its dashboard sessions."""
    result = create_client(config_path).send_request("DELETE", f"/api/tokens/{quote(name, safe='')}")
    print_result(result, as_json, lambda _: print(f"Revoked {name}."))


def _print_created_token(created: dict[str, Any]) -> None:
    """Only the token goes to standard output, so that it can be saved to a file."""
    print(f"The {created['role']} token of {created['name']}, which is not shown again:", file=sys.stderr)
    print(created["token"])


def _print_tokens(tokens: list[dict[str, Any]]) -> None:
    rows = (
        (token["name"], token["role"], render_history.format_time(token["created_at"]), token["created_by"])
        for token in tokens
    )
    render.print_table("NAME|ROLE|CREATED|BY", rows, if_empty="No named tokens.")
