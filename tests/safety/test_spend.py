"""Rule 3, checked against the simulated provider's bill."""

import pytest

from tests.support.simulation import MODERATE_POLLS, SLOW_POLLS, make_offers, simulate_fleet, start_running_fleet
from vastfleet.common.errors import ActionRejectedError
from vastfleet.common.units import DAY, HOUR, MINUTE
from vastfleet.domain.instance import InstanceState
from vastfleet.sim.world import NO_ARRIVALS, create_steady_arrivals, make_offer


async def record_cumulative_spend(sim, duration_h):
    totals = [0.0]
    for _ in range(duration_h * 4):
        await sim.run_for(15 * MINUTE)
        totals.append(sim.world.account.total)
    return totals


def compute_max_window_spend(totals, duration_h):
    return max(later - earlier for earlier, later in zip(totals, totals[duration_h * 4 :], strict=False))


async def test_hourly_spend_including_downloads_stays_within_limit():
    async with simulate_fleet(target=1000, limits={"max_spend_per_hour": 2.5}, **MODERATE_POLLS) as sim:
        assert compute_max_window_spend(await record_cumulative_spend(sim, 8), 1) <= 2.5
        assert len(sim.running) >= 3
        assert "short" in sim.alerts


async def test_daily_budget_is_paced_and_raises_alert():
    async with simulate_fleet(target=1000, limits={"max_spend_per_day": 40}, **SLOW_POLLS) as sim:
        totals = await record_cumulative_spend(sim, 50)

        assert 30 < compute_max_window_spend(totals, 24) <= 40
        assert totals[24 * 4] - totals[18 * 4] > 1  # some budget remained for the last 6 hours
        assert any(event.data["key"] == "budget_day" for event in sim.get_events("alert"))


async def test_monthly_budget_is_paced_from_first_days():
    async with simulate_fleet(target=1000, limits={"max_spend_per_month": 31 * 24}, **SLOW_POLLS) as sim:
        await sim.run_for(2 * DAY)

        assert 48 < sim.world.account.total <= 3 * 24
        assert sim.running


async def test_lowered_limit_removes_most_expensive_instances_despite_work_at_risk():
    async with simulate_fleet(arrivals=create_steady_arrivals(200), demand={"max_wait": "2h"}) as sim:
        await sim.run_until(lambda: len(sim.running) >= 4)
        sim.world.queue.add_proofs(5000)
        cheapest = min(sim.running, key=lambda instance: instance.cost_per_proof)
        sim.controller.commands.change_settings({"max_spend_per_hour": 0.6})
        await sim.run_for(2 * MINUTE)

        assert list(sim.world.instances) == [cheapest.provider_instance_id]


async def test_limits_reject_operator_launches():
    async with start_running_fleet(2, limits={"max_instances": 2}) as sim:
        with pytest.raises(ActionRejectedError, match=r"rule 3.*max_instances"):
            await sim.clock.run_until_complete(sim.controller.commands.launch_instance(9))
        sim.controller.commands.change_settings({"max_instances": 5, "max_spend_per_hour": 1.2})
        with pytest.raises(ActionRejectedError, match=r"rule 3.*max_spend_per_hour"):
            await sim.clock.run_until_complete(sim.controller.commands.launch_instance(9))


async def test_loading_instances_count_toward_spend_rate():
    async with simulate_fleet(target=115) as sim, sim.create_operator_client() as http:
        await sim.run_for(MINUTE)
        summary = (await http.get("/api/dashboard")).json()["summary"]

        assert summary["states"] == {"loading": 3}
        assert summary["total_dph"] >= sum(
            instance.gpu_dph + instance.disk_dph for instance in sim.world.instances.values()
        )


async def test_ledger_matches_provider_bill_in_every_instance_state():
    async with simulate_fleet(target=115, **MODERATE_POLLS) as sim:
        sim.world.override_machine(1, boots=False)
        sim.world.override_machine(2, proves=False)
        await sim.run_until(lambda: len(sim.running) == 3, timeout_s=4 * HOUR)
        sim.controller.commands.retire_instance(sim.running[0].provider_instance_id, keep_disk=True)
        await sim.restart_manager(downtime_s=10 * MINUTE)
        await sim.run_for(4 * HOUR)
        sim.controller.ledger_task.record_all_usage()

        (costs,) = sim.store.ledger.get_costs("all")
        assert costs.dollars == pytest.approx(sim.world.account.total, rel=0.01)
        assert min(costs.proving, costs.warm_up, costs.disk, costs.traffic, costs.failed_launches) > 0
        assert costs.proofs == pytest.approx(sim.world.queue.completed_total, abs=5)


async def test_stopped_instance_bills_for_disk_and_is_destroyed_before_credit_runs_out():
    options = {"offers": make_offers(storage_cost=0.5), "workload": {"disk_gb": 300}, "credit": 8, **SLOW_POLLS}
    async with start_running_fleet(1, **options) as sim:
        sim.controller.commands.change_settings({"pilot": "operator"})
        sim.controller.commands.retire_instance(sim.running[0].provider_instance_id, keep_disk=True)
        await sim.run_for(20 * HOUR)
        assert sim.snapshot.budget.spend_rate == pytest.approx(300 * 0.5 / 720)
        assert "hours of runway" in sim.alerts["low_credit"].message
        await sim.run_for(5 * HOUR)

        assert not sim.world.instances
        assert sim.world.account.credit > 0


async def test_exhausted_credit_causes_no_penalty_or_launch():
    async with start_running_fleet(2) as sim:
        sim.world.account.set_credit(0.2)
        await sim.run_for(HOUR)

        assert sim.alerts["low_credit"].severity == "critical"
        assert not any(machine.failures for machine in sim.snapshot.machines.values())
        assert len(sim.world.all_instances) == 2


async def test_planner_selects_offer_with_lowest_cost_including_traffic():
    offers = [
        make_offer(1, dph_base=0.30, inet_down_cost=0.039),
        make_offer(2, dph_base=0.35, inet_down_cost=0.004),
    ]
    async with start_running_fleet(1, offers=offers, workload={"download_gb": 100}) as sim:
        assert sim.running[0].offer.id == 2


async def test_pause_survives_restart_and_cancels_unsent_launches():
    async with simulate_fleet(target=400, arrivals=NO_ARRIVALS) as sim:
        await sim.run_until(lambda: sim.world.instances, step_s=1)
        sim.controller.commands.pause_launches()
        await sim.run_for(10)
        created_count = len(sim.world.all_instances)
        await sim.restart_manager()
        await sim.run_for(HOUR)
        assert len(sim.world.all_instances) == len(sim.snapshot.instances) == created_count < 3

        sim.controller.commands.resume_launches()
        await sim.run_for(MINUTE)
        assert sim.snapshot.get_instances(InstanceState.LOADING)


@pytest.mark.parametrize("endpoints", [(), ("destroy", "show")])
async def test_destroy_whose_replies_are_lost_displaces_no_other_instance(endpoints):
    async with start_running_fleet(4) as sim:
        sim.emulator.faults.reply_502.fire_always(*endpoints)
        max_spend_per_hour, removed = sim.snapshot.budget.spend_rate - 0.1, sim.running[0]
        sim.controller.commands.retire_instance(removed.launch_id, force=True)
        sim.controller.commands.change_settings({"max_spend_per_hour": max_spend_per_hour})
        await sim.run_for(20 * MINUTE)

        assert len(sim.running) == 3


async def test_destroy_that_a_crash_delayed_displaces_no_other_instance():
    async with start_running_fleet(4) as sim:
        max_spend_per_hour, removed = sim.snapshot.budget.spend_rate - 0.1, sim.running[0]
        sim.controller.commands.retire_instance(removed.launch_id, force=True)
        sim.controller.commands.change_settings({"max_spend_per_hour": max_spend_per_hour})
        sim.emulator.faults.destroy_fails.fire_once()
        await sim.restart_manager(downtime_s=15 * MINUTE)
        await sim.run_for(5 * MINUTE)

        assert len(sim.running) == len(sim.world.instances) == 3


async def test_failing_destroys_cause_no_further_scale_down():
    async with start_running_fleet(4) as sim:
        sim.emulator.faults.destroy_fails.fire_always()
        sim.controller.commands.change_settings({"max_spend_per_hour": sim.snapshot.budget.spend_rate - 0.1})
        await sim.run_for(HOUR)

        assert len(sim.running) == 3
