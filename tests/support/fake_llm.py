"""A scripted OpenAI-compatible endpoint that validates requests as strictly as the strictest real servers.

llm = FakeLlm(make_tool_call("diagnose_instance", instance_id=7), make_text_response("It is healthy."))
with llm.serve_http() as base_url: ...  # on loopback
transport = llm.create_transport()      # or in process, with any base_url
"""

import inspect
import json
from collections import deque
from contextlib import contextmanager
from itertools import pairwise

import httpx2
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from tests.support.asgi_server import serve_app


def make_completion(finish_reason="stop", usage=None, **message):
    """Return (status, body). Token counts missing from `usage` are estimated from the text's length."""
    choice = {"index": 0, "finish_reason": finish_reason, "message": {"role": "assistant", **message}}
    body = {"id": "x", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]}
    return 200, {**body, "usage": usage or {}}


def make_text_response(text, **options):
    return make_completion(content=text, **options)


def make_raw_tool_calls(*named_arguments, finish_reason="tool_calls", **options):
    tool_calls = [
        {"id": f"c{index}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for index, (name, arguments) in enumerate(named_arguments)
    ]
    return make_completion(finish_reason, content=None, tool_calls=tool_calls, **options)


def make_tool_call(name, /, **arguments):
    return make_raw_tool_calls((name, json.dumps(arguments)))


def make_error_response(status, message, **fields):
    return status, {"error": {"message": message, **fields}}


def get_prompt(request):
    """Return the run's prompt. Earlier runs, if any, stand between its stable sections and the last user message."""
    first, *others = (message["content"] for message in request["messages"] if message["role"] == "user")
    return f"{first.rpartition('Earlier run ')[0]}{others[-1]}" if others else first


def get_tool_results(request):
    """Return the tool results that follow the last user message."""
    messages = request["messages"]
    start = max(index for index, message in enumerate(messages) if message["role"] == "user")
    return [message["content"] for message in messages[start:] if message["role"] == "tool"]


def validate_request(request):
    """Return the error response that a strict server would give, or None."""
    messages, pending_call_ids = request["messages"], set()
    if any(message["role"] in ("system", "developer") for message in messages[1:]):
        return make_error_response(400, "System message must be at the beginning.")
    if all(message["role"] != "user" for message in messages):
        return make_error_response(500, "no user query found in messages")
    for previous, current in pairwise(message["role"] for message in messages):
        if previous == current != "tool" or (previous, current) == ("tool", "user"):
            return make_error_response(400, "The chat template failed: roles must alternate between user and assistant")
    for message in messages:
        if message.get("content") is None:
            return make_error_response(400, "invalid message content type: <nil>")
        if message["role"] != "tool" and pending_call_ids:
            return make_error_response(400, "a tool call has no result")
        if message["role"] == "tool" and message["tool_call_id"] not in pending_call_ids:
            return make_error_response(400, "tool message has no matching call")
        pending_call_ids ^= {each["id"] for each in message.get("tool_calls", ())}
        pending_call_ids.discard(message.get("tool_call_id"))
    return None


class FakeLlm:
    """Returns `responses` in order, then `default_response`. Each may be a sync or async function of the request."""

    def __init__(self, *responses, default_response=None):
        self.app = Starlette(routes=[Route("/v1/chat/completions", self._handle_completion, methods=["POST"])])
        self.reset(*responses, default_response=default_response)

    def reset(self, *responses, default_response=None):
        self.queued_responses = deque(responses)
        self.default_response = default_response or make_text_response("All is well.")
        self.requests = []
        self.authorizations = []
        self.rejections = []

    def queue_responses(self, *responses):
        self.queued_responses.extend(responses)

    def create_transport(self):
        return httpx2.ASGITransport(self.app)

    @contextmanager
    def serve_http(self):
        """Yield the value for `agent.base_url`."""
        with serve_app(self.app) as url:
            yield f"{url}/v1"

    async def _handle_completion(self, http_request):
        request = await http_request.json()
        self.requests.append(request)
        self.authorizations.append(http_request.headers.get("authorization"))
        if response := validate_request(request):
            self.rejections.append(response)
        else:
            response = self.queued_responses.popleft() if self.queued_responses else self.default_response
        if callable(response):
            response = response(request)
        status, body = await response if inspect.isawaitable(response) else response
        if "usage" in body:
            usage = {
                "prompt_tokens": len(json.dumps(request)) // 3,
                "completion_tokens": len(json.dumps(body["choices"][0]["message"])) // 4,
                **body["usage"],
            }
            body = {**body, "usage": {**usage, "total_tokens": sum(usage.values())}}
        return JSONResponse(body, status)
