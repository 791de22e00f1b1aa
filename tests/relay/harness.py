"""A deployment in relay mode, with Curio's gRPC client and workers that a test controls."""

import hashlib
import os
from contextlib import contextmanager

import grpc
import httpx2

from tests.support.fake_cuzk import (
    COMPLETED,
    FAILED,
    PROVE_METHOD,
    compute_expected_proof,
    decode_message,
    encode_message,
)
from tests.support.groth16 import VERIFYING_KEY
from tests.support.processes import create_deployment, find_free_port, wait_until
from vastfleet.config.parameter_files import get_parameter_file
from vastfleet.config.settings.workload import WorkloadSettings

RELAY_MODE = {"mode": "relay", "image": "example/cuzk:1.28.4", "benchmark": "", "run": ""}
SNAP_KEY_NAME = get_parameter_file("snap.vk", WorkloadSettings()).name
SNAP_KEY_DIGEST = hashlib.blake2b(VERIFYING_KEY).hexdigest()[:32]


def make_prove_response(request, status=COMPLETED, **changes):
    job_id = changes.get("job_id") or decode_message(decode_message(request)[1])[1]
    detail = {3: changes.get("proof", compute_expected_proof(request))} if status != FAILED else {4: "GPU prove failed"}
    return encode_message({1: encode_message({1: job_id, 2: status, **detail})})


def install_snap_key(deployment):
    """Put the synthetic key in Curio's parameter directory, and return its path. Any download goes to loopback."""
    workload = deployment.sections["workload"]
    files = {"snap.vk": {"cid": "QmSnapKey", "digest": SNAP_KEY_DIGEST}} | workload.get("params_files", {})
    mirror = workload.get("params_mirror") or f"http://127.0.0.1:{find_free_port()}/ipfs/"
    deployment.update_settings(workload={"params_files": files, "params_mirror": mirror})
    (parameter_directory := deployment.directory / "parameters").mkdir(exist_ok=True)
    deployment.env["FIL_PROOFS_PARAMETER_CACHE"] = str(parameter_directory)
    (key_path := parameter_directory / SNAP_KEY_NAME).write_bytes(VERIFYING_KEY)
    return key_path


@contextmanager
def create_relay_deployment(directory, relay=(), workload=(), **sections):
    """`deployment.prove` makes Curio's Prove call."""
    addresses = {"listen": f"127.0.0.1:{find_free_port()}", "control": f"127.0.0.1:{find_free_port()}"}
    options = [("grpc.max_reconnect_backoff_ms", 200), ("grpc.enable_http_proxy", 0)]
    with (
        create_deployment(
            directory, relay=addresses | dict(relay), workload=RELAY_MODE | dict(workload), **sections
        ) as deployment,
        grpc.insecure_channel(addresses["listen"], options) as channel,
    ):
        deployment.prove = channel.unary_unary(PROVE_METHOD)
        deployment.control = f"http://{addresses['control']}"
        deployment.spool = directory / "prover.spool"
        deployment.snap_key_path = install_snap_key(deployment)
        yield deployment


def start_relay(deployment):
    process = deployment.start_command("relay")
    wait_until(lambda: process.poll() is not None or httpx2.get(deployment.control, trust_env=False))
    assert process.poll() is None, (deployment.directory / "relay.log").read_text()
    return process


def count_spooled(deployment):
    return len([name for name in os.listdir(deployment.spool) if name.endswith(".prove")])  # noqa: PTH208


class ManualWorker:
    """A client of the worker protocol, with the token of one launched instance."""

    def __init__(self, deployment, provider_instance_id):
        env = deployment.emulator.containers[provider_instance_id].environment
        headers = {"Authorization": f"Bearer {env['VASTFLEET_WORKER_TOKEN']}"}
        self.provider_instance_id = provider_instance_id
        self.http = httpx2.Client(base_url=env["VASTFLEET_URL"], headers=headers, timeout=60, trust_env=False)
        self.launch_id = self.http.post("/register", json={}).json()["uuid"]

    def start(self):
        for path in ("/param-done", "/bench-done", "/running"):
            self.post_json(path, rate=40).raise_for_status()
        return self

    def post_json(self, path, **body):
        return self.http.post(path, json={"uuid": self.launch_id, **body})

    def acquire_lease(self):
        response = self.post_json("/work/lease")
        assert response.status_code == 200, response
        return response.headers["x-lease"], response.content

    def submit_result(self, lease, response):
        return self.http.post(f"/work/{lease}/result", content=response).status_code

    def prove_next(self):
        lease, request = self.acquire_lease()
        assert self.submit_result(lease, make_prove_response(request)) == 200
        return request


def wait_for_workers(deployment, count):
    wait_until(lambda: len(deployment.get_instances("loading")) >= count)
    return [ManualWorker(deployment, instance["vast_id"]) for instance in deployment.get_instances("loading")[:count]]
