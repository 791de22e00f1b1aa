"""A real worker in relay mode, between a fake manager and a fake cuzk."""

import pytest

from tests.support.fake_cuzk import COMPLETED, FAILED, compute_expected_proof, make_prove_request
from tests.support.processes import wait_until
from tests.worker.fakes import FakeManager, is_alive


@pytest.fixture
def work(container, manager, cuzk):
    manager.skip_benchmark = True
    container.start_with_cuzk(cuzk)
    wait_until(lambda: manager.state == "running")
    return manager.work


def list_started_proofs(cuzk):
    return [event["id"] for event in cuzk.read_events("proving")]


def test_worker_warms_up_and_fills_pipeline_when_benchmark_is_skipped(work, manager, cuzk):
    assert [event["command"] for event in cuzk.read_events("bench")] == ["single"]
    cuzk.set_options(delay_s=600)
    requests = {name: work.enqueue_lease(name, make_prove_request(name, name.encode() * 6_000_000)) for name in "abc"}
    wait_until(
        lambda: (
            len(list_started_proofs(cuzk)) == 2
            and work.renewed_ids == ["a", "b"]
            and manager.get_heartbeat_field("busy")
        )
    )
    wait_until(lambda: len(manager.get_heartbeat_field("engine")["pipelines"]) == 2)
    assert work.pending_leases.qsize() == 1

    cuzk.set_options(delay_s=0)
    wait_until(lambda: (manager.get_heartbeat_field("completed"), manager.get_heartbeat_field("busy")) == (3, False))
    assert {name: result.proof for name, result in work.results.items()} == {
        name: compute_expected_proof(request) for name, request in requests.items()
    }


def test_only_completed_and_accepted_proofs_count_and_leases_without_result_are_failed(work, manager, cuzk):
    work.result_error_responses = [(410, {"error": "gone"})]
    work.enqueue_lease("gone")
    wait_until(lambda: "the manager did not accept a result" in manager.logs["worker"])
    cuzk.set_options(fault="failed")
    work.enqueue_lease("failed")
    assert wait_until(lambda: work.results.get("failed")).status == FAILED
    cuzk.set_options(fault="error")
    work.enqueue_lease("unanswered")
    assert "INTERNAL" in wait_until(lambda: work.failures.get("unanswered"))

    cuzk.set_options(fault=None)
    work.result_error_responses = [(503, {}), FakeManager.DISCONNECT, (429, {})]
    work.enqueue_lease("retried")
    assert wait_until(lambda: work.results.get("retried")).status == COMPLETED
    wait_until(lambda: manager.get_heartbeat_field("completed") and not manager.get_heartbeat_field("busy"))
    assert (manager.get_heartbeat_field("completed"), list_started_proofs(cuzk).count("retried")) == (1, 1)

    cuzk.set_options(delay_s=600)
    work.enqueue_lease("truncated", content_length=1000)
    work.enqueue_lease("oversized", content_length=1 << 30)
    work.enqueue_lease("late", timeout_s=1)
    wait_until(lambda: len(work.failures) == 4)
    assert "of 1000 bytes" in work.failures["truncated"]
    assert "Content-Length must be at most 268435456, got 1073741824" in work.failures["oversized"]
    assert "DEADLINE_EXCEEDED" in work.failures["late"]
    assert not {"truncated", "oversized"} & set(list_started_proofs(cuzk))


def test_cancelled_lease_is_dropped_and_duplicate_request_waits_for_cuzk(work, manager, cuzk):
    cuzk.set_options(delay_s=600)
    request = work.enqueue_lease("first", make_prove_request("porep-1000-1"))
    wait_until(lambda: list_started_proofs(cuzk) and manager.get_heartbeat_field("busy"))
    work.cancelled_ids.add("first")
    wait_until(lambda: not work.renewed_ids and not manager.get_heartbeat_field("busy"))
    work.enqueue_lease("second", request)
    wait_until(lambda: work.renewed_ids == ["second"])
    manager.wait_for_requests(10)
    assert len(list_started_proofs(cuzk)) == 1
    cuzk.set_options(delay_s=0)
    wait_until(lambda: manager.get_heartbeat_field("completed"))
    assert (list(work.results), work.failures) == (["second"], {})


def test_drain_finishes_held_leases_and_acquires_no_more(work, manager, cuzk):
    cuzk.set_options(delay_s=600)
    work.enqueue_lease("held")
    wait_until(lambda: list_started_proofs(cuzk))
    manager.command = "drain"
    wait_until(lambda: "received command: drain" in manager.logs["worker"])
    manager.wait_for_requests(20)
    work.enqueue_lease("later")
    assert manager.get_heartbeat_field("busy")
    cuzk.set_options(delay_s=0)
    wait_until(lambda: (manager.get_heartbeat_field("completed"), manager.get_heartbeat_field("busy")) == (1, False))
    assert (list(work.results), work.pending_leases.qsize()) == (["held"], 1)
    assert not is_alive(cuzk.read_events("cuzk")[0]["pid"])

    manager.command = "run"
    wait_until(lambda: "later" in work.results)
    assert all(event["has_pce"] for event in cuzk.read_events("proving"))


def test_cuzk_restarts_after_crash_and_gets_no_leases_after_consecutive_failures(work, manager, cuzk):
    cuzk.set_options(fault="crash")
    work.enqueue_lease("lost")
    wait_until(lambda: "lost" in work.failures and "ran out of memory" in manager.logs["worker"])
    cuzk.set_options(fault=None)
    work.enqueue_lease("next")
    wait_until(lambda: "next" in work.results)
    assert len(cuzk.read_events("bench")) == 2
    assert not any(name.startswith("pce-") for name in cuzk.read_events("cuzk")[1]["files"])

    cuzk.set_options(fault="gpu_oom", bench_fault="failed")
    for number in range(10):
        work.enqueue_lease(f"proof-{number}")
    wait_until(lambda: "the warm-up proof failed" in manager.logs["worker"])
    assert "3 consecutive proofs failed: the GPU ran out of memory" in manager.logs["worker"]
    assert work.pending_leases.qsize() >= 6
    assert manager.get_heartbeat_field("completed") == 1
