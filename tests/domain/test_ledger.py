"""The cost of an instance since its last ledger entry."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.domain.factories import NOW, make_instance, make_offer, make_settings
from vastfleet.common.units import DAY, HOUR
from vastfleet.domain.instance import BilledUsage, HeartbeatStats, InstanceState
from vastfleet.domain.ledger import estimate_downloaded_gb, record_usage, split_by_hour

WORKLOAD = make_settings().workload


@pytest.mark.parametrize(
    ("fields", "expected"),  # dollars for warm-up, proving, idle time and disk
    [
        pytest.param({"state": InstanceState.REGISTERED}, (1, 0, 0, 0.1), id="warming up"),
        pytest.param({"state": InstanceState.STARTING}, (1, 0, 0, 0.1), id="restarting"),
        pytest.param({}, (0, 0, 1, 0.1), id="idle"),
        pytest.param({"heartbeat": HeartbeatStats(NOW, busy_s=HOUR / 4)}, (0, 0.25, 0.75, 0.1), id="partly busy"),
        pytest.param({"heartbeat": HeartbeatStats(NOW, busy_s=DAY)}, (0, 1, 0, 0.1), id="busy time exceeds interval"),
        pytest.param({"state": InstanceState.STOPPED}, (0, 0, 0, 0.1), id="stopped"),
        pytest.param({"state": InstanceState.KILLED}, (0, 0, 1, 0.1), id="destroy unconfirmed"),
    ],
)
def test_one_hour_is_split_by_use(fields, expected):
    instance = make_instance(**fields)
    _, (entry,) = record_usage(instance, instance, WORKLOAD, NOW + HOUR)
    assert (entry.warm_up, entry.proving, entry.idle, entry.disk) == pytest.approx(expected)


def test_interval_is_billed_at_state_before_change():
    _, (entry,) = record_usage(make_instance(), make_instance(state=InstanceState.STOPPED), WORKLOAD, NOW + HOUR)
    assert entry.dollars == pytest.approx(1.1)


def test_traffic_is_billed_once():
    instance = make_instance(offer=make_offer(down_cost=0.02), heartbeat=HeartbeatStats(NOW, proofs=100))
    instance, (first,) = record_usage(instance, instance, WORKLOAD, NOW + HOUR)
    _, (second,) = record_usage(instance, instance, WORKLOAD, NOW + 2 * HOUR)
    assert (first.traffic, first.proofs, second.traffic, second.proofs) == pytest.approx((2.02, 100, 0, 0))


@pytest.mark.parametrize(
    ("fields", "now", "expected_until"),
    [
        pytest.param({"provider_instance_id": None}, NOW + HOUR, NOW, id="create unconfirmed"),
        pytest.param({"destroyed_at": NOW}, NOW + HOUR, NOW + HOUR, id="destroyed"),
        pytest.param({}, NOW - HOUR, NOW, id="clock set back"),
    ],
)
def test_no_entry_is_recorded_without_billable_time(fields, now, expected_until):
    instance = make_instance(**fields)
    updated, entries = record_usage(instance, instance, WORKLOAD, now)
    assert (entries, updated.usage) == ([], BilledUsage(expected_until))


@pytest.mark.parametrize(
    ("fields", "expected_gb"),
    [
        ({"state": InstanceState.LOADING, "state_age": 0}, 0),
        ({"state": InstanceState.LOADING, "state_age": DAY}, 10),
        ({"state": InstanceState.REGISTERED, "heartbeat": HeartbeatStats(NOW, progress=0.5)}, 55),
        ({"state": InstanceState.REGISTERED, "state_age": DAY}, 100),
        ({"state": InstanceState.PARAMS_DONE}, 100),
        ({"state": InstanceState.LOADING, "state_age": DAY, "is_orphan": True}, 0),
    ],
)
def test_download_is_estimated_from_progress(fields, expected_gb):
    assert estimate_downloaded_gb(make_instance(**fields), WORKLOAD, NOW) == expected_gb


def test_interval_is_split_at_hour_boundaries():
    assert list(split_by_hour(0.5 * HOUR, 2.5 * HOUR)) == [(0, 0.25), (1, 0.5), (2, 0.25)]


@given(st.lists(st.integers(1, 10_000), min_size=1, max_size=10))
def test_total_is_independent_of_recording_intervals(intervals):
    instance, now, total = replace(make_instance(), gpu_dph=2.0), NOW, 0.0
    for interval in intervals:
        now += interval
        instance, entries = record_usage(instance, instance, WORKLOAD, now)
        total += sum(entry.dollars for entry in entries)
    assert total == pytest.approx(2.1 * sum(intervals) / HOUR)
    assert instance.usage.dollars == pytest.approx(total)
