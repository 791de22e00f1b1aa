"""`vastfleet relay` as a real process."""

import shlex
import signal
import stat
import tomllib
from random import Random

import grpc
import httpx2
import pytest
from typer.testing import CliRunner

from tests.relay.harness import (
    count_spooled,
    create_relay_deployment,
    make_prove_response,
    start_relay,
    wait_for_workers,
)
from tests.support.fake_cuzk import SNAP, WINDOW_POST, WINNING_POST, compute_expected_proof, make_prove_request
from tests.support.groth16 import VERIFYING_KEY
from tests.support.processes import wait_until
from tests.support.simulation import TOKEN
from tests.worker.fakes import is_alive
from vastfleet.cli.main import app
from vastfleet.common.errors import ConflictError
from vastfleet.relay.server.spool import open_spool

# Behind a wrapper, so that the process to be killed is not the relay's own child.
CURIO = shlex.join(["sh", "-c", "rm must-crash && exit 3; sleep 600 & echo $! > part; mv part pid; wait"])


def get_reading(deployment):
    return httpx2.get(
        f"{deployment.control}/reading", headers={"Authorization": f"Bearer {TOKEN}"}, trust_env=False
    ).json()


def get_curio_pid(deployment):
    wait_until((deployment.directory / "pid").exists)
    return int((deployment.directory / "pid").read_text())


def test_relay_rejects_invalid_calls_limits_spool_and_kills_curio_on_exit(tmp_path):
    (tmp_path / "must-crash").touch()
    with create_relay_deployment(tmp_path, relay={"spool_gb": 0.0025, "command": CURIO}) as deployment:
        deployment.spool.mkdir(mode=0o755)
        (deployment.spool / "leftover.prove").touch()
        relay = start_relay(deployment)
        assert (stat.S_IMODE(deployment.spool.stat().st_mode), count_spooled(deployment)) == (0o700, 0)
        assert httpx2.get(f"{deployment.control}/reading", trust_env=False).status_code == 401

        for request, message in (
            (make_prove_request("wdpost-1", kind=WINDOW_POST), "rejects WindowPoSt"),
            (make_prove_request("winpost-1", kind=WINNING_POST), "rejects WinningPoSt"),
            (make_prove_request("porep-1-1", registered_proof=9), "(?s)INVALID_ARGUMENT.*for 64 GiB sectors"),
            (b"\xff" * 20, "not a valid cuzk protobuf message"),
            (make_prove_request("porep-1-1", Random(0).randbytes(3_000_000)), "larger than relay.spool_gb"),
        ):
            with pytest.raises(grpc.RpcError, match=message):
                deployment.prove(request, timeout=30)

        vanilla = Random(0).randbytes(1_000_000)
        calls = [deployment.prove.future(make_prove_request(f"porep-1-{n}", vanilla)) for n in range(6)]
        wait_until(lambda: get_reading(deployment)["queued"] == 2 == count_spooled(deployment))
        with pytest.raises(ConflictError, match="another relay is already using"), open_spool(deployment.spool, 1):
            pass
        assert count_spooled(deployment) == 2
        for call in calls:
            call.cancel()
        wait_until(lambda: get_reading(deployment)["queued"] == 0 == count_spooled(deployment))

        with pytest.raises(grpc.RpcError, match="DEADLINE_EXCEEDED"):
            deployment.prove(make_prove_request("porep-1-1"), timeout=0.3)
        wait_until(lambda: get_reading(deployment)["bottleneck"])
        assert "Traceback" not in (tmp_path / "relay.log").read_text()

        pid = get_curio_pid(deployment)
        assert is_alive(pid)
        assert "exited with status 3" in str(get_reading(deployment)["concerns"])
        relay.send_signal(signal.SIGKILL)
        wait_until(lambda: not is_alive(pid))


def test_curio_layer_is_sized_from_settings(tmp_path):
    sections = {"limits": {"max_instances": 500}, "demand": {"max_wait": "1h"}, "relay": {"spool_gb": 30}}
    with create_relay_deployment(tmp_path, **sections) as deployment:
        result = CliRunner().invoke(app, ["curio-layer", "--config", str(deployment.config_path)])
    layer = tomllib.loads(result.stdout)
    assert layer["Cuzk"] == {
        "Address": deployment.sections["relay"]["listen"],
        "MaxPending": 4000,
        "ProveTimeout": "210m",
    }
    assert layer["Subsystems"]["EnableWindowPost"] is False
    assert "raise relay.spool_gb" in result.stderr


def test_work_routes_deliver_proof_and_relay_stops_cleanly(tmp_path):
    sections = {"demand": {"target_proofs_hr": 70}, "timeouts": {"heartbeat": "10m"}}
    with create_relay_deployment(tmp_path, relay={"command": CURIO}, **sections) as deployment:
        deployment.start_manager()
        first, second = wait_for_workers(deployment, 2)
        assert first.post_json("/work/lease").status_code == 204
        first.start(), second.start()
        assert first.post_json("/work/lease").status_code == 503
        wait_until(lambda: "relay_down" in deployment.http.get("/api/alerts").text)
        relay = start_relay(deployment)

        request = make_prove_request("porep-1000-7", sector=7)
        call = deployment.prove.future(request)
        assert first.post_json("/work/lease", proof_kind="snap").status_code == 204
        lease, received = first.acquire_lease()
        assert received == request
        assert second.submit_result(lease, make_prove_response(request, proof=b"forged")) == 410
        assert second.post_json(f"/work/{lease}/result").json()["code"] == "lease_lost"
        assert second.post_json("/work/renew", leases=[lease]).json() == {"cancelled": [lease]}
        assert second.post_json("/work/renew", leases=[], uuid=first.launch_id).status_code == 403
        second.post_json(f"/work/{lease}/fail", reason="not mine")
        assert first.submit_result(lease, make_prove_response(request, proof=bytes(70_000))) == 413
        assert [first.submit_result(lease, make_prove_response(request)) for _ in range(2)] == [200, 200]
        assert call.result(30) == make_prove_response(request)

        call = deployment.prove.future(request)
        second.prove_next()
        assert call.result(30) == make_prove_response(request)

        def get_outcomes():
            return [
                (row["uuid"], row["outcome"]) for row in deployment.http.get("/api/proofs?miner=1000&sector=7").json()
            ]

        wait_until(lambda: get_outcomes() == [(second.launch_id, "delivered"), (first.launch_id, "rejected")])
        second.post_json("/heartbeat", busy=False, completed=400)
        wait_until(
            lambda: [row["proofs"] for row in deployment.get_instances() if row["uuid"] == second.launch_id] == [1]
        )

        pid = get_curio_pid(deployment)
        assert is_alive(pid)
        relay.terminate()
        assert (relay.wait(60), is_alive(pid)) == (0, False)


def test_snap_waits_for_key_and_only_a_verified_proof_reaches_curio(tmp_path):
    sections = {"demand": {"target_proofs_hr": 70}, "timeouts": {"heartbeat": "10m"}}
    with create_relay_deployment(tmp_path, **sections) as deployment:
        deployment.snap_key_path.unlink()
        start_relay(deployment)
        request = make_prove_request("ps-snap-1000-7-1", kind=SNAP, sector=7)
        call = deployment.prove.future(request)
        wait_until(lambda: "1 Snap call is waiting" in str(get_reading(deployment)["concerns"]))
        reading = get_reading(deployment)
        assert (reading["queued"], reading["backlog"], reading["stuck"]) == (0, [], 1)
        assert deployment.snap_key_path.name in reading["concerns"][0]["message"]

        deployment.snap_key_path.write_bytes(VERIFYING_KEY)
        wait_until(lambda: get_reading(deployment)["queued"])  # so that the instances are launched for Snap
        deployment.start_manager()
        first, second = (worker.start() for worker in wait_for_workers(deployment, 2))
        lease, _ = first.acquire_lease()
        foreign_proof = compute_expected_proof(make_prove_request("snap-1000-8", kind=SNAP, sector=8))
        assert first.submit_result(lease, make_prove_response(request, proof=foreign_proof)) == 200
        second.prove_next()
        assert call.result(30) == make_prove_response(request)
        assert get_reading(deployment)["concerns"] == []
        rows = wait_until(lambda: deployment.http.get("/api/proofs?outcome=rejected").json())
        assert [row["uuid"] for row in rows] == [first.launch_id]
