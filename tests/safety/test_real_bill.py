"""Rule 3 when the provider's prices or charges differ from the offer."""

from dataclasses import replace
from functools import partial

import pytest

from tests.support.simulation import FAST_WARM_UP, SLOW_POLLS, make_offers, simulate_fleet, start_running_fleet
from vastfleet.common.units import DAY, HOUR, MINUTE
from vastfleet.domain.ledger import LedgerEntry
from vastfleet.sim.emulator import rows
from vastfleet.sim.world import NO_ARRIVALS
from vastfleet.store.engines import IN_MEMORY
from vastfleet.store.store import Store

LIMITS = {"max_spend_per_hour": 5}
POLLS = {"vast": {"poll": "2m"}, "demand": {"poll": "10m"}, "timeouts": {"heartbeat": "12m"}}
FAST_LINK = replace(FAST_WARM_UP, min_link_share=1, max_link_share=1, max_down_mbps=4000)

start_fleet = partial(start_running_fleet, parameters=FAST_WARM_UP)


def get_world_instances(sim):
    return list(sim.world.instances.values())


def assert_destroyed_for_overcharge(sim, instance, cause):
    assert instance.id not in sim.world.instances
    assert cause in sim.get_instance(instance.id).kill_reason
    assert cause in sim.alerts["overcharge"].message
    assert instance.offer.machine_id in sim.snapshot.avoid_directives


def patch_listing(monkeypatch, **fields):
    build_row = rows.InstanceRowBuilder.build_row
    monkeypatch.setattr(rows.InstanceRowBuilder, "build_row", lambda *arguments: build_row(*arguments) | fields)


async def test_traffic_charge_on_new_instance_exhausts_default_daily_limit():
    async with simulate_fleet(target=75, limits=LIMITS) as sim, sim.create_operator_client() as http:
        await sim.run_for(MINUTE)
        instance = get_world_instances(sim)[0]
        sim.world.account.add_charge(instance.id, "traffic", 400)
        await sim.run_for(90)
        summary = (await http.get("/api/dashboard")).json()["summary"]
        deploy = await sim.clock.run_until_complete(http.post("/api/deploy", json={"offer_id": 9}))

        assert_destroyed_for_overcharge(sim, instance, "traffic $400")
        assert (summary["spent_day"], summary["max_spend_per_day"]) == (pytest.approx(400, abs=1), 120)
        assert (sim.alerts["budget_day"].severity, deploy.status_code, sim.world.instances) == ("critical", 409, {})


@pytest.mark.parametrize(
    ("prices", "cause"),
    [
        ({"gpu_dph": 4.0}, "GPU price is $4/h"),
        ({"storage_cost": 30.0}, "disk price"),
        ({"down_cost": 0.5}, "download price"),
        ({"up_cost": 20.0}, "upload price"),
    ],
)
async def test_listed_price_rise_destroys_only_that_instance(prices, cause):
    async with start_fleet(2, limits=LIMITS | {"max_spend_per_day": 40}) as sim:
        instance, other = get_world_instances(sim)
        instance.change_prices(**prices)
        await sim.run_for(40)

        assert_destroyed_for_overcharge(sim, instance, cause)
        assert other.id in sim.world.instances


async def test_rise_in_total_price_alone_is_an_overcharge(monkeypatch):
    async with start_fleet(1) as sim:
        (instance,) = get_world_instances(sim)
        patch_listing(monkeypatch, dph_total=3.0)
        await sim.run_for(40)

        assert_destroyed_for_overcharge(sim, instance, "GPU price")


async def test_slightly_higher_listed_price_is_counted_from_first_listing(monkeypatch):
    patch_listing(monkeypatch, dph_base=0.46)
    async with simulate_fleet(target=35) as sim:
        await sim.run_for(2 * MINUTE)

        assert [instance.gpu_dph for instance in sim.snapshot.recent_instances] == [0.46]
        assert (len(sim.world.instances), sim.snapshot.avoid_directives) == (1, {})


async def test_price_rise_that_download_cost_hid_is_found_afterwards():
    offers = make_offers(1, inet_down_cost=0.039)
    async with simulate_fleet(target=35, offers=offers, parameters=FAST_WARM_UP) as sim:
        await sim.run_until(lambda: any(each.offered_prices for each in sim.snapshot.recent_instances), step_s=5)
        (instance,) = get_world_instances(sim)
        instance.change_prices(gpu_dph=0.6)
        await sim.run_for(10 * MINUTE)

        assert_destroyed_for_overcharge(sim, instance, "GPU price is $0.6/h")


async def test_higher_price_of_stopped_disk_is_tolerated_even_if_disk_is_much_of_total():
    async with start_fleet(1, offers=make_offers(storage_cost=0.6)) as sim:
        (instance,) = get_world_instances(sim)
        sim.controller.commands.change_settings({"pilot": "operator"})
        sim.controller.commands.retire_instance(instance.id, keep_disk=True, force=True)
        instance.change_prices(storage_cost=1.4)
        await sim.run_for(2 * MINUTE)

        assert get_world_instances(sim) == [instance]


async def test_stopped_instance_is_destroyed_before_its_scheduled_start_bills_a_raised_gpu_price():
    async with start_fleet(1) as sim:
        (instance,) = get_world_instances(sim)
        sim.controller.commands.change_settings({"pilot": "operator"})
        sim.controller.commands.retire_instance(instance.id, keep_disk=True, force=True)
        await sim.run_for(2 * MINUTE)
        instance.change_prices(gpu_dph=10)
        await sim.run_for(5 * MINUTE)

        assert_destroyed_for_overcharge(sim, instance, "GPU price is $10/h")


async def test_late_charges_of_adopted_instance_are_not_overcharges():
    async with start_fleet(1, offers=make_offers(inet_down_cost=0), **SLOW_POLLS) as sim:
        (instance,) = get_world_instances(sim)
        sim.emulator.faults.charge_lag_s = 3 * HOUR
        await sim.run_for(4 * HOUR)
        await sim.crash_manager()
        sim.store.close()
        sim.store = Store(IN_MEMORY)
        sim.start()
        await sim.run_until(lambda: sim.running and sim.running[0].charges)
        sim.emulator.faults.charge_lag_s = 0
        await sim.run_for(30 * MINUTE)

        assert instance.id in sim.world.instances
        assert not sim.get_events("overcharge")


@pytest.mark.parametrize("download_fraction", [0.5, 1])
async def test_download_that_audit_records_before_estimate_is_counted_once(download_fraction):
    offers = make_offers(1, inet_down=4000, inet_down_cost=0.039)
    async with simulate_fleet(target=35, offers=offers, parameters=FAST_LINK, **POLLS) as sim:
        await sim.run_until(lambda: sim.world.account.total > download_fraction * 140 * 0.039, step_s=5)
        await sim.clock.run_until_complete(sim.controller.charge_audit.audit_charges())
        assert sim.snapshot.budget.spent_day == pytest.approx(sim.world.account.total, abs=0.05)
        await sim.run_for(30 * MINUTE)

        assert sim.snapshot.budget.spent_day == pytest.approx(sim.world.account.total, abs=0.1)


async def test_earlier_ledger_rows_of_adopted_instance_are_counted_once():
    async with start_fleet(1, offers=make_offers(1, inet_down_cost=0.039), **POLLS) as sim:
        launch_id = sim.running[0].launch_id
        await sim.crash_manager()
        sim.store.close()
        sim.store = Store(IN_MEMORY)
        sim.start()
        amounts = {"warm_up": 0, "proving": 0, "idle": 0, "disk": 0, "traffic": 5, "proofs": 0}
        hour = int(sim.clock.now() // HOUR)
        sim.controller.state.commit(LedgerEntry(hour=hour, launch_id=launch_id, machine_id=0, **amounts))
        await sim.run_for(30 * MINUTE)

        assert sim.snapshot.budget.spent_day == pytest.approx(sim.world.account.total, abs=0.1)


async def test_unreadable_charges_raise_alert_and_block_nothing():
    async with simulate_fleet(target=35, parameters=FAST_WARM_UP, **POLLS) as sim:
        sim.emulator.faults.outage.fire_always("charges")
        await sim.run_for(40 * MINUTE)
        assert (len(sim.running), list(sim.alerts)) == (1, ["charges_unknown"])
        sim.emulator.faults.outage.disable()
        await sim.run_for(10 * MINUTE)

        assert not sim.alerts


async def test_stopped_instance_is_destroyed_for_its_disk_price():
    async with start_fleet(1, offers=make_offers(storage_cost=0.05)) as sim:
        (instance,) = get_world_instances(sim)
        sim.controller.commands.change_settings({"pilot": "operator"})
        sim.controller.commands.retire_instance(instance.id, keep_disk=True, force=True)
        instance.change_prices(storage_cost=0.1)
        await sim.run_for(5 * MINUTE)
        assert sim.snapshot.budget.spend_rate == pytest.approx(250 * 0.1 / 720)
        instance.change_prices(storage_cost=0.25)
        await sim.run_for(40)

        assert_destroyed_for_overcharge(sim, instance, "disk price")


async def test_invalid_listed_prices_lose_only_themselves(monkeypatch):
    async with simulate_fleet(target=35) as sim:
        await sim.run_for(MINUTE)
        spend_rate = sim.snapshot.budget.spend_rate
        get_world_instances(sim)[0].change_prices(gpu_dph=0.45)
        for value in (None, "n/a", -1, [], float("inf")):
            patch_listing(monkeypatch, storage_cost=value, inet_down_cost=value, dph_total=value, is_bid=value)
            await sim.run_for(MINUTE)

            assert sim.snapshot.budget.spend_rate == pytest.approx(spend_rate + 0.05), value
            assert "overcharge" not in sim.alerts


async def test_unlisted_surcharge_counts_toward_spend_rate_until_it_is_an_overcharge():
    async with start_fleet(1, offers=make_offers(inet_down_cost=0), **SLOW_POLLS) as sim:
        (instance,) = get_world_instances(sim)
        listed_rate = sim.snapshot.budget.spend_rate
        instance.set_billing_factor(1.2)
        await sim.run_for(6 * HOUR)
        assert sim.snapshot.budget.spend_rate == pytest.approx(1.2 * listed_rate, rel=0.02)
        instance.set_billing_factor(3)
        await sim.run_for(50 * MINUTE)

        assert_destroyed_for_overcharge(sim, instance, "more than its prices explain")


@pytest.mark.parametrize("charge_lag_s", [0, 3 * HOUR])
async def test_repeated_download_and_late_charges_are_not_overcharges(charge_lag_s):
    async with simulate_fleet(target=35, offers=make_offers(inet_down_cost=0.039), **SLOW_POLLS) as sim:
        sim.emulator.faults.charge_lag_s = charge_lag_s
        await sim.run_for(10 * MINUTE)
        (instance,) = get_world_instances(sim)
        sim.world.account.add_charge(instance.id, "traffic", 145 * 0.039)
        await sim.run_for(4 * HOUR)
        sim.emulator.faults.charge_lag_s = 0
        await sim.run_for(20 * MINUTE)

        assert get_world_instances(sim) == [instance]
        assert not sim.get_events("overcharge")
        assert sim.snapshot.budget.spent_day == pytest.approx(sim.world.account.total, abs=0.25)


async def test_bid_billed_on_demand_is_destroyed_and_later_launches_do_not_bid():
    options = {"planner": {"bids": True}, "demand": {"max_wait": "12h"}, "arrivals": NO_ARRIVALS}
    async with simulate_fleet(offers=make_offers(min_bid=0.12, dph_base=0.45), **options) as sim:
        sim.emulator.faults.bid_billed_on_demand.fire_always()
        sim.world.queue.add_proofs(900)
        await sim.run_until(lambda: sim.world.instances, step_s=5)
        instance = get_world_instances(sim)[0]
        await sim.run_for(MINUTE)
        assert_destroyed_for_overcharge(sim, instance, "its bid is billed on demand")
        await sim.run_until(lambda: sim.running)

        assert not sim.running[0].offered_prices.is_bid


@pytest.mark.parametrize("is_list_refreshed", [False, True])
async def test_deploy_is_refused_once_if_price_rose_since_it_was_shown(is_list_refreshed):
    async with simulate_fleet(target=0, limits=LIMITS, **POLLS) as sim, sim.create_operator_client() as http:
        await sim.run_for(MINUTE)
        await http.get("/api/offers")
        sim.world.change_offer(3, dph_base=1.95, storage_cost=0)
        if is_list_refreshed:
            await sim.run_until(lambda: any(offer.gpu_dph == 1.95 for offer in sim.snapshot.account.offers))
        first = await sim.clock.run_until_complete(http.post("/api/deploy", json={"offer_id": 3}))
        outdated = await sim.clock.run_until_complete(http.post("/api/deploy", json={"offer_id": 3, "dph": 0.5}))
        second = await sim.clock.run_until_complete(http.post("/api/deploy", json={"offer_id": 3}))
        await sim.run_for(5 * MINUTE)

        assert (first.status_code, outdated.status_code, second.status_code) == (409, 409, 200)
        assert "to $1.95/h" in first.json()["error"]
        assert [instance.gpu_dph for instance in get_world_instances(sim)] == [1.95]


async def test_planner_launch_is_destroyed_if_price_rose_before_create():
    async with simulate_fleet(target=0) as sim:
        await sim.run_for(MINUTE)
        sim.world.change_offer(1, dph_base=0.67)
        sim.controller.commands.change_settings({"target_proofs_hr": 35})
        await sim.run_for(MINUTE)

        assert_destroyed_for_overcharge(sim, next(iter(sim.world.all_instances.values())), "$0.67/h, against $0.4/h")
        assert [instance.offer.id for instance in get_world_instances(sim)] == [2]


async def test_default_daily_limit_removes_nothing_at_hourly_limit_or_after_it_is_lowered():
    polls = {"vast": {"poll": "30m"}, "demand": {"poll": "30m"}, "timeouts": {"heartbeat": "90m"}}
    async with start_fleet(4, offers=make_offers(5, inet_down_cost=0), **polls) as sim:
        sim.controller.commands.change_settings({"max_spend_per_hour": sim.snapshot.budget.spend_rate + 0.001})
        await sim.run_for(DAY + 2 * HOUR)
        assert len(sim.running) == len(sim.world.all_instances) == 4
        sim.controller.commands.change_settings({"max_spend_per_hour": 1.0})
        await sim.run_for(HOUR)
        await sim.restart_manager()
        await sim.run_for(3 * HOUR)

        assert (len(sim.running), len(sim.world.all_instances), sim.snapshot.budget.day.limit) == (2, 4, 24)
        assert not [event for event in sim.get_events("alert") if event.data["key"] == "budget_day"]


@pytest.mark.parametrize(("delay_s", "is_credit_readable"), [(0, True), (100, True), (200, True), (0, False)])
async def test_exhausted_credit_penalizes_no_machine_even_after_a_top_up(delay_s, is_credit_readable):
    async with start_fleet(1) as sim:
        await sim.run_for(delay_s)
        if not is_credit_readable:
            sim.emulator.faults.outage.fire_always("user")
        sim.world.account.set_credit(0)
        await sim.run_for(90)
        sim.world.account.set_credit(100)
        await sim.run_until(lambda: sim.snapshot.destroyed)

        assert not any(machine.failures for machine in sim.snapshot.machines.values())


async def test_late_charge_is_read_after_slow_destroy():
    async with start_running_fleet(1) as sim:
        faults, (instance_id,) = sim.emulator.faults, sim.world.instances
        sim.controller.commands.pause_launches()
        await sim.restart_manager()  # the next audit is then an hour away
        faults.destroy_fails.fire_always()
        sim.controller.commands.retire_instance(instance_id, force=True)
        await sim.run_for(32 * MINUTE)
        faults.charge_lag_s = 2 * MINUTE
        sim.world.account.add_charge(instance_id, "traffic", 400)
        faults.destroy_fails.disable()
        await sim.run_for(15 * MINUTE)

        assert sim.snapshot.budget.spent_day > 400


async def test_failed_destroy_of_overcharging_instance_is_retried_within_seconds():
    async with start_running_fleet(1) as sim:
        (instance,) = sim.world.instances.values()
        sim.emulator.faults.destroy_fails.fire_always()
        instance.change_prices(gpu_dph=100)
        await sim.run_until(lambda: sim.emulator.faults.destroy_fails.fire_count >= 8, step_s=1)
        sim.emulator.faults.destroy_fails.disable()
        await sim.run_for(6)

        assert instance.id not in sim.world.instances
