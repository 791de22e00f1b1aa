"""Serve a benchmark's fleet from any checkout of the project, so that one client can time two versions.

A checkout builds the fleet with its own harness, in its own `.venv`, and this process only sends requests.
"""

import json
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import httpx2

from benchmarks.harness import read_cpu_time_s
from tests.support.processes import wait_until

THIS_CHECKOUT = Path(__file__).parents[1]

_CURRENT_SCRIPT = """
from benchmarks.harness import serve_fleet
get_client = lambda fleet: fleet.deployment.http
describe = lambda fleet, each: (
    each.launch_id, each.provider_instance_id, each.offer.machine_id, each.expected_rate, fleet.get_worker_headers(each)
)
"""
_RELEASE_0_1_SCRIPT = """
from benchmarks.fleet import served_fleet as serve_fleet
get_client = lambda fleet: fleet.site.http
describe = lambda fleet, each: (
    each.uuid, each.vast_id, each.offer.machine_id, each.expected_rate, fleet.worker_headers(each)
)
"""
_SERVE_SCRIPT = """
import json, sys
with serve_fleet(*map(int, sys.argv[1:])) as fleet:
    http = get_client(fleet)
    instances = [describe(fleet, each) for each in (*fleet.running, *fleet.loading)]
    addresses = str(http.base_url), http.headers["authorization"], fleet.worker_url
    print(json.dumps([fleet.process.pid, *addresses, instances]), flush=True)
    sys.stdin.read()
"""


class Worker(NamedTuple):
    launch_id: str
    provider_instance_id: int
    machine_id: int
    expected_rate: float
    headers: dict[str, str]


@dataclass(frozen=True)
class CheckoutFleet:
    pid: int
    http: httpx2.Client  # as the operator
    worker_url: str
    running: list[Worker]
    loading: list[Worker]  # each can be taken from /register to /running

    def read_cpu_time_s(self):
        return read_cpu_time_s(self.pid)


@contextmanager
def serve_checkout(checkout: Path, running: int, loading: int) -> Iterator[CheckoutFleet]:
    """Yield the fleet once `serve` has its first listing, which takes a second for every 25 instances."""
    imports = _CURRENT_SCRIPT if (checkout / "benchmarks/harness.py").exists() else _RELEASE_0_1_SCRIPT
    command = [checkout.absolute() / ".venv/bin/python", "-Bc", imports + _SERVE_SCRIPT, str(running), str(loading)]
    with subprocess.Popen(command, cwd=checkout, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            pid, url, authorization, worker_url, rows = json.loads(process.stdout.readline())
            workers = [Worker(*row) for row in rows]
            with httpx2.Client(base_url=url, headers={"authorization": authorization}, trust_env=False) as http:
                http.timeout = 60
                wait_until(lambda: _is_listed(http), timeout_s=60 + len(workers) / 10)
                yield CheckoutFleet(pid, http, worker_url, workers[:running], workers[running:])
        finally:
            process.stdin.close()
            process.wait()


def _is_listed(http):
    time.sleep(1)
    return http.get("/api/summary").json()["listing_fresh"]
