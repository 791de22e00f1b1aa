"""What it costs for the manager to connect to its instances, with real `serve` and `relay` processes on loopback.

    python -m benchmarks.dialer transfer            # a 51 MB input, against `worker_listen` with no proxy and no TLS
    python -m benchmarks.dialer heartbeats [COUNT]  # their latency during transfers, with 200 instances
    python -m benchmarks.dialer resources [COUNT]   # the manager's CPU and memory, with 1,000 idle instances

The instances are threads that run the worker's own listener and HTTP client. It needs Linux.
"""

import multiprocessing
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import grpc

from benchmarks.harness import describe_machine_load, serve_fleet
from benchmarks.relay import ProofLoad, read_peak_mb
from tests.relay.harness import RELAY_MODE, count_spooled, install_snap_key, start_relay
from tests.support.fake_cuzk import COMPLETED, POREP, compute_expected_proof, encode_message, parse_prove_result
from tests.support.processes import find_free_port, wait_until
from vastfleet.control.provisioning.create_request import build_listener_env
from vastfleet.web.connections import raise_descriptor_limit
from vastfleet.worker.http_client import CallFailedError, HttpClient
from vastfleet.worker.leases import LeaseClient
from vastfleet.worker.listener import ManagerListener

TRANSFER_COUNT = 7  # for each route and encoding
TRANSFER_MEASURES = ("download and decoding", "its CPU time in serve and the worker", "Curio's whole call")
DURATION_S = 60
CONNECT_TIMEOUT_S = 180  # the addresses come from the listing, which takes 45 s for 1,000 instances
HEARTBEAT_INTERVAL_S = 30  # the default, like the next
RENEWAL_INTERVAL_S = 10


@contextmanager
def serve_relay_fleet(count):
    raise_descriptor_limit()
    relay = {name: f"127.0.0.1:{find_free_port()}" for name in ("listen", "control")}
    relay["confirmation_delay"] = "0.001s"
    with serve_fleet(count, server={"public_url": ""}, relay=relay, workload=RELAY_MODE) as fleet:
        deployment = fleet.deployment
        deployment.control, deployment.spool = f"http://{relay['control']}", deployment.directory / "prover.spool"
        install_snap_key(deployment)
        start_relay(deployment)
        yield fleet


def describe_worker(fleet, instance):
    """Return the arguments of `connect_worker`, which can be sent to another process."""
    (port,) = fleet.deployment.emulator.containers[instance.provider_instance_id].host_ports.values()
    env = build_listener_env(fleet.identity, instance.launch_id) | {"VASTFLEET_LISTEN": f"127.0.0.1:{port}"}
    return instance.launch_id, fleet.identity.create_token(instance.launch_id), env


def connect_worker(launch_id, token, env):
    (listener := ManagerListener(env)).start_accepting()
    return create_context(launch_id, HttpClient(env["VASTFLEET_URL"], token, listener))


def create_context(launch_id, http):
    logs = SimpleNamespace(log_message=lambda _: None)
    return SimpleNamespace(launch_id=launch_id, manager_http=http, logs=logs)


def time_heartbeat(context):
    started_at = time.monotonic()
    context.manager_http.send_json("POST", "/heartbeat", {"uuid": context.launch_id, "busy": True, "completed": 0})
    return time.monotonic() - started_at


def wait_for_manager(context):
    while True:
        with suppress(CallFailedError):
            return time_heartbeat(context)


@contextmanager
def open_prover(fleet):
    """Yield a function that proves one input, and returns the seconds of each of TRANSFER_MEASURES."""
    with grpc.insecure_channel(
        fleet.deployment.sections["relay"]["listen"], [("grpc.enable_http_proxy", 0)]
    ) as channel:
        load = ProofLoad(channel)
        result = encode_message({1: encode_message({2: COMPLETED, 3: compute_expected_proof(load.requests[POREP])})})

        def time_proof(leases):
            called_at, call = time.monotonic(), load.open_call(POREP)
            wait_until(lambda: count_spooled(fleet.deployment))
            spooled_at, initial_cpu_s = time.monotonic(), fleet.read_cpu_time_s() + time.thread_time()
            lease, _ = wait_until(leases.acquire_lease)
            download_s = time.monotonic() - spooled_at
            cpu_s = fleet.read_cpu_time_s() + time.thread_time() - initial_cpu_s
            assert leases.submit_result(lease, result)
            assert parse_prove_result(call.result()).status == COMPLETED
            call_s = time.monotonic() - called_at
            leases.held_ids.clear()
            wait_until(lambda: not count_spooled(fleet.deployment))
            return download_s, cpu_s, call_s

        yield time_proof


def measure_transfer():
    with serve_relay_fleet(1) as fleet, open_prover(fleet) as time_proof:
        launch_id, token, env = describe_worker(fleet, fleet.running[0])
        direct = create_context(launch_id, HttpClient(fleet.worker_url, token))
        clients = [LeaseClient(context) for context in (connect_worker(launch_id, token, env), direct)]
        time_heartbeat(direct)
        for encoding in ("compressed", "uncompressed"):
            rounds = [[time_proof(client) for client in clients] for _ in range(TRANSFER_COUNT)]
            for index, phase in enumerate(TRANSFER_MEASURES):
                dialed_s, direct_s = (statistics.median(each[route][index] for each in rounds) for route in (0, 1))
                print(
                    f"{encoding}, {phase}: {dialed_s:.3f} s against {direct_s:.3f} s, {dialed_s / direct_s:.2f} times"
                )
            for client in clients:
                client._zstd = None  # as in an image without zstandard


def run_workers(descriptions, has_long_polls, connected_event, results):
    """Send heartbeats and renewals for DURATION_S, spread evenly. Put the heartbeats' latencies in `results`."""

    def send_reports(index):
        latencies, leases = [], LeaseClient(contexts[index])
        for offset_s in range(0, DURATION_S, RENEWAL_INTERVAL_S):
            time.sleep(max(0, started_at + offset_s + RENEWAL_INTERVAL_S * index / len(contexts) - time.monotonic()))
            if (offset_s + index * RENEWAL_INTERVAL_S) % HEARTBEAT_INTERVAL_S == 0:
                latencies.append(time_heartbeat(contexts[index]))
            leases.renew_leases()
        return latencies

    def poll_for_work(index):
        time.sleep(RENEWAL_INTERVAL_S * index / len(contexts))
        while time.monotonic() < started_at + DURATION_S:
            LeaseClient(contexts[index]).acquire_lease()
            time.sleep(0.5)

    raise_descriptor_limit()
    contexts = [connect_worker(*description) for description in descriptions]
    with ThreadPoolExecutor(2 * len(contexts)) as pool:
        list(pool.map(wait_for_manager, contexts))
        connected_event.set()
        started_at = time.monotonic()
        for index in range(len(contexts) if has_long_polls else 0):
            pool.submit(poll_for_work, index)
        results.put([latency for latencies in pool.map(send_reports, range(len(contexts))) for latency in latencies])


@contextmanager
def start_workers(fleet, instances, *, has_long_polls):
    """Yield the queue of results once all are connected. A process of their own keeps them off this one's GIL."""
    processes = multiprocessing.get_context("spawn")
    connected_event, results = processes.Event(), processes.Queue()
    descriptions = [describe_worker(fleet, instance) for instance in instances]
    process = processes.Process(target=run_workers, args=(descriptions, has_long_polls, connected_event, results))
    process.start()
    try:
        assert connected_event.wait(CONNECT_TIMEOUT_S), "the manager did not connect to every instance"
        yield results
    finally:
        process.kill()
        process.join()


def describe_latencies(latencies):
    median_ms, p99_ms = (1000 * statistics.quantiles(latencies, n=100, method="inclusive")[index] for index in (49, 98))
    worst_ms = 1000 * max(latencies)
    return f"{len(latencies)} heartbeats: median {median_ms:.1f} ms, p99 {p99_ms:.0f} ms, worst {worst_ms:.0f} ms"


def measure_heartbeats(count=200):
    with serve_relay_fleet(count) as fleet, open_prover(fleet) as time_proof, ThreadPoolExecutor(1) as pool:
        prover = connect_worker(*describe_worker(fleet, fleet.running[0]))
        with start_workers(fleet, fleet.running[1:], has_long_polls=False) as results:
            ends_at, own_latencies, transfer_count = time.monotonic() + DURATION_S, [], 0
            while time.monotonic() < ends_at:
                transfer = pool.submit(time_proof, LeaseClient(prover))
                while not transfer.done():
                    own_latencies.append(time_heartbeat(prover))
                    time.sleep(0.2)
                transfer_count += bool(transfer.result())
            print(f"{count} instances during {transfer_count} transfers, {describe_latencies(results.get(timeout=60))}")
            print(f"The instance that downloads, {describe_latencies(own_latencies)}")


def measure_resources(count=1000):
    with serve_relay_fleet(count) as fleet:
        pid = fleet.process.pid
        print(f"serve: {read_peak_mb(pid):.0f} MB before any connection")
        with start_workers(fleet, fleet.running, has_long_polls=True) as results:
            time.sleep(RENEWAL_INTERVAL_S + 5)  # until each instance has a long poll and its connections
            started_at, initial_cpu_s = time.monotonic(), fleet.read_cpu_time_s()
            latencies = results.get(timeout=2 * DURATION_S)
            cpu_share = (fleet.read_cpu_time_s() - initial_cpu_s) / (time.monotonic() - started_at)
            descriptor_count = len([*Path(f"/proc/{pid}/fd").iterdir()])
            print(f"serve with {count} instances: {cpu_share:.0%} of a core, peak {read_peak_mb(pid):.0f} MB")
            print(f"{descriptor_count} descriptors, {describe_latencies(latencies)}")


if __name__ == "__main__":
    measure = {"transfer": measure_transfer, "heartbeats": measure_heartbeats, "resources": measure_resources}
    measure[sys.argv[1]](*map(int, sys.argv[2:]))
    print(describe_machine_load())
