"""Timeouts, dead instances, budget enforcement and shutdown."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.domain.factories import NOW, make_instance, make_offer, make_settings, make_snapshot
from vastfleet.common.units import DAY, HOUR, MINUTE
from vastfleet.domain.actions import EndDrain, MarkOutbid, Retire
from vastfleet.domain.demand import Demand
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import HeartbeatStats, InstanceState, ProviderStatus, RetireCause
from vastfleet.domain.runtime_settings import RuntimeSettings
from vastfleet.domain.snapshot import Account
from vastfleet.policy import guard
from vastfleet.policy.alert_conditions import get_alert_conditions
from vastfleet.policy.maintenance import plan_maintenance

DOWN = ProviderStatus(status="provider-specific", down_since=NOW - 5 * MINUTE, down_readings=3)
STOPPED_BY_PROVIDER = ProviderStatus(status=None, intended_status="stopped", down_since=NOW - MINUTE, down_readings=2)


def get_outcomes(snapshot):
    """Return the cause of each Retire, and the class of any other action."""
    return [action.cause if isinstance(action, Retire) else type(action) for action in plan_maintenance(snapshot)]


def make_measured_instance(rate):
    return make_instance(heartbeat=HeartbeatStats(NOW, busy=True, measured_s=HOUR, measured_proofs=rate))


def make_draining_instance(drain_age, *, is_busy):
    heartbeat = HeartbeatStats(NOW, busy=is_busy, drain_sent_at=NOW - drain_age)
    return make_instance(state=InstanceState.DRAINING, state_age=drain_age, heartbeat=heartbeat)


@pytest.mark.parametrize(
    ("state", "timeout", "expected_cause"),
    [
        (InstanceState.LOADING, 15 * MINUTE, RetireCause.FAULT),
        (InstanceState.REGISTERED, 90 * MINUTE, RetireCause.FAULT),
        (InstanceState.PARAMS_DONE, 45 * MINUTE, RetireCause.FAULT),
        (InstanceState.BENCH_DONE, 15 * MINUTE, RetireCause.FAULT),
        (InstanceState.STARTING, 45 * MINUTE, RetireCause.FAULT),
        (InstanceState.STOPPED, DAY, RetireCause.EXPIRY),
        (InstanceState.OUTBID, DAY, RetireCause.EXPIRY),
    ],
)
def test_instance_is_retired_after_state_timeout(state, timeout, expected_cause):
    assert get_outcomes(make_snapshot(make_instance(state=state, state_age=timeout))) == []
    assert get_outcomes(make_snapshot(make_instance(state=state, state_age=timeout + 1))) == [expected_cause]


def test_restart_without_heartbeat_is_retired_after_boot_timeout():
    for state_age, expected in ((15 * MINUTE, []), (15 * MINUTE + 1, [RetireCause.FAULT])):
        instance = make_instance(state=InstanceState.STARTING, state_age=state_age, heartbeat_age=HOUR)
        assert get_outcomes(make_snapshot(instance)) == expected


INSTANCE_CASES = {
    "healthy": (make_instance(state_age=DAY), []),
    "within heartbeat timeout": (make_instance(heartbeat_age=3 * MINUTE), []),
    "past heartbeat timeout": (make_instance(heartbeat_age=3 * MINUTE + 1), [RetireCause.FAULT]),
    "reported down with heartbeats": (make_instance(provider_status=DOWN), []),
    "never started": (
        make_instance(state=InstanceState.LOADING, state_age=5 * MINUTE, provider_status=DOWN),
        [RetireCause.FAULT],
    ),
    "outbid": (make_instance(heartbeat_age=90, is_bid=True, provider_status=STOPPED_BY_PROVIDER), [MarkOutbid]),
    "stopped without a bid": (make_instance(heartbeat_age=90, provider_status=STOPPED_BY_PROVIDER), []),
    "outbid during warm-up": (
        make_instance(
            state=InstanceState.REGISTERED, heartbeat_age=90, is_bid=True, provider_status=STOPPED_BY_PROVIDER
        ),
        [RetireCause.EXPIRY],
    ),
    "gone twice": (
        make_instance(state=InstanceState.STOPPED, provider_status=ProviderStatus(status="gone", down_readings=2)),
        [],
    ),
    "gone three times": (
        make_instance(state=InstanceState.STOPPED, provider_status=ProviderStatus(status="gone", down_readings=3)),
        [RetireCause.EXPIRY],
    ),
    "contract ends soon": (make_instance(offer=make_offer(ends_at=NOW + 10 * MINUTE)), [RetireCause.EXPIRY]),
    "create never sent": (
        make_instance(state=InstanceState.LOADING, state_age=11 * MINUTE, sent_at=None),
        [RetireCause.EXPIRY],
    ),
    "rate within margin": (make_measured_instance(21), []),  # the minimum rate is 22 proofs/h
    "rate too low": (make_measured_instance(15), [RetireCause.REPLACE]),
    "rate near zero": (make_measured_instance(1), [RetireCause.FAULT]),
    "draining and busy": (make_draining_instance(MINUTE, is_busy=True), []),
    "drained": (make_draining_instance(MINUTE, is_busy=False), [EndDrain]),
    "past drain timeout": (make_draining_instance(21 * MINUTE, is_busy=True), [EndDrain]),
}


@pytest.mark.parametrize(("instance", "expected"), INSTANCE_CASES.values(), ids=INSTANCE_CASES)
def test_maintenance_action_follows_instance_condition(instance, expected):
    assert get_outcomes(make_snapshot(instance)) == expected


@pytest.mark.parametrize(
    ("instance_fields", "credit", "is_penalized"),
    [({}, 10, True), ({}, 0, False), ({"is_orphan": True}, 10, False), ({"provider_instance_id": None}, 10, False)],
)
def test_machine_is_penalized_only_for_its_own_failure(instance_fields, credit, is_penalized):
    instance = make_instance(state=InstanceState.LOADING, state_age=HOUR, **instance_fields)
    (action,) = plan_maintenance(make_snapshot(instance, account=Account(listed_at=NOW, credit=credit)))
    assert (action.cause, action.penalize_machine) == (RetireCause.FAULT, is_penalized)


@pytest.mark.parametrize(("heartbeat_age", "expected"), [(14 * MINUTE, []), (16 * MINUTE, [RetireCause.FAULT] * 3)])
def test_simultaneous_unresponsive_workers_get_grace_period(heartbeat_age, expected):
    instances = (make_instance(index, heartbeat_age=heartbeat_age) for index in (1, 2, 3))
    assert get_outcomes(make_snapshot(*instances)) == expected


@pytest.mark.parametrize(("cause", "expected"), [(RetireCause.SURPLUS, []), (RetireCause.BUDGET, [EndDrain])])
def test_routine_drain_waits_for_grace_period(cause, expected):
    draining = make_instance(1, InstanceState.DRAINING, heartbeat_age=5 * MINUTE, retire_cause=cause)
    assert get_outcomes(make_snapshot(draining, make_instance(2, heartbeat_age=5 * MINUTE))) == expected


@pytest.mark.parametrize(("intended_status", "expected"), [("running", []), ("stopped", [RetireCause.FAULT] * 3)])
def test_bad_status_ends_grace_period_only_if_provider_stopped_the_instances(intended_status, expected):
    status = DOWN._replace(intended_status=intended_status)
    instances = (make_instance(index, heartbeat_age=5 * MINUTE, provider_status=status) for index in (1, 2, 3))
    assert get_outcomes(make_snapshot(*instances)) == expected


@pytest.mark.parametrize(("idle_time", "expected"), [(HOUR - 1, []), (HOUR, [(RetireCause.IDLE, True)])])
def test_idle_instance_is_stopped_after_an_hour_of_unknown_demand(idle_time, expected):
    actions = plan_maintenance(make_snapshot(make_instance(state_age=idle_time), demand=Demand()))
    assert [(action.cause, action.keep_disk) for action in actions] == expected


def test_unsent_launch_is_cancelled_before_an_instance_is_removed_for_a_limit():
    unsent = make_instance(2, InstanceState.LOADING, gpu_dph=0.1, sent_at=None, provider_instance_id=None)
    snapshot = make_snapshot(make_instance(1), unsent, settings=make_settings(max_instances=1))
    assert [action.launch_id for action in plan_maintenance(snapshot)] == [unsent.launch_id]


def test_shutdown_retires_running_loading_and_stopped_instances():
    instances = (make_instance(1), make_instance(2, InstanceState.LOADING), make_instance(3, InstanceState.STOPPED))
    snapshot = make_snapshot(*instances, runtime_settings=RuntimeSettings(is_paused=True, is_shutting_down=True))
    assert get_outcomes(snapshot) == [RetireCause.SHUTDOWN] * 3


@given(prices=st.lists(st.integers(1, 20), min_size=1, max_size=8), hourly_limit=st.integers(0, 10))
def test_budget_enforcement_retires_most_expensive_instances_until_limit_is_met(prices, hourly_limit):
    instances = [make_instance(index, gpu_dph=price / 8) for index, price in enumerate(prices, 1)]
    snapshot = make_snapshot(*instances, settings=make_settings(max_spend_per_hour=hourly_limit))
    actions = plan_maintenance(snapshot)
    retired_ids = {action.launch_id for action in actions}
    retired = [instance.dph for instance in instances if instance.launch_id in retired_ids]
    kept = [instance.dph for instance in instances if instance.launch_id not in retired_ids]
    assert sum(kept) <= hourly_limit + 1e-6
    if retired:
        assert max(kept, default=0) <= min(retired)
        assert sum(kept) + min(retired) > hourly_limit
    for action in actions:
        assert (action.cause, action.force) == (RetireCause.BUDGET, True)
        assert guard.find_rejection(action, Actor.MAINTENANCE, snapshot) is None


@pytest.mark.parametrize(
    ("limits", "expected_keys"),
    [
        ({"max_spend_per_day": 1000, "max_spend_per_month": 10_000}, []),
        ({"max_spend_per_day": 5, "max_spend_per_month": 10_000}, ["budget_day"]),
        ({"max_spend_per_day": 1000, "max_spend_per_month": 5}, ["budget_month"]),
    ],
)
def test_budget_alert_names_limit_that_spend_rate_exceeds(limits, expected_keys):
    snapshot = make_snapshot(make_instance(), settings=make_settings(**limits))
    assert [condition.key for condition in get_alert_conditions(snapshot)] == expected_keys
