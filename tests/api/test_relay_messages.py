"""The JSON between the manager and the relay, which may run different versions."""

import json
import math
from types import SimpleNamespace

import pytest

from vastfleet.domain.alerts import AlertCondition
from vastfleet.domain.demand import Batch, DemandReading
from vastfleet.domain.proof import Proof
from vastfleet.relay.client import RelayClient
from vastfleet.relay.messages import ReadingMessage, SyncRequest, SyncResponse, SyncResponseMessage, WorkerInfo
from vastfleet.relay.server.routes import create_relay_app
from vastfleet.web.listener import bind_socket, serve_app

READING_JSON = """{"queued": 1, "running": 2, "oldest_wait_s": 3, "completed_total": 4, "backlog": [[5, 6, Infinity]],
    "porep_backlog": [[1, 2, 3]], "snap_backlog": [[4, 5, 6]],
    "coming": [[7, 8, 9]], "keep_warm": true, "bottleneck": "spool", "stranded": 10, "stuck": 11,
    "concerns": [{"key": "spool_full", "severity": "warning", "message": "full"}]}"""
READING = DemandReading(
    queued=1,
    running=2,
    oldest_wait_s=3,
    completed_total=4,
    backlog=(Batch(5, 6, math.inf),),
    porep_backlog=(Batch(1, 2, 3),),
    snap_backlog=(Batch(4, 5, 6),),
    upcoming=(Batch(7, 8, 9),),
    keep_warm=True,
    bottleneck="spool",
    stranded=10,
    stuck=11,
    alert_conditions=(AlertCondition("spool_full", "warning", "full"),),
)
SYNC_RESPONSE_JSON = """{"run": "run-1", "requests": ["request-2"], "through": 6, "broken": {"launch-2": "no GPU"},
    "suspect_workers": {}, "supplies": {},
    "proofs": [{"id": "lease-1", "at": 1, "uuid": "launch-1", "machine_id": 2, "request_id": "request-1",
    "kind": "snap", "market": true, "miner": 3, "sector": 4, "seconds": 5, "outcome": "failed", "reason": "OOM"}]}"""
PROOF = Proof(
    id="lease-1",
    at=1,
    launch_id="launch-1",
    machine_id=2,
    request_id="request-1",
    kind="snap",
    market=True,
    miner=3,
    sector=4,
    seconds=5,
    outcome="failed",
    reason="OOM",
)
SYNC_RESPONSE = SyncResponse(
    run_id="run-1", request_ids=["request-2"], proofs=[PROOF], last_sequence=6, failing_workers={"launch-2": "no GPU"}
)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (ReadingMessage.from_reading(READING), READING_JSON),
        (SyncResponseMessage.from_response(SYNC_RESPONSE), SYNC_RESPONSE_JSON),
    ],
    ids=["reading", "sync"],
)
def test_responses_use_the_released_json_keys(message, expected):
    assert json.loads(message.model_dump_json()) == json.loads(expected)


async def test_messages_round_trip_over_http_with_infinite_values():
    worker = WorkerInfo(
        launch_id="launch-1", machine_id=2, rate=3, cost_per_proof=math.inf, is_trusted=True, is_accepting=False
    )
    request = SyncRequest(
        workers=[worker], max_wait=4, heartbeat_timeout_s=5, deadlines={"a": math.inf}, stored_cursor=("run-1", 6)
    )
    received = []
    app = create_relay_app(
        SimpleNamespace(sync_state=lambda body, _: received.append(body) or SYNC_RESPONSE),
        SimpleNamespace(is_full=False),
        SimpleNamespace(build_reading=lambda *_: READING, take_sample=lambda *_, **__: None),
        list,
        SimpleNamespace(now=lambda: 0),
        "token",
    )
    listener = bind_socket("the test", "127.0.0.1:0")
    async with serve_app(app, listener):
        client = RelayClient(f"http://127.0.0.1:{listener.getsockname()[1]}", "token")
        try:
            assert await client.read_demand() == READING
            assert await client.sync_state(request) == SYNC_RESPONSE
        finally:
            await client.aclose()
    assert received == [request]
