"""The LLM supervisor."""

from typing import Self

from pydantic import Field, JsonValue, model_validator

from vastfleet.common.units import DAY, MINUTE
from vastfleet.config.settings.section import Count, Duration, Section, Url

MIN_PROMPT_TOKENS = 4000  # the tools, the rules and a short observation


class AgentSettings(Section):
    base_url: Url = ""
    """Any OpenAI-compatible endpoint, such as "http://127.0.0.1:8000/v1". Empty means no agent."""
    model: str = Field("qwen3.5-122b", min_length=1)
    """The model's name at that endpoint."""
    interval: Duration = 5 * MINUTE
    """The interval between runs that no event or message triggers."""
    debounce: Duration = 20.0
    """The delay from an event to a run, so that a burst of events causes one run."""
    timeout: Duration = 2 * MINUTE
    """The timeout for one response of the model."""
    max_requests: Count = Field(10, ge=1, le=100)
    """The maximum number of model requests in one run."""
    max_output_tokens: Count = Field(4096, ge=16)
    """The maximum tokens in one response, including its reasoning."""
    context_tokens: Count = 16_384
    """The server's context window, which a prompt and its response share."""
    max_tokens_per_day: Count = 5_000_000
    """The maximum input and output tokens in any 24 hours. Above it, the agent does not run."""
    keep_transcript: Duration = 90 * DAY
    """How long messages and runs are kept."""
    extra_body: dict[str, JsonValue] = Field(default_factory=dict)
    """Added to every request, such as `{ temperature = 0.6 }`."""

    @model_validator(mode="after")
    def _validate_prompt_size(self) -> Self:
        if self.context_tokens - self.max_output_tokens < MIN_PROMPT_TOKENS:
            raise ValueError(f"context_tokens must exceed max_output_tokens by at least {MIN_PROMPT_TOKENS}")
        return self
