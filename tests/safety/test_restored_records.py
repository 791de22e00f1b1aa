"""A restored backup holds records that are older than what their instances have since done."""

from contextlib import asynccontextmanager

import pytest

from tests.support.simulation import (
    FAST_WARM_UP,
    MODERATE_POLLS,
    RATE,
    SLOW_POLLS,
    build_restorable_options,
    make_offers,
    simulate_fleet,
    start_running_fleet,
)
from vastfleet.common.units import DAY, HOUR, MINUTE
from vastfleet.domain.actions import ChangeProofKind, Launch
from vastfleet.domain.directives import DirectiveKind
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import InstanceState
from vastfleet.sim.world import Phase


def start_fleet(instance_count=1, **options):
    return start_running_fleet(instance_count, **build_restorable_options(), **options)


async def back_up_retirement_and_restart(sim, state):
    """Return the instance, and a backup in which it is in `state`."""
    commands, (instance,) = sim.controller.commands, sim.world.instances.values()
    commands.change_settings({"pilot": "operator"})
    commands.retire_instance(instance.id, keep_disk=True)
    sim.workers.send_reports(sim.controller)
    await sim.run_until(lambda: sim.get_instance(instance.id).state is state)
    await sim.run_for(MINUTE if state is InstanceState.STOPPED else 0)
    sim.controller.ledger_task.record_all_usage()  # stores the heartbeat
    backup = sim.store.create_backup()
    commands.start_instance(instance.id)
    await sim.run_for(40 * MINUTE)
    return instance, backup


@pytest.mark.parametrize("state", [InstanceState.DRAINING, InstanceState.STOPPED])
async def test_restored_retirement_interrupts_no_proof(state):
    async with start_fleet(**MODERATE_POLLS) as sim:
        instance, backup = await back_up_retirement_and_restart(sim, state)
        completed_count = instance.completed
        assert instance.is_busy

        await sim.restore_database(backup)
        await sim.run_until(lambda: not instance.is_accepting, step_s=1)

        assert instance.phase is Phase.RUNNING
        assert sim.get_instance(instance.id).state is InstanceState.DRAINING
        await sim.run_until(lambda: instance.phase is Phase.STOPPED)
        assert instance.completed > completed_count


async def test_stop_after_restored_backup_gets_a_new_scheduled_job():
    async with start_fleet(**SLOW_POLLS) as sim:
        instance, backup = await back_up_retirement_and_restart(sim, InstanceState.STOPPED)
        sim.workers.disconnected_ids.add(instance.id)

        await sim.restore_database(backup)
        await sim.run_until(lambda: instance.phase is Phase.STOPPED)
        await sim.crash_manager()
        await sim.run_for(2 * DAY)

        assert instance.phase is Phase.DESTROYED


async def test_create_is_not_resent_if_the_listing_lacks_its_instance():
    async with simulate_fleet(target=3 * RATE - 5, parameters=FAST_WARM_UP, **build_restorable_options()) as sim:
        await sim.run_until(lambda: any(each.sent_at is None for each in sim.snapshot.instances.values()), step_s=0.05)
        backup = sim.store.create_backup()
        await sim.run_for(3 * MINUTE)
        for instance_id in list(sim.world.instances):
            sim.world.destroy_instance(instance_id)

        await sim.restore_database(backup)
        await sim.run_for(2 * MINUTE)

        labels = [each.label for each in sim.world.all_instances.values()]
        assert len(labels) == len(set(labels))


async def back_up_boot(sim):
    await sim.run_until(lambda: len(sim.world.instances) == 3, step_s=1)
    await sim.run_for(1)
    backup = sim.store.create_backup()
    await sim.run_for(1.5 * HOUR)
    return backup


async def test_shared_outage_gets_grace_period_although_restored_records_show_a_boot():
    async with simulate_fleet(target=3 * RATE - 5, **build_restorable_options()) as sim:
        backup = await back_up_boot(sim)
        sim.workers.disconnected_ids.update(sim.world.instances)

        await sim.restore_database(backup)
        await sim.run_for(13 * MINUTE)

        assert sim.workers.disconnected_ids <= sim.world.instances.keys()


async def test_shared_outage_gets_grace_period_although_restored_heartbeats_are_old():
    async with start_fleet(4) as sim:
        backup = sim.store.create_backup()
        await sim.run_for(20 * MINUTE)
        sim.workers.disconnected_ids.update(list(sim.world.instances)[1:])

        await sim.restore_database(backup)
        await sim.run_for(13 * MINUTE)

        assert sim.workers.disconnected_ids <= sim.world.instances.keys()


async def test_repeated_registration_does_not_hide_broken_image():
    async with simulate_fleet(target=3 * RATE - 5, **MODERATE_POLLS, **build_restorable_options()) as sim:
        backup = await back_up_boot(sim)
        for offer in sim.world.offers.values():
            sim.world.override_machine(offer.machine_id, boots=False)

        await sim.restore_database(backup)
        sim.controller.commands.set_directive(DirectiveKind.FLOOR, proofs_hr=7 * RATE)
        await sim.run_for(25 * MINUTE)

        assert "launches_failing" in sim.alerts


async def test_record_takes_the_proof_kind_that_its_worker_has_changed_to():
    async with start_fleet() as sim:
        (instance,), (record,), backup = sim.world.instances.values(), sim.running, sim.store.create_backup()
        change = ChangeProofKind(launch_id=record.launch_id, proof_kind="snap", reason="test")
        sim.controller.actions.submit_action(change, Actor.MAINTENANCE)
        await sim.run_until(lambda: instance.ready_kind == "snap")

        await sim.restore_database(backup)
        await sim.run_for(MINUTE)

        assert sim.get_instance(instance.id).proof_kind == instance.ready_kind == "snap"


async def stop_only_instance(sim):
    (instance,) = sim.world.instances.values()
    sim.controller.commands.change_settings({"pilot": "operator"})
    sim.controller.commands.retire_instance(instance.id, keep_disk=True)
    await sim.run_until(lambda: instance.phase is Phase.STOPPED)
    await sim.run_for(MINUTE)
    return instance


async def test_restored_start_during_pause_interrupts_no_proof():
    async with start_fleet() as sim:
        instance = await stop_only_instance(sim)
        sim.controller.commands.start_instance(instance.id)
        backup = sim.store.create_backup()
        await sim.run_for(20 * MINUTE)
        sim.controller.commands.pause_launches()
        assert instance.is_busy

        await sim.restore_database(backup)
        await sim.run_for(10)

        assert instance.phase is Phase.RUNNING
        await sim.run_until(lambda: instance.phase is Phase.STOPPED, timeout_s=10 * MINUTE)


async def outbid_only_instance(sim):
    (instance,) = sim.world.instances.values()
    sim.controller.commands.change_settings({"pilot": "operator"})
    bid = instance.bid
    sim.world.change_bid(instance.id, 0.002)
    await sim.run_until(lambda: sim.get_instance(instance.id).state is InstanceState.OUTBID)
    await sim.run_for(MINUTE)
    return instance, bid


@asynccontextmanager
async def start_bid_fleet(**options):
    offers, options = make_offers(min_bid=0.05), options | build_restorable_options()
    async with simulate_fleet(target=0, offers=offers, parameters=FAST_WARM_UP, **options) as sim:
        await sim.run_for(MINUTE)
        launch = Launch(offer=sim.world.offers[1], expected_rate=RATE, bid=0.3, reason="test")
        sim.controller.actions.submit_action(launch, Actor.OPERATOR)
        await sim.run_until(lambda: sim.running)
        yield sim


STOPPED_FOR_AN_HOUR = {**MODERATE_POLLS, "timeouts": {"heartbeat": "12m", "stopped": "1h"}}


@pytest.mark.parametrize("state", [InstanceState.OUTBID, InstanceState.STOPPED])
async def test_restored_inactive_record_past_its_timeout_interrupts_no_proof(state):
    async with (start_bid_fleet if state is InstanceState.OUTBID else start_fleet)(**STOPPED_FOR_AN_HOUR) as sim:
        if state is InstanceState.OUTBID:
            instance, bid = await outbid_only_instance(sim)
            backup = sim.store.create_backup()
            sim.world.change_bid(instance.id, bid)
        else:
            instance = await stop_only_instance(sim)
            backup = sim.store.create_backup()
            sim.controller.commands.start_instance(instance.id)
        await sim.run_for(70 * MINUTE)
        assert instance.is_busy

        await sim.restore_database(backup)
        await sim.run_for(10)

        assert instance.phase is Phase.RUNNING


async def test_adopted_bid_loses_its_scheduled_destroy():
    async with start_bid_fleet(**STOPPED_FOR_AN_HOUR) as sim:
        instance, bid = await outbid_only_instance(sim)
        await sim.restore_database()
        sim.world.change_bid(instance.id, bid)
        await sim.run_until(lambda: sim.running)
        await sim.run_for(2.5 * HOUR)

        assert instance.phase is Phase.RUNNING
