"""The plan for specific snapshots."""

from dataclasses import replace

import pytest

from tests.planner.snapshots import (
    DEFAULT_RATE,
    NOW,
    build_demand,
    build_directive,
    build_instance,
    build_measured_machine,
    build_offer,
    build_offers,
    build_snapshot,
    build_steady_demand,
)
from vastfleet.common.units import HOUR, MINUTE
from vastfleet.domain.actions import Launch, Retire, Start
from vastfleet.domain.demand import Batch
from vastfleet.domain.directives import DirectiveKind
from vastfleet.domain.instance import InstanceState, RetireCause
from vastfleet.domain.machine import Failure, Machine
from vastfleet.planner.plan import build_plan


def plan_launches(snapshot):
    return [action for action in build_plan(snapshot).actions if isinstance(action, Launch)]


def plan_offer_ids(snapshot):
    return [launch.offer.id for launch in plan_launches(snapshot)]


def test_fixed_target_launches_only_the_cheapest_offers_that_cover_it():
    market = [build_offer(number, gpu_dph=0.3 + number / 100) for number in range(10, 0, -1)]

    assert plan_offer_ids(build_snapshot([], market, target_rate=100)) == [1, 2, 3]


def test_smaller_offer_is_selected_when_target_cannot_use_a_faster_one():
    market = [build_offer(1, gpu_dph=0.6, ram_mb=512_000, cores=96), build_offer(2, gpu_dph=0.2, ram_mb=128_000)]

    assert plan_offer_ids(build_snapshot([], market, target_rate=10)) == [2]
    assert plan_offer_ids(build_snapshot([], market, target_rate=80)) == [1]


def test_offer_is_skipped_when_download_cost_outweighs_its_hourly_discount():
    market = [build_offer(1, gpu_dph=0.35, down_cost=0.04), build_offer(2)]

    assert plan_offer_ids(build_snapshot([], market, target_rate=30)) == [2]


@pytest.mark.parametrize(("gpu_dph", "expected_swap_count"), [(0.39, 0), (0.2, 1)])
def test_instance_is_swapped_only_when_saving_repays_setup_cost(gpu_dph, expected_swap_count):
    result = build_plan(build_snapshot([build_instance(1)], [build_offer(2, gpu_dph=gpu_dph)], target_rate=35))

    assert ["pays back" in action.reason for action in result.actions] == [True] * expected_swap_count


def test_expensive_instance_is_retired_only_when_its_replacement_is_running():
    warming = build_instance(2, InstanceState.REGISTERED, state_age_s=MINUTE, gpu_dph=0.2)

    assert not build_plan(build_snapshot([build_instance(1), warming], target_rate=35)).actions
    (action,) = build_plan(build_snapshot([build_instance(1), build_instance(2, gpu_dph=0.2)], target_rate=35)).actions
    assert (action.kind, action.launch_id) == ("retire", "instance-1")


def test_fewer_instances_are_launched_when_max_wait_is_longer():
    def count_launches(max_wait):
        return len(
            plan_offer_ids(
                build_snapshot([], build_offers(20), demand_state=build_demand(400), demand={"max_wait": max_wait})
            )
        )

    assert 1 <= count_launches("12h") < count_launches("4h") < count_launches("2h")


def test_plan_has_no_actions_when_capacity_matches_steady_demand():
    result = build_plan(
        build_snapshot(
            [build_instance(number) for number in range(1, 6)],
            build_offers(10),
            demand_state=build_steady_demand(5 * DEFAULT_RATE),
        )
    )

    assert (result.actions, result.blocked_by) == ([], None)
    assert "would cost" in result.skipped_offers[0][1]


def test_single_proof_is_deferred_only_after_a_successful_launch_and_with_slack():
    def plan_single_proof(instances, waited):
        work = replace(build_demand(1), backlog=(Batch(1, NOW - waited),))
        return build_plan(build_snapshot(instances, build_offers(3), demand_state=work))

    stopped = build_instance(1, InstanceState.STOPPED, state_age_s=MINUTE)

    assert [type(action) for action in plan_single_proof([], 0).actions] == [Launch]
    assert not plan_single_proof([stopped], 0).actions
    assert "can wait" in plan_single_proof([stopped], 0).summary
    assert [type(action) for action in plan_single_proof([stopped], 3.2 * HOUR).actions] == [Start]


def test_deadline_too_close_for_a_launch_restarts_enough_instances():
    stopped = [build_instance(number, InstanceState.STOPPED, state_age_s=MINUTE) for number in range(1, 7)]
    snapshot = build_snapshot(stopped, build_offers(5), demand_state=build_demand(30), demand={"max_wait": "30m"})

    assert [type(action) for action in build_plan(snapshot).actions] == [Start] * 3


@pytest.mark.parametrize(("max_wait", "is_kept"), [("30m", True), ("4h", False)])
def test_disk_is_kept_longer_when_work_cannot_wait_for_a_launch(max_wait, is_kept):
    stopped = build_instance(1, InstanceState.STOPPED, state_age_s=4 * HOUR)

    assert (not build_plan(build_snapshot([stopped], demand={"max_wait": max_wait})).actions) == is_kept


@pytest.mark.parametrize("is_stop_pending", [False, True])
def test_instance_is_restarted_only_after_its_stop_was_sent(is_stop_pending):
    stopped = replace(build_instance(1, InstanceState.STOPPED, state_age_s=1), is_power_pending=is_stop_pending)
    actions = build_plan(build_snapshot([stopped], demand_state=build_demand(400))).actions

    assert [type(action) for action in actions] == ([] if is_stop_pending else [Start])


@pytest.mark.parametrize("max_wait", ["2m", "30m", "2h", "12h"])
def test_overdue_proof_causes_a_launch_for_any_max_wait(max_wait):
    work = replace(build_demand(1), backlog=(Batch(1, NOW - 13 * HOUR),))
    destroyed = replace(build_instance(1), state=InstanceState.KILLED, retire_cause=RetireCause.SURPLUS)

    assert (
        len(
            plan_offer_ids(
                build_snapshot([destroyed], build_offers(3), demand_state=work, demand={"max_wait": max_wait})
            )
        )
        == 1
    )


def test_reserve_covers_peak_rate_when_max_wait_is_short():
    work = build_demand(hourly_rates=[40, 40, 150, 40] * 6)

    def compute_launched_rate(max_wait):
        launches = plan_launches(build_snapshot([], build_offers(20), demand_state=work, demand={"max_wait": max_wait}))
        return sum(launch.expected_rate for launch in launches)

    assert compute_launched_rate("10m") >= 150 > compute_launched_rate("4h")


def test_instances_are_launched_in_advance_when_proofs_are_announced():
    work = build_demand(upcoming=(Batch(300, NOW + 40 * MINUTE),))

    assert len(plan_offer_ids(build_snapshot([], build_offers(10), demand_state=work, demand={"max_wait": "2h"}))) >= 3


def test_idle_instance_is_stopped_then_destroyed_when_disk_retention_expires():
    (stop,) = build_plan(build_snapshot([build_instance(1)])).actions
    (destroy,) = build_plan(build_snapshot([build_instance(1, InstanceState.STOPPED, state_age_s=20 * HOUR)])).actions

    assert (type(stop), stop.keep_disk, type(destroy), destroy.keep_disk) == (Retire, True, Retire, False)
    assert not build_plan(build_snapshot([build_instance(1, InstanceState.STOPPED, state_age_s=10 * MINUTE)])).actions


@pytest.mark.parametrize(
    ("min_bid", "settings", "expects_bid"),
    [
        (0.1, {}, True),
        (0.36, {}, False),
        (0.1, {"planner": {"bids": False}}, False),
        (0.1, {"demand": {"max_wait": "30m"}}, False),
        (0.1, {"workload": {"mode": "node"}}, False),
    ],
)
def test_bid_is_placed_only_with_large_discount_and_interruptible_work(min_bid, settings, expects_bid):
    market = [*build_offers(2, min_bid=min_bid), *build_offers(20, first_id=200)]
    launches = plan_launches(
        build_snapshot([], market, demand_state=build_steady_demand(200, waited_s=20 * MINUTE), **settings)
    )

    assert launches
    assert any(launch.bid for launch in launches) == expects_bid


def test_large_offers_are_selected_when_max_instances_is_low():
    market = [
        *build_offers(10, gpu_dph=0.1, ram_mb=128_000),
        *build_offers(3, first_id=200, gpu_dph=1.4, ram_mb=512_000, cores=96),
    ]

    assert min(plan_offer_ids(build_snapshot([], market, target_rate=150))) < 200
    assert min(plan_offer_ids(build_snapshot([], market, target_rate=150, limits={"max_instances": 2}))) >= 200


def test_plan_reports_spend_limit_when_it_blocks_further_launches():
    result = build_plan(build_snapshot([], build_offers(10), target_rate=300, limits={"max_spend_per_hour": 2}))

    assert len(result.actions) == 2
    assert "max_spend_per_hour" in result.blocked_by


@pytest.mark.parametrize(
    ("key", "limit"), [("max_instances", 2), ("max_spend_per_hour", 1.1), ("max_cost_per_proof", 0.015)]
)
def test_plan_names_the_limit_that_makes_work_late_and_the_cost_of_raising_it(key, limit):
    def plan_backlog(**limits):
        instances, market = [build_instance(1), build_instance(2)], build_offers(10, gpu_dph=0.8)
        return build_plan(build_snapshot(instances, market, demand_state=build_demand(500), limits=limits))

    result = plan_backlog(**{key: limit})

    assert key in result.blocked_by
    assert "would add 78 with 2 instances, for $2.00/h and up to $0.0256 per proof" in result.blocked_by
    assert result.blocked_by in result.summary
    assert plan_backlog().blocked_by is None


@pytest.mark.parametrize(
    ("instance_count", "gpu_dph", "expects_launch"), [(4, 0.8, True), (0, 0.8, False), (4, 0.9, False)]
)
def test_only_setup_may_exceed_max_cost_per_proof_and_only_if_the_mean_stays_below_it(
    instance_count, gpu_dph, expects_launch
):
    instances = [build_instance(number, gpu_dph=0.1) for number in range(1, instance_count + 1)]
    market, limits = build_offers(5, gpu_dph=gpu_dph), {"max_cost_per_proof": 0.024}
    snapshot = build_snapshot(instances, market, demand_state=build_demand(1000), limits=limits)

    assert bool(plan_launches(snapshot)) == expects_launch


def test_outbid_instance_gives_up_its_slot_for_late_work_while_another_warms_up():
    outbid = replace(build_instance(1, InstanceState.OUTBID, gpu_dph=0.1), is_bid=True)
    instances = [outbid, build_instance(2), build_instance(3, InstanceState.REGISTERED, state_age_s=MINUTE)]
    snapshot = build_snapshot(instances, build_offers(5), demand_state=build_demand(900), limits={"max_instances": 3})

    assert [(action.kind, action.launch_id) for action in build_plan(snapshot).actions] == [("retire", "instance-1")]


@pytest.mark.parametrize("is_bid", [False, True])
def test_single_bid_is_not_trusted_with_a_near_deadline(is_bid):
    instance = replace(build_instance(1, gpu_dph=0.1), is_bid=is_bid)
    work = replace(build_demand(30), backlog=(Batch(30, NOW - 2.3 * HOUR),))
    launches = plan_launches(build_snapshot([instance], build_offers(3), demand_state=work))

    assert bool(launches) == is_bid
    assert not any(launch.bid for launch in launches)


def test_fixed_target_is_covered_by_one_instance_when_cheaper_small_ones_leave_a_remainder():
    small_offers = build_offers(3, gpu_dph=0.12, ram_mb=128_000)

    assert plan_offer_ids(build_snapshot([], [*small_offers, build_offer(1)], target_rate=38)) == [1]


def test_plan_obeys_floor_avoid_prefer_and_keep_directives():
    market = [build_offer(1, gpu_dph=0.2), build_offer(2), build_offer(3, gpu_dph=0.45)]
    floor = build_directive(DirectiveKind.FLOOR, proofs_hr=30)
    avoid, prefer = (
        build_directive(DirectiveKind.AVOID, machine_id=1),
        build_directive(DirectiveKind.PREFER, machine_id=3),
    )
    keep_plan = build_plan(
        build_snapshot([build_instance(9)], directives=[build_directive(DirectiveKind.KEEP, launch_id="instance-9")])
    )

    assert plan_offer_ids(build_snapshot([], market, directives=[floor])) == [1]
    assert plan_offer_ids(build_snapshot([], market, directives=[floor, avoid])) == [2]
    assert plan_offer_ids(build_snapshot([], market, directives=[floor, avoid, prefer])) == [3]
    assert not keep_plan.actions
    assert "operator request" in keep_plan.keep_reasons["instance-9"]


def test_plan_has_no_actions_when_demand_is_unknown():
    work = replace(build_steady_demand(400), error="connection timeout")
    instances = [build_instance(1), build_instance(2, InstanceState.STOPPED, state_age_s=20 * HOUR)]
    result = build_plan(build_snapshot(instances, build_offers(5, gpu_dph=0.1), demand_state=work))

    assert (result.actions, result.target_rate) == ([], None)


def test_slow_link_is_excluded_unless_no_offer_meets_the_timeout():
    market = [build_offer(1, gpu_dph=0.1, down_mbps=100), build_offer(2)]

    assert plan_offer_ids(build_snapshot([], market, target_rate=30)) == [2]
    assert plan_offer_ids(build_snapshot([], market[1:], target_rate=30, timeouts={"boot": "20s"})) == [2]


def test_plan_reports_most_common_exclusion_when_no_offer_is_eligible():
    failed_machine = Machine(1, "RTX 4090", failures=(Failure(at=NOW, reason="boot timeout", launch_id="earlier"),))
    market = [build_offer(1), *build_offers(3, ends_at=NOW + HOUR)]
    result = build_plan(build_snapshot([], market, target_rate=30, machines=[failed_machine]))

    assert result.blocked_by.endswith("for 3 of 4, its contract ends too soon")


def test_machine_is_selected_without_benchmark_when_measured_as_fast():
    market = [build_offer(1), build_offer(2, gpu_dph=0.5)]
    machines = [
        build_measured_machine(market[1], 70),
        *(build_measured_machine(each, DEFAULT_RATE) for each in build_offers(5)),
    ]
    (launch,) = plan_launches(build_snapshot([], market, target_rate=60, machines=machines))

    assert (launch.offer.id, round(launch.expected_rate), launch.skip_benchmark) == (2, 70, True)


@pytest.mark.parametrize(
    ("measured_count", "settings", "expects_skip"),
    [
        (5, {}, True),
        (2, {}, False),
        (5, {"planner": {"always_benchmark": True}}, False),
        (5, {"workload": {"mode": "node"}}, False),
        (5, {"demand": {"target_proofs_hr": 100}}, False),
        (0, {"demand": {"max_wait": "1h"}}, True),
    ],
)
def test_benchmark_is_skipped_only_when_relay_work_can_measure_the_rate(measured_count, settings, expects_skip):
    machines = [build_measured_machine(each, DEFAULT_RATE) for each in build_offers(measured_count, first_id=200)]
    launches = plan_launches(
        build_snapshot([], build_offers(5), demand_state=build_demand(400), machines=machines, **settings)
    )

    assert {launch.skip_benchmark for launch in launches} == {expects_skip}


def test_large_instance_is_replaced_by_small_one_when_target_falls():
    large, small_fields = build_instance(1, rate=100, gpu_dph=0.6), {"gpu_dph": 0.2, "ram_mb": 128_000}
    warming = build_instance(2, InstanceState.REGISTERED, rate=18, state_age_s=MINUTE, **small_fields)

    assert plan_offer_ids(build_snapshot([large], [build_offer(2, **small_fields)], target_rate=10)) == [2]
    assert not build_plan(build_snapshot([large, warming], target_rate=10)).actions
    (action,) = build_plan(build_snapshot([large, build_instance(2, rate=18, **small_fields)], target_rate=10)).actions
    assert action.launch_id == "instance-1"
