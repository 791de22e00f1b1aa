"""Owned hosts get work first, and their proofs are checked like any other."""

from tests.relay.scheduler_harness import SchedulerHarness

SLOW_OWNED_HOST = {"is_owned": True, "is_trusted": True, "rate": 10, "cost_per_proof": 1.0}


def test_slow_and_expensive_owned_host_gets_work_before_rented_instance():
    harness = SchedulerHarness(b=SLOW_OWNED_HOST)
    harness.request_lease("a")
    for sector in range(4):
        harness.request_lease("b")
        harness.open_call(f"porep-1000-{sector}")
    assert [lease.worker.launch_id for lease in harness.granted] == ["b", "b", "b", "a"]  # its depth is three


def test_call_waits_briefly_for_idle_owned_host_between_lease_requests():
    harness = SchedulerHarness(b=SLOW_OWNED_HOST)
    harness.request_lease("a")
    harness.open_call("porep-1000-1")
    harness.advance_time(2)
    harness.submit_result(harness.acquire_lease("b"))

    harness.open_call("porep-1000-2")
    harness.advance_time(6)
    assert [lease.worker.launch_id for lease in harness.granted] == ["b", "a"]


def test_snap_proof_of_owned_host_is_verified_before_delivery():
    harness, results = SchedulerHarness("a", a=SLOW_OWNED_HOST), []
    harness.scheduler.unblock_snaps(results.append, harness.now)
    call = harness.open_call("snap-1000-1")
    harness.submit_result(harness.acquire_lease("a"))
    harness.scheduler.finish_verification(results[0], harness.now, is_valid=False)
    assert not harness.responses[call]
