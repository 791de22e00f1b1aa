"""A pydantic-ai client for OpenAI-compatible endpoints. Importing it takes seconds, so import it lazily."""

import asyncio
import json
import re
from collections.abc import Iterator, Sequence
from functools import cache

import httpx2
from pydantic_ai import ModelMessage, ModelRequest, ModelResponse, exceptions
from pydantic_ai.direct import model_request
from pydantic_ai.messages import SystemPromptPart, TextPart, ToolCallPart, ToolReturnPart, UserPromptPart
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition
from pydantic_core import from_json

from vastfleet.agent.llm.compatibility import CompatibilityTransport
from vastfleet.agent.llm.responses import (
    ContextOverflowError,
    LanguageModel,
    LlmResponse,
    LlmUnavailableError,
    ToolCall,
)
from vastfleet.agent.prompt.instructions import SYSTEM_PROMPT
from vastfleet.agent.tools.registry import get_advertised_tools
from vastfleet.common.text import strip_unprintable, to_single_line
from vastfleet.common.units import format_duration
from vastfleet.config.settings.agent import AgentSettings
from vastfleet.store.repositories.agent import Message

_PROFILE = OpenAIModelProfile(
    openai_chat_supports_multiple_system_messages=False,
    openai_chat_supports_max_completion_tokens=False,  # `CompatibilityTransport` renames it if necessary
    openai_supports_strict_tool_definition=False,
    json_schema_transformer=None,  # the tool schemas are already flat
)
_SETTINGS_BY_STATUS = dict.fromkeys((401, 403), "VASTFLEET_LLM_API_KEY") | {404: "agent.base_url and agent.model"}
_OVERFLOW_PATTERN = re.compile(  # every server, and every version of vLLM, words it differently
    r"context.(length|size|window|limit)|max\w*.(model|input|prompt|seq\w*).len|too many (input )?tokens"
    r"|(prompt|input|request) (is )?too (long|large)|reduce the length|input token count|`inputs` tokens",
    re.IGNORECASE,
)
_PARSER_ERROR_PATTERN = re.compile(r"failed to parse|error parsing tool call|xml syntax error", re.IGNORECASE)


class LlmClient(LanguageModel):
    def __init__(
        self, settings: AgentSettings, api_key: str | None, transport: httpx2.AsyncBaseTransport | None
    ) -> None:
        self._timeout = settings.timeout
        self._max_output_tokens = settings.max_output_tokens
        self._api_key = api_key
        # Runs are minutes apart, so no connection is kept, and there is nothing to close.
        transport = transport or httpx2.AsyncHTTPTransport(limits=httpx2.Limits(max_keepalive_connections=0))
        client = httpx2.AsyncClient(transport=CompatibilityTransport(transport), timeout=None)
        provider = OpenAICompatibleProvider("local", base_url=settings.base_url, api_key=api_key, http_client=client)
        self._model = OpenAIChatModel(settings.model, provider=provider, profile=_PROFILE)
        self._settings = ModelSettings(
            max_tokens=self._max_output_tokens, max_retries=0, extra_body=settings.extra_body
        )
        definitions = [
            ToolDefinition(name=tool.name, description=tool.description, parameters_json_schema=tool.schema)
            for tool in get_advertised_tools()
        ]
        self._parameters = ModelRequestParameters(function_tools=definitions)

    async def get_response(self, messages: Sequence[Message]) -> LlmResponse:
        history = [ModelRequest([SystemPromptPart(SYSTEM_PROMPT)]), *_convert_messages(messages)]
        try:
            async with asyncio.timeout(self._timeout):
                response = await model_request(
                    self._model, history, model_settings=self._settings, model_request_parameters=self._parameters
                )
        except TimeoutError:
            raise LlmUnavailableError(f"no response within agent.timeout ({format_duration(self._timeout)})") from None
        except exceptions.ModelHTTPError as error:
            return self._handle_http_error(error)
        except exceptions.ModelConnectionError:
            raise LlmUnavailableError("cannot connect to agent.base_url") from None
        except Exception as error:  # a malformed response can make the libraries raise any exception type
            raise LlmUnavailableError(f"the response is not a chat completion ({self._redact_error(error)})") from None
        return self._parse_response(response)

    def _handle_http_error(self, error: exceptions.ModelHTTPError) -> LlmResponse:
        body = str(error.body)
        if error.status_code == 413 or (error.status_code in (400, 422, 500) and _OVERFLOW_PATTERN.search(body)):
            raise ContextOverflowError
        if error.status_code == 500 and _PARSER_ERROR_PATTERN.search(body):
            return LlmResponse()  # the server could not parse the model's tool call
        detail = error.body.get("message", body) if isinstance(error.body, dict) else body
        setting = _SETTINGS_BY_STATUS.get(error.status_code)
        hint = f"; check {setting}" if setting else ""
        raise LlmUnavailableError(f"the server returned {error.status_code} ({self._redact_error(detail)}){hint}")

    def _redact_error(self, detail: object) -> str:
        return to_single_line(str(detail).replace(self._api_key, "...") if self._api_key else str(detail))

    def _parse_response(self, response: ModelResponse) -> LlmResponse:
        text = "".join(part.content for part in response.parts if isinstance(part, TextPart))
        answer = text.rpartition("</think>")[2]  # a server without a reasoning parser includes the reasoning
        return LlmResponse(
            text=strip_unprintable(answer).strip(),
            calls=[_parse_tool_call(part) for part in response.parts if isinstance(part, ToolCallPart)],
            is_truncated=response.finish_reason == "length" or response.usage.output_tokens >= self._max_output_tokens,
            input_tokens=response.usage.input_tokens,
            output_tokens=response.usage.output_tokens,
        )


def _parse_tool_call(part: ToolCallPart) -> ToolCall:
    try:
        arguments = from_json(str(part.args or "{}"), allow_inf_nan=False)
    except ValueError, TypeError:
        arguments = None
    name = re.sub(r"[^A-Za-z0-9_-]", "", part.tool_name)[:64] or "unnamed"
    return ToolCall(name, arguments if isinstance(arguments, dict) else None)


def _convert_messages(messages: Sequence[Message]) -> Iterator[ModelMessage]:
    for index, message in enumerate(messages):
        if message.tool:
            call_id = f"call{index:05}"
            yield ModelResponse([ToolCallPart(message.tool, json.dumps(message.arguments or {}), call_id)])
            yield ModelRequest([ToolReturnPart(message.tool, message.result, call_id)])
        elif message.role == "assistant":
            yield ModelResponse([TextPart(message.text)])
        else:
            yield ModelRequest([UserPromptPart(message.text)])


@cache
def warm_up_libraries() -> None:
    """Send a mock request, since the libraries import many modules on the first one. Call it in a thread."""
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "ready"}}
    body = {"id": "0", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]}
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, json=body))
    client = LlmClient(AgentSettings(base_url="http://warm-up.invalid/v1"), None, transport)
    asyncio.run(client.get_response([Message(at=0, role="user", text="ready?")]))
