"""The longest stall of the event loop that each route, page and periodic query causes in a large, old fleet.

    python -m benchmarks.queries [--instances 200] [--days 35] [--postgresql]

It fills the database with SQL, migrates it from release 0.1.0's schema, and runs the application in this process.
While each operation runs, a task on the event loop commits a change every few milliseconds and measures its delay.
"""

import argparse
import asyncio
import contextlib
import tempfile
import time
from functools import partial
from types import SimpleNamespace

import httpx2

from benchmarks.harness import describe_machine_load
from benchmarks.query_data import LOG_CHUNK_COUNT, fill_history, fill_proofs, seed_fleet
from tests.support.postgres import run_postgres
from tests.support.simulation import RATE, TOKEN, make_offers, simulate_fleet
from vastfleet.common.units import DAY
from vastfleet.control.tasks.charge_audit import ChargeAuditTask
from vastfleet.control.tasks.retention import PRUNE_INTERVAL
from vastfleet.server.asgi import open_operator_app
from vastfleet.store.repositories.proofs import ProofRepository
from vastfleet.store.retention import RECORD_RETENTION, prune_database
from vastfleet.store.store import Store
from vastfleet.ui.app import PAGES

TICK_INTERVAL_S = 0.005
MAX_STALL_MS = 50
SKIPPED_PATH_PARTS = ("/container-logs", "/healthz", "/hosts/", "/quote", "/campaign")
QUERY_STRINGS = {
    "/api/proofs": [
        "uuid={id}", "machine_id=1", "sector=5", "miner=1000", "miner=1", "kind=snap", "outcome=rejected",
        "outcome=failed", "uuid={id}&outcome=suspect", "limit=10000",
    ],
    "/api/events": ["uuid={id}", "after=0&limit=1000", "limit=1000"],
    "/api/actions": ["pending=true", "limit=1000"],
    "/api/alerts": ["cleared=true&limit=1000"],
    "/api/costs": ["by=hour", "by=instance", "by=machine", "by=miner"],
    "/api/costs.csv": ["by=instance"],
}  # fmt: skip


async def measure_stall(store, name, operation):
    """Print the longest interval between ticks, and the most CPU time that the event loop's thread used in one.

    Other processes inflate the first, but not the second, which in turn excludes waits for locks and for PostgreSQL.
    """
    stall_s = cpu_time_s = 0.0
    started_at, task = time.perf_counter(), asyncio.ensure_future(operation())
    while not task.done():
        tick_at, tick_cpu_s = time.perf_counter(), time.thread_time()
        await asyncio.sleep(TICK_INTERVAL_S)
        store.save_bundle("benchmark", str(tick_at).encode())
        stall_s = max(stall_s, time.perf_counter() - tick_at - TICK_INTERVAL_S)
        cpu_time_s = max(cpu_time_s, time.thread_time() - tick_cpu_s)
    task.result()
    total_ms, mark = (time.perf_counter() - started_at) * 1000, " *" if stall_s * 1000 > MAX_STALL_MS else ""
    print(f"{stall_s * 1000:8.0f} {cpu_time_s * 1000:8.0f} {total_ms:8.0f}  {name}{mark}", flush=True)


async def list_requests(http, instance):
    """Return a function that sends the request, by name, for each GET route, dashboard page and reading tool."""

    async def send_request(method, path, **options):
        response = await http.request(method, path, **options)
        assert response.status_code in (200, 409), (path, response.text)  # 409: the route needs a model

    vast_id, routes = instance.provider_instance_id, (await http.get("/openapi.json")).json()["paths"]
    paths = [path for path in routes if "get" in routes[path] and not any(part in path for part in SKIPPED_PATH_PARTS)]
    paths += [f"{path}?{query}" for path, queries in QUERY_STRINGS.items() for query in queries]
    paths += [path for path in PAGES if not path.startswith("/hosts/")]  # the fleet has no owned host
    paths = [
        path.format(uuid=vast_id, id=vast_id, message_id=1, key=1 if "mach" in path else vast_id) for path in paths
    ]
    requests = {f"GET {path}": partial(send_request, "GET", path) for path in paths}
    subject = {"instance_id": vast_id}
    for name, arguments in (("list_offers", {}), ("diagnose_instance", subject), ("read_logs", subject)):
        body = {"name": name, "arguments": arguments}
        requests[f"tool {name}"] = partial(send_request, "POST", "/api/tool-calls", json=body)
    return requests


async def list_periodic_queries(sim, instances, day_count):
    store, now, proofs = sim.store, sim.clock.now(), ProofRepository(sim.store.database)
    launch_id, machine_ids = instances[0].launch_id, {instance.offer.machine_id for instance in instances}

    charges = await sim.create_client().get_charges(now - DAY, now)

    async def get_charges(*_):  # the emulator shares the event loop, and its time must not count
        return charges

    async def run_inline(function, *args, **kwargs):
        function(*args, **kwargs)

    return {
        "proven machines": partial(store.database.run_slow_query, proofs.get_proven_machine_ids, machine_ids, now),
        "an instance's latest proofs": partial(run_inline, proofs.find_proofs, 100, launch_id=launch_id),
        "a request's proofs": partial(run_inline, proofs.find_proofs, 100, request_id="porep-1000-5"),
        "an instance's proof count": partial(run_inline, proofs.count_delivered, launch_id),
        "alert backlog": partial(run_inline, store.get_alerts, open_only=False, limit=200),
        "charge audit": ChargeAuditTask(sim.controller.state, SimpleNamespace(get_charges=get_charges)).audit_charges,
        "no query, for comparison": partial(asyncio.sleep, 15),
        "retention": partial(prune_database, store.database, now - day_count * DAY + RECORD_RETENTION + PRUNE_INTERVAL),
    }


async def run_benchmark(url, instance_count, day_count):
    limits = {"max_spend_per_hour": 10 * instance_count, "max_instances": instance_count + 10}
    offers = make_offers(instance_count + 200)
    sim = simulate_fleet(target=instance_count * RATE - 5, offers=offers, limits=limits)
    print(f"{fill_proofs(url, instance_count, day_count, sim.clock.now()):,} proofs", flush=True)
    started_at, sim.store = time.perf_counter(), Store(url, queue_logs=True)
    print(f"Migration: {time.perf_counter() - started_at:.1f} s", flush=True)
    instances = seed_fleet(sim, instance_count)
    fill_history(url, sim.store, instances, day_count, sim.clock.now())
    assert len(sim.store.logs.read_chunks(instances[0].launch_id)) == LOG_CHUNK_COUNT
    async with sim, open_operator_app(sim.application, TOKEN, "127.0.0.1:1") as app:
        await sim.run_for(5)
        headers = {"Authorization": f"Bearer {TOKEN}"}
        http = httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://127.0.0.1", headers=headers)
        await http.get((await http.post("/api/login-link")).json()["path"])
        await http.get("/settings")  # the first page imports modules
        print(f"{describe_machine_load()}; * marks a stall above {MAX_STALL_MS} ms")
        print("stall ms   CPU ms total ms")
        operations = await list_requests(http, instances[0]) | await list_periodic_queries(sim, instances, day_count)
        for name, operation in operations.items():
            await measure_stall(sim.store, name, operation)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--instances", type=int, default=200)
    parser.add_argument("--days", type=int, default=35)
    parser.add_argument("--postgresql", action="store_true")
    arguments = parser.parse_args()
    with contextlib.ExitStack() as stack:
        if arguments.postgresql:
            url = stack.enter_context(run_postgres()).get_url()
        else:
            url = f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/fleet.db"
        asyncio.run(run_benchmark(url, arguments.instances, arguments.days))


if __name__ == "__main__":
    main()
