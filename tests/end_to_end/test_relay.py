"""Curio's calls through `relay` and `serve` to real workers and a fake cuzk, starting with no instances."""

import io
import json
import socket
import threading
import zipfile
from contextlib import contextmanager, suppress
from random import Random

from tests.relay.harness import count_spooled, create_relay_deployment, start_relay
from tests.support.fake_cuzk import (
    COMPLETED,
    FakeCuzk,
    compute_expected_proof,
    make_prove_request,
    parse_prove_result,
)
from tests.support.processes import find_free_port, kill_process_group, wait_until
from tests.support.simulation import TOKEN
from vastfleet.config.settings.section import split_address

CURIO_SECRETS = {"CURIO_DB_PASSWORD": "database-password-1", "FULLNODE_API_INFO": "chain-token-2"}


@contextmanager
def run_recording_proxy(address):
    """Proxy TCP to `address`. Yield the proxy's URL, and the response bytes of each connection."""
    responses = []

    def copy_stream(source, sink, recorded):
        with suppress(OSError):
            while data := source.recv(1 << 20):
                recorded += data
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def forward_connection(client):
        with client, suppress(OSError), socket.create_connection(split_address(address)) as server:
            responses.append(response := bytearray())
            threading.Thread(target=copy_stream, args=(client, server, bytearray()), daemon=True).start()
            copy_stream(server, client, response)

    def accept_connections(listener):
        with suppress(OSError):
            while True:
                threading.Thread(target=forward_connection, args=(listener.accept()[0],), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept_connections, args=(listener,), daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}", responses
        listener.shutdown(socket.SHUT_RDWR)


def extract_bundle_files(responses):
    """The worker's bundle is compressed, so a search of the raw bytes would miss its contents."""
    for response in responses:
        if b"application/zip" in response[:500]:
            with zipfile.ZipFile(io.BytesIO(response.partition(b"\r\n\r\n")[2])) as bundle:
                yield from map(bundle.read, bundle.namelist())


def test_every_call_gets_its_own_proof_once_and_no_secret_leaves_manager(tmp_path):
    killed_cuzk = FakeCuzk(tmp_path / "killed", delay_s=600)
    surviving_cuzk = FakeCuzk(tmp_path / "surviving", delay_s=600)
    vanilla = Random(1).randbytes(50_000_000)
    requests = [make_prove_request(f"porep-1000-{sector}", vanilla, sector=sector) for sector in range(4)]
    worker_address = f"127.0.0.1:{find_free_port()}"
    sections = {
        "workload": surviving_cuzk.get_workload_settings(),
        "demand": {"source": "relay", "target_proofs_hr": 70},
    }
    with (
        run_recording_proxy(worker_address) as (url, responses),
        create_relay_deployment(
            tmp_path, server={"worker_listen": worker_address, "public_url": url}, **sections
        ) as deployment,
    ):
        deployment.env |= CURIO_SECRETS
        start_relay(deployment)
        serve = deployment.start_manager()
        wait_until(lambda: deployment.http.get("/api/plan").is_success)
        assert not deployment.world.instances

        calls = [deployment.prove.future(request, timeout=8 * 3600) for request in requests]
        wait_until(
            lambda: (
                len(deployment.get_instances("loading")) >= 2
                and deployment.http.get("/api/demand").json()["queued"] == 4
            )
        )
        assert deployment.http.get("/api/demand").json()["workers_dead"]
        killed_id, surviving_id = [instance["vast_id"] for instance in deployment.get_instances("loading")[:2]]
        killed_worker = deployment.start_container(killed_id, **killed_cuzk.get_environment())
        deployment.start_container(surviving_id, **surviving_cuzk.get_environment())
        wait_until(lambda: len(killed_cuzk.read_events("proving")) == 2 == len(surviving_cuzk.read_events("proving")))

        kill_process_group(killed_worker)
        kill_process_group(serve)
        surviving_cuzk.set_options(delay_s=0)  # its first two proofs finish while the manager is down
        wait_until(lambda: len(surviving_cuzk.read_events("proved")) == 2)
        assert not any(call.done() for call in calls)
        deployment.start_manager()

        results = [parse_prove_result(call.result(120)) for call in calls]
        assert [(result.status, result.proof) for result in results] == [
            (COMPLETED, compute_expected_proof(request)) for request in requests
        ]
        proved_ids = [event["id"] for event in surviving_cuzk.read_events("proved")]
        assert sorted(proved_ids) == sorted(result.job_id for result in results)
        wait_until(lambda: len(deployment.http.get("/api/proofs").json()) >= 4)
        (prover_id,) = [
            instance["uuid"] for instance in deployment.get_instances() if instance["vast_id"] == surviving_id
        ]
        records = sorted(
            (row["sector"], row["kind"], row["miner"], row["uuid"]) for row in deployment.http.get("/api/proofs").json()
        )
        assert records == [(sector, "porep", 1000, prover_id) for sector in range(4)]
        assert count_spooled(deployment) == 0

    identity = json.loads((tmp_path / "prover.identity").read_text())
    secrets = [deployment.emulator.key, TOKEN, identity["secret"], *CURIO_SECRETS.values()]
    # The account's key is in the header that vast.ai requires, and must be nowhere else.
    provider_requests = [
        repr((call.request.path, call.request.query, call.request.body)).encode() for call in deployment.emulator.calls
    ]
    bundle_files = list(extract_bundle_files(responses))
    assert bundle_files
    assert sum(map(len, responses)) > 6 * len(vanilla)
    assert sum(response.count(b"content-encoding: vastfleet-zstd") for response in responses) >= 6
    payloads = [*provider_requests, *responses, *bundle_files]
    for secret in secrets:
        assert not any(secret.encode() in payload for payload in payloads), secret
    for instance_id in (killed_id, surviving_id):
        token = deployment.emulator.containers[instance_id].environment["VASTFLEET_WORKER_TOKEN"]
        assert sum(token.encode() in payload for payload in payloads) == 1  # in its own create request
    for log_name in ("relay", "serve"):
        assert "Traceback" not in (tmp_path / f"{log_name}.log").read_text()
