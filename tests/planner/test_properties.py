"""Properties that hold for any instances, offers and demand."""

import math
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.planner.snapshots import build_demand, build_instance, build_offer, build_snapshot
from vastfleet.common.units import HOUR
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import Instance, InstanceState
from vastfleet.planner.offer_estimates import estimate_offers
from vastfleet.planner.plan import build_plan
from vastfleet.policy import effects, guard

STATES = [state for state in InstanceState if state is not InstanceState.KILLED]
OFFER_FIELDS = st.fixed_dictionaries(
    {
        "gpu_dph": st.floats(0.001, 3),
        "min_bid": st.none() | st.floats(0.001, 3),
        "ram_mb": st.sampled_from([0, 128e3, 512e3]),
        "cores": st.sampled_from([0, 16, 96]),
        "down_mbps": st.sampled_from([0, 300, 9000]),
        "down_cost": st.sampled_from([0, 0.003, 0.06]),
        "storage_cost": st.sampled_from([0, 0.2]),
    }
)


@st.composite
def draw_snapshot(draw):
    instance_fields = draw(
        st.lists(st.tuples(st.sampled_from(STATES), st.floats(0, 200), st.booleans(), OFFER_FIELDS), max_size=6)
    )
    instances = [
        replace(build_instance(number, state, rate=rate, **changes), is_bid=is_bid)
        for number, (state, rate, is_bid, changes) in enumerate(instance_fields, start=1)
    ]
    work = build_demand(
        draw(st.integers(0, 3000)),
        waited_s=draw(st.floats(0, 6 * HOUR)),
        hourly_rates=draw(st.lists(st.sampled_from([0, 0.5, 80, 3000]), max_size=30)),
    )
    return build_snapshot(
        instances,
        [
            build_offer(number, **changes)
            for number, changes in enumerate(draw(st.lists(OFFER_FIELDS, max_size=8)), start=5)
        ],
        demand_state=work,
        target_rate=draw(st.none() | st.none() | st.sampled_from([0, 1, 150])),
        demand={"max_wait": draw(st.sampled_from(["1s", "5m", "2h", "12h", "168h"]))},
        vast={"poll": "0.001s"},
        limits={
            "max_spend_per_hour": draw(st.sampled_from([0, 3, 1000])),
            "max_instances": draw(st.sampled_from([0, 3, 50])),
        },
    )


@settings(max_examples=100)
@given(draw_snapshot())
def test_every_plan_passes_the_guard_and_has_a_reason_for_each_instance(snapshot):
    result = build_plan(snapshot)
    changed_ids = {getattr(action, "launch_id", None) for action in result.actions}

    assert changed_ids - {None} == snapshot.instances.keys() - result.keep_reasons.keys()
    for message in (result.summary, *result.keep_reasons.values(), *(each.reason for each in result.actions)):
        assert message
        assert not {"$nan", "$inf", "nan", "inf"} & set(message.split())
    assert math.isfinite(result.target_rate)

    updated_snapshot = snapshot
    for action in result.actions:
        guard.validate_action(action, Actor.PLANNER, updated_snapshot)
        updated_snapshot = effects.preview_action(action, Actor.PLANNER, updated_snapshot)


@settings(max_examples=200)
@given(draw_snapshot())
def test_repeated_planning_converges_and_adds_no_machine_twice(snapshot):
    """The short poll interval disables the cooldown, so convergence depends on the rules alone."""
    added_machine_ids = set()
    for iteration in range(12):
        snapshot = replace(snapshot, now=snapshot.now + 0.1)
        for index, action in enumerate(actions := build_plan(snapshot).actions):
            subject = action if action.kind == "launch" else snapshot.instances[action.launch_id]
            machine_id = subject.offer.machine_id
            if action.kind != "retire":
                assert machine_id not in added_machine_ids
                added_machine_ids.add(machine_id)
            changes = effects.compute_effects(action, Actor.PLANNER, snapshot, f"new-{iteration}-{index}")
            instances = snapshot.instances | {each.launch_id: each for each in changes if isinstance(each, Instance)}
            snapshot = replace(
                snapshot,
                instances={key: each for key, each in instances.items() if each.state is not InstanceState.KILLED},
            )
        if not actions:
            return
    pytest.fail("planning did not converge within 12 iterations")


@settings(max_examples=30)
@given(draw_snapshot())
def test_eligible_estimates_are_sorted_by_cost_and_within_max_cost_per_proof(snapshot):
    estimates = estimate_offers(snapshot)
    eligible_costs = [estimate.cost_per_proof for estimate in estimates if estimate.exclusion_reason is None]

    assert len(estimates) == len(snapshot.account.offers)
    assert eligible_costs == sorted(eligible_costs)
    assert all(0 < cost <= snapshot.settings.limits.max_cost_per_proof + 1e-9 for cost in eligible_costs)
