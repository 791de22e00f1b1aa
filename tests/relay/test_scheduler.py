"""The assignment of calls to workers and the responses to Curio, with scripted time."""

from contextlib import suppress
from dataclasses import replace
from random import Random

import pytest

from tests.relay.harness import make_prove_response
from tests.relay.scheduler_harness import LAYER_TIMEOUT, SchedulerHarness
from tests.support.fake_cuzk import (
    COMPLETED,
    FAILED,
    compute_expected_proof,
    parse_prove_result,
)
from vastfleet.common.units import HOUR, MINUTE
from vastfleet.relay.server.calls import Call
from vastfleet.relay.server.demand_monitor import DemandMonitor
from vastfleet.relay.server.scheduler import LeaseLostError


def test_calls_are_leased_by_earliest_due_time():
    harness = SchedulerHarness()
    harness.deadlines["porep-1-deal"] = harness.now + HOUR
    for request_id, hours in (("porep-1-plain", 8), ("porep-1-call", 2), ("porep-1-deal", 8), ("ps-porep-1-2-3", 8)):
        harness.open_call(request_id, hours * HOUR)
    order = [harness.acquire_lease("a").job.request_id for _ in range(4)]
    assert order == ["ps-porep-1-2-3", "porep-1-deal", "porep-1-call", "porep-1-plain"]
    assert sorted(batch.get_due_at(4 * HOUR) - harness.now for batch in harness.reading.backlog) == [
        35 * MINUTE,
        HOUR,
        2 * HOUR,
        4 * HOUR,
    ]


def test_worker_cannot_submit_renew_or_release_foreign_lease():
    harness = SchedulerHarness()
    call = harness.open_call("porep-1-1")
    lease = harness.acquire_lease("a")
    with pytest.raises(LeaseLostError):
        harness.scheduler.submit_result("b", lease.id, make_prove_response(harness.requests[call]), harness.now)
    with pytest.raises(LeaseLostError):
        harness.scheduler.release_lease("b", lease.id, harness.now)
    assert harness.scheduler.renew_leases("b", [lease.id], harness.now) == [lease.id]
    assert (call.lease, harness.responses[call]) == (lease, [])


def test_repeated_releases_mark_worker_failing_and_one_restart_counts_once():
    harness = SchedulerHarness("a")

    def restart_cuzk():
        harness.advance_time(6 * MINUTE)
        held = [harness.acquire_lease("a"), harness.acquire_lease("a")]
        harness.advance_time(2)
        for lease in held:
            harness.scheduler.release_lease("a", lease.id, harness.now)
        return harness.sync_state().failing_workers

    for number in range(3):
        harness.open_call(f"porep-1-{number}")
    assert [restart_cuzk() for _ in range(4)] == [{}] * 4
    harness.advance_time(6 * MINUTE)
    harness.submit_result(harness.acquire_lease("a"))
    assert [restart_cuzk() for _ in range(5)] == [{}] * 4 + [{"a": "cuzk did not respond"}]


def test_repeated_result_is_accepted_and_ignored():
    harness = SchedulerHarness()
    call = harness.open_call("porep-1-1")
    harness.submit_result(lease := harness.acquire_lease("a"))
    harness.submit_result(lease, proof=b"another")
    assert harness.responses[call] == [make_prove_response(harness.requests[call])]
    assert harness.get_outcomes() == [("a", "delivered")]


@pytest.mark.parametrize(
    "fault",
    [{"status": FAILED}, {"proof": b""}, {"proof": bytes(1919)}, {"proof": bytes(3072)}, {"job_id": "porep-9-9"}],
)
def test_invalid_result_is_retried_elsewhere_and_recorded_only_after_success(fault):
    harness = SchedulerHarness()
    call = harness.open_call("porep-1-1")
    harness.submit_result(harness.acquire_lease("a"), **fault)
    harness.advance_time(MINUTE)
    assert (harness.responses[call], harness.get_outcomes(), harness.acquire_lease("a")) == ([], [], None)
    harness.submit_result(harness.acquire_lease("b"))
    assert harness.get_outcomes() == [("a", "failed"), ("b", "delivered")]


@pytest.mark.parametrize(("names", "attempts"), [("abcde", "abcd"), ("a", "aaaaaa")])
def test_request_failing_everywhere_returns_failure_without_penalty(names, attempts):
    harness = SchedulerHarness(names)
    call = harness.open_call("porep-1-1")
    for name in attempts:
        harness.advance_time(5 * MINUTE)
        harness.submit_result(harness.acquire_lease(name), status=FAILED)
    (result,) = map(parse_prove_result, harness.responses[call])
    assert (result.status, result.error) == (
        FAILED,
        "no instance could compute the proof; last error: GPU prove failed",
    )
    assert harness.get_outcomes() == []


def test_single_failing_worker_is_reported_without_failing_calls():
    harness = SchedulerHarness("a")
    for number in range(5):
        harness.open_call(f"porep-1-{number}")
    for _ in range(8):
        while lease := harness.acquire_lease("a"):
            harness.submit_result(lease, status=FAILED)
        harness.advance_time(5 * MINUTE)
    assert harness.sync_state().failing_workers == {"a": "GPU prove failed"}
    assert not any(harness.responses.values())


def test_repeated_request_rejects_earlier_proof_and_goes_to_another_worker():
    harness = SchedulerHarness()
    harness.open_call("porep-1-1")
    harness.submit_result(harness.acquire_lease("a"))
    harness.open_call("porep-1-1")
    assert harness.acquire_lease("a") is None
    harness.submit_result(harness.acquire_lease("b"))
    assert harness.get_outcomes() == [("a", "delivered"), ("a", "rejected"), ("b", "delivered")]


def test_request_repeated_with_new_input_or_after_cancel_causes_no_rejection():
    harness = SchedulerHarness()
    harness.open_call("porep-1-1")
    harness.submit_result(harness.acquire_lease("a"))
    call = harness.open_call("porep-1-1", vanilla=b"a new seed")
    lease = harness.acquire_lease("a")
    harness.close_call(call)
    assert harness.scheduler.renew_leases("a", [lease.id], harness.now) == [lease.id]
    harness.open_call("porep-1-1", vanilla=b"a new seed")
    assert harness.acquire_lease("a")
    assert harness.get_outcomes() == [("a", "delivered")]


def test_unverified_snap_waits_ten_minutes_for_trusted_machine():
    harness = SchedulerHarness(b={"is_trusted": True})
    first, second = harness.open_call("snap-1-1"), harness.open_call("snap-1-2")
    assert harness.acquire_lease("a") is None
    assert harness.acquire_lease("b").call is first
    harness.advance_time(10 * MINUTE)
    assert harness.acquire_lease("a").call is second


@pytest.mark.parametrize("loss", ["destroyed", "unresponsive", "omitted", "timeout", "truncated"])
def test_lost_lease_is_reassigned_and_late_result_is_rejected(loss):
    harness = SchedulerHarness()
    call = harness.open_call("porep-1-1")
    lease = harness.acquire_lease("a", downloaded=loss != "truncated")
    if loss == "destroyed":
        del harness.workers["a"]
    if loss == "truncated":
        harness.scheduler.finish_download(lease, harness.now, is_complete=False)
    harness.advance_time(
        {"unresponsive": 182, "omitted": 32, "timeout": 23 * MINUTE}.get(loss, 2), renewing=loss == "timeout"
    )
    if loss == "omitted":
        harness.scheduler.renew_leases("a", [], harness.now)
    assert harness.acquire_lease("b").call is call
    with pytest.raises(LeaseLostError):
        harness.submit_result(lease)


def test_lease_survives_slow_download_and_manager_outage():
    harness = SchedulerHarness()
    call = harness.open_call("porep-1-1")
    lease = harness.acquire_lease("a", downloaded=False)
    harness.advance_time(5 * MINUTE, renewing=False)
    harness.scheduler.finish_download(lease, harness.now, is_complete=True)
    harness.now += HOUR
    harness.advance_time(MINUTE, renewing=False)
    harness.submit_result(lease)
    assert parse_prove_result(harness.responses[call][0]).status == COMPLETED


def test_download_time_does_not_count_towards_lease_timeout():
    harness = SchedulerHarness()
    harness.open_call("porep-1-1")
    lease = harness.acquire_lease("a", downloaded=False)
    harness.advance_time(20 * MINUTE)
    harness.scheduler.finish_download(lease, harness.now, is_complete=True)
    harness.advance_time(10 * MINUTE)
    harness.submit_result(lease)
    assert harness.get_outcomes() == [("a", "delivered")]


def test_lease_count_is_limited_by_worker_rate():
    harness = SchedulerHarness(a={"rate": 12}, b={"rate": 95})
    for number in range(30):
        harness.open_call(f"porep-1-{number}")
        harness.acquire_lease("a"), harness.acquire_lease("b")
    assert harness.scheduler.lease_counts == {"a": 3, "b": 10}
    assert (harness.reading.queued, harness.reading.running) == (17, 13)


def test_waiting_workers_are_ranked_by_speed_then_cost():
    harness = SchedulerHarness("abc", a={"rate": 12}, b={"cost_per_proof": 0.03})
    for name in "abc":
        harness.request_lease(name)
    for number in range(3):
        harness.open_call(f"porep-1-{number}")
    assert [lease.worker.launch_id for lease in harness.granted] == ["c", "b", "a"]


def test_idle_worker_takes_lease_from_slow_worker():
    harness = SchedulerHarness(a={"rate": 12})
    calls = [harness.open_call(f"porep-1-{number}") for number in range(3)]
    slow = [harness.acquire_lease("a").id for _ in calls]
    assert harness.acquire_lease("b").call is calls[2]
    assert harness.acquire_lease("b") is None
    assert harness.scheduler.renew_leases("a", slow, harness.now) == slow[2:]


def test_draining_worker_keeps_leases_and_gets_no_more():
    harness = SchedulerHarness()
    harness.open_call("porep-1-1")
    lease = harness.acquire_lease("a")
    harness.request_lease("a")
    harness.workers["a"] = replace(harness.workers["a"], is_accepting=False)
    harness.advance_time(MINUTE)
    assert harness.granted == [lease, None]
    harness.submit_result(lease)


def test_proofs_are_reported_until_cursor_of_same_run_acknowledges_them():
    harness = SchedulerHarness()
    harness.open_call("porep-1-1")
    harness.submit_result(harness.acquire_lease("a"))
    response = harness.sync_state()
    assert len(harness.sync_state(stored_cursor=("an earlier run", 99)).proofs) == 1
    assert harness.sync_state(stored_cursor=(response.run_id, response.last_sequence)).proofs == []


def complete_calls(harness):
    for _ in range(50):
        harness.advance_time(MINUTE if harness.scheduler.calls else 0)
        for lease in filter(None, (*harness.scheduler.leases.values(), *map(harness.acquire_lease, harness.workers))):
            with suppress(LeaseLostError):
                harness.submit_result(lease)


@pytest.mark.parametrize("seed", range(12))
def test_each_call_gets_exactly_its_own_response_under_random_worker_actions(seed):
    rng, harness = Random(seed), SchedulerHarness("abc", a={"rate": 12})
    scheduler, cancelled = harness.scheduler, set()
    for step in range(300):
        name, lease = rng.choice("abc"), rng.choice(harness.granted[-8:] or [None])
        with suppress(LeaseLostError):
            match rng.randrange(9):
                case 0:
                    harness.open_call(f"{rng.choice(['porep', 'snap'])}-1-{step % 7}", vanilla=rng.randbytes(8))
                case 1 | 2:
                    harness.acquire_lease(name)
                case 3 if lease:
                    harness.submit_result(lease, status=rng.choice([COMPLETED, FAILED]))
                case 4 if lease and name != lease.worker.launch_id:
                    scheduler.submit_result(
                        name, lease.id, make_prove_response(harness.requests[lease.call], proof=b"forged"), harness.now
                    )
                case 5 if lease and len(lease.call.failed_machine_ids) < 2:
                    scheduler.release_lease(name, lease.id, harness.now)
                case 6 if scheduler.calls and rng.random() < 0.2:
                    cancelled.add(call := rng.choice([*scheduler.calls.values()]))
                    harness.close_call(call)
                case 7:
                    harness.advance_time(rng.choice([2, 200]), renewing=rng.random() < 0.5)
        assert len({lease.call for lease in scheduler.leases.values()}) == len(scheduler.leases)
    complete_calls(harness)
    for call, responses in harness.responses.items():
        assert len(responses) == (call not in cancelled)
        for result in map(parse_prove_result, responses):
            assert result.status == FAILED or result.proof == compute_expected_proof(harness.requests[call])


def get_limits(harness):
    reading = harness.reading
    return {condition.key: condition.severity for condition in reading.alert_conditions}, bool(reading.bottleneck)


def test_default_prove_timeout_warns_and_is_critical_once_calls_expire():
    harness = SchedulerHarness()
    call = harness.open_call("snap-1-1", timeout=30 * MINUTE)
    assert get_limits(harness) == ({"relay_deadline": "warning"}, False)
    harness.advance_time(30 * MINUTE)
    harness.close_call(call)
    assert get_limits(harness) == ({"relay_deadline": "critical"}, True)
    harness.open_call("snap-1-1")
    harness.advance_time(30 * MINUTE)
    assert get_limits(harness) == ({}, False)


@pytest.mark.parametrize(
    ("calls", "leased", "expected"),
    [
        (10, 10, ({"relay_ceiling": "critical"}, True)),
        (10, 0, ({"relay_ceiling": "warning"}, False)),
        (12, 12, ({}, False)),
    ],
)
def test_pending_limit_is_critical_only_while_workers_wait(calls, leased, expected):
    harness = SchedulerHarness("abcd")
    for number in range(calls):
        harness.open_call(f"porep-1-{number}")
    for name in ("abcd" * 3)[:leased]:
        harness.acquire_lease(name)
    if leased:
        harness.request_lease("d")
    harness.advance_time(6 * MINUTE)
    assert get_limits(harness) == expected


@pytest.mark.parametrize(("is_only_source", "expected_age_s"), [(True, 6 * MINUTE - 2), (False, 0)])
def test_call_that_was_behind_pending_limit_is_dated_from_when_limit_was_reached(is_only_source, expected_age_s):
    harness = SchedulerHarness("a")
    harness.monitor = DemandMonitor(harness.scheduler, [10], LAYER_TIMEOUT, is_only_source=is_only_source)
    for number in range(9):
        harness.open_call(f"porep-1-{number}")
    harness.advance_time(6 * MINUTE)
    harness.open_call("porep-1-9")
    assert harness.now - harness.monitor.build_reading(harness.now).backlog[-1].since == expected_age_s


def test_call_that_curio_is_about_to_cancel_is_leased_last():
    harness = SchedulerHarness("a")
    harness.open_call("porep-1-1", timeout=MINUTE)
    harness.open_call("porep-1-2")
    assert [harness.acquire_lease("a").job.request_id for _ in range(2)] == ["porep-1-2", "porep-1-1"]


def test_default_pending_limit_does_not_apply_with_layer():
    harness = SchedulerHarness()
    for number in range(10):
        harness.open_call(f"porep-1-{number}", LAYER_TIMEOUT - 0.2)
    harness.advance_time(6 * MINUTE)
    assert get_limits(harness) == ({}, False)


@pytest.mark.parametrize(
    ("slow", "delivering", "expected"),
    [("abc", "abc", ({"relay_uplink": "critical"}, True)), ("a", "abc", ({}, False)), ("abc", "a", ({}, False))],
)
def test_uplink_is_bottleneck_when_most_workers_deliver_and_keep_downloading(slow, delivering, expected):
    harness = SchedulerHarness("abc")
    for name in delivering:
        harness.prove_call(name, f"porep-0-{name}")
    for name in "abc":
        harness.open_call(f"porep-1-{name}")
        harness.acquire_lease(name, downloaded=name not in slow)
    harness.advance_time(MINUTE)
    assert get_limits(harness) == ({}, False)
    harness.advance_time(5 * MINUTE)
    assert get_limits(harness) == expected


@pytest.mark.parametrize(("recent_names", "expected"), [("ab", {"relay_uplink": "critical"}), ("a", {})])
def test_uplink_shared_by_many_workers_is_bottleneck_while_two_keep_delivering(recent_names, expected):
    harness = SchedulerHarness("abcdef")
    for name in harness.workers:
        harness.prove_call(name, f"porep-0-{name}")
    harness.now += 10 * MINUTE
    for name in recent_names:
        harness.prove_call(name, f"porep-1-{name}")
    for name in harness.workers:
        harness.open_call(f"porep-2-{name}")
        harness.acquire_lease(name, downloaded=False)
    harness.advance_time(5 * MINUTE)

    assert get_limits(harness)[0] == expected


POREP_ONLY, SNAP_ONLY = {"proof_kind": "porep"}, {"proof_kind": "snap"}


def test_unread_call_is_not_demand():
    harness = SchedulerHarness()
    harness.scheduler.open_call(Call(id="unread", opened_at=harness.now, send_response=print))
    assert (harness.reading.queued, harness.reading.backlog, harness.reading.oldest_wait_s) == (0, (), None)


def test_calls_are_leased_moved_and_reported_by_kind():
    harness = SchedulerHarness("abc", a=POREP_ONLY | {"rate": 12}, b=SNAP_ONLY, c=POREP_ONLY)
    calls = [harness.open_call(f"porep-1-{number}") for number in range(3)]
    assert harness.acquire_lease("b") is None
    assert [harness.acquire_lease("a").call for _ in calls] == calls
    assert harness.acquire_lease("b") is None
    snap = harness.open_call("snap-1-1")
    assert (len(harness.reading.porep_backlog), len(harness.reading.snap_backlog)) == (3, 1)
    assert (harness.acquire_lease("c").call, harness.acquire_lease("b").call) == (calls[2], snap)


def test_pending_request_ends_when_its_worker_changes_kind():
    harness = SchedulerHarness("a", a=POREP_ONLY)
    harness.request_lease("a")
    harness.open_call("snap-1-1")
    harness.workers["a"] = replace(harness.workers["a"], **SNAP_ONLY)
    harness.sync_state()
    assert harness.granted == [None]


def test_retry_does_not_wait_for_machine_of_other_kind():
    harness = SchedulerHarness(a=SNAP_ONLY, b=POREP_ONLY)
    call = harness.open_call("snap-1-1")
    harness.submit_result(harness.acquire_lease("a"), status=FAILED)
    harness.advance_time(2)
    assert harness.acquire_lease("a").call is call


def test_only_worker_of_a_kind_is_suspect_when_it_keeps_failing_two_requests():
    harness = SchedulerHarness(a=SNAP_ONLY, b=POREP_ONLY)
    harness.open_call("snap-1-1"), harness.open_call("snap-1-2")
    for _ in range(5):
        assert harness.sync_state().suspect_workers == {}
        while lease := harness.acquire_lease("a"):
            harness.submit_result(lease, status=FAILED)
        harness.advance_time(3 * MINUTE)
    response = harness.sync_state()
    assert (response.suspect_workers, response.failing_workers) == ({"a": "GPU prove failed"}, {})


@pytest.mark.parametrize(("idle_kind", "expected"), [(SNAP_ONLY, "warning"), (POREP_ONLY, "critical")])
def test_pending_limit_is_critical_only_if_worker_of_leased_kind_waits(idle_kind, expected):
    harness = SchedulerHarness("abc", a=POREP_ONLY, b=POREP_ONLY, c=idle_kind)
    for number in range(9):
        harness.open_call(f"porep-1-{number}")
        harness.acquire_lease("ab"[number % 2])
    harness.open_call("porep-1-9")
    harness.acquire_lease("c"), harness.acquire_lease("b")
    harness.request_lease("c")
    harness.advance_time(6 * MINUTE)
    assert get_limits(harness)[0] == {"relay_ceiling": expected}


def test_idle_workers_of_other_kind_do_not_hide_uplink_bottleneck():
    harness = SchedulerHarness("abcd", a=POREP_ONLY, b=POREP_ONLY, c=SNAP_ONLY, d=SNAP_ONLY)
    for name in "ab":
        harness.prove_call(name, f"porep-0-{name}")
        harness.open_call(f"porep-1-{name}")
        harness.acquire_lease(name, downloaded=False)
    harness.advance_time(6 * MINUTE)
    assert get_limits(harness) == ({"relay_uplink": "critical"}, True)
