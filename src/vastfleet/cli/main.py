"""The entry point."""

import io
import sys
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Annotated, Any
lazy from importlib.metadata import version

import typer
from typer.core import TyperGroup

from vastfleet.cli import commands
from vastfleet.cli.help import TaskGroup
from vastfleet.common.errors import VastfleetError

app = typer.Typer(
    help="Rents GPU instances on vast.ai to compute proofs at the lowest cost per proof.",
    cls=TaskGroup,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in iter_modules(commands.__path__, f"{commands.__name__}."):
    app.add_typer(import_module(module.name).app)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(version("vastfleet"))
        raise typer.Exit


@app.callback()
def apply_global_options(
    context: typer.Context,
    path: Annotated[Path | None, typer.Option("--config", "-c", metavar="FILE", help="The settings file.")] = None,
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    if path:
        context.default_map = _build_config_defaults(context.command, path)


def _build_config_defaults(command: Any, path: Path) -> dict[str, Any]:
    """Make `path` the default of each subcommand's --config."""
    if isinstance(command, TyperGroup):
        return {name: _build_config_defaults(subcommand, path) for name, subcommand in command.commands.items()}
    return {option.name: path for option in command.params if "--config" in option.opts}


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a note or log may contain characters that the locale cannot encode
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except VastfleetError as error:
        sys.exit(f"Error: {error}")
