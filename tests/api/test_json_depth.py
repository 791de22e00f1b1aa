"""The nesting limit of JSON request bodies."""

import re

import httpx2
import pytest

from tests.support.simulation import TOKEN, start_running_fleet
from vastfleet.relay.server.routes import create_relay_app
from vastfleet.server.asgi import build_worker_api
from vastfleet.web.app import MAX_JSON_DEPTH


def make_nested_json(depth):
    return "[" * depth + "]" * depth


async def check_body_routes_reject_deep_json(http, openapi):
    routes = [
        (method, re.sub("{.*?}", "1", path))
        for path, operations in openapi["paths"].items()
        for method, operation in operations.items()
        if "requestBody" in operation
    ]
    assert routes
    for method, path in routes:
        response = await http.request(method, path, content=make_nested_json(MAX_JSON_DEPTH + 1))
        assert response.status_code == 400, path
        assert f"nesting limit of {MAX_JSON_DEPTH}" in response.json()["error"]


async def test_operator_and_worker_routes_reject_deep_json():
    async with start_running_fleet(1) as sim:
        async with sim.create_operator_client() as http:
            await check_body_routes_reject_deep_json(http, (await http.get("/openapi.json")).json())
        async with sim.create_worker_client(sim.running[0].launch_id) as http:
            await check_body_routes_reject_deep_json(http, build_worker_api(sim.application).openapi())


async def test_relay_routes_reject_deep_json():
    app = create_relay_app(None, None, None, None, None, TOKEN)
    transport, headers = httpx2.ASGITransport(app), {"Authorization": f"Bearer {TOKEN}"}
    async with httpx2.AsyncClient(transport=transport, base_url="http://127.0.0.1", headers=headers) as http:
        await check_body_routes_reject_deep_json(http, app.openapi())


@pytest.mark.parametrize(
    ("value", "expected_status"),
    [
        pytest.param(make_nested_json(MAX_JSON_DEPTH - 1), 200, id="at the limit"),
        pytest.param(make_nested_json(MAX_JSON_DEPTH), 400, id="over the limit"),
        pytest.param(f'"{make_nested_json(1000)}"', 200, id="brackets in a string"),
        pytest.param(f"[{'[],' * 1000}[]]", 200, id="wide but shallow"),
    ],
)
async def test_heartbeat_is_rejected_only_beyond_the_depth_limit(value, expected_status):
    async with start_running_fleet(1) as sim:
        launch_id = sim.running[0].launch_id
        body = f'{{"uuid": "{launch_id}", "busy": false, "completed": 0, "engine": {value}}}'
        async with sim.create_worker_client(launch_id) as http:
            assert (await http.post("/heartbeat", content=body)).status_code == expected_status
