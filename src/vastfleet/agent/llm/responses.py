"""The model's interface, its responses and errors, and response validation."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from vastfleet.store.repositories.agent import Message

_CALL_PATTERN = re.compile(r'<tool_call>|<function=|\[TOOL_CALLS\]|"name"\s*:\s*"\w+"\s*,\s*"(arguments|parameters)"')
_TRUNCATED_CORRECTION = "Your reply was cut off at the token limit, so nothing was done. Be brief."
_TEXT_CALL_CORRECTION = "You wrote a tool call as text, so nothing was done. Make a real tool call."
_EMPTY_CORRECTION = "Your reply had no text and no usable tool call. Give one or the other."
MIN_WINDOW_TOKENS = 2048
WINDOW_TOLERANCE = 32


class ToolCall(NamedTuple):
    name: str
    arguments: dict[str, Any] | None  # None if they were not a JSON object


@dataclass(frozen=True, kw_only=True)
class LlmResponse:
    text: str = ""
    calls: Sequence[ToolCall] = ()
    is_truncated: bool = False
    input_tokens: int = 0  # 0 if the server reports none
    output_tokens: int = 0


class LlmUnavailableError(Exception):
    """The message is for the operator, and holds no secret."""


class ContextOverflowError(Exception):
    """The prompt does not fit the server's context window."""


class LanguageModel(Protocol):
    async def connect(self) -> None:
        """Do any slow initialization before `get_response`. It is called repeatedly, so it must be idempotent."""
        return

    async def get_response(self, messages: Sequence[Message]) -> LlmResponse:
        """Return within `agent.timeout`. Raise only LlmUnavailableError or ContextOverflowError."""


def get_correction(response: LlmResponse) -> str | None:
    """Return feedback for the model if `response` is unusable. Calls that are truncated or in text never run."""
    if response.is_truncated:
        return _TRUNCATED_CORRECTION
    if response.calls:
        return None
    if _CALL_PATTERN.search(response.text):
        return _TEXT_CALL_CORRECTION
    for correction in (_TRUNCATED_CORRECTION, _TEXT_CALL_CORRECTION, _EMPTY_CORRECTION):
        # A weak model may echo the correction.
        if response.text.startswith(correction.partition(".")[0]):
            return correction
    return None if any(character.isalnum() for character in response.text) else _EMPTY_CORRECTION


def is_prompt_truncated(reported: int, estimated: int) -> bool:
    """Detect Ollama's silent truncation: the reported token count is far below the estimate, or is a window size."""
    if reported < MIN_WINDOW_TOKENS - WINDOW_TOLERANCE:
        return False
    is_window_size = any(abs(reported - (MIN_WINDOW_TOKENS << doublings)) <= WINDOW_TOLERANCE for doublings in range(6))
    return reported < estimated * (0.9 if is_window_size else 0.5)
