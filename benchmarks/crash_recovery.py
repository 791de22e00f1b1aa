"""`kill -9` a real `serve` repeatedly while it rents, destroys and stores notes, then check the emulator's state.

    python -m benchmarks.crash_recovery [--kills 200] [--seed 1]

The seed picks each kill point: a random time from the start, or just before or after a create or a destroy takes
effect. Process scheduling varies, so a seed does not replay a run exactly. A kill takes about 3 seconds.
"""

import argparse
import logging
import os
import shutil
import signal
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path
from random import Random

from tests.support.fake_workers import (
    AcknowledgementRecorder,
    is_create_request,
    make_fixed_size_settings,
    run_fake_workers,
    run_periodically,
)
from tests.support.processes import create_deployment, kill_process_group
from tests.support.simulation import make_offers
from vastfleet.sim.emulator.wire import ConnectionDroppedError

MAX_UPTIME_S = 3.0
CALL_TIMEOUT_S = 6.0
# A create that never arrives holds its reservation until the boot timeout, so that kill point has the least weight.
KILL_POINT_WEIGHTS = {
    "at random": 10,
    "after a create": 4,
    "before a create": 1,
    "after a destroy": 3,
    "before a destroy": 2,
}


def run_until_killed(deployment, recorder, kill_point, rng):
    """Start `serve`, kill it, and return the kill point that was reached."""
    process, killed = deployment.start_command("serve"), threading.Event()

    def intercept_request(request, apply):
        is_target_call = is_create_request(request) if "create" in kill_point else request.method == "DELETE"
        if kill_point == "at random" or not is_target_call or killed.is_set():
            return apply(request)
        if kill_point.startswith("after"):
            apply(request)
        os.kill(process.pid, signal.SIGKILL)
        killed.set()
        raise ConnectionDroppedError

    recorder.interceptor = intercept_request
    killed.wait(rng.uniform(0, MAX_UPTIME_S) if kill_point == "at random" else CALL_TIMEOUT_S)
    recorder.interceptor = None
    kill_process_group(process)
    assert process.returncode == -signal.SIGKILL, "`serve` ended by itself"
    return kill_point if killed.is_set() else "at random"


def run_kills(directory, kill_points, seed, instance_count=6):
    rng, kill_counts = Random(seed), Counter()
    settings = make_fixed_size_settings(instance_count, timeouts={"boot": "15s"})
    offers = make_offers(len(kill_points) + 4 * instance_count, dph_base=0.4)
    with (
        create_deployment(directory, offers, **settings) as deployment,
        run_fake_workers(deployment.world, deployment, interval_s=0.2) as running_ids,
    ):
        deployment.use_forkserver = True
        recorder = AcknowledgementRecorder(deployment.emulator, instance_count)

        def send_operator_requests():
            recorder.write_note(deployment)
            if len(candidates := sorted(running_ids - recorder.acknowledged_destroys)) >= max(1, instance_count // 3):
                recorder.destroy_instance(deployment, candidates[0])

        with run_periodically(send_operator_requests, interval_s=0.05):
            for kill_point in kill_points:
                kill_counts[run_until_killed(deployment, recorder, kill_point, rng)] += 1
        deployment.start_manager()
        recorder.assert_consistent(deployment)
        assert set(deployment.world.all_instances) - set(deployment.world.instances) <= recorder.requested_destroys, (
            "a healthy instance was destroyed"
        )
    assert "Traceback" not in deployment.read_log()
    return kill_counts, recorder, len(deployment.world.all_instances)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=25)
    parser.add_argument("--seed", type=int, default=1)
    options, started_at = parser.parse_args(), time.monotonic()
    logging.getLogger("uvicorn.error").disabled = True  # the emulator drops replies on purpose
    directory = Path(tempfile.mkdtemp(prefix="vastfleet-kills-"))
    print(f"Seed {options.seed}. If it fails, the log and the database are in {directory}.")
    kill_points = Random(options.seed).choices(
        list(KILL_POINT_WEIGHTS), list(KILL_POINT_WEIGHTS.values()), k=options.kills
    )
    kill_counts, recorder, rented_count = run_kills(directory, kill_points, options.seed)
    shutil.rmtree(directory)
    print(
        f"{options.kills} kills in {time.monotonic() - started_at:.0f} s:",
        ", ".join(f"{n} {m}" for m, n in kill_counts.most_common()),
    )
    print(
        f"{rented_count} instances rented; "
        f"{len(recorder.acknowledged_destroys)} destroys and {len(recorder.acknowledged_notes)} notes acknowledged"
    )
    print("Nothing was lost, rented twice or forgotten.")


if __name__ == "__main__":
    main()
