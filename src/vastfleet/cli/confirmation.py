"""Shows the consequences of a command, as `serve` computes them, and asks for confirmation."""

import sys
from typing import Any

from vastfleet.cli.client import ApiClient
from vastfleet.cli.options import ask_confirmation, can_prompt
from vastfleet.common.errors import ConflictError
from vastfleet.common.text import strip_unprintable


def confirm_command(
    client: ApiClient, question: str, yes: bool, *, only_if_destructive: bool = False, **request: Any
) -> dict[str, Any] | None:
    """Print the consequences to stderr, even if nobody is asked. Return the preview if the user confirmed it."""
    preview = client.post("/api/preview", **request)
    while True:
        print_consequences(preview)
        if not can_prompt(yes) or (only_if_destructive and not preview["destroys"] and not preview["interrupts"]):
            return None
        if preview["refusals"]:  # the command is not sent, since it could be allowed by then, with no confirmation
            raise ConflictError(preview["refusals"][0])
        ask_confirmation(lambda: question, yes)
        shown, preview = preview, client.post("/api/preview", **request)
        if all(set(preview[key]) <= set(shown[key]) for key in ("destroys", "interrupts")):
            return dict(shown)
        print("The consequences have changed:", file=sys.stderr)


def print_consequences(preview: dict[str, Any]) -> None:
    for line in preview["consequences"]:
        print(strip_unprintable(line), file=sys.stderr)
