"""The `curio` source's readings of a cluster's tables, on a real PostgreSQL."""

import math
import time

import pytest

from tests.demand.fake_curio import MINER, POREP_64_GIB, SNAP_64_GIB, get_epoch, to_timestamp
from vastfleet.common.units import DAY, HOUR, MINUTE
from vastfleet.demand.batches import MAX_BATCHES
from vastfleet.demand.curio.queries import COMPLETIONS_SQL, FAILED_SNAPS_SQL
from vastfleet.demand.curio.request_ids import build_deadline_key
from vastfleet.domain.demand import DemandReading


def approx_time(timestamp):
    """The tolerance allows for a loaded machine, and is far below any error under test."""
    return pytest.approx(timestamp, abs=45)


def count_proofs(batches):
    return sum(batch.proofs for batch in batches)


async def test_idle_cluster_has_no_demand(cluster):
    cluster.add_task("WdPost", cluster.add_machine())
    assert await cluster.create_source().read_demand() == DemandReading(queued=0, completed_total=0, backlog=())


async def test_pipeline_rows_are_demand_without_tasks(cluster):
    seed = get_epoch(-2 * HOUR)
    cluster.add_porep(seed_epoch=seed)
    cluster.add_porep()
    cluster.add_snap()
    reading = await cluster.create_source().read_demand()
    assert (reading.queued, reading.running, count_proofs(reading.backlog)) == (3, 0, 3)
    assert reading.backlog[0].since == approx_time(to_timestamp(seed + 3))
    assert reading.oldest_wait_s == approx_time(time.time() - to_timestamp(seed + 3))


async def test_each_sector_counts_once_by_task_state(cluster):
    alive, dead = cluster.add_machine(heartbeat_age=70), cluster.add_machine(heartbeat_age=4 * MINUTE)
    for owner in (None, alive, alive, dead):
        cluster.add_porep(task_id_porep=cluster.add_task("PoRep", owner))
        cluster.add_snap(task_id_prove=cluster.add_task("UpdateProve", owner))
    cluster.add_porep(failed=True)
    cluster.add_porep(after_porep=True)
    cluster.add_porep(after_precommit_msg_success=False, seed_epoch=None)
    cluster.add_snap(failed=True)
    cluster.add_snap(after_prove=True)
    reading = await cluster.create_source().read_demand()
    assert (reading.queued, reading.stranded, reading.running, reading.stuck) == (4, 2, 4, 0)
    assert (count_proofs(reading.backlog), reading.upcoming, reading.alert_conditions) == (8, (), ())


async def test_stuck_sectors_raise_alert_condition_and_are_not_demand(cluster):
    cluster.add_porep(task_id_porep=999)
    cluster.add_snap(task_id_prove=998)
    reading = await cluster.create_source().read_demand()
    assert (reading.queued, reading.stuck, reading.backlog) == (0, 2, ())
    [condition] = reading.alert_conditions
    assert "2 sectors (porep-1000-1, snap-1000-2)" in condition.message


@pytest.mark.parametrize("mode", ["relay", "node"])
async def test_unsupported_sector_sizes_raise_alert_condition_and_are_not_demand(cluster, mode):
    cluster.add_porep(reg_seal_proof=POREP_64_GIB)
    cluster.add_porep(reg_seal_proof=POREP_64_GIB, seed_in=HOUR)
    cluster.add_snap(upgrade_proof=SNAP_64_GIB)
    for proof_type in (3, 8, 13):
        cluster.add_porep(reg_seal_proof=proof_type)
    cluster.add_snap()
    reading = await cluster.create_source(mode=mode).read_demand()
    assert (reading.queued, count_proofs(reading.backlog), reading.upcoming) == (4, 4, ())
    [condition] = reading.alert_conditions
    assert "3 sectors (porep-1000-1, porep-1000-2, snap-1000-3)" in condition.message


async def test_custom_mode_counts_every_sector_size(cluster):
    cluster.add_porep(reg_seal_proof=POREP_64_GIB)
    reading = await cluster.create_source(mode="custom").read_demand()
    assert (reading.queued, reading.alert_conditions) == (1, ())


async def test_proof_bought_on_market_is_neither_stuck_nor_demand(cluster):
    bought, resealed = cluster.add_porep(task_id_porep=999), cluster.add_snap()
    for number, done in ((bought, False), (resealed, True)):
        cluster.insert_row(
            "proofshare_client_requests", sp_id=MINER, sector_num=number, request_type="porep", done=done
        )
    reading = await cluster.create_source().read_demand()
    assert (reading.queued, reading.stuck) == (1, 0)


async def test_pending_seeds_and_live_encodes_are_upcoming(cluster):
    seed = get_epoch(70 * MINUTE)
    cluster.add_porep(seed_epoch=seed)
    cluster.add_snap(after_encode=False, task_id_encode=cluster.add_task("UpdateEncode", cluster.add_machine()))
    cluster.add_snap(after_encode=False, task_id_encode=999)
    cluster.add_snap(after_encode=False)
    reading = await cluster.create_source().read_demand()
    assert (reading.queued, reading.stuck, count_proofs(reading.upcoming)) == (0, 0, 2)
    assert [batch.since for batch in reading.upcoming] == [
        approx_time(time.time() + 600),
        approx_time(to_timestamp(seed + 3)),
    ]


async def test_calibnet_epochs_use_calibnet_genesis(cluster):
    cluster.add_porep(seed_epoch=int(time.time() + HOUR - 1667326380) // 30)
    assert count_proofs((await cluster.create_source(network="calibnet").read_demand()).upcoming) == 1


async def test_snap_wait_starts_when_encode_is_seen_finished(cluster):
    cluster.add_snap(after_encode=False)
    cluster.execute_sql("UPDATE sectors_snap_pipeline SET start_time = start_time - interval '5 h'")
    source = cluster.create_source()
    await source.read_demand()
    cluster.execute_sql("UPDATE sectors_snap_pipeline SET after_encode = true")
    [first], [second] = (await source.read_demand()).backlog, (await source.read_demand()).backlog
    assert first.since == approx_time(time.time())
    assert second.since == approx_time(first.since)
    assert (await cluster.create_source().read_demand()).oldest_wait_s == approx_time(5 * HOUR)


async def test_deadline_is_one_hour_before_earliest_deal(cluster):
    porep, snap, _ = cluster.add_porep(), cluster.add_snap(), cluster.add_porep()
    soon, later = get_epoch(3 * HOUR), get_epoch(DAY)
    cluster.insert_row("sectors_sdr_initial_pieces", sector_number=porep, direct_start_epoch=later)
    cluster.insert_row("sectors_sdr_initial_pieces", sector_number=porep, f05_deal_start_epoch=soon)
    cluster.insert_row("sectors_sdr_initial_pieces", sector_number=porep)
    cluster.insert_row("sectors_snap_initial_pieces", sector_number=snap, direct_start_epoch=later)
    source = cluster.create_source()
    reading = await source.read_demand()
    due = [approx_time(to_timestamp(soon) - HOUR), approx_time(to_timestamp(later) - HOUR)]
    assert sorted(batch.deadline for batch in reading.backlog) == [*due, math.inf]
    assert dict(source.deadlines) == {"porep-1000-1": due[0], "snap-1000-2": due[1]}


async def test_started_deal_sets_no_deadline(cluster):
    for starts_in in (-5 * MINUTE, 20 * MINUTE):
        number = cluster.add_porep()
        cluster.insert_row("sectors_sdr_initial_pieces", sector_number=number, direct_start_epoch=get_epoch(starts_in))
    source = cluster.create_source()
    reading = await source.read_demand()
    assert list(source.deadlines) == ["porep-1000-2"]
    assert (reading.queued, max(batch.deadline for batch in reading.backlog)) == (2, math.inf)
    assert [condition.key for condition in reading.alert_conditions] == ["deals_missed"]


async def test_enabled_market_sets_keep_warm_and_its_queue_is_not_demand(cluster):
    cluster.enable_market()
    task = cluster.add_task("PSProve", cluster.add_machine(tasks="PSProve"))
    cluster.insert_row("proofshare_queue", compute_task_id=task, obtained_at=cluster.get_past_time(10 * MINUTE))
    cluster.insert_row("proofshare_queue", compute_task_id=77, obtained_at=cluster.get_past_time(HOUR))
    cluster.insert_row("proofshare_queue", compute_done=False)
    cluster.add_history("PSProve")
    source = cluster.create_source()
    assert await source.read_demand() == DemandReading(queued=0, completed_total=0, backlog=(), keep_warm=True)
    for request_id in (f"ps-porep-4321-9-{task}", f"ps-snap-4321-9-{task}"):
        assert source.deadlines.get(request_id) == approx_time(time.time() + 35 * MINUTE)
        assert list(source.deadlines) == [build_deadline_key(request_id)]
    assert "ps-porep-4321-9-77" not in source.deadlines


async def test_failed_snaps_include_only_errors_that_may_be_caused_by_proof(cluster):
    for code in (16, 0, 7, None):
        cluster.add_snap(after_prove=True, prove_msg_cid=f"cid-{code}")
        cluster.insert_row("message_waits", signed_message_cid=f"cid-{code}", executed_rcpt_exitcode=code)
    for task, error in ((1, "invalid\nproof"), (2, "not enough funds")):
        cluster.add_snap(after_prove=True, task_id_submit=task)
        cluster.add_history("UpdateBatch", result=False, task_id=task, err=f"pushing message to mpool: {error}")
    cluster.add_snap(after_prove=True, failed=True)
    source = cluster.create_source()
    await source.read_demand()
    assert source.failed_snaps == {
        "snap-1000-1": "its message failed on chain with exit code 16",
        "snap-1000-5": "pushing message to mpool: invalid proof",
    }


async def test_completion_counts_once_regardless_of_id_and_node_clock(cluster):
    cluster.add_history(age=2 * HOUR)
    cluster.add_history(id=500)
    source = cluster.create_source()
    assert (await source.read_demand()).completed_total == 1
    cluster.add_history(age=20 * MINUTE)
    cluster.add_history("UpdateProve", age=-20 * MINUTE)
    cluster.add_history(result=False, err="preempted")
    cluster.add_history("SDR")
    assert (await source.read_demand()).completed_total == 3
    assert (await source.read_demand()).completed_total == 3
    cluster.execute_sql("TRUNCATE harmony_task_history")
    assert (await source.read_demand()).completed_total == 3


async def test_clock_skew_changes_no_count_or_wait(cluster):
    cluster.add_porep(task_id_porep=cluster.add_task("PoRep", cluster.add_machine()))
    cluster.add_porep(seed_in=HOUR)
    waiting = cluster.add_porep(seed_in=-HOUR)
    cluster.insert_row("sectors_sdr_initial_pieces", sector_number=waiting, direct_start_epoch=get_epoch(2 * HOUR))
    cluster.add_history()
    for skew in (-DAY, DAY):
        source = cluster.create_source(now=lambda skew=skew: time.time() + skew)
        reading, now = await source.read_demand(), time.time() + skew
        assert (reading.queued, reading.running, reading.completed_total) == (1, 1, 1)
        assert reading.oldest_wait_s == approx_time(HOUR - 75)
        assert reading.backlog[0] == (1, approx_time(now - HOUR + 75), approx_time(now + HOUR - 15))
        assert reading.upcoming[0].since == approx_time(now + HOUR + 75)
        assert list(source.deadlines.values()) == [reading.backlog[0].deadline]


def count_scanned_rows(plan):
    row_count = (plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)) * plan["Actual Loops"]
    return max([row_count, *map(count_scanned_rows, plan.get("Plans", ()))])


async def test_reading_scans_only_last_hour_of_history(cluster):
    cluster.add_bulk_history(20_000)  # benchmarks/curio_demand.py times a million
    for task in range(3):
        cluster.add_snap(after_prove=True, task_id_submit=task)
    cluster.execute_sql("ANALYZE")
    assert (await cluster.create_source().read_demand()).completed_total == pytest.approx(90, abs=5)
    completions_sql = COMPLETIONS_SQL.format(address="completed_by_host_and_port")
    for query, *values in ([completions_sql, time.time() - HOUR], [FAILED_SNAPS_SQL]):
        [[[explained]]] = cluster.execute_sql(f"EXPLAIN (ANALYZE, FORMAT JSON) {query}", *values).fetchall()
        assert count_scanned_rows(explained["Plan"]) < 400


async def test_backlog_of_many_sectors_stays_within_max_batches(cluster):
    cluster.add_bulk_sectors(5000)
    source = cluster.create_source()
    reading = await source.read_demand()
    assert reading.queued == count_proofs(reading.backlog) == len(source.deadlines) == 5000
    assert len(reading.backlog) <= MAX_BATCHES
