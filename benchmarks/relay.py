"""What the relay costs: added time, uplink, throughput and memory, with 51 MB PoRep requests on loopback.

    python -m benchmarks.relay [BURST_COUNT]

`relay` and `serve` are real processes. This process acts as Curio, and as workers that decode each request and answer
at once. It needs Linux, 2 GB of disk and 2 GB of memory.
"""

import os
import sqlite3
import statistics
import sys
import tempfile
import time
import zlib
from compression import zstd
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count
from pathlib import Path
from random import Random

import grpc

from tests.relay.harness import count_spooled, create_relay_deployment, start_relay, wait_for_workers
from tests.support.fake_cuzk import (
    COMPLETED,
    POREP,
    PROVE_METHOD,
    SNAP,
    compute_expected_proof,
    encode_message,
    make_prove_request,
    parse_prove_result,
)
from tests.support.processes import kill_process_group, wait_until
from tests.support.proof_inputs import make_porep_input
from vastfleet.worker.decoding import CONTENT_ENCODING, decode_request

SEQUENTIAL_COUNT = 10
DEFAULT_BURST_COUNT = 200
SNAP_INTERVAL = 4  # one call in this many is a Snap
SNAP_INPUT_BYTES = 8_000_000  # an estimate; random bytes stand in for its binary Merkle paths
MAX_UNSPOOLED_COUNT = 8  # the client holds each of these in memory
WORKER_COUNT = 2
KIND_NAMES = {POREP: "PoRep", SNAP: "Snap"}


class ProofLoad:
    """Calls of one kind differ only in their ids, so one input and one valid proof serve them all."""

    def __init__(self, channel):
        inputs = {POREP: make_porep_input(), SNAP: Random(0).randbytes(SNAP_INPUT_BYTES)}
        self.requests = {kind: make_prove_request("", vanilla, kind) for kind, vanilla in inputs.items()}
        self.uplink_bytes = {}
        self._proofs = {kind: compute_expected_proof(request) for kind, request in self.requests.items()}
        self._prove = channel.stream_unary(PROVE_METHOD)  # unlike a unary call, it frees a request once it is sent
        self._call_numbers = count()

    def open_call(self, kind):
        request_id = f"{KIND_NAMES[kind].lower()}-1000-{next(self._call_numbers)}"
        suffix = encode_message({1: encode_message({1: request_id})})  # protobuf merges a repeated message
        return self._prove.future(self.requests[kind] + each for each in [suffix])

    def complete_proof(self, worker):
        response = worker.post_json("/work/lease")
        request = decode_request(response.content, zstd, sys.maxsize)
        assert zlib.crc32(request) == int(response.headers["x-crc32"])
        kind = SNAP if len(request) < len(self.requests[POREP]) else POREP
        self.uplink_bytes[kind] = len(response.content)
        result = encode_message({1: encode_message({2: COMPLETED, 3: self._proofs[kind]})})
        assert worker.submit_result(response.headers["x-lease"], result) == 200


def read_peak_mb(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def read_cpu_s(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def start_workers(deployment):
    """Return the manager's process, and workers with no assigned kind, so that the planner cannot delay a proof."""
    manager = deployment.start_manager()
    workers = [worker.start() for worker in wait_for_workers(deployment, WORKER_COUNT)]
    kill_process_group(manager)
    with closing(sqlite3.connect(deployment.directory / "vastfleet.db")) as connection, connection:
        connection.execute("UPDATE instances SET body = json_remove(body, '$.proof_kind')")
    for worker in workers:
        worker.http.headers["Accept-Encoding"] = CONTENT_ENCODING
    return deployment.start_manager(), workers


def time_one_proof(load, worker, kind):
    started_at = time.monotonic()
    call = load.open_call(kind)
    load.complete_proof(worker)
    assert parse_prove_result(call.result()).status == COMPLETED
    return time.monotonic() - started_at


def time_burst(deployment, load, workers, call_count):
    """Lease nothing until every call is spooled. Return the seconds until then, and until the last result."""
    started_at, calls = time.monotonic(), []
    for index in range(call_count):
        wait_until(lambda: len(calls) - count_spooled(deployment) < MAX_UNSPOOLED_COUNT)
        calls.append(load.open_call(POREP if index % SNAP_INTERVAL else SNAP))
    wait_until(lambda: count_spooled(deployment) == call_count)
    spooled_s = time.monotonic() - started_at
    with ThreadPoolExecutor(WORKER_COUNT) as pool:
        list(pool.map(load.complete_proof, (workers[index % WORKER_COUNT] for index in range(call_count))))
    assert all(parse_prove_result(call.result()).status == COMPLETED for call in calls)
    return spooled_s, time.monotonic() - started_at


def main():
    burst_count = int(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_BURST_COUNT
    sections = {"demand": {"target_proofs_hr": 100}, "timeouts": {"heartbeat": "1h"}}
    sections["relay"] = {"confirmation_delay": "0.001s"}  # these workers answer at once
    with (
        tempfile.TemporaryDirectory() as directory,
        create_relay_deployment(Path(directory), **sections) as deployment,
        grpc.insecure_channel(deployment.sections["relay"]["listen"], [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        load, relay = ProofLoad(channel), start_relay(deployment)
        manager, workers = start_workers(deployment)
        for kind, name in KIND_NAMES.items():
            durations = [time_one_proof(load, workers[0], kind) for _ in range(SEQUENTIAL_COUNT)]
            print(f"{name}, one at a time: median {statistics.median(durations):.2f} s, worst {max(durations):.2f} s")
            print(f"{name} uplink: {load.uplink_bytes[kind] / 1e6:.1f} of {len(load.requests[kind]) / 1e6:.1f} MB")
        pids = {"relay": relay.pid, "serve": manager.pid, "client and workers": os.getpid()}
        initial_cpu_s = {name: read_cpu_s(pid) for name, pid in pids.items()}
        spooled_s, total_s = time_burst(deployment, load, workers, burst_count)
        print(f"{burst_count} at once, 1 in {SNAP_INTERVAL} a Snap: spooled in {spooled_s:.0f} s")
        print(f"All answered in {total_s:.0f} s: {burst_count / total_s * 3600:.0f} proofs/h")
        for name, pid in pids.items():
            cpu_per_proof = (read_cpu_s(pid) - initial_cpu_s[name]) / burst_count
            print(f"{name}: peak {read_peak_mb(pid):.0f} MB, {cpu_per_proof:.2f} CPU s a proof")
        print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
