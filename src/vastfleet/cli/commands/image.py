"""`vastfleet image`."""

import shlex
from typing import Annotated, Literal

import typer

lazy from vastfleet.cli.image import build_docker_commands, format_next_step, run_docker_commands

app = typer.Typer()
image_app = typer.Typer(help="Build the image that instances run.", no_args_is_help=True)
app.add_typer(image_app, name="image")


@image_app.command("build")
def build_image(
    name: Annotated[str, typer.Argument(metavar="name", help="Such as registry.example.com/cuzk:1.28.4.")],
    push: Annotated[bool, typer.Option("--push", help="Push it to its registry after the build.")] = False,
    target: Annotated[
        Literal["relay", "node"], typer.Option("--target", case_sensitive=False, help="The workload mode.")
    ] = "relay",
    build_arguments: Annotated[
        list[str] | None, typer.Option("--build-arg", metavar="KEY=VALUE", help="Passed to Docker; repeatable.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the Docker commands instead.")] = False,
) -> None:
    """Build cuzk from source into an image, with Docker. It needs no GPU."""
    commands = build_docker_commands(name, target, build_arguments or [], push=push)
    if dry_run:
        print("\n".join(map(shlex.join, commands)))
    else:
        run_docker_commands(commands)
        print(format_next_step(name, is_pushed=push))
