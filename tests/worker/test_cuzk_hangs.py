"""A real worker restarts a hung cuzk once, fails on the second hang, and hands back its leases each time."""

import os
import signal
import time
from pathlib import Path

import pytest

from tests.support.fake_cuzk import SNAP, make_prove_request
from tests.support.processes import wait_until
from tests.worker.fakes import is_alive

STALL_TIMEOUT_S = 3  # also bounds cuzk's startup, on a loaded machine


@pytest.fixture
def start_worker(container, manager, cuzk):
    manager.skip_benchmark = True
    return lambda: container.start_with_cuzk(cuzk, cuzk_stall_timeout=f"{STALL_TIMEOUT_S}s")


def test_first_hang_restarts_cuzk_and_second_fails_instance(start_worker, manager, cuzk):
    cuzk.set_options(fault="hang")
    manager.work.enqueue_lease("hung")
    start_worker()
    wait_until(lambda: "hung" in manager.work.failures and manager.get_heartbeat_field("last_failure"))
    assert manager.get_heartbeat_field("last_failure")["message"] == "cuzk has made no progress for 3 s"

    cuzk.set_options(fault=None)
    wait_until(lambda: manager.get_heartbeat_field("proof_kind"))
    manager.work.enqueue_lease("proved")
    wait_until(lambda: "proved" in manager.work.results)
    assert manager.failure is None

    cuzk.set_options(fault="freeze")
    manager.work.enqueue_lease("frozen")
    assert wait_until(lambda: manager.failure).endswith("(its second hang)")
    assert list(manager.work.failures) == ["hung", "frozen"]
    assert [is_alive(event["pid"]) for event in cuzk.read_events("cuzk")] == [False, False]


def test_one_hung_proof_restarts_cuzk_although_others_progress(start_worker, manager, cuzk):
    cuzk.set_options(fault="hang")
    manager.work.enqueue_lease("hung", timeout_s=STALL_TIMEOUT_S + 0.5)
    start_worker()
    wait_until(lambda: cuzk.read_events("proving"))
    cuzk.set_options(fault=None)
    for number in range(100):
        manager.work.enqueue_lease(f"proof-{number}")
    assert "cuzk has held one proof" in wait_until(lambda: manager.get_heartbeat_field("last_failure"))["message"]
    assert "hung" in manager.work.failures
    assert manager.work.results


def test_hang_in_benchmark_restarts_cuzk_once(start_worker, manager, cuzk):
    manager.skip_benchmark = False
    cuzk.set_options(bench_fault="hang")
    start_worker()
    assert wait_until(lambda: manager.failure) == "cuzk has made no progress for 3 s (its second hang)"
    assert len(cuzk.read_events("cuzk")) == 2


def test_idle_cuzk_is_not_restarted_and_one_that_survives_kill_fails_instance(start_worker, manager, cuzk):
    start_worker()
    wait_until(lambda: manager.state == "running")
    time.sleep(STALL_TIMEOUT_S + 1)
    (daemon,) = cuzk.read_events("cuzk")
    # A stopped reaper cannot exit, as when cuzk is blocked in the GPU driver.
    reaper_pid = int(Path(f"/proc/{daemon['pid']}/stat").read_text().rpartition(")")[2].split()[1])
    os.kill(reaper_pid, signal.SIGSTOP)
    try:
        cuzk.set_options(fault="hang")
        manager.work.enqueue_lease("hung")
        assert wait_until(lambda: manager.failure) == "cuzk has not exited 3 s after it was killed"
        assert "hung" in manager.work.failures
    finally:
        os.kill(reaper_pid, signal.SIGCONT)


def test_proof_longer_than_stall_timeout_is_no_hang_but_missing_pce_is(start_worker, manager, cuzk):
    manager.proof_kind = "snap"
    cuzk.set_options(time_scale=0.04, pce_build_s=10**6)  # the proof takes 4.3 s, and each of its stages under 1 s
    manager.work.enqueue_lease("slow", make_prove_request("slow", kind=SNAP))
    start_worker()
    failure = wait_until(lambda: manager.get_heartbeat_field("last_failure"))
    assert failure["message"] == "cuzk has made no progress for 3 s"
    assert (list(manager.work.results), manager.work.failures) == (["slow"], {})
