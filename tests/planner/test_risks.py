"""The rates of failed launches, outbids and taken machines are learned from the fleet's history."""

from dataclasses import replace

import pytest

from tests.planner.snapshots import NOW, build_instance, build_measured_machine, build_offer, build_snapshot
from tests.support.simulation import FAST_WARM_UP, MODERATE_POLLS, make_offers, simulate_fleet, start_running_fleet
from vastfleet.common.units import DAY, HOUR, MINUTE
from vastfleet.domain.actions import Launch, Retire, Start
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import InstanceState, RetireCause
from vastfleet.domain.interruptions import InterruptionCounts, InterruptionHistory
from vastfleet.domain.machine import Failure, Machine
from vastfleet.planner.offer_estimates import OfferTable
from vastfleet.planner.parameters import RISK
from vastfleet.planner.risk_model import fit_risk_model


def build_bid_history(machine_id, outbid_count, *, at=NOW):
    counts = InterruptionCounts(outbid_count, 100, outbid_count, 2 * outbid_count)
    return Machine(machine_id, "RTX 4090", interruptions=InterruptionHistory(at, counts))


def build_table(machines, offers):
    return OfferTable(build_snapshot(machines=machines), offers, include_bids=True)


@pytest.mark.parametrize("failed_count", [5, 50])
def test_untried_machine_gets_fleets_share_of_failed_first_launches(failed_count):
    failure = Failure(at=NOW - DAY, reason="its worker did not register", launch_id="earlier")
    machines = [Machine(number, "RTX 4090", failures=(failure,)) for number in range(failed_count)]
    machines += [build_measured_machine(build_offer(number), 40) for number in range(failed_count, 100)]

    table = build_table(machines, [build_offer(1000, down_mbps=5000)])

    assert table.success_probability[0] == pytest.approx(1 - failed_count / 100, abs=0.03)


def test_crash_after_measurement_is_not_failed_launch():
    crash = Failure(at=NOW, reason="its worker was unresponsive", launch_id="earlier")
    machine = replace(build_measured_machine(build_offer(1), 40), failures=(crash,))

    assert fit_risk_model(build_snapshot(machines=[machine])).failure_probability < RISK.failure_probability


def test_bid_is_priced_with_its_machines_outbid_rate_or_else_with_fleets():
    machines = [build_bid_history(1, 2), build_bid_history(2, 90)]
    table = build_table(machines, [build_offer(number, min_bid=0.1) for number in (1, 2, 3)])

    rarely_outbid, often_outbid, untried = (table.effective_rate / table.rate)[table.is_bid]

    assert (rarely_outbid, often_outbid, untried) == pytest.approx((0.87, 0.4, 0.7), abs=0.02)


@pytest.mark.parametrize(
    "counts",
    [
        InterruptionCounts(outbid_count=1000, bid_running_h=50),
        InterruptionCounts(bid_running_h=5000),
        InterruptionCounts(resume_count=1000, outbid_h=10),
        InterruptionCounts(taken_count=500, restart_count=500),
    ],
)
def test_one_machine_barely_changes_rates_of_others(counts):
    typical = InterruptionHistory(NOW, InterruptionCounts(2, 10, 2, 6, 1, 3))
    machines = [Machine(number, "RTX 4090", interruptions=typical) for number in range(20)]
    outlier = Machine(99, "RTX 4090", interruptions=InterruptionHistory(NOW, counts))

    before, after = (fit_risk_model(build_snapshot(machines=each)) for each in (machines, [*machines, outlier]))

    assert [*after.overall] == pytest.approx([*before.overall], rel=0.25)
    assert [*after.get_risks(99)] != pytest.approx([*before.overall], rel=0.5)


def test_old_outbids_decay_to_prior():
    model = fit_risk_model(build_snapshot(machines=[build_bid_history(1, 90, at=NOW - 365 * DAY)]))

    assert model.get_risks(1).outbids_per_hour == pytest.approx(RISK.outbids_per_hour, rel=0.01)


def test_bid_that_still_runs_counts_as_exposure():
    instances = [replace(build_instance(number, state_age_s=28.5 * HOUR), is_bid=True) for number in range(10)]

    assert fit_risk_model(build_snapshot(instances)).overall.outbids_per_hour == pytest.approx(0.01, rel=0.01)


async def test_outbids_are_counted_and_survive_restart():
    parameters = replace(FAST_WARM_UP, outbids_per_hour=1, outbid_s=HOUR / 2)
    offers = make_offers(1, min_bid=0.1)
    async with simulate_fleet(target=0, offers=offers, parameters=parameters, **MODERATE_POLLS) as sim:
        await sim.run_for(MINUTE)
        launch = Launch(offer=sim.snapshot.account.offers[0], expected_rate=40, bid=0.11, reason="a test")
        sim.controller.actions.submit_action(launch, Actor.OPERATOR)
        await sim.run_for(3.9 * HOUR)
        await sim.restart_manager()

        counts = sim.snapshot.machines[1].interruptions.counts
        outbid_count = sum(event.data["to"] == "outbid" for event in sim.get_events("transition"))
        assert counts.outbid_count == pytest.approx(outbid_count, rel=0.02)
        assert counts.resume_count > 0.9
        assert 0.5 < counts.bid_running_h + counts.outbid_h < 3.9


async def test_retries_of_rejected_restart_count_once():
    async with start_running_fleet(1, offers=make_offers(1)) as sim:
        launch_id, submit_action = sim.running[0].launch_id, sim.controller.actions.submit_action
        sim.controller.commands.change_settings({"target_proofs_hr": 0})
        stop = Retire(launch_id=launch_id, cause=RetireCause.REQUEST, reason="a test", keep_disk=True, force=True)
        submit_action(stop, Actor.OPERATOR)
        await sim.run_for(5 * MINUTE)
        sim.world.override_machine(1, taken=True)
        for _ in range(3):
            submit_action(Start(launch_id=launch_id, reason="a test"), Actor.OPERATOR)
            await sim.run_for(2 * MINUTE)
            assert sim.get_instance(launch_id).state is InstanceState.STOPPED

        counts = sim.snapshot.machines[1].interruptions.counts
        assert (counts.taken_count, counts.restart_count) == pytest.approx((1, 1), rel=0.01)
        assert fit_risk_model(sim.snapshot).overall.taken_probability == pytest.approx(0.4, rel=0.01)
