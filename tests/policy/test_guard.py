"""The rule or reason by which the guard rejects each action. None means that it is allowed."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.domain.factories import (
    NOW,
    make_demand,
    make_directive,
    make_instance,
    make_offer,
    make_settings,
    make_snapshot,
)
from vastfleet.common.errors import RejectionReason, Rule
from vastfleet.common.units import DAY, HOUR, MINUTE
from vastfleet.domain.actions import EndDrain, Launch, Retire, RevokeDirective, SetDirective, Start
from vastfleet.domain.demand import Demand
from vastfleet.domain.directives import DirectiveKind
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import InstanceState, RetireCause
from vastfleet.domain.machine import Failure, Machine
from vastfleet.domain.release import Release
from vastfleet.domain.runtime_settings import RuntimeSettings
from vastfleet.domain.snapshot import Account
from vastfleet.policy import effects, guard

RUNNING = make_instance(1)
OTHER = make_instance(2)
STALE_ACCOUNT = Account(listed_at=NOW - HOUR)
AVOID = make_directive(DirectiveKind.AVOID, machine_id=9)
KEEP = make_directive(DirectiveKind.KEEP, launch_id=RUNNING.launch_id)


def get_rejection(action, actor, snapshot):
    rejection = guard.find_rejection(action, actor, snapshot)
    return rejection and rejection.rule


def make_launch(machine_id=9, **offer_fields):
    return Launch(offer=make_offer(machine_id, **offer_fields), expected_rate=50, reason="test")


def make_retire(cause=RetireCause.REQUEST, **fields):
    return Retire(launch_id=RUNNING.launch_id, cause=cause, reason="test", **fields)


def make_failed_launches(age):
    fields = {"retire_cause": RetireCause.FAULT, "entered_at": {InstanceState.LOADING: NOW - HOUR}, "state_age": age}
    instances = (make_instance(index, InstanceState.KILLED, destroyed_at=NOW - age, **fields) for index in (3, 4, 5))
    return {instance.launch_id: instance for instance in instances}


LAUNCH_CASES = {  # the snapshot, the result for the planner and the agent, and whether the operator is exempt
    "allowed": (make_snapshot(), None, True),
    "paused": (make_snapshot(runtime_settings=RuntimeSettings(is_paused=True)), RejectionReason.PAUSED, False),
    "stale listing": (make_snapshot(account=STALE_ACCOUNT), Rule.UNKNOWN_STATE, False),
    "no credit": (make_snapshot(account=Account(listed_at=NOW, credit=0)), Rule.SPEND, False),
    "new orphan": (make_snapshot(make_instance(1, InstanceState.LOADING, is_orphan=True)), Rule.UNKNOWN_STATE, False),
    "same machine": (make_snapshot(make_instance(9)), Rule.ONE_CREATE, False),
    "instance limit": (make_snapshot(RUNNING, settings=make_settings(max_instances=1)), Rule.SPEND, False),
    "hourly limit": (make_snapshot(RUNNING, settings=make_settings(max_spend_per_hour=2.1)), Rule.SPEND, False),
    "during back-off": (make_snapshot(destroyed=make_failed_launches(MINUTE)), Rule.CANARY, False),
    "after back-off": (make_snapshot(destroyed=make_failed_launches(10 * MINUTE)), None, True),
    "canary of new release": (
        make_snapshot(make_instance(1, release=Release("old", "old")), make_instance(2, InstanceState.LOADING)),
        Rule.CANARY,
        False,
    ),
    "avoided machine": (make_snapshot(directives=[AVOID]), RejectionReason.DIRECTIVE, True),
    "bottleneck": (make_snapshot(RUNNING, demand=make_demand(bottleneck="uplink")), RejectionReason.BOTTLENECK, True),
    "penalized machine": (
        make_snapshot(machines={9: Machine(9, "RTX 4090", failures=(Failure(at=NOW, reason="test", launch_id="0"),))}),
        RejectionReason.PENALIZED_MACHINE,
        True,
    ),
}


@pytest.mark.parametrize(("snapshot", "expected", "is_operator_exempt"), LAUNCH_CASES.values(), ids=LAUNCH_CASES)
def test_launch_is_rejected_by_applicable_rule(snapshot, expected, is_operator_exempt):
    assert get_rejection(make_launch(), Actor.PLANNER, snapshot) is expected
    assert get_rejection(make_launch(), Actor.AGENT, snapshot) is expected
    assert get_rejection(make_launch(), Actor.OPERATOR, snapshot) is (None if is_operator_exempt else expected)


RETIRE_CASES = {  # the snapshot, the result for the agent, and whether the operator is exempt
    "allowed": (make_snapshot(RUNNING), None, True),
    "unknown instance": (make_snapshot(OTHER), Rule.OWNERSHIP, False),
    "already killed": (make_snapshot(make_instance(1, InstanceState.KILLED)), RejectionReason.INVALID_STATE, False),
    "stale listing": (make_snapshot(RUNNING, account=STALE_ACCOUNT), Rule.UNKNOWN_STATE, True),
    "unknown demand": (make_snapshot(RUNNING, demand=Demand()), Rule.UNKNOWN_STATE, True),
    "kept": (make_snapshot(RUNNING, directives=[KEEP]), RejectionReason.DIRECTIVE, True),
    "grace period": (
        make_snapshot(*(make_instance(index, heartbeat_age=5 * MINUTE) for index in (1, 2, 3))),
        Rule.MANAGER_OUTAGE,
        True,
    ),
    "disruption budget": (
        make_snapshot(RUNNING, make_instance(2, InstanceState.DRAINING, retire_cause=RetireCause.REPLACE)),
        Rule.DISRUPTION,
        True,
    ),
    "spare capacity": (make_snapshot(RUNNING, OTHER, demand=make_demand(1)), None, True),
    "work at risk": (make_snapshot(RUNNING, OTHER, demand=make_demand(10_000)), Rule.WORK_AT_RISK, False),
    "another worker is dead": (
        make_snapshot(RUNNING, OTHER, make_instance(3, heartbeat_age=HOUR), demand=make_demand(1)),
        Rule.WORK_AT_RISK,
        False,
    ),
    "its worker is dead": (make_snapshot(make_instance(1, heartbeat_age=HOUR), demand=make_demand(10)), None, True),
    "last working instance": (
        make_snapshot(RUNNING, make_instance(2, InstanceState.STARTING), demand=make_demand(1)),
        Rule.WORK_AT_RISK,
        True,
    ),
}


@pytest.mark.parametrize(("snapshot", "expected", "is_operator_exempt"), RETIRE_CASES.values(), ids=RETIRE_CASES)
def test_retire_is_rejected_by_applicable_rule(snapshot, expected, is_operator_exempt):
    assert get_rejection(make_retire(), Actor.AGENT, snapshot) is expected
    assert get_rejection(make_retire(), Actor.OPERATOR, snapshot) is (None if is_operator_exempt else expected)


@pytest.mark.parametrize(
    ("action", "allowed_actor", "expected"),
    [
        (make_retire(force=True), Actor.OPERATOR, Rule.DISRUPTION),
        (make_retire(RetireCause.FAULT), Actor.MAINTENANCE, RejectionReason.UNAUTHORIZED),
        (make_retire(RetireCause.EXPIRY), Actor.MAINTENANCE, RejectionReason.UNAUTHORIZED),
        (make_retire(RetireCause.BUDGET), Actor.MAINTENANCE, RejectionReason.UNAUTHORIZED),
        (make_retire(RetireCause.SHUTDOWN), Actor.MAINTENANCE, RejectionReason.UNAUTHORIZED),
        (EndDrain(launch_id=RUNNING.launch_id, reason="test"), Actor.MAINTENANCE, RejectionReason.UNAUTHORIZED),
        (RevokeDirective(directive_id=AVOID.id, reason="test"), Actor.OPERATOR, RejectionReason.DIRECTIVE),
    ],
)
def test_privileged_action_is_allowed_for_one_actor(action, allowed_actor, expected):
    snapshot = make_snapshot(RUNNING, demand=make_demand(10_000), directives=[AVOID])
    for actor in Actor:
        assert get_rejection(action, actor, snapshot) is (None if actor is allowed_actor else expected)


@pytest.mark.parametrize(
    ("instance", "hourly_limit", "expected"),
    [
        (make_instance(1, InstanceState.STOPPED), 1.1, None),
        (make_instance(1, InstanceState.STOPPED), 1.0, Rule.SPEND),
        (make_instance(1, InstanceState.DRAINING, retire_cause=RetireCause.SURPLUS), 1.1, None),
        (make_instance(1, InstanceState.DRAINING, retire_cause=RetireCause.BUDGET), 100, Rule.SPEND),
        (make_instance(1, InstanceState.DRAINING, retire_cause=RetireCause.EXPIRY), 100, RejectionReason.INVALID_STATE),
        (RUNNING, 100, RejectionReason.INVALID_STATE),
    ],
)
def test_start_requires_restartable_state_and_budget(instance, hourly_limit, expected):
    snapshot = make_snapshot(instance, settings=make_settings(max_spend_per_hour=hourly_limit))
    assert get_rejection(Start(launch_id=instance.launch_id, reason="test"), Actor.OPERATOR, snapshot) is expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, None),
        ({"author": Actor.OPERATOR}, RejectionReason.UNAUTHORIZED),
        ({"expires_at": None}, RejectionReason.DIRECTIVE),
        ({"expires_at": NOW + 8 * DAY}, RejectionReason.DIRECTIVE),
        ({"machine_id": AVOID.machine_id}, RejectionReason.DIRECTIVE),
    ],
)
def test_agent_directive_must_expire_and_not_replace_operator_directive(fields, expected):
    defaults = {"author": Actor.AGENT, "expires_at": NOW + DAY, "machine_id": 1}
    action = SetDirective(directive=make_directive(DirectiveKind.PREFER, **defaults | fields), reason="test")
    assert get_rejection(action, Actor.AGENT, make_snapshot(directives=[AVOID])) is expected


@given(prices=st.lists(st.floats(0.1, 3), min_size=1, max_size=10), hourly_limit=st.floats(3.2, 15))
def test_allowed_launches_never_exceed_limits(prices, hourly_limit):
    snapshot = make_snapshot(settings=make_settings(max_spend_per_hour=hourly_limit, max_instances=5))
    for machine_id, price in enumerate(prices):
        action = make_launch(machine_id, gpu_dph=price)
        if get_rejection(action, Actor.PLANNER, snapshot) is None:
            snapshot = effects.preview_action(action, Actor.PLANNER, snapshot)
    assert 1 <= len(snapshot.instances) <= 5
    assert sum(instance.dph for instance in snapshot.instances.values()) <= hourly_limit + 1e-6
