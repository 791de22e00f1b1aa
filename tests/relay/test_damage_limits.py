"""What a bad worker, a killed relay, a full disk or a missing key can cost."""

import asyncio
import shutil
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.relay.scheduler_harness import SchedulerHarness
from vastfleet.common.units import MINUTE
from vastfleet.domain.demand import DemandReading
from vastfleet.domain.quota import WorkSupply
from vastfleet.relay.client import RelayLimitedSource
from vastfleet.relay.server.journal_store import JournalStore
from vastfleet.relay.server.spool import open_spool


def answer_all_leases(harness, name):
    result_count = 0
    while lease := harness.acquire_lease(name):
        harness.submit_result(lease)
        result_count += 1
    return result_count


@pytest.mark.parametrize(("is_rejected", "expected_counts"), [(False, [5, 20]), (True, [5, 5])])
def test_results_are_limited_until_curio_could_have_rejected_them(is_rejected, expected_counts):
    harness, result_counts = SchedulerHarness("a"), []
    for sector in range(40):
        harness.open_call(f"porep-1-{sector}")
    result_counts.append(answer_all_leases(harness, "a"))
    if is_rejected:
        harness.open_call("porep-1-0")
    harness.advance_time(MINUTE)
    result_counts.append(answer_all_leases(harness, "a"))

    assert result_counts == expected_counts


def test_long_record_earns_no_larger_allowance():
    harness = SchedulerHarness("a", a={"is_trusted": True})
    for sector in range(20):
        harness.prove_call("a", f"porep-0-{sector}")
        harness.advance_time(90)
    for sector in range(40):
        harness.open_call(f"porep-1-{sector}")

    assert answer_all_leases(harness, "a") == 8


@pytest.mark.parametrize("is_aborted", [True, False])
def test_wasted_leases_are_limited_and_count_as_available_work(is_aborted):
    harness, lease_count = SchedulerHarness("a"), 0
    calls = [harness.open_call(f"porep-1-{sector}") for sector in range(40)]
    for _ in range(15):
        if lease := harness.acquire_lease("a", downloaded=False):
            harness.scheduler.finish_download(lease, harness.now, is_complete=not is_aborted)
            lease_count += 1
        harness.advance_time(32, renewing=False)
        harness.scheduler.renew_leases("a", [], harness.now)
    for call in calls:
        harness.close_call(call)

    assert lease_count == 10
    assert harness.sync_state().supplies == {"a": WorkSupply.PARTIAL}
    harness.advance_time(10 * MINUTE)
    assert harness.sync_state().supplies == {}


def test_only_call_stays_available_work_for_worker_that_aborts_its_download():
    harness = SchedulerHarness("a")
    harness.open_call("porep-1-1")
    harness.scheduler.finish_download(harness.acquire_lease("a", downloaded=False), harness.now, is_complete=False)

    assert harness.acquire_lease("a") is None
    assert harness.sync_state().supplies == {"a": WorkSupply.PARTIAL}


def test_supply_covers_held_calls_and_waiting_calls_of_own_kind():
    harness = SchedulerHarness("abc", a={"proof_kind": "snap"}, b={"proof_kind": "snap"}, c={"proof_kind": "porep"})
    harness.open_call("snap-1-1")
    assert harness.sync_state().supplies == {"a": WorkSupply.FULL, "b": WorkSupply.FULL}

    harness.acquire_lease("a", downloaded=False)
    assert harness.sync_state().supplies == {"a": WorkSupply.PARTIAL}


def test_records_survive_restart(tmp_path):
    with (
        closing(JournalStore(tmp_path / "journal.db")) as killed,
        closing(JournalStore(tmp_path / "journal.db")) as new,
    ):
        before = SchedulerHarness(store=killed)
        before.prove_call("a", "porep-1-1")
        response = before.sync_state()
        before.sync_state(stored_cursor=(response.run_id, response.last_sequence))
        before.prove_call("b", "porep-1-2")

        after = SchedulerHarness(store=new)
        call = after.open_call("porep-1-1")

        assert after.get_outcomes() == [("b", "delivered"), ("a", "rejected")]
        assert after.acquire_lease("a") is None
        assert after.acquire_lease("b").call is call


def test_corrupt_journal_fails_no_call(tmp_path, caplog):
    (path := tmp_path / "journal.db").write_bytes(b"not a database" * 100)
    with closing(JournalStore(path)) as store:
        harness = SchedulerHarness(store=store)
        harness.prove_call("a", "porep-1-1")

        assert harness.get_outcomes() == [("a", "delivered")]
        assert caplog.text.count("journal.db cannot be used") == 1


async def test_spool_waits_instead_of_using_reserved_space(tmp_path, monkeypatch):
    usage = SimpleNamespace(total=100e9, free=2e9)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with open_spool(tmp_path, 50 * 10**9) as spool:
        task = asyncio.create_task(spool.store_request("call", b"request"))
        while not (spool.is_full or task.done()):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        assert spool.get_stored_size("call") == 0

        usage.free = 3e9
        await task
        assert spool.get_stored_size("call") > 0


@pytest.mark.parametrize(("queued", "running", "expected_queued"), [(30, 0, 0), (0, 30, 0), (35, 0, 5), (5, 30, 5)])
async def test_snap_calls_without_key_are_not_demand_of_another_source(queued, running, expected_queued):
    def create_source(reading):
        return SimpleNamespace(read_demand=lambda: asyncio.sleep(0, reading))

    source = create_source(DemandReading(queued=queued, running=running, oldest_wait_s=9000))
    reading = await RelayLimitedSource(source, create_source(DemandReading(queued=0, stuck=30))).read_demand()

    assert (reading.queued, reading.running, reading.stuck, reading.oldest_wait_s) == (expected_queued, 0, 30, None)
