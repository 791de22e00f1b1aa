"""A run is exposed once it has seen text from a host. What it then writes is marked, expires, and stays untrusted."""

import re
from collections.abc import Sequence
from typing import Any

from vastfleet.agent.formatting import EXPOSURE_MARK, sanitize_text
from vastfleet.common.units import DAY
from vastfleet.config.settings.parse import LIVE_SETTINGS
from vastfleet.store.repositories.agent import Message, Run

EXPOSED_TEXT_DURATION = DAY  # from the last time that a run saw a host's own text, so rewriting cannot extend it
EXPIRED_TEXT = "(expired)"

_HOST_BLOCK = re.compile(rf"({re.escape(EXPOSURE_MARK)}\S* )?<host>[^<]*</host>")
_MARKED_BLOCK = re.compile(rf"{re.escape(EXPOSURE_MARK)}\) <host>[^<]*</host>")
_QUANTITY = re.compile(r"[\d.:]+[a-z]{0,2}")  # such as 300, 8h or 6am
_CHOICE_PARAMETERS = frozenset({"launch_priority", "mode", "period", "severity", "stance", "topic"})  # validated


def find_host_text(text: str) -> tuple[bool, bool]:
    """Return whether `text` has a host's own text, and whether it has text that an exposed run wrote."""
    marks = _HOST_BLOCK.findall(text)
    return not all(marks), any(marks)


def remove_marked_text(text: str) -> str:
    """For text that is stored beyond its expiry, as in an event."""
    return _MARKED_BLOCK.sub(f"{EXPOSURE_MARK}) {EXPIRED_TEXT}", text)


def mark_history(runs: Sequence[Run], calls: Sequence[Message], now: float) -> tuple[list[Run], list[Message]]:
    """Mark the replies and the free-text arguments of exposed runs, or remove them once they have expired."""
    expiries = {run.id: run.exposed_until for run in runs if run.exposed_until is not None}

    def mark_text(text: str, run_id: int) -> str:
        return f"({EXPOSURE_MARK}) {text}" if now < expiries[run_id] else EXPIRED_TEXT

    def mark_argument(name: str, value: Any, run_id: int) -> Any:
        is_choice = name in _CHOICE_PARAMETERS or value in ("", *LIVE_SETTINGS)
        is_plain = is_choice or isinstance(value, int | float) or _QUANTITY.fullmatch(str(value))
        return value if is_plain else sanitize_text(mark_text(str(value), run_id))

    def mark_call(call: Message) -> Message:
        arguments = {name: mark_argument(name, value, call.run_id) for name, value in (call.arguments or {}).items()}
        return call.model_copy(update={"arguments": arguments})

    return (
        [
            run.model_copy(update={"reply": mark_text(run.reply, run.id)}) if run.reply and run.id in expiries else run
            for run in runs
        ],
        # An invalid call may hold any text, even in its name.
        [
            mark_call(call) if call.run_id in expiries else call
            for call in calls
            if call.run_id not in expiries or call.status != "invalid"
        ],
    )
