"""The `http` and `prometheus` sources, against a real server on loopback."""

import asyncio
import json
import socket
from contextlib import aclosing
from dataclasses import replace

import pytest
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response

from tests.support.asgi_server import serve_app
from vastfleet.common.errors import InvalidInputError
from vastfleet.demand.sources import open_source
from vastfleet.domain.demand import DemandReading, DemandUnknownError
from vastfleet.relay.client import RelayClient
from vastfleet.sim.simulation import build_simulated_settings


class StubHttpServer:
    async def __call__(self, scope, receive, send):
        self.request = Request(scope)
        await self.handler(self.request)(scope, receive, send)


@pytest.fixture(scope="module")
def server():
    server = StubHttpServer()
    with serve_app(server, lifespan="off") as url:
        server.base_url = url
        server.url = add_credentials(url)
        yield server


def add_credentials(url):
    return url.replace("//", "//me:hunter2@") + "/queue?token=hunter2"


async def read_source(url, source="http", **settings):
    demand = {"source": source, "url": url, **settings}
    async with aclosing(open_source(build_simulated_settings(demand=demand))) as demand_source:
        return await demand_source.read_demand()


async def capture_error(url, **settings):
    with pytest.raises(DemandUnknownError) as caught:
        await read_source(url, **settings)
    assert "hunter2" not in str(caught.value)
    return str(caught.value)


def make_vector(*values):
    series = [{"metric": {"n": str(n)}, "value": [1.8e9, value]} for n, value in enumerate(values)]
    return {"resultType": "vector", "result": series}


def make_prometheus_app(**results):
    return lambda request: JSONResponse({"status": "success", "data": results[request.query_params["query"]]})


async def test_http_source_reads_known_fields_and_ignores_others(server):
    fields = {"queued": 59, "running": 3, "oldest_wait_s": 12.5, "completed_total": 900}
    server.handler = lambda _: JSONResponse({**fields, "colour": "red"})
    assert await read_source(server.url) == DemandReading(**fields)
    assert server.request.headers["authorization"].startswith("Basic ")


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [
        (500, '{"queued": 0}', "returned HTTP 500"),
        (200, "", "response body"),
        (200, "<html>hunter2", "response body"),
        (200, "[]", "response body"),
        (200, "{}", "queued"),
        (200, '{"queued": null}', "queued"),
        (200, '{"queued": -1}', "queued"),
        (200, '{"queued": NaN}', "queued"),
        (200, '{"queued": true}', "queued"),
        (206, '{"queued": 0}', "returned HTTP 206"),
        (200, '{"error": "database is locked"}', "database is locked"),
        (400, '{"status": "error", "error": "unclosed left parenthesis"}', "unclosed left parenthesis"),
        (401, "\x1b[31mbad\nlogin me:hunter2 bWU6aHVudGVyMg==", "HTTP 401: bad login me:[hidden] [hidden]"),
    ],
)
async def test_invalid_response_makes_demand_unknown(server, status, body, expected):
    server.handler = lambda _: Response(body, status)
    assert expected in await capture_error(server.url)


async def test_response_over_size_limit_is_rejected(server):
    server.handler = lambda _: Response('{"queued": 1}' + " " * 1_000_000)
    assert "over 1000000 bytes" in await capture_error(server.url)


async def test_slow_response_times_out(server, monkeypatch):
    async def send_slowly(_scope, _receive, send):
        await send({"type": "http.response.start", "status": 200})
        for _ in range(20):
            await send({"type": "http.response.body", "body": b" ", "more_body": True})
            await asyncio.sleep(0.05)
        await send({"type": "http.response.body", "body": b'{"queued": 1}'})

    monkeypatch.setattr("vastfleet.demand.http_client.TIMEOUT_S", 0.3)
    server.handler = lambda _: send_slowly
    assert "Timeout" in await capture_error(server.url)


async def test_closed_port_and_unresponsive_server_make_demand_unknown(monkeypatch):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        url = add_credentials(f"http://127.0.0.1:{bound.getsockname()[1]}")
        assert "ConnectError" in await capture_error(url)
        bound.listen()
        monkeypatch.setattr("vastfleet.demand.http_client.TIMEOUT_S", 0.1)
        assert "Timeout" in await capture_error(url)


async def test_prometheus_source_sums_series_and_takes_maximum_wait(server):
    scalar = {"resultType": "scalar", "result": [1.8e9, "9e2"]}
    server.handler = make_prometheus_app(
        q=make_vector("50", "9"), r=make_vector(), w=make_vector("7", "12.5"), c=scalar
    )
    reading = await read_source(
        server.url, "prometheus", queued_query="q", running_query="r", oldest_wait_query="w", completed_query="c"
    )
    assert reading == DemandReading(queued=59, oldest_wait_s=12.5, completed_total=900)


async def test_prometheus_query_is_sent_unchanged(server):
    query = 'sum(jobs{kind=~"a&b=c#d"}) + 1'
    server.handler = make_prometheus_app(**{query: make_vector("0")})
    assert await read_source(server.url, "prometheus", queued_query=query) == DemandReading(queued=0)
    assert server.request.url.path == "/queue/api/v1/query"
    assert server.request.query_params["token"] == "hunter2"


@pytest.mark.parametrize(
    "data",
    [make_vector(), make_vector("NaN"), make_vector("+Inf"), make_vector("-1"), {"resultType": "matrix", "result": []}],
)
async def test_invalid_prometheus_result_makes_demand_unknown(server, data):
    server.handler = make_prometheus_app(q=data)
    assert "demand.queued_query" in await capture_error(server.url, source="prometheus", queued_query="q")


@pytest.mark.parametrize(
    ("demand", "expected"),
    [
        ({"source": "prometheus"}, "queued_query"),
        ({"source": "http", "url": "hunter2"}, "http://"),
        ({"source": "curio", "url": "mysql://me:hunter2@db"}, "postgresql://"),
    ],
)
def test_invalid_settings_error_names_remediation_without_password(demand, expected):
    with pytest.raises(InvalidInputError, match=expected) as caught:
        build_simulated_settings(demand=demand)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("name", ["running", "oldest_wait_s", "completed_total"])
async def test_invalid_optional_field_loses_only_that_figure(server, name):
    figures = {"queued": 400, "running": 3, "oldest_wait_s": 12.5, "completed_total": 900}
    expected = DemandReading(**{key: value for key, value in figures.items() if key != name})
    for value in (float("nan"), float("inf"), -2.4, "hunter2", True, [1]):
        server.handler = lambda _, value=value: Response(json.dumps({**figures, name: value}).encode("utf-16"))
        reading = await read_source(server.url)
        assert replace(reading, alert_conditions=()) == expected
        (condition,) = reading.alert_conditions
        assert name in condition.message
        assert "hunter2" not in condition.message


@pytest.mark.parametrize(
    ("status", "body"),
    [
        *((200, {"data": make_vector(value)}) for value in ("NaN", "-2.4", "+Inf", "1.8e9")),
        (200, {"data": make_vector("7"), "isPartial": True}),
        (422, {"status": "error", "error": "query timed out"}),
    ],
)
async def test_invalid_optional_query_loses_only_that_figure(server, status, body):
    replies = {
        "q": ({"status": "success", "data": make_vector("400")}, 200),
        "w": ({"status": "success", **body}, status),
    }
    server.handler = lambda request: JSONResponse(*replies[request.query_params["query"]])
    reading = await read_source(server.url, "prometheus", queued_query="q", oldest_wait_query="w")
    assert (reading.queued, reading.oldest_wait_s) == (400, None)
    assert "demand.oldest_wait_query" in reading.alert_conditions[0].message


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"warnings": ["store b did not respond"]}, "partial: store b did not respond"),
        ({"isPartial": True}, "partial"),
        ({"status": "error", "error": "too many samples"}, "too many samples"),
    ],
)
async def test_partial_or_failed_prometheus_result_makes_demand_unknown(server, fields, expected):
    server.handler = lambda _: JSONResponse({"status": "success", **fields, "data": make_vector("0")})
    assert expected in await capture_error(server.url, source="prometheus", queued_query="q")


async def test_prometheus_http_error_quotes_server(server):
    server.handler = lambda _: JSONResponse({"status": "error", "error": "unclosed left parenthesis"}, 400)
    assert "unclosed left parenthesis" in await capture_error(server.url, source="prometheus", queued_query="q")


@pytest.mark.parametrize(
    ("first", "second", "elapsed_s", "expected"),
    [
        pytest.param({"a": 3, "b": 400}, {"a": 3}, 30, None, id="exporter fails"),
        pytest.param({"a": 3, "b": 400}, {"a": 3}, 1800, 3, id="timeout"),
        pytest.param({"a": 3, "b": 400}, {"a": 3, "c": 390}, 30, 393, id="labels change"),
        pytest.param({"a": 3, "b": 2}, {"a": 3}, 30, 3, id="series empties"),
        pytest.param({"": 0, "b": 400}, {"": 0}, 30, 0, id="or vector(0)"),
    ],
)
async def test_missing_series_makes_demand_unknown_for_a_limited_time(server, first, second, elapsed_s, expected):
    def serve_counts(counts, at):
        series = [{"metric": {"node": key} if key else {}, "value": [at, str(count)]} for key, count in counts.items()]
        server.handler = make_prometheus_app(q={"resultType": "vector", "result": series})

    settings = build_simulated_settings(demand={"source": "prometheus", "url": server.url, "queued_query": "q"})
    async with aclosing(open_source(settings)) as source:
        serve_counts(first, 1.8e9)
        await source.read_demand()
        serve_counts(second, 1.8e9 + elapsed_s)
        if expected is None:
            with pytest.raises(DemandUnknownError, match="400 queued proofs are missing"):
                await source.read_demand()
        else:
            assert (await source.read_demand()).queued == expected


async def test_prometheus_result_with_only_notices_is_complete(server):
    fields = {"infos": ["metric might not be a counter"], "warnings": ["PromQL info: the same"], "isPartial": False}
    server.handler = lambda _: JSONResponse({"status": "success", "data": make_vector("4"), **fields})
    assert await read_source(server.url, "prometheus", queued_query="q") == DemandReading(queued=4)


@pytest.mark.parametrize("source", ["http", "prometheus"])
async def test_headers_and_token_are_sent_and_never_quoted(server, monkeypatch, source):
    monkeypatch.setenv("VASTFLEET_DEMAND_TOKEN", "token-hunter2")
    server.handler = lambda request: Response(
        f"{request.headers['authorization']} is not {request.headers['x-scope-orgid']}{' and more' * 1000}", 403
    )
    error = await capture_error(server.base_url, source=source, queued_query="q", headers={"X-Scope-OrgID": "tenant-1"})
    assert "HTTP 403: [hidden] is not [hidden] and more" in error
    assert len(error) < 400
    assert server.request.headers["authorization"] == "Bearer token-hunter2"
    assert server.request.headers["x-scope-orgid"] == "tenant-1"


async def test_headers_do_not_follow_a_redirect_to_another_origin(server):
    other_server = StubHttpServer()
    other_server.handler = lambda _: JSONResponse({"queued": 1})
    with serve_app(other_server, lifespan="off") as other_url:
        server.handler = lambda _: RedirectResponse(other_url)
        await read_source(server.base_url, headers={"X-Api-Key": "hunter2"})
    assert "x-api-key" in server.request.headers
    assert "x-api-key" not in other_server.request.headers


async def test_invalid_relay_reading_makes_demand_unknown(server):
    server.handler = lambda _: Response("another service")
    async with aclosing(RelayClient(server.base_url, "token")) as client:
        with pytest.raises(DemandUnknownError, match="invalid reading: another service"):
            await client.read_demand()
