"""The error that each failure raises, and the redaction of its message."""

import asyncio
import bisect
import json
import logging
import traceback
from dataclasses import replace

import httpx2
import pytest

from tests.providers.stub import CREATE_REQUEST, KEY, QUERY, Stub, make_rate_limit_response, make_response
from vastfleet.domain.provider import (
    InvalidRequestError,
    KeyRejectedError,
    OfferUnavailableError,
    ProviderError,
    ProviderRejectedError,
    ProviderUnreachableError,
    RateLimitedError,
    StartQueuedError,
)
from vastfleet.providers.vast.client import VastClient
from vastfleet.sim.clock import SimClock

CALLS = [
    ("search_offers", QUERY),
    ("create_instance", CREATE_REQUEST),
    ("list_instances",),
    ("get_instance", 7),
    ("start_instance", 7),
    ("stop_instance", 7),
    ("destroy_instance", 7),
    ("get_container_log", 7, 10),
    ("get_credit",),
    ("get_charges", 0, 1),
]
every_call = pytest.mark.parametrize("call", CALLS, ids=lambda call: call[0])


async def capture_error(stub, *call):
    with pytest.raises(ProviderError) as caught:
        await stub.call(*call)
    return caught.value


@every_call
async def test_common_failures_raise_expected_error_for_every_call(call):
    for response, expected in [
        (make_response(404, error="auth_error", msg="Invalid user key"), KeyRejectedError),
        (make_response(401), KeyRejectedError),
        (make_response(403), KeyRejectedError),
        (make_response(404), ProviderRejectedError),
        (make_response(400, error="invalid_args"), InvalidRequestError),
        (make_rate_limit_response(), RateLimitedError),
        (httpx2.ConnectError("refused"), ProviderUnreachableError),
        (httpx2.ConnectTimeout(""), ProviderUnreachableError),
        (httpx2.ReadTimeout(""), ProviderError),
        (httpx2.RemoteProtocolError("dropped"), ProviderError),
        (make_response(504), ProviderError),
        (make_response(500, error="no_such_instance", msg="no_such_ask"), ProviderError),
        (make_response(success=False), ProviderError),
        (make_response(), ProviderError),
        (httpx2.Response(200, text="<html>"), ProviderError),
        (httpx2.Response(200, text="[" * 100_000), ProviderError),
        (httpx2.Response(200, json=[]), ProviderError),
        (httpx2.Response(308, headers={"location": "/elsewhere/"}), ProviderError),
    ]:
        stub = Stub(response)
        assert type(await capture_error(stub, *call)) is expected, response
        retried = [
            ("list_instances", RateLimitedError),
            ("get_charges", RateLimitedError),
            ("list_instances", InvalidRequestError),
        ]
        assert len(stub.requests) == 1 or (call[0], expected) in retried


@pytest.mark.parametrize(
    ("call", "response", "expected"),
    [
        (("create_instance", CREATE_REQUEST), make_response(410, error="no_such_ask"), OfferUnavailableError),
        (
            ("create_instance", CREATE_REQUEST),
            make_response(404, error="invalid_args", msg="error 404/3603: no_such_ask"),
            OfferUnavailableError,
        ),
        (("create_instance", CREATE_REQUEST), make_response(success=False, error="no_such_ask"), ProviderError),
        (("create_instance", CREATE_REQUEST), make_response(success=True, new_contract=None), ProviderError),
        (("start_instance", 7), make_response(success=False, error="resources_unavailable"), StartQueuedError),
        (("start_instance", 7), make_response(404, error="no_such_instance"), ProviderRejectedError),
        (("stop_instance", 7), make_response(success=False, error="no_such_instance"), ProviderRejectedError),
        (("get_instance", 7), make_response(success=False, instances=None), ProviderError),
        (("get_instance", 7), make_response(instances={"id": 8}), ProviderError),
    ],
)
async def test_call_specific_failures_raise_expected_error(call, response, expected):
    assert type(await capture_error(Stub(response), *call)) is expected


def make_nested_object(depth):
    return '{"a":' * depth + "1" + "}" * depth


def is_too_deep_to_parse(depth):
    try:
        json.loads(make_nested_object(depth))
    except RecursionError:
        return True
    return False


@pytest.mark.parametrize("field", ["next_token", "api_key", "instance_api_key"])
@pytest.mark.parametrize("depth_factor", [0.95, 1.05])
async def test_deeply_nested_response_raises_provider_error(field, depth_factor):
    # The limit depends on the stack size. Just below it, a value can be parsed but not converted to a string.
    max_depth = bisect.bisect_left(range(1_000_000), True, key=is_too_deep_to_parse)
    nested = make_nested_object(int(depth_factor * max_depth))
    stub = Stub(httpx2.Response(200, text=f'{{"instances": [], "{field}": {nested}}}'))
    name = "list_instances" if field == "next_token" else "get_credit"
    assert type(await capture_error(stub, name)) is ProviderError


@pytest.mark.parametrize("name", ["destroy_instance", "get_instance"])
@pytest.mark.parametrize("code", ["no_such_instance", "not_found"])
async def test_instance_is_missing_when_error_code_says_so(name, code):
    assert await Stub(make_response(404, success=False, error=code)).call(name, 7) is None


@pytest.mark.parametrize(
    ("stub", "create_request"),
    [
        (Stub(key=""), CREATE_REQUEST),
        (Stub(key="two\nlines"), CREATE_REQUEST),
        (Stub(url="http://127.0.0.1:port"), CREATE_REQUEST),
        (Stub(), replace(CREATE_REQUEST, bid=float("nan"))),
    ],
)
async def test_invalid_request_is_rejected_before_sending(stub, create_request):
    assert isinstance(await capture_error(stub, "create_instance", create_request), ProviderRejectedError)
    assert not stub.requests


@every_call
async def test_echoed_api_key_is_redacted(call):
    for response in (make_response(400, msg=f"bad {KEY}"), httpx2.ReadError(KEY), httpx2.ConnectError(KEY)):
        assert KEY not in "".join(traceback.format_exception(await capture_error(Stub(response), *call)))


@pytest.mark.parametrize("quote", [str, json.dumps])
async def test_echoed_create_secrets_are_redacted(quote, caplog):
    caplog.set_level(logging.DEBUG)
    echo = f"bad {quote(CREATE_REQUEST.env['TOKEN'])}, password hunter2, key instance-key-0123"
    stub = Stub(make_response(400, error="invalid_args", msg=echo, instance_api_key="instance-key-0123"))
    error = await capture_error(stub, "create_instance", CREATE_REQUEST)
    output = repr(error) + caplog.text + repr(stub.client)
    assert "invalid_args: bad" in output
    assert not [part for part in ("worker-", "hunter2", "instance-key", KEY) if part in output]


async def test_truncation_leaves_no_partial_secret():
    error = await capture_error(Stub(make_response(400, msg="x" * 285 + KEY * 2)), "get_credit")
    assert KEY[:8] not in str(error)


@pytest.mark.parametrize("sends_bytes", [False, True])
async def test_stalled_response_times_out_with_unknown_outcome(sends_bytes):
    disconnected = asyncio.Event()

    async def handle_connection(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        closed = asyncio.gather(reader.read(), return_exceptions=True)
        if sends_bytes:
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 99999\r\n\r\n")
        while not closed.done():
            writer.write(b" " * sends_bytes)
            await asyncio.wait([closed], timeout=0.02)
        writer.close()
        disconnected.set()

    async with await asyncio.start_server(handle_connection, "127.0.0.1", 0) as server:
        client = VastClient(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", KEY, SimClock(), timeout=1)
        with pytest.raises(ProviderError, match="timed out") as caught:
            await client.create_instance(CREATE_REQUEST)
        await client.aclose()
        await asyncio.wait_for(disconnected.wait(), 10)
    assert type(caught.value) is ProviderError
