"""Sanitizes untrusted text, and formats counts."""

import re

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def strip_unprintable(text: str) -> str:
    """Remove terminal escape sequences and control characters, except line feeds and tabs."""
    return _UNPRINTABLE.sub("", _ESCAPE_SEQUENCE.sub("", text))


def to_single_line(text: str, max_length: int = 200) -> str:
    line = " ".join(strip_unprintable(text[: 4 * max_length]).split())
    return line if len(line) <= max_length else line[: max_length - 1] + "…"


def format_attribution(actor: str, user: str | None = None) -> str:
    """Return text such as "planner" or "operator (night-shift)"."""
    name = "maintenance" if actor == "upkeep" else actor  # the stored value, which scripts read
    return name if user in (None, actor) else f"{name} ({user})"


def format_count(count: int, singular: str, plural: str = "") -> str:
    return f"{count} {singular if count == 1 else plural or singular + 's'}"


def replace_host_tags(text: str) -> str:
    """Return `text` for the operator, with quotation marks instead of the tags that mark host text for the model."""
    return re.sub("</?host>", '"', text)
