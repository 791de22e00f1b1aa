"""The steps from container start to a running job, and the failures of each."""

import pytest

from tests.support.processes import wait_until
from tests.worker.fakes import CONTAINER_KEY, TOKEN, is_alive

ALL_STEPS = ["/param-done", "/bench-done", "/running"]
RECORDING_JOB = {
    "prepare": "echo prepare >> history",
    "benchmark": "echo benchmark >> history; echo 50",
    "run": "echo run >> history; sleep 600",
}


def build_wait_command(filename):
    return f"until [ -e {filename} ]; do sleep 0.02; done"


def test_worker_prepares_benchmarks_and_runs(container, manager):
    container.set_job(
        prepare=f"echo 'vastfleet: progress 0.4'; {build_wait_command('downloaded')}",
        benchmark="echo warming up; echo ' 45.5 '; echo; echo noise >&2",
        run=f"env > env; printf 'odd \\377\\n'; {build_wait_command('proved')}; "
        "echo 'vastfleet: done'; echo 'vastfleet: idle'; sleep 600",
    ).start_worker()
    wait_until(lambda: manager.get_heartbeat_field("progress") == 0.4)
    assert (manager.get_heartbeat_field("step"), manager.get_heartbeat_field("busy")) == ("prepare", False)

    container.touch_file("downloaded")
    wait_until(lambda: manager.state == "running" and manager.get_heartbeat_field("busy"))
    assert (manager.steps, manager.rate, manager.get_heartbeat_field("progress")) == (ALL_STEPS, 45.5, None)

    container.touch_file("proved")
    wait_until(lambda: (manager.get_heartbeat_field("busy"), manager.get_heartbeat_field("completed")) == (False, 1))
    wait_until(lambda: "odd \ufffd\n" in manager.logs["run"] and "starting run" in manager.logs["worker"])
    assert "VASTFLEET_RUNNER_ID=7" in container.read_lines("env")
    assert not [line for line in container.read_lines("env") if TOKEN in line or CONTAINER_KEY in line]


def test_restart_resumes_without_repeating_steps_or_refetching_bundle(container, manager):
    container.set_job(
        **RECORDING_JOB | {"benchmark": f"echo benchmark >> history; {build_wait_command('go')}; echo 50"}
    ).start_worker()
    wait_until(lambda: "benchmark" in container.read_lines("history"))
    container.kill_workers()
    container.start_worker()
    wait_until(lambda: len(container.read_lines("history")) == 3)
    container.touch_file("go")
    wait_until(lambda: "run" in container.read_lines("history") and manager.state == "running")
    assert container.read_lines("history") == ["prepare", "benchmark", "benchmark", "run"]
    assert [method for method, _, _ in manager.requests].count("GET") == 1


def test_completed_steps_are_reported_again_to_manager_with_older_state(container, manager):
    container.set_job(**RECORDING_JOB).start_worker()
    wait_until(lambda: manager.state == "running")
    manager.state = "registered"
    wait_until(lambda: manager.state == "running" and "run" in container.read_lines("history"))
    assert container.read_lines("history") == ["prepare", "benchmark", "run"]

    container.kill_workers()
    manager.state, manager.rate = "loading", None
    container.start_worker()
    wait_until(lambda: manager.state == "running" and len(container.read_lines("history")) == 4)
    assert (manager.steps, manager.rate, container.read_lines("history")[3]) == (ALL_STEPS * 3, 50, "run")


def test_skipped_benchmark_runs_if_manager_later_expects_it(container, manager):
    manager.skip_benchmark = True
    container.set_job(**RECORDING_JOB).start_worker()
    wait_until(lambda: manager.state == "running" and "run" in container.read_lines("history"))
    assert manager.steps == ["/param-done", "/running"]
    manager.skip_benchmark, manager.state = False, "params_done"
    wait_until(lambda: len(container.read_lines("history")) == 4)
    assert container.read_lines("history") == ["prepare", "run", "benchmark", "run"]


def test_job_never_runs_if_benchmark_is_below_min_rate(container, manager):
    manager.min_rate = 51
    container.set_job(**RECORDING_JOB).start_worker()
    wait_until(lambda: manager.rate)
    manager.wait_for_requests(8)
    assert container.read_lines("history") == ["prepare", "benchmark"]


def test_failed_prepare_is_retried_without_setting_last_failure(container, manager):
    container.set_job(prepare="echo attempt >> attempts; [ $(wc -l < attempts) -ge 3 ]").start_worker()
    wait_until(lambda: manager.state == "running")
    assert len(container.read_lines("attempts")) == 3
    assert not any("last_failure" in heartbeat for heartbeat in manager.heartbeats)


@pytest.mark.parametrize(
    ("job", "reason"),
    [
        ({"min_ram_gb": 1e6}, "insufficient RAM"),
        ({"min_disk_gb": 1e9}, "insufficient free disk"),
    ],
)
def test_instance_with_insufficient_resources_fails_before_prepare(container, manager, job, reason):
    container.set_job(**RECORDING_JOB, **job).start_worker()
    assert reason in wait_until(lambda: manager.failure)
    assert container.read_lines("history") == []


def test_free_disk_is_not_checked_after_prepare_has_begun(container, manager):
    container.set_job(prepare="echo begun >> history; sleep 600").start_worker()
    wait_until(lambda: container.read_lines("history"))
    container.kill_workers()
    container.set_job(min_disk_gb=1e9).start_worker()
    wait_until(lambda: manager.state == "running")
    assert manager.failure is None


@pytest.mark.parametrize(
    ("job", "reason"),
    [
        (
            {"prepare": "echo no route >&2; exit 6"},
            "prepare exited with status 6: no route (4 consecutive failures)",
        ),
        ({"benchmark": "echo 50; echo no GPU >&2; exit 1"}, "benchmark exited with status 1: no GPU"),
        ({"benchmark": "echo 50; echo done"}, "must be a number of proofs per hour, got 'done'"),
        ({"run": "echo oom; kill -9 $$"}, "run exited with status 137: oom (5 consecutive failures)"),
    ],
)
def test_fatal_error_is_reported_with_reason_and_log(container, manager, job, reason):
    worker = container.set_job(**job).start_worker()
    assert reason in wait_until(lambda: manager.failure)
    assert manager.logs[next(iter(job))]
    manager.wait_for_requests(3)
    assert is_alive(worker.pid)
