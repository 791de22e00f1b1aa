"""The configured model, connected on first use."""

import asyncio
import os
from collections.abc import Sequence
from functools import partial

import httpx2

from vastfleet.agent.llm.responses import LanguageModel, LlmResponse
from vastfleet.config.settings.agent import AgentSettings
from vastfleet.store.repositories.agent import Message
lazy from vastfleet.agent.llm.client import LlmClient, warm_up_libraries

API_KEY_VARIABLE = "VASTFLEET_LLM_API_KEY"


def get_llm_api_key() -> str:
    return os.environ.get(API_KEY_VARIABLE, "").strip()


def create_llm_client(
    settings: AgentSettings, api_key: str | None, transport: httpx2.AsyncBaseTransport | None
) -> LanguageModel:
    """Call it in a thread: it imports pydantic-ai, which takes seconds, and runs its own event loop."""
    os.environ.setdefault("PYDANTIC_AI_NO_VERSION_CHECK", "1")  # the check contacts an external server
    os.environ.setdefault("PYDANTIC_AI_NO_BANNER", "1")
    warm_up_libraries()
    return LlmClient(settings, api_key, transport)


class RemoteModel:
    """The model at `agent.base_url`. Its client library is not imported until `connect`."""

    def __init__(
        self, settings: AgentSettings, api_key: str | None, transport: httpx2.AsyncBaseTransport | None = None
    ) -> None:
        self._create_client = partial(create_llm_client, settings, api_key, transport)
        self._client: LanguageModel | None = None

    async def connect(self) -> None:
        self._client = self._client or await asyncio.to_thread(self._create_client)

    async def get_response(self, messages: Sequence[Message]) -> LlmResponse:
        assert self._client, "connect must be called before get_response"
        return await self._client.get_response(messages)
