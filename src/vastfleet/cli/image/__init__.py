"""Builds the worker image from the Dockerfile in this package."""

import json
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from vastfleet.common.errors import InvalidInputError, VastfleetError

CONTEXT_DIRECTORY = Path(__file__).parent


def build_docker_commands(name: str, target: str, build_arguments: Sequence[str], *, push: bool) -> list[list[str]]:
    """Docker validates `name` before it builds."""
    if name.startswith("-") or ":" not in name.rpartition("/")[2] or name.endswith(":latest"):
        raise InvalidInputError(
            f"{name!r} needs a version tag, as in registry.example.com/cuzk:1.28.4, "
            "since instances are replaced only when workload.image changes"
        )
    options = ["--platform", "linux/amd64", "--target", target, "--tag", name]
    options += [*("--build-arg", argument) for argument in build_arguments]
    return [["docker", "build", *options, str(CONTEXT_DIRECTORY)], *([["docker", "push", name]] if push else [])]


def run_docker_commands(commands: Sequence[Sequence[str]]) -> None:
    if not shutil.which("docker"):
        raise VastfleetError("`docker` is not on PATH; install Docker 23 or later, or build on another machine")
    for command in commands:
        print(f"$ {shlex.join(command)}", file=sys.stderr, flush=True)
        if status := subprocess.call(command):
            hint = " The image is built; run `docker login`, then this again." if command[1] == "push" else ""
            raise VastfleetError(f"`docker {command[1]}` exited with status {status}.{hint}")


def format_next_step(name: str, *, is_pushed: bool) -> str:
    push = "" if is_pushed else "Instances pull it from its registry, so run this again with --push. Then: "
    return f"{push}Set image = {json.dumps(name)} under [workload]."
