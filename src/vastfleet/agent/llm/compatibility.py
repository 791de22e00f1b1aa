"""Works around server incompatibilities by rewriting HTTP bodies."""

import contextlib
import json
from typing import Any

import httpx2

type JsonObject = dict[str, Any]

_BODY_HEADERS = ("content-length", "content-encoding", "transfer-encoding")
_TOKEN_LIMIT_NAMES = ("max_tokens", "max_completion_tokens")  # Ollama ignores the second, and OpenAI rejects the first
_EMPTY_CHOICE: JsonObject = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": ""}}
_COMPLETION_DEFAULTS = {"id": "0", "object": "chat.completion", "created": 1, "model": "unknown"}


class CompatibilityTransport(httpx2.AsyncBaseTransport):
    def __init__(self, inner: httpx2.AsyncBaseTransport) -> None:
        self._inner = inner
        self._token_limit_names = list(_TOKEN_LIMIT_NAMES)  # the one that the server last accepted comes first

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        body = json.loads(await request.aread())
        body["messages"] = _normalize_messages(body["messages"])
        token_limit = body.pop("max_tokens")
        name, alternative = self._token_limit_names
        response = await self._send_body(request, {name: token_limit} | body)
        if response.status_code in (400, 422) and any(each in response.text for each in _TOKEN_LIMIT_NAMES):
            retried = await self._send_body(request, {alternative: token_limit} | body)
            if retried.is_success:
                self._token_limit_names.reverse()
            if retried.is_success or alternative not in retried.text:
                return retried
        return response

    async def _send_body(self, original: httpx2.Request, body: JsonObject) -> httpx2.Response:
        headers = _remove_body_headers(original.headers)
        request = httpx2.Request(original.method, original.url, headers=headers, content=json.dumps(body))
        async with contextlib.aclosing(await self._inner.handle_async_request(request)) as response:
            status, content = response.status_code, await response.aread()
        if response.is_success:
            # The client library reports a body that is not a completion.
            with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
                status, normalized = _normalize_completion(json.loads(content))
                content = json.dumps(normalized).encode()
        return httpx2.Response(status, headers=_remove_body_headers(response.headers), content=content)


def _remove_body_headers(headers: httpx2.Headers) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.multi_items() if name not in _BODY_HEADERS]


def _normalize_messages(messages: list[JsonObject]) -> list[JsonObject]:
    """Ollama rejects null `content`. Mistral's and Gemma's templates reject a user turn after a user or tool turn."""
    normalized: list[JsonObject] = []
    for message in messages:
        content = message.get("content") or ""
        if message["role"] == "user" and normalized and normalized[-1]["role"] in ("user", "tool"):
            normalized[-1]["content"] += f"\n\n{content}"
        else:
            normalized.append(message | {"content": content})
    return normalized


def _normalize_completion(body: JsonObject) -> tuple[int, JsonObject]:
    """Return the status and the body that a conforming server would have sent in place of `body` with status 200."""
    choice = (body.get("choices") or [_EMPTY_CHOICE])[0]
    if error := body.get("error") or choice.get("error"):  # gateways send status 200 before the model responds
        code = error.get("code") if isinstance(error, dict) else None
        return code if isinstance(code, int) and 400 <= code < 600 else 502, {"error": error}
    if "choices" not in body:
        return 200, body
    message = choice.get("message") or _EMPTY_CHOICE["message"]
    for call in message.get("tool_calls") or ():
        if not isinstance(arguments := call["function"]["arguments"], str):  # as from some llama.cpp builds
            call["function"]["arguments"] = json.dumps(arguments)
    return 200, _COMPLETION_DEFAULTS | body | {"choices": [_EMPTY_CHOICE | choice | {"message": message}]}
