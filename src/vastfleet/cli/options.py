"""Options and helpers that several commands use."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from vastfleet.common.errors import InvalidInputError
from vastfleet.common.units import parse_duration
lazy from vastfleet.sim.world import Row, generate_market, load_market

DEFAULT_CONFIG = Path("vastfleet.toml")

# Plain assignments, since Typer ignores the option inside a `type` alias.
ConfigPath = Annotated[
    Path, typer.Option("--config", "-c", envvar="VASTFLEET_CONFIG", metavar="FILE", help="The settings file.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not prompt for confirmation.")]
Follow = Annotated[bool, typer.Option("--follow", "-f", help="Keep printing new lines.")]
MarketFile = Annotated[Path | None, typer.Option("--market", help="A saved vast.ai search. By default, generated.")]
Seed = Annotated[int, typer.Option("--seed", help="The simulation's random seed.")]
InstanceId = Annotated[int, typer.Argument(metavar="instance", help="vast.ai's id of the instance.")]


def print_result(result: Any, as_json: bool, print_text: Callable[[Any], None]) -> None:
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        print_text(result)


def parse_duration_option(option: str, text: str) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise InvalidInputError(f"{option}: {error}") from None


def load_market_rows(market: Path | None, seed: int) -> list[Row]:
    try:
        return load_market(market) if market else generate_market(seed)
    except ValueError as error:
        raise InvalidInputError(f"--market: {error}") from None


def can_prompt(yes: bool) -> bool:
    """Only at a terminal, so that scripts do not need --yes."""
    return not yes and sys.stdin.isatty()


def ask_confirmation(build_prompt: Callable[[], str], yes: bool) -> None:
    if can_prompt(yes):
        typer.confirm(build_prompt(), abort=True, err=True)
