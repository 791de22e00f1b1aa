"""Known failure modes of OpenAI-compatible servers, over a real socket."""

import asyncio
import json
import re

import pytest

from tests.agent.harness import DONE, FIRST, call_diagnose, call_launch, start_supervised_fleet
from tests.support.fake_llm import (
    FakeLlm,
    make_completion,
    make_error_response,
    make_raw_tool_calls,
    make_text_response,
    make_tool_call,
)
from tests.support.processes import find_free_port
from vastfleet.agent.replies import remove_changes
from vastfleet.common.units import MINUTE

XML = "<tool_call><function=launch_instance><parameter=offer_id>5</parameter></function></tool_call>"
ARGUMENTS = {"offer_id": 5, "launch_priority": "normal", "reason": "needed"}
ARGUMENTS_JSON = json.dumps(ARGUMENTS)
COMPLETION_FIELDS = {"id": "c1", "object": "chat.completion", "created": 1772409600, "model": "m"}
API_KEY = "sk-not-for-your-eyes"


@pytest.fixture(scope="module")
def server():
    llm = FakeLlm()
    with llm.serve_http() as url:
        yield llm, url


@pytest.fixture
def start_fleet(server):
    llm, url = server
    llm.reset()
    yield lambda instance_count=0, **agent: start_supervised_fleet(
        instance_count, llm=llm, api_key=API_KEY, agent={"base_url": url, **agent}
    )
    assert not llm.rejections


def get_proposed_offers(sim):
    return [int(re.match(r"launch offer (\d+)", proposal.summary)[1]) for proposal in sim.proposals]


def call_launch_raw(arguments, **options):
    return make_raw_tool_calls(("launch_instance", arguments), **options)


UNUSABLE_RESPONSES = {
    "call left as text": (make_completion(content=XML, tool_calls=[]), "as text"),
    "call left as JSON": (
        make_text_response(f'{{"name": "launch_instance", "arguments": {ARGUMENTS_JSON}}}'),
        "as text",
    ),
    "call left in reasoning": (make_completion(content=None, reasoning=XML, tool_calls=[]), "no usable"),
    "encoded twice": (call_launch_raw(json.dumps(ARGUMENTS_JSON)), "one whole JSON object"),
    "empty": (make_text_response(""), "no text"),
    "empty choices": ((200, COMPLETION_FIELDS | {"choices": []}), "no text"),
    "null choices": ((200, COMPLETION_FIELDS | {"choices": None}), "no text"),
    "null message": ((200, {"choices": [{"message": None}]}), "no text"),
    "all reasoning": (make_completion("length", content=None, reasoning="hm"), "cut off"),
    "truncated, and labelled tool_calls": (call_launch_raw(ARGUMENTS_JSON[:20]), "one whole JSON object"),
    "truncated, though it parses": (call_launch_raw(ARGUMENTS_JSON, finish_reason="length"), "cut off"),
    "truncated, shown by the count alone": (
        call_launch_raw(ARGUMENTS_JSON, usage={"completion_tokens": 4096}),
        "cut off",
    ),
    "the server's parser fails": (
        make_error_response(500, "Failed to parse input at pos 0: <tool_call>"),
        "no usable",
    ),
    "prose until the cap": (make_text_response("I will", finish_reason="length"), "cut off"),
    "correction echoed": (
        make_text_response("Your reply was cut off at the token limit, so nothing was done."),
        "cut off",
    ),
}


@pytest.mark.parametrize(("reply", "correction"), UNUSABLE_RESPONSES.values(), ids=UNUSABLE_RESPONSES)
async def test_unusable_response_has_no_effect_and_gets_correction(start_fleet, reply, correction):
    async with start_fleet() as sim:
        run = await sim.ask_agent("Rent an instance.", reply, call_launch(6), DONE)
        assert correction in sim.llm.requests[1]["messages"][-1]["content"]
        assert get_proposed_offers(sim) == [6]
        assert (run.outcome, remove_changes(run.reply), run.invalid_count) == ("done", "Done.", 1)


@pytest.mark.parametrize(
    "arguments",
    [ARGUMENTS, json.dumps(ARGUMENTS | {"offer_id": "5"})],
    ids=["an object", "a quoted number"],
)
async def test_nonstandard_argument_encoding_is_accepted(start_fleet, arguments):
    async with start_fleet() as sim:
        await sim.ask_agent("Rent an instance.", call_launch_raw(arguments), DONE)
        assert get_proposed_offers(sim) == [5]


async def test_request_has_flat_schemas_and_token_limit(start_fleet):
    async with start_fleet(extra_body={"temperature": 0.6}) as sim:
        await sim.ask_agent("Hello.")
        (request,) = sim.llm.requests
        assert (request["max_tokens"], request["tool_choice"], request["temperature"]) == (4096, "auto", 0.6)
        assert sim.llm.authorizations == [f"Bearer {API_KEY}"]
        schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in request["tools"]}
        fields = [field for schema in schemas.values() for field in schema["properties"].values()]
        assert {field["type"] for field in fields} == {"boolean", "integer", "number", "string"}
        assert "launch_priority" in schemas["launch_instance"]["required"]


async def test_token_limit_is_renamed_once_for_server_that_rejects_max_tokens(start_fleet):
    def respond(request):
        if "max_tokens" in request or "max_completion_tokens" not in request:
            return make_error_response(400, "This model does not take 'max_tokens'; send 'max_completion_tokens'.")
        return DONE

    async with start_fleet() as sim:
        sim.llm.default_response = respond
        assert [(await sim.ask_agent("Hello.")).outcome for _ in range(2)] == ["done", "done"]
        assert [request.get("max_completion_tokens") for request in sim.llm.requests] == [None, 4096, 4096]


async def test_correction_after_tool_result_keeps_roles_alternating(start_fleet):
    async with start_fleet() as sim:
        empty = make_text_response("")
        assert (await sim.ask_agent("Rent an instance.", call_launch(5), empty, empty, DONE)).outcome == "done"
        assert sim.results[-1].count("no text") == 2


async def test_strict_server_accepts_trimmed_requests(start_fleet):
    """The endpoint rejects a second system message, no user turn, an orphaned result and null content."""
    async with start_fleet(1, max_output_tokens=100, context_tokens=4100) as sim:
        sim.controller.workers.append_log(sim.running[0].launch_id, "run", "a long line of the log, 123456789\n" * 100)
        reads = [make_tool_call("read_logs", instance_id=FIRST, lines=100)] * 6
        for _ in range(3):
            await sim.ask_agent("Look again.", *reads, DONE)
        await sim.trigger_run(call_diagnose(FIRST), DONE)
        assert [run.outcome for run in sim.runs] == ["done"] * 4
        assert "[earlier result" in json.dumps(sim.llm.requests[6])
        assert max(len(json.dumps(request)) for request in sim.llm.requests) < 4 * 4100


SERVER_ERRORS = {
    "system message": make_error_response(400, "System message must be at the beginning."),
    "user turn": make_error_response(500, "no user query found in messages"),
    "orphaned result": make_error_response(400, "tool message has no matching call"),
    "null content": make_error_response(400, "invalid message content type: <nil>"),
}


async def test_server_error_is_reported_and_not_retried_within_run(start_fleet):
    async with start_fleet() as sim:
        for response in SERVER_ERRORS.values():
            run = await sim.ask_agent("Hello.", response)
            assert (run.outcome, run.request_count) == ("unreachable", 1)
            assert response[1]["error"]["message"] in run.error
        assert len(sim.llm.requests) == len(SERVER_ERRORS)


OVERFLOWS = {
    "vLLM": make_error_response(400, "This model's maximum context length is 4096 tokens."),
    "vLLM, another wording": make_error_response(
        400, "12289 input tokens and 4096 output tokens do not fit: the model's context length is only 16384 tokens"
    ),
    "a gateway, with status 200": (200, {"error": {"message": "prompt is too long: 9000 tokens", "code": 400}}),
    "llama.cpp": make_error_response(
        400, "too long", type="exceed_context_size_error", n_prompt_tokens=3134, n_ctx=2048
    ),
    "Ollama, silently": call_launch_raw(ARGUMENTS_JSON, usage={"prompt_tokens": 2050}),
}


@pytest.mark.parametrize("overflow", OVERFLOWS.values(), ids=OVERFLOWS)
async def test_context_overflow_retries_with_compact_prompt_then_reports_remediation(start_fleet, overflow):
    async with start_fleet() as sim:
        for machine_id in range(1, 9):
            sim.controller.notes.add_note(machine_id, "It was fast for 12 of the last 14 days. " * 8)
        await sim.ask_agent("Is machine 12 fast? " * 20, make_text_response("Machine 12 is fast. " * 20))
        assert (await sim.ask_agent("Hello.", overflow, DONE)).outcome == "done"
        _, full, short = (len(json.dumps(request["messages"][1:])) for request in sim.llm.requests)
        assert short < 0.7 * full
        assert "Hello." in sim.prompt
        assert not sim.proposals
        run = await sim.ask_agent("Hello again.", *[OVERFLOWS["vLLM"]] * 2)
        assert "give the server a context of 16384 tokens" in run.error


async def test_failure_after_tool_call_does_not_repeat_the_call(start_fleet):
    async with start_fleet() as sim:
        parser_errors = [make_error_response(500, "Failed to parse input at pos 0: <tool_call>")] * 3
        assert (await sim.ask_agent("Rent an instance.", call_launch(5), *parser_errors)).outcome == "nonsense"
        sim.llm.queue_responses(call_launch(5), DONE)
        await sim.run_for(MINUTE)
        assert "The run was aborted" in json.dumps(sim.llm.requests[4])
        assert get_proposed_offers(sim) == [5]


async def test_reasoning_is_removed_from_reply(start_fleet):
    async with start_fleet() as sim:
        for reply in (
            make_text_response("hm</think>ok"),
            make_text_response("<think>hm</think>ok"),
            make_text_response("ok", reasoning_content="hm"),
        ):
            assert remove_changes((await sim.ask_agent("Hello.", reply)).reply) == "ok"


async def test_errors_give_remediation_and_redact_api_key(start_fleet):
    async def respond_slowly(_):
        await asyncio.sleep(5)
        return DONE

    async with start_fleet() as sim:
        for reply, expected in (
            (make_error_response(401, f"bad key {API_KEY}"), "check VASTFLEET_LLM_API_KEY"),
            (make_error_response(404, "no such model"), "check agent.base_url and agent.model"),
            ((200, {"hello": API_KEY}), "not a chat completion"),
            ((200, {"error": {"message": f"{API_KEY} is overloaded", "code": 502}}), "502 (... is overloaded)"),
            ((200, {"error": "no such model"}), "no such model"),
            ((200, {"choices": [{"error": {"message": "bad key", "code": 401}}]}), "check VASTFLEET_LLM_API_KEY"),
        ):
            run = await sim.ask_agent("Hello.", reply)
            assert expected in run.error
            assert API_KEY not in run.error
    async with start_fleet(timeout="1s") as sim:
        assert "no response within agent.timeout" in (await sim.ask_agent("Hello.", respond_slowly)).error
    async with start_fleet(base_url=f"http://127.0.0.1:{find_free_port()}/v1") as sim:
        assert "cannot connect to agent.base_url" in (await sim.ask_agent("Hello.")).error
