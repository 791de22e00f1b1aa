"""A running job under drains, stops, outages and kills."""

import os
import signal
import time

import pytest

from tests.support.processes import wait_until
from tests.worker.fakes import is_alive

# The outer shell dies at once on SIGTERM, while its child is still finishing a proof.
GRACEFUL_JOB = """
sh -c 'trap "echo signalled >> history; signalled=1" TERM; echo started >> history
until [ -n "$signalled" ] && [ -e proved ]; do sleep 0.02; done
echo "vastfleet: done"; rm proved'; true
"""
SIGTERM_IGNORING_JOB = "trap '' TERM; echo $$ >> pids; sleep 600"


def test_drain_lets_job_finish_and_run_command_restarts_it(container, manager):
    container.set_job(run=GRACEFUL_JOB).start_worker()
    wait_until(lambda: container.read_lines("history"))
    manager.command = "drain"
    wait_until(lambda: "signalled" in container.read_lines("history"))
    manager.wait_for_requests(6)
    assert manager.get_heartbeat_field("busy")

    container.touch_file("proved")
    wait_until(lambda: not manager.get_heartbeat_field("busy"))
    assert manager.get_heartbeat_field("completed") == 1

    manager.command = "run"
    wait_until(lambda: manager.get_heartbeat_field("busy") and len(container.read_lines("history")) == 3)
    assert container.read_lines("history") == ["started", "signalled", "started"]
    assert not any("last_failure" in heartbeat for heartbeat in manager.heartbeats)


@pytest.mark.parametrize(("command", "drain_s"), [("drain", 0.2), ("stop", 600)])
def test_job_that_ignores_sigterm_is_killed_and_worker_stays_alive(container, manager, command, drain_s):
    manager.drain_s = drain_s
    worker = container.set_job(run=SIGTERM_IGNORING_JOB).start_worker()
    [pid] = wait_until(lambda: manager.get_heartbeat_field("busy") and container.read_lines("pids"))
    manager.command = command
    wait_until(lambda: not manager.get_heartbeat_field("busy"))
    assert not is_alive(pid)
    manager.wait_for_requests(6)
    assert (container.read_lines("pids"), worker.poll()) == ([pid], None)
    assert not any("last_failure" in heartbeat for heartbeat in manager.heartbeats)


def test_worker_reports_running_again_after_instance_is_stopped_and_started(container, manager):
    container.set_job(
        run="until [ -e finished ]; do sleep 0.05; done; echo 'vastfleet: idle'; sleep 600"
    ).start_worker()
    wait_until(lambda: manager.state == "running" and manager.get_heartbeat_field("busy"))
    manager.command = "stop"
    wait_until(lambda: not manager.get_heartbeat_field("busy"))
    manager.state, manager.command = "starting", "run"
    wait_until(lambda: manager.state == "running")

    container.touch_file("finished")
    wait_until(lambda: not manager.get_heartbeat_field("busy"))
    manager.state = "starting"  # both within one heartbeat
    wait_until(lambda: manager.state == "running")

    container.kill_workers()
    manager.state = "starting"
    container.start_worker()
    wait_until(lambda: manager.state == "running")
    assert manager.steps == ["/param-done", "/bench-done", *["/running"] * 4]


def test_job_and_its_log_survive_manager_outage(container, manager):
    run = "echo $$ >> pids; until [ -e go ]; do sleep 0.02; done; echo 'vastfleet: done'; sleep 600"
    container.set_job(run=run).start_worker()
    pids = wait_until(lambda: manager.state == "running" and container.read_lines("pids"))
    for response in (manager.DISCONNECT, (503, {"error": "busy"}), (200, b"<html>"), (200, {"command": "?"})):
        manager.forced_response = response
        manager.wait_for_requests(4)
    manager.forced_response = manager.DISCONNECT
    container.touch_file("go")
    wait_until(lambda: any(path == "/api/log-push" for _, path, _ in manager.requests[-3:]))
    manager.forced_response = None
    wait_until(lambda: manager.get_heartbeat_field("completed") == 1 and manager.logs["run"])
    assert container.read_lines("pids") == pids
    assert is_alive(pids[0])


def test_job_crashes_during_manager_outage_are_not_fatal(container, manager):
    container.set_job(run="echo attempt >> attempts; while [ ! -e outage ]; do sleep 0.02; done; exit 1").start_worker()
    wait_until(lambda: container.read_lines("attempts"))
    manager.forced_response = manager.DISCONNECT
    manager.wait_for_requests(4)
    container.touch_file("outage")
    wait_until(lambda: len(container.read_lines("attempts")) > 5)
    (container.directory / "outage").unlink()
    manager.wait_for_requests(8)
    manager.forced_response = None
    manager.wait_for_requests(8)
    assert manager.failure is None


def test_output_is_buffered_until_push_interval_and_flushed_on_sigterm(container, manager):
    manager.heartbeat_s = 3600
    worker = container.set_job(
        run="until [ -e go ]; do sleep 0.05; done; echo final line; touch printed; sleep 600"
    ).start_worker()
    wait_until(lambda: "starting run" in manager.logs["worker"])
    container.touch_file("go")
    wait_until((container.directory / "printed").exists)
    time.sleep(1.5)
    assert not manager.logs["run"]
    worker.terminate()
    assert (worker.wait(60), manager.logs["run"]) == (0, "final line\n")


def test_worker_drains_if_token_is_rejected(container, manager):
    container.set_job(run=GRACEFUL_JOB).start_worker()
    wait_until(lambda: container.read_lines("history"))
    manager.forced_response = 403, {"error": "invalid token"}
    assert wait_until(lambda: container.read_lines("history")[1:]) == ["signalled"]


def test_job_dies_with_killed_worker_and_second_worker_waits_for_lock(container, manager):
    run = """
    for pid in $(cat pids); do kill -0 $pid && echo $pid >> overlaps; done 2>/dev/null
    (setsid sleep 600 & echo $! >> pids); sleep 600 & echo $! >> pids; echo $$ >> pids; wait
    """
    first_worker = container.set_job(run=run).start_worker()
    wait_until(lambda: len(container.read_lines("pids")) == 3)
    container.start_worker()
    manager.wait_for_requests(15)
    pids = container.read_lines("pids")
    assert [is_alive(pid) for pid in pids] == [True] * 3

    first_worker.kill()
    wait_until(lambda: len(container.read_lines("pids")) == 6)
    assert not any(map(is_alive, pids))
    assert container.read_lines("overlaps") == []


@pytest.mark.parametrize("pid_variable", ["$$", "$PPID"], ids=["shell", "reaper"])
def test_crashed_job_is_restarted_after_its_children_are_killed(container, pid_variable):
    container.set_job(run=f"sleep 600 & echo $! >> children; echo {pid_variable} >> pids; wait").start_worker()
    [pid] = wait_until(lambda: container.read_lines("pids"))
    os.kill(int(pid), signal.SIGKILL)
    wait_until(lambda: len(container.read_lines("children")) == 2)
    assert [is_alive(child) for child in container.read_lines("children")] == [False, True]


@pytest.mark.parametrize(
    ("first_run", "expected_message"),
    [
        ("printf 'out of\\tmemory\\n'; exit 3", "run exited with status 3: out of memory"),
        ("exit 0", "run exited without being asked to"),
    ],
)
def test_last_failure_persists_after_job_is_restarted(container, manager, first_run, expected_message):
    run = f"if [ ! -e started ]; then touch started; {first_run}; fi; echo 'vastfleet: done'; sleep 600"
    container.set_job(run=run).start_worker()
    wait_until(lambda: manager.get_heartbeat_field("completed"))
    assert manager.get_heartbeat_field("last_failure") == {"phase": "run", "message": expected_message}


def test_heartbeat_that_ends_failed_drain_includes_last_failure(container, manager):
    run = "trap 'echo proof lost >&2; exit 4' TERM; mkfifo pipe; echo started >> history; read line <> pipe"
    container.set_job(run=run).start_worker()
    wait_until(lambda: manager.get_heartbeat_field("busy") and container.read_lines("history"))
    drain_start_index = len(manager.heartbeats)
    manager.command = "drain"
    wait_until(lambda: not manager.get_heartbeat_field("busy"))
    first_idle_heartbeat = next(entry for entry in manager.heartbeats[drain_start_index:] if not entry["busy"])
    assert first_idle_heartbeat["last_failure"] == {"phase": "drain", "message": "run exited with status 4: proof lost"}
