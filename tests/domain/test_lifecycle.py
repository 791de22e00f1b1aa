"""The instance state machine and its events."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.domain.factories import NOW, make_instance
from vastfleet.common.errors import ConflictError
from vastfleet.domain import lifecycle
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import HeartbeatStats, InstanceState, RetireCause

CONTEXT = {"now": NOW, "actor": Actor.PLANNER, "reason": "cause: detail"}
SUCCESSORS = {
    InstanceState.LOADING: {InstanceState.REGISTERED, InstanceState.DRAINING, InstanceState.KILLED},
    InstanceState.REGISTERED: {InstanceState.PARAMS_DONE, InstanceState.DRAINING, InstanceState.KILLED},
    InstanceState.PARAMS_DONE: {InstanceState.BENCH_DONE, InstanceState.DRAINING, InstanceState.KILLED},
    InstanceState.BENCH_DONE: {InstanceState.RUNNING, InstanceState.DRAINING, InstanceState.KILLED},
    InstanceState.RUNNING: {InstanceState.DRAINING, InstanceState.STOPPED, InstanceState.OUTBID, InstanceState.KILLED},
    InstanceState.DRAINING: {InstanceState.RUNNING, InstanceState.STOPPED, InstanceState.KILLED},
    InstanceState.STOPPED: {InstanceState.STARTING, InstanceState.DRAINING, InstanceState.KILLED},
    InstanceState.OUTBID: {InstanceState.STARTING, InstanceState.STOPPED, InstanceState.KILLED},
    InstanceState.STARTING: {
        InstanceState.RUNNING,
        InstanceState.DRAINING,
        InstanceState.STOPPED,
        InstanceState.OUTBID,
        InstanceState.KILLED,
    },
    InstanceState.KILLED: set(),
}


@pytest.mark.parametrize("source", InstanceState)
def test_only_listed_transitions_are_allowed(source):
    instance = make_instance(state=source)
    for target in SUCCESSORS[source]:
        updated, event = lifecycle.change_state(instance, target, **CONTEXT)
        assert (updated.state, updated.state_since) == (target, NOW)
        assert (event.data["from"], event.data["to"], event.launch_id) == (source, target, instance.launch_id)
    for target in set(InstanceState) - SUCCESSORS[source]:
        with pytest.raises(ConflictError):
            lifecycle.change_state(instance, target, **CONTEXT)


@pytest.mark.parametrize(("target", "is_untrusted"), [(InstanceState.DRAINING, False), (InstanceState.KILLED, True)])
def test_transition_event_carries_reason_and_trust(target, is_untrusted):
    _, event = lifecycle.change_state(make_instance(), target, **CONTEXT)
    assert (event.reason, event.is_untrusted) == ("cause: detail", is_untrusted)


@pytest.mark.parametrize(("sent_at", "expected_destroyed_at"), [(NOW - 60, None), (None, NOW)])
def test_killed_instance_bills_unless_create_was_never_sent(sent_at, expected_destroyed_at):
    instance = make_instance(state=InstanceState.LOADING, sent_at=sent_at, is_power_pending=True)
    killed, _ = lifecycle.kill_instance(instance, RetireCause.FAULT, **CONTEXT)
    assert (killed.state, killed.retire_cause) == (InstanceState.KILLED, RetireCause.FAULT)
    assert killed.kill_reason == "cause: detail"
    assert (killed.destroyed_at, killed.is_power_pending) == (expected_destroyed_at, False)


def test_stopped_instance_is_not_off_until_provider_accepts_stop():
    stopped, _ = lifecycle.stop_instance(make_instance(), **CONTEXT)
    assert (stopped.state, stopped.is_power_pending, stopped.is_off) == (InstanceState.STOPPED, True, False)


def test_end_billing_records_destroy_time():
    destroyed, event = lifecycle.end_billing(make_instance(state=InstanceState.KILLED), now=NOW, reason="confirmed")
    assert (destroyed.destroyed_at, destroyed.is_billing_gpu) == (NOW, False)
    assert (event.kind, event.reason, event.is_untrusted) == ("destroyed", "confirmed", False)


def test_heartbeat_update_equals_replacing_the_field():
    instance, heartbeat = make_instance(), HeartbeatStats(NOW + 1, busy=True)
    assert instance.with_heartbeat(heartbeat) == replace(instance, heartbeat=heartbeat)


@given(st.data())
def test_entered_at_keeps_first_entry_time_of_each_state(data):
    instance = make_instance(state=InstanceState.LOADING)
    expected = dict(instance.entered_at)
    for step in range(12):
        target = data.draw(st.sampled_from(sorted(SUCCESSORS[instance.state] - {InstanceState.KILLED})))
        instance, _ = lifecycle.change_state(instance, target, **CONTEXT | {"now": NOW + step})
        expected.setdefault(target, NOW + step)
    assert instance.entered_at == expected


def test_with_changes_rejects_an_unknown_field():
    with pytest.raises(TypeError, match="no field no_such_field"):
        make_instance().with_changes(no_such_field=None)
