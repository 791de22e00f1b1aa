"""The trial's proof in relay mode, with a real worker and a fake cuzk."""

import json
import select
import socket
from contextlib import contextmanager
from random import Random

import httpx2
import pytest

from tests.support.fake_cuzk import FakeCuzk
from tests.support.processes import create_deployment, wait_until
from vastfleet.config.directory import generate_identity
from vastfleet.server.private_relay import ProofFailedError
from vastfleet.server.trial import proof
from vastfleet.server.trial.result import PHASES


@contextmanager
def start_trial(directory, cuzk, **sections):
    """The address of the fleet's own relay is in use, and must receive no connection."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        relay = {"listen": f"127.0.0.1:{listener.getsockname()[1]}", "command": f"touch {directory}/curio-ran"}
        with create_deployment(directory, workload=cuzk.get_workload_settings(), relay=relay, **sections) as deployment:
            trial = deployment.start_command("trial", "--json")
            deployment.start_container(wait_until(lambda: [*deployment.world.instances])[0], **cuzk.get_environment())
            trial.wait(120)
            output = deployment.read_log("trial")
            yield json.JSONDecoder().raw_decode(output[output.index("{\n") :])[0]
            assert not deployment.world.instances
        assert select.select([listener], [], [], 0)[0] == []
    assert not (directory / "curio-ran").exists()


def test_benchmark_input_is_proved_through_a_private_relay(tmp_path):
    cuzk = FakeCuzk(tmp_path / "cuzk")
    (cuzk.directory / "c1.json").write_bytes(Random(0).randbytes(1_200_000))

    with start_trial(tmp_path, cuzk, server={"public_url": ""}) as result:
        assert (result["phases_passed"], result["proofs"]) == (list(PHASES), 1), result
        assert [event["input_bytes"] for event in cuzk.read_events("proving")] == [1_200_000]


def test_proof_of_wrong_length_fails_run_phase(tmp_path):
    with start_trial(tmp_path, FakeCuzk(tmp_path / "cuzk", fault="short")) as result:
        assert (result["failed_phase"], result["proofs"]) == ("run", 0)
        assert "1920" in result["why"]


async def test_upload_requires_worker_token_and_is_bounded(monkeypatch):
    monkeypatch.setattr(proof, "MAX_INPUT_BYTES", 10)
    identity, trial_proof = generate_identity(), proof.TrialProof(None, timeout_s=30)
    transport = httpx2.ASGITransport(trial_proof.add_upload_route(None, identity))

    worker_token = identity.create_token("0a0a")

    async def upload_chunk(offset, content, token=worker_token):
        async with httpx2.AsyncClient(transport=transport, headers={"Authorization": f"Bearer {token}"}) as client:
            return (await client.put(f"http://manager/benchmark-input?offset={offset}", content=content)).status_code

    assert await upload_chunk(0, b"", token="0a0a.forged") == 401
    assert [await upload_chunk(offset, b"123456") for offset in (0, 0, 7, -1, 6)] == [204, 204, 409, 409, 413]
    with pytest.raises(ProofFailedError, match="exceeds cuzk's limit"):
        await trial_proof.compute_proof()
