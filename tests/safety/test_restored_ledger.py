"""Rules 3 and 12: a lost ledger does not free the budget."""

from unittest.mock import patch

import pytest

from tests.support.simulation import (
    FAST_WARM_UP,
    MODERATE_POLLS,
    SLOW_POLLS,
    build_restorable_options,
    simulate_fleet,
    start_running_fleet,
)
from vastfleet.common.units import DAY, HOUR, MINUTE
from vastfleet.domain.provider import KeyRejectedError
from vastfleet.providers.vast.client import VastClient


def start_fleet(max_spend_per_day=50, **options):
    limits = {"max_spend_per_day": max_spend_per_day}
    return start_running_fleet(1, limits=limits, **build_restorable_options(), **options)


async def exhaust_budget(sim):
    sim.world.account.add_charge(next(iter(sim.world.instances)), "traffic", 400)
    await sim.run_until(lambda: not sim.world.instances)


async def lose_ledger_with_unreadable_charges(sim):
    """The fleet also loses its instance, so that it needs a launch."""
    sim.world.destroy_instance(next(iter(sim.world.instances)))
    sim.emulator.faults.outage.fire_always("charges")
    await sim.restore_database()


async def test_nothing_is_rented_until_charges_have_rebuilt_a_lost_ledger():
    async with start_fleet() as sim:
        await exhaust_budget(sim)
        sim.emulator.faults.outage.fire_times(3, "charges")

        await sim.restore_database()
        await sim.run_for(20 * MINUTE)

        assert len(sim.world.all_instances) == 1
        assert sim.snapshot.budget.spent_day > 400


async def test_unreadable_charges_delay_launches_for_only_an_hour():
    async with start_fleet() as sim:
        await lose_ledger_with_unreadable_charges(sim)
        await sim.run_for(HOUR + 10 * MINUTE)

        assert len(sim.world.instances) == 1


@pytest.mark.parametrize("is_manager_down", [False, True])
async def test_outage_does_not_count_toward_that_hour(is_manager_down):
    async with start_fleet(**MODERATE_POLLS) as sim:
        await exhaust_budget(sim)
        sim.emulator.faults.outage.fire_always()
        await sim.restore_database()
        await sim.run_for(MINUTE)
        await (sim.restart_manager(HOUR) if is_manager_down else sim.run_for(HOUR))
        sim.emulator.faults.outage.fire_always("charges")
        await sim.run_for(10 * MINUTE)

        assert len(sim.world.all_instances) == 1


async def test_backup_from_before_an_earlier_loss_is_detected():
    async with start_fleet(**MODERATE_POLLS) as sim:
        for count in range(10, 30):  # so that the backup has more events than the new database
            sim.controller.commands.change_settings({"max_instances": count})
        backup = sim.store.create_backup()
        await exhaust_budget(sim)
        await sim.restore_database()
        await sim.run_for(2 * HOUR)

        await sim.restore_database(backup)
        await sim.run_for(1)

        assert sim.controller.recovery.build_marker().lost_at == pytest.approx(sim.clock.now(), abs=MINUTE)


async def test_late_charge_of_instance_without_record_is_counted_before_any_launch():
    async with start_fleet(**MODERATE_POLLS) as sim:
        sim.emulator.faults.charge_lag_s = 10 * MINUTE
        await sim.run_for(15 * MINUTE)
        (instance_id,) = sim.world.instances
        sim.world.account.add_charge(instance_id, "traffic", 400)
        sim.world.destroy_instance(instance_id)

        await sim.restore_database()
        await sim.run_for(30 * MINUTE)

        assert len(sim.world.all_instances) == 1
        assert sim.snapshot.budget.spent_day > 400


async def test_empty_listing_after_lost_database_causes_no_launch():
    async with start_fleet() as sim:
        await sim.run_for(10 * MINUTE)
        sim.emulator.faults.list_empty.fire_always()

        await sim.restore_database()
        await sim.run_for(2 * MINUTE)

        assert len(sim.world.all_instances) == 1


async def test_store_outage_during_rebuild_does_not_record_lifetime_cost_in_one_hour():
    async with start_fleet(max_spend_per_day=15, **SLOW_POLLS) as sim:
        await sim.run_for(1.5 * DAY)

        await sim.restore_database()
        sim.store.start_outage(can_read=True)
        await sim.run_for(45 * MINUTE)
        sim.store.end_outage()
        await sim.run_for(2 * HOUR)

        assert len(sim.running) == len(sim.world.all_instances) == 1
        assert sim.snapshot.budget.spent_day < 13


async def test_key_without_billing_scope_does_not_delay_launches():
    async with start_fleet() as sim:
        sim.world.destroy_instance(next(iter(sim.world.instances)))

        with patch.object(VastClient, "get_charges", side_effect=KeyRejectedError("HTTP 403")):
            await sim.restore_database()
            await sim.run_for(2 * MINUTE)

        assert "database_lost" in sim.alerts
        assert len(sim.world.instances) == 1


async def test_first_start_does_not_wait_for_charges():
    sim = simulate_fleet(target=35, **build_restorable_options())
    sim.emulator.faults.outage.fire_always("charges")
    async with sim:
        await sim.run_for(MINUTE)

        assert len(sim.world.instances) == 1


async def test_cost_of_instance_that_no_listing_showed_is_recorded():
    sim = simulate_fleet(target=35, parameters=FAST_WARM_UP)
    sim.emulator.faults.reply_dropped.fire_once("create")
    async with sim:
        await sim.run_until(lambda: sim.world.instances, step_s=1)
        (instance_id,) = sim.world.instances
        sim.controller.commands.pause_launches()
        sim.world.account.add_charge(instance_id, "traffic", 3)
        sim.world.destroy_instance(instance_id)
        await sim.run_for(HOUR + 5 * MINUTE)

        assert sim.snapshot.budget.spent_day == pytest.approx(sim.world.account.total, abs=0.01)


async def test_occasional_listing_failures_do_not_extend_the_wait_for_charges():
    async with start_fleet(**MODERATE_POLLS) as sim:
        await lose_ledger_with_unreadable_charges(sim)
        for _ in range(2):
            sim.emulator.faults.list_without_instances.fire_always()
            await sim.run_for(3 * MINUTE)
            sim.emulator.faults.list_without_instances.disable()
            await sim.run_for(47 * MINUTE)

        assert len(sim.world.instances) == 1


async def test_charge_that_was_lost_with_the_backlog_is_counted_before_any_launch():
    async with start_fleet() as sim:
        sim.store.start_outage(can_read=True)
        sim.world.account.add_charge(next(iter(sim.world.instances)), "traffic", 400)
        await sim.run_until(lambda: not sim.world.instances)
        await sim.run_for(MINUTE)
        await sim.crash_manager()
        sim.store.end_outage()
        sim.store.database.failure = None
        sim.emulator.faults.outage.fire_always("charges")

        sim.start()
        await sim.run_for(30 * MINUTE)

        assert len(sim.world.all_instances) == 1


async def test_restarts_do_not_extend_the_wait_for_charges():
    async with start_fleet(**MODERATE_POLLS) as sim:
        await lose_ledger_with_unreadable_charges(sim)
        for _ in range(2):
            await sim.run_for(50 * MINUTE)
            await sim.restart_manager()
        await sim.run_for(MINUTE)

        assert sim.world.instances
        assert not sim.snapshot.account.is_ledger_incomplete
