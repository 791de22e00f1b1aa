"""Prompt text: token budgets, and the quoting of untrusted text from hosts."""

import re
from collections.abc import Iterable, Sequence

from vastfleet.common.text import to_single_line
from vastfleet.common.units import format_duration
from vastfleet.domain.instance import InstanceState

EXPOSURE_MARK = "after reading host text"  # ends the provenance of text that an exposed run wrote

# Qwen's tokenizers, among others, spend a token on every digit.
_TOKEN_PATTERN = re.compile(r"[A-Za-z]{1,8}|[!-/:-@\[-`{-~]{1,2}|[^ ]")
_TAG_TRANSLATION = str.maketrans("<>", "\u2039\u203a")

# A host reports its GPU's name, so only the words of NVIDIA's model names are trusted.
_GPU_WORD = (
    r"[a-z]{0,3}\d{1,4}(?:[a-z]|hx|ada)?"
    r"|[qsvx]|[gr]tx|ti|xp|ws|ada|cmp|nvl|pro|sxm|pcie|super|tesla|titan|laptop|quadro|unknown"
)
_GPU_MODEL = re.compile(rf"(?:(?:{_GPU_WORD})(?: |$))+", re.IGNORECASE)
_GPU_MENTIONS = (
    re.compile(r"(\(\d+x )([\w .-]{1,24})(?=[,)\u2026])"),  # in an action
    re.compile(rf"(^#\d+ |^launch \S+ )([\w .-]{{1,24}}?)(?= is (?:{'|'.join(InstanceState)}):)"),  # in an event
)


def estimate_tokens(text: str) -> int:
    return len(_TOKEN_PATTERN.findall(text))


def sanitize_text(text: str, max_length: int = 200) -> str:
    """Prepare stored text for the model. Whatever follows EXPOSURE_MARK may repeat a host's, so it is quoted."""
    head, mark, tail = escape_text(text, max_length).partition(EXPOSURE_MARK)
    for mention in _GPU_MENTIONS:
        head = mention.sub(lambda match: match[1] + format_gpu(match[2]), head)
    return f"{head}{mark}) <host>{tail.lstrip(') ')}</host>" if mark else head


def quote_host_text(text: str, max_length: int = 200) -> str:
    return f"<host>{escape_text(text, max_length)}</host>"


def quote_host_lines(lines: Iterable[str], max_length: int = 200) -> str:
    return "\n".join(["<host>", *(escape_text(line, max_length) for line in lines), "</host>"])


def escape_text(text: str, max_length: int) -> str:
    """Return one line without angle brackets, so that `text` cannot forge a <host> tag or a chat template's."""
    return to_single_line(text, max_length).translate(_TAG_TRANSLATION)


def is_gpu_model(name: str) -> bool:
    return bool(_GPU_MODEL.fullmatch(name))


def format_gpu(name: str, count: int = 1) -> str:
    name = name if is_gpu_model(name) else quote_host_text(name)
    return name if count == 1 else f"{count}x {name}"


def format_age(timestamp: float, now: float) -> str:
    return format_duration(max(0.0, now - timestamp))


def limit_lines(lines: Iterable[str], max_tokens: float) -> list[str]:
    """Return the longest prefix of `lines` that fits in `max_tokens`."""
    kept = []
    for line in lines:
        if (max_tokens := max_tokens - estimate_tokens(line) - 1) < 0:
            break
        kept.append(line)
    return kept


def format_section(title: str, lines: Sequence[str], max_tokens: float = float("inf")) -> str:
    """Return "" if `lines` is empty. Lines beyond `max_tokens` are replaced by their count."""
    if not lines:
        return ""
    kept = limit_lines(lines, max_tokens)
    footer = [f"({len(lines) - len(kept)} more not shown)"] if len(kept) < len(lines) else []
    return "\n".join([f"## {title}", *kept, *footer])
