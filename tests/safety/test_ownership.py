"""Rules 1, 2 and 7: ownership, one create per launch, and confirmed destroys."""

import pytest

from tests.support.simulation import MODERATE_POLLS, simulate_fleet, start_running_fleet
from vastfleet.common.errors import ActionRejectedError, Rule
from vastfleet.common.units import HOUR, MINUTE
from vastfleet.domain.instance import InstanceState
from vastfleet.store.database import IN_MEMORY
from vastfleet.store.store import Store


@pytest.mark.parametrize("label", [None, "", "prover", "another-owner", "prover:0123456789ab:0a0a"])
async def test_instance_without_fleet_id_is_never_modified(label):
    async with start_running_fleet(1, **MODERATE_POLLS) as sim:
        foreign = sim.emulator.create_foreign_instance(label)
        await sim.run_for(2 * HOUR)
        assert foreign.id in sim.world.instances
        with pytest.raises(ActionRejectedError) as rejection:
            sim.controller.commands.retire_instance(foreign.id, force=True)
        sim.controller.commands.shut_down_fleet()
        await sim.run_until(sim.controller.is_shut_down)

        assert rejection.value.rule is Rule.OWNERSHIP
        assert list(sim.world.instances) == [foreign.id]
        assert [row.provider_instance_id for row in sim.snapshot.account.foreign_instances] == [foreign.id]
        assert ("lookalikes" in sim.alerts) == (label == "prover:0123456789ab:0a0a")


async def test_relabelled_instance_is_released_without_destroy():
    async with start_running_fleet(1) as sim:
        (instance,) = sim.world.instances.values()
        launch_id, instance.label = sim.running[0].launch_id, "new label"
        await sim.run_for(HOUR)

        assert instance.id in sim.world.instances
        assert "relabelled" in sim.get_instance(launch_id).kill_reason


async def test_orphan_without_worker_is_destroyed_at_boot_timeout():
    async with start_running_fleet(1) as sim:
        orphan = sim.emulator.create_foreign_instance(sim.identity.build_label("prover", "0a0a"))
        await sim.run_for(14 * MINUTE)
        assert orphan.id in sim.world.instances
        await sim.run_for(3 * MINUTE)

        assert orphan.id not in sim.world.instances
        assert len(sim.running) == 1


async def test_instance_with_duplicate_label_is_destroyed_and_original_is_kept():
    async with start_running_fleet(1) as sim:
        (original,) = sim.world.instances.values()
        sim.emulator.create_foreign_instance(original.label)
        await sim.run_for(20 * MINUTE)

        assert list(sim.world.instances) == [original.id]


@pytest.mark.parametrize("lost_after_s", [10 * MINUTE, 40 * MINUTE, 2 * HOUR])
async def test_instances_are_adopted_after_database_loss(lost_after_s):
    async with simulate_fleet(target=115, **MODERATE_POLLS) as sim:
        await sim.run_for(lost_after_s)
        original_ids = set(sim.world.instances)
        sim.store = Store(IN_MEMORY)
        await sim.restart_manager(downtime_s=MINUTE)
        await sim.run_for(3 * HOUR)

        assert (
            {instance.provider_instance_id for instance in sim.running} == original_ids == set(sim.world.all_instances)
        )


@pytest.mark.parametrize("fault", ["reply_dropped", "reply_hangs", "reply_502", "reply_504"])
async def test_create_with_lost_response_is_found_by_label(fault):
    async with simulate_fleet(target=30) as sim:
        getattr(sim.emulator.faults, fault).fire_once("create")
        await sim.run_until(lambda: sim.running)

        assert sim.emulator.counts["create"] == len(sim.world.all_instances) == 1


async def test_crash_during_create_leaves_exactly_one_instance():
    async with simulate_fleet(target=30) as sim:
        sim.emulator.faults.reply_hangs.fire_once("create")
        await sim.run_until(lambda: sim.world.instances, step_s=1)
        await sim.restart_manager()
        await sim.run_until(lambda: sim.running)

        assert sim.emulator.counts["create"] == 1


async def test_unconfirmed_create_reserves_budget_until_listings_show_no_instance():
    async with simulate_fleet(target=30) as sim:
        sim.emulator.faults.outage.fire_once("create")
        await sim.run_for(2 * MINUTE)
        assert (sim.emulator.counts["create"], sim.snapshot.budget.spend_rate > 0.4) == (1, True)
        await sim.run_until(lambda: sim.running)

        assert (sim.emulator.counts["create"], len(sim.world.all_instances)) == (2, 1)


async def test_abandoned_create_is_destroyed_when_it_appears_in_listing():
    async with simulate_fleet(target=30) as sim:
        sim.world.override_machine(1, boots=False)
        sim.emulator.faults.reply_504.fire_once("create")
        sim.emulator.faults.list_empty.fire_times(10)
        await sim.run_until(lambda: sim.running)

        assert [instance.id for instance in sim.world.instances.values()] == [sim.running[0].provider_instance_id]
        assert sim.get_events("reappeared")


@pytest.mark.parametrize("fault", ["create_refused_with_contract", "create_refused_without_contract"])
async def test_instance_from_rejected_create_is_destroyed(fault):
    async with simulate_fleet(target=30) as sim:
        getattr(sim.emulator.faults, fault).fire_once()
        await sim.run_for(10 * MINUTE)
        assert min(sim.world.all_instances) not in sim.world.instances
        await sim.run_until(lambda: sim.running)

        assert len(sim.world.instances) == 1


async def test_offer_is_rented_once_even_if_it_stays_listed():
    async with simulate_fleet(target=75) as sim:
        sim.emulator.faults.offer_stays_listed.fire_always()
        await sim.run_until(lambda: len(sim.running) == 2)
        with pytest.raises(ActionRejectedError, match="rule 2"):
            await sim.clock.run_until_complete(sim.controller.commands.launch_instance(sim.running[0].offer.id))

        assert (
            len({instance.offer.id for instance in sim.world.all_instances.values()})
            == len(sim.world.all_instances)
            == 2
        )


@pytest.mark.parametrize("fault", ["destroy_fails", "destroy_refused"])
async def test_destroy_is_retried_across_restarts_and_bills_until_confirmed(fault):
    async with start_running_fleet(1) as sim:
        getattr(sim.emulator.faults, fault).fire_always()
        sim.controller.commands.shut_down_fleet()
        await sim.run_for(10 * MINUTE)
        await sim.restart_manager()
        await sim.run_for(10 * MINUTE)
        instances = list(sim.snapshot.instances.values())
        assert [(instance.state, instance.destroyed_at) for instance in instances] == [(InstanceState.KILLED, None)]
        assert sim.snapshot.budget.spend_rate >= instances[0].dph
        assert "destroy_unconfirmed" in sim.alerts
        assert not sim.controller.is_shut_down()

        sim.emulator.faults.disable_all()
        await sim.run_until(sim.controller.is_shut_down, timeout_s=5 * MINUTE)
        assert not sim.world.instances


async def test_every_destroy_completes_under_rate_limits():
    async with start_running_fleet(10) as sim:
        sim.emulator.faults.throttled.fire_randomly(0.5)
        sim.controller.commands.shut_down_fleet()
        await sim.run_until(sim.controller.is_shut_down, timeout_s=30 * MINUTE)

        assert not sim.world.instances
        assert sim.emulator.faults.throttled.fire_count
        assert sim.emulator.counts["show"] == 0


async def test_shutdown_destroys_stopped_instances_despite_empty_listing():
    async with start_running_fleet(2) as sim:
        sim.controller.commands.pause_launches()
        sim.controller.commands.retire_instance(sim.running[0].provider_instance_id, keep_disk=True)
        await sim.run_until(lambda: sim.snapshot.get_instances(InstanceState.STOPPED))
        sim.emulator.faults.list_empty.fire_always()
        sim.controller.commands.shut_down_fleet()
        await sim.run_until(sim.controller.is_shut_down, step_s=1)

        assert not sim.world.instances
