"""How long a fleet has no leader: from a signal to the leader until a follower acknowledges a note.

    python -m benchmarks.failover

Two real `serve` processes share a temporary PostgreSQL. Each signal goes to the current leader.
"""

import signal
import tempfile
import time
from pathlib import Path

from tests.support.fake_workers import AcknowledgementRecorder, make_fixed_size_settings, run_fake_workers
from tests.support.postgres import run_postgres
from tests.support.processes import create_deployment, wait_until

ROUND_COUNT = 3


def main():
    with (
        tempfile.TemporaryDirectory() as directory,
        run_postgres() as postgres,
        create_deployment(
            Path(directory), fleet={"database": postgres.get_url()}, **make_fixed_size_settings(2)
        ) as leader,
    ):
        recorder, leader_process = AcknowledgementRecorder(leader.emulator, 2), leader.start_manager()
        follower = leader.create_replica("follower")
        follower_process = follower.start_manager()
        with run_fake_workers(leader.world, leader, follower):
            for signal_number in (signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM):
                times = []
                for _ in range(ROUND_COUNT):
                    term_count = follower.read_log().count("This replica leads")
                    started_at = time.monotonic()
                    leader_process.send_signal(signal_number)
                    wait_until(lambda: has_taken_over(recorder, follower, term_count))  # noqa: B023
                    times.append(time.monotonic() - started_at)
                    if signal_number == signal.SIGSTOP:
                        leader_process.send_signal(signal.SIGCONT)
                        wait_until(lambda: recorder.write_note(leader).is_success)  # noqa: B023
                    else:
                        leader_process.wait()
                        leader_process = leader.start_manager()
                    leader, leader_process, follower, follower_process = (
                        follower,
                        follower_process,
                        leader,
                        leader_process,
                    )
                print(f"{signal_number.name}: {min(times):.1f} to {max(times):.1f} s")
            recorder.assert_consistent(leader)
        print(
            f"{len(leader.world.all_instances)} instances rented for a fleet of 2; "
            f"all {len(recorder.acknowledged_notes)} notes kept"
        )


def has_taken_over(recorder, follower, term_count):
    return recorder.write_note(follower).is_success and follower.read_log().count("This replica leads") > term_count


if __name__ == "__main__":
    main()
