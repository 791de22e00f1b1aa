"""Time a burst of worker transitions: every instance goes from /register to /running, over 8 connections.

    python -m benchmarks.transitions [CHECKOUT ...] [--instances 1000]

With several checkouts, each with a `.venv`, it also prints how much faster each is than the first.
"""

import argparse
import asyncio
import time
from pathlib import Path

from benchmarks.checkouts import THIS_CHECKOUT, serve_checkout
from benchmarks.dashboard import CONNECTION_COUNT, STEPS, open_worker_connection
from benchmarks.harness import describe_machine_load

SETTLE_S = 5  # for the first charge audit


async def send_transitions(fleet):
    workers = iter(fleet.loading)

    async def run_client():
        async with open_worker_connection(fleet) as send_request:
            for worker in workers:
                for path in STEPS:
                    await send_request(worker, path, rate=worker.expected_rate)

    await asyncio.gather(*(run_client() for _ in range(CONNECTION_COUNT)))


def measure_burst(fleet):
    """Return the duration and the CPU time of `serve`, in seconds."""
    started_at, cpu_s = time.perf_counter(), fleet.read_cpu_time_s()
    asyncio.run(send_transitions(fleet))
    durations = time.perf_counter() - started_at, fleet.read_cpu_time_s() - cpu_s
    time.sleep(1)  # for the cache of /api/dashboard
    states = [each["state"] for each in fleet.http.get("/api/dashboard").json()["instances"]]
    assert states.count("running") >= 0.95 * len(fleet.loading), f"only {states.count('running')} instances run"
    return durations


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkouts", type=Path, nargs="*", default=[THIS_CHECKOUT])
    parser.add_argument("--instances", type=int, default=1000)
    args = parser.parse_args()
    transition_count, first_duration_s = args.instances * len(STEPS), None
    for checkout in args.checkouts:
        with serve_checkout(checkout, 0, args.instances) as fleet:
            time.sleep(SETTLE_S)
            duration_s, cpu_s = measure_burst(fleet)
        first_duration_s = first_duration_s or duration_s
        print(
            f"{checkout}: {transition_count / duration_s:,.0f} transitions a second "
            f"({first_duration_s / duration_s:.1f} times the first), {1000 * cpu_s / transition_count:.2f} CPU ms each"
        )
    print(describe_machine_load())


if __name__ == "__main__":
    main()
