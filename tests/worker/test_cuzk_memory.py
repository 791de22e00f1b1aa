"""A real worker keeps cuzk within its memory: the budget, one build of the PCE, and one proof kind for each daemon."""

import tomllib
from pathlib import Path

import pytest

from tests.support.cuzk_programs.engine import POREP_CIRCUIT, SNAP_CIRCUIT, Engine, Job
from tests.support.fake_cuzk import FAILED, POREP, SNAP, compute_expected_proof, make_prove_request
from tests.support.processes import wait_until
from tests.worker.fakes import is_alive
from vastfleet.worker.cuzk.sizing import CuzkSizing


def enqueue_proofs(manager, kind, count):
    """Return the expected proofs by lease id."""
    requests = {f"{kind}-{n}": make_prove_request(f"{kind}-{n}", kind=kind, sector=n) for n in range(count)}
    for lease_id, request in requests.items():
        manager.work.enqueue_lease(lease_id, request)
    return {lease_id: compute_expected_proof(request) for lease_id, request in requests.items()}


def list_proofs_without_pce(cuzk):
    return [event["id"] for event in cuzk.read_events("proving") if not event["has_pce"]]


@pytest.mark.parametrize(("ram_gib", "offer_gib", "budget"), [(128, 256, "99GiB"), (512, 256, "183GiB")])
def test_both_kinds_are_proved_back_to_back_each_by_own_daemon(container, manager, cuzk, ram_gib, offer_gib, budget):
    manager.skip_benchmark, manager.ram_mb = True, offer_gib * 1024
    cuzk.set_options(ram_gib=ram_gib, pce_build_s=1500)
    expected = enqueue_proofs(manager, POREP, 12)
    container.start_with_cuzk(cuzk)
    wait_until(lambda: len(manager.work.results) == 12)
    manager.proof_kind = "snap"
    wait_until(lambda: manager.get_heartbeat_field("proof_kind") == "snap")
    expected |= enqueue_proofs(manager, SNAP, 8)
    wait_until(lambda: len(manager.work.results) == 20)

    assert {lease_id: result.proof for lease_id, result in manager.work.results.items()} == expected
    assert [event["settings"]["memory"]["total_budget"] for event in cuzk.read_events("cuzk")] == [budget] * 2
    assert [event["circuit"] for event in cuzk.read_events("pce")] == ["porep-32g", "snap-32g"]
    assert list_proofs_without_pce(cuzk) == [f"{SNAP}-0"]


def test_change_of_kind_waits_for_held_leases_and_hands_back_other_kind(container, manager, cuzk):
    manager.skip_benchmark, manager.proof_kind = True, "snap"
    cuzk.set_options(delay_s=600)
    enqueue_proofs(manager, SNAP, 1)
    container.start_with_cuzk(cuzk)
    wait_until(lambda: cuzk.read_events("proving") and manager.get_heartbeat_field("proof_kind") == "snap")
    (daemon,) = cuzk.read_events("cuzk")
    assert not cuzk.read_events("bench")
    assert not any("stacked" in name for name in daemon["files"])

    manager.proof_kind = "porep"
    wait_until(lambda: manager.get_heartbeat_field("proof_kind") is None)
    manager.wait_for_requests(10)
    assert is_alive(daemon["pid"])
    cuzk.set_options(delay_s=0)
    wait_until(lambda: manager.get_heartbeat_field("proof_kind") == "porep")
    assert (manager.get_heartbeat_field("completed"), is_alive(daemon["pid"])) == (1, False)

    manager.work.enqueue_lease("stale", make_prove_request("stale", kind=SNAP))
    assert "proof kind snap" in wait_until(lambda: manager.work.failures.get("stale"))
    assert len(cuzk.read_events("proving")) == 1


def test_cuzk_restarts_after_failed_first_snap_proof(container, manager, cuzk):
    manager.skip_benchmark, manager.proof_kind = True, "snap"
    manager.work.enqueue_lease("invalid", make_prove_request("invalid", kind=SNAP, registered_proof=4))
    expected = enqueue_proofs(manager, SNAP, 2)
    container.start_with_cuzk(cuzk)
    wait_until(lambda: expected.keys() <= manager.work.results.keys())
    assert (manager.work.results["invalid"].status, len(cuzk.read_events("cuzk"))) == (FAILED, 2)


def run_engine(memory_settings, circuits, depth):
    """Keep `depth` jobs open until all are submitted or the engine stalls, then let an hour pass."""
    engine, jobs = Engine(memory_settings, lambda *_: None), []
    for index, circuit in enumerate(circuits):
        jobs.append(Job(str(index), circuit))
        engine.submit_job(jobs[-1])
        deadline = engine.now + 3600
        while sum(not job.is_proved for job in jobs) >= depth:
            engine.advance_time(5)
            if engine.now > deadline:
                return engine
    engine.advance_time(3600)
    return engine


def test_fake_deadlocks_or_exceeds_ram_under_concurrent_pce_builds():
    engine = run_engine({"total_budget": "96GiB"}, [POREP_CIRCUIT] * 3, depth=2)
    engine.submit_job(job := Job("after-pause", POREP_CIRCUIT))  # the waiting builds took the budget during the pause
    engine.advance_time(3600)
    assert (engine.build_status()["allocations"]["pce"], job.done_count) == ([], 0)
    assert run_engine({"total_budget": "192GiB"}, [POREP_CIRCUIT] * 30, depth=3).peak_resident_gib > 256


def test_fake_blocks_on_snap_after_porep_with_small_budget():
    engine = run_engine({"total_budget": "99GiB", "eviction_min_idle": "100000m"}, [POREP_CIRCUIT], 1)
    engine.submit_job(job := Job("snap", SNAP_CIRCUIT))
    engine.advance_time(3600)
    assert (list(engine.pce), job.done_count) == ([POREP_CIRCUIT], 0)


@pytest.mark.parametrize("is_configured", [True, False])
def test_configuration_prevents_eviction_of_pce(is_configured):
    settings = tomllib.loads(CuzkSizing(99, 8).render_config("", "", Path()))["memory"]
    engine = run_engine(settings if is_configured else settings | {"eviction_min_idle": "24h"}, [POREP_CIRCUIT], 1)
    for index in range(3):  # the last one is still open 5 minutes after it arrives
        engine.submit_job(Job(f"later-{index}", POREP_CIRCUIT))
    engine.advance_time(3600)
    assert bool(engine.pce) == is_configured
