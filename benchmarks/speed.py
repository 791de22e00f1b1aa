"""Time every route, command and page of a real `serve`, and its throughput, decisions and memory.

    python -m benchmarks.speed [--instances 20 1000] [--only routes commands pages load]

It prints the tables in docs/performance.md. The load comes from this process, on the same machine.
"""

import argparse
import asyncio
import itertools
import json
import re
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import median, quantiles

from benchmarks import dashboard
from benchmarks.harness import describe_machine_load, serve_fleet
from tests.support.processes import wait_until
from tests.support.simulation import RATE, TOKEN

REPEAT_COUNT = 5
THROUGHPUT_DURATION_S = 3
NORMAL_DURATION_S = 45
HEARTBEAT_INTERVAL_S, LOG_INTERVAL_S = 30, 5  # as the worker does
LOG = b"2027-01-01T00:00:00Z INFO cuzk: partition 3 of 10 proved in 5.8 s\n" * 10
OPERATOR = {"Authorization": f"Bearer {TOKEN}"}
QUERIES = {"/api/quote": "?proofs=5000&by=3d", "/api/campaign/preview": "?proofs=5000&by=3d&budget=500"}
COMMANDS = (
    *("--help", "status", "status --json", "offers", "plan", "costs", "machines", "events", "alerts", "actions"),
    *("triggers list", "approvals", "memories", "hosts list", "tokens list", "quote --proofs 5000 --by 3d"),
    *("show ID", "logs ID", "note 1 Stable.", "set", "pause", "resume", "backup"),
)


def measure_ms(action):
    started_at = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - started_at)


def time_routes(fleet):
    http, instances = fleet.deployment.http, reversed(fleet.running)
    for path, methods in http.get("/openapi.json").json()["paths"].items():
        url = path.replace("{uuid}", fleet.running[0].launch_id) + QUERIES.get(path, "")
        # Left out: those that wait for vast.ai, or need a model or a campaign.
        if "get" in methods and "container-logs" not in url and http.get(url).status_code not in (404, 409):
            yield (
                f"GET {path}, ms",
                median(measure_ms(lambda url=url: http.get(url).raise_for_status()) for _ in range(REPEAT_COUNT)),
            )

    def time_request(path, body=None, method="POST", **options):
        return measure_ms(lambda: http.request(method, path, json=body, **options).raise_for_status())

    steps = ("/register", "/param-done", "/bench-done", "/running", "/heartbeat", "/api/log-push")
    for step in steps:
        body = {"rate": RATE, "busy": True, "completed": 0}
        times = [
            time_request(
                fleet.worker_url + step, body | {"uuid": instance.launch_id}, headers=fleet.get_worker_headers(instance)
            )
            for instance in fleet.loading
        ]
        yield f"POST {step}, ms", median(times)
    rented_machine_ids = {instance["machine_id"] for instance in http.get("/api/dashboard").json()["instances"]}
    offers = http.get("/api/offers").json()["offers"]
    free_offer_ids = (offer["offer_id"] for offer in reversed(offers) if offer["machine_id"] not in rented_machine_ids)
    changes = {
        "POST /api/machine-notes/{id}": lambda: time_request("/api/machine-notes/1", {"note": "A fan is loud."}),
        "POST /api/directives": lambda: time_request("/api/directives", {"kind": "floor", "proofs_hr": 1}),
        "PATCH /api/settings": lambda: time_request("/api/settings", {"max_wait": "5h"}, "PATCH"),
        "POST /api/deploy": lambda: time_request("/api/deploy", {"offer_id": next(free_offer_ids)}),
        "POST /api/pause": lambda: time_request("/api/pause"),
        "POST /api/drain": lambda: time_request("/api/drain", {"vast_id": next(instances).provider_instance_id}),
        "POST /api/kill": lambda: time_request("/api/kill", {"vast_id": next(instances).provider_instance_id}),
        "POST /api/resume": lambda: time_request("/api/resume"),
    }
    for name, change in changes.items():
        yield f"{name}, ms", median(change() for _ in range(3))


def time_commands(fleet):
    instance = fleet.running[-1].provider_instance_id
    for line in COMMANDS:
        arguments = line.replace("ID", str(instance)).split()
        times = [
            measure_ms(lambda each=arguments: fleet.deployment.run_cli(*each).check_returncode()) for _ in range(3)
        ]
        yield f"vastfleet {line}, ms", median(times)


def time_pages(fleet):
    instance = fleet.running[0]
    pages = dashboard.get_pages(instance.provider_instance_id, instance.offer.machine_id) | {
        "/campaign": ".page :is(.card, .empty)"
    }

    async def visit_pages():
        async with dashboard.open_browser_context(fleet.deployment.http) as context, await context.new_page() as page:
            return [
                (
                    f"Page {name}, ms",
                    1000
                    * median([(await dashboard.time_load(fleet, page, path, ready_selector))[0] for _ in range(3)]),
                )
                for path, ready_selector in pages.items()
                for name in [re.sub(r"\d+", "ID", path)]
            ]

    return asyncio.run(visit_pages())


def measure_load(fleet):
    before = read_resident_mb(fleet)
    latencies = asyncio.run(send_normal_traffic(fleet))
    yield "Worker routes under normal traffic, median ms", median(latencies)
    yield "Worker routes under normal traffic, p99 ms", quantiles(latencies, n=100, method="inclusive")[-1]
    overview = encode_request("GET", "/api/dashboard", OPERATOR)
    yield (
        "/api/dashboard, requests a second",
        asyncio.run(measure_throughput(str(fleet.deployment.http.base_url), [overview])),
    )
    if len(fleet.running) >= 1000:  # fewer instances would meet their rate limit
        for name, build in (("Heartbeats", build_heartbeat), ("Log pushes", build_log_push)):
            requests = [build(fleet, instance) for instance in fleet.running]
            yield f"{name}, requests a second", asyncio.run(measure_throughput(fleet.worker_url, requests))
    yield from time_decisions(fleet)
    yield "Memory before the load, MB", before
    yield "Memory after it, MB", read_resident_mb(fleet)


def time_decisions(fleet):
    """Measure from the request that reports a change until the event log holds the resulting launch."""
    http = fleet.deployment.http

    def time_launch(send):
        time.sleep(1)
        cursor, started_at = http.get("/api/events?limit=1").json()[-1]["id"], time.time()
        send().raise_for_status()
        time.sleep(0.5)
        launches = wait_until(
            lambda: [
                e["at"] for e in http.get(f"/api/events?after={cursor}").json() if e["data"].get("to") == "loading"
            ]
        )
        return 1000 * (launches[0] - started_at)

    def raise_target():
        projected = http.get("/api/summary").json()["projected_proofs_hr"]
        return http.patch("/api/settings", json={"target_proofs_hr": projected + RATE / 2})

    def fail_instance():
        instance = next(instances_to_fail)
        body = {"uuid": instance.launch_id, "reason": "its GPU fell off the bus"}
        return http.post(f"{fleet.worker_url}/failed", json=body, headers=fleet.get_worker_headers(instance))

    instances_to_fail = iter(fleet.running)
    yield "A new target to a launch, worst of 3, ms", max(time_launch(raise_target) for _ in range(3))
    yield "A failed instance to a launch, worst of 3, ms", max(time_launch(fail_instance) for _ in range(3))


def read_resident_mb(fleet):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{fleet.process.pid}/status").read_text())[1]) / 1024


def encode_request(method, path, headers, body=b""):
    """Encode by hand, since an HTTP library would use more CPU than the server does."""
    head = "".join(f"{name}: {value}\r\n" for name, value in {**headers, "Content-Length": len(body)}.items())
    return f"{method} {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n{head}\r\n".encode() + body


def build_heartbeat(fleet, instance):
    body = json.dumps({"uuid": instance.launch_id, "busy": True, "completed": 0}).encode()
    return encode_request("POST", "/heartbeat", fleet.get_worker_headers(instance), body)


def build_log_push(fleet, instance):
    return encode_request("POST", "/api/log-push", fleet.get_worker_headers(instance), LOG)


async def open_connection(url):
    return await asyncio.open_connection("127.0.0.1", int(url.rstrip("/").rpartition(":")[2]), limit=2**26)


async def send_request(connection, message):
    reader, writer = connection
    writer.write(message)
    head = await reader.readuntil(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 20"), head
    if length := re.search(rb"content-length: (\d+)", head):
        await reader.readexactly(int(length[1]))


async def measure_throughput(url, messages):
    started_at, request_numbers = time.perf_counter(), itertools.count()

    async def run_client():
        connection, done = await open_connection(url), 0
        while time.perf_counter() < started_at + THROUGHPUT_DURATION_S:
            await send_request(connection, messages[next(request_numbers) % len(messages)])
            done += 1
        connection[1].close()
        return done

    return sum(await asyncio.gather(*(run_client() for _ in range(8)))) / (time.perf_counter() - started_at)


async def send_normal_traffic(fleet):
    """Each latency counts from when its request was due, so a stall shows in every request that it delays."""
    started_at, count, idle, latencies = time.perf_counter() + 1, len(fleet.running), [], []
    schedule = sorted(
        (started_at + at + interval_s * index / count, message)
        for interval_s, build in ((HEARTBEAT_INTERVAL_S, build_heartbeat), (LOG_INTERVAL_S, build_log_push))
        for index, message in enumerate(build(fleet, instance) for instance in fleet.running)
        for at in range(0, NORMAL_DURATION_S, interval_s)
        if at + interval_s * index / count < NORMAL_DURATION_S
    )
    slots = asyncio.Semaphore(200)

    async def send_scheduled(due, message):
        async with slots:
            connection = idle.pop() if idle else await open_connection(fleet.worker_url)
            await send_request(connection, message)
            latencies.append(1000 * (time.perf_counter() - due))
            idle.append(connection)

    async with asyncio.TaskGroup() as group:
        for due, message in schedule:
            await asyncio.sleep(due - time.perf_counter())
            group.create_task(send_scheduled(due, message))
    for _, writer in idle:
        writer.close()
    return latencies


def main():
    parts = {"pages": time_pages, "load": measure_load, "commands": time_commands, "routes": time_routes}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--instances", type=int, nargs="+", default=[20, 1000])
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    print(describe_machine_load())
    table = defaultdict(dict)
    for count in args.instances:
        with serve_fleet(
            count, loading=REPEAT_COUNT, limits={"max_instances": count + 50, "max_spend_per_hour": count + 100}
        ) as fleet:
            while not fleet.deployment.http.get("/api/summary").json()["listing_fresh"]:
                time.sleep(2)  # vast.ai lists 25 instances a second
            for name in (name for name in parts if name in args.only):
                for label, figure in parts[name](fleet):
                    table[label][count] = f"{figure:,.{0 if figure >= 10 else 1}f}"
                    print(count, label, table[label][count], file=sys.stderr)
    print("| Instances | " + " | ".join(f"{count:,}" for count in args.instances) + " |")
    print("|---" * (1 + len(args.instances)) + "|")
    for label, figures in table.items():
        print(f"| {label} | " + " | ".join(figures.get(count, "") for count in args.instances) + " |")


if __name__ == "__main__":
    main()
