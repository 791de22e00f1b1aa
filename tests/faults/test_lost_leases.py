"""cuzk cannot cancel a proof, so a lease that the manager or the relay loses still takes the instance's time."""

from contextlib import asynccontextmanager
from random import Random

from vastfleet.common.units import MINUTE
from vastfleet.sim.chaos.runner import SeedRun
from vastfleet.sim.chaos.scenario import build_scenario

RELAY_SEED = 7


@asynccontextmanager
async def start_slow_instance():
    """Yield once an instance holds leases."""
    truth = build_scenario(RELAY_SEED, Random(RELAY_SEED), daily_limit_probability=0)
    for offer in truth.world.offers.values():
        truth.world.override_machine(offer.machine_id, rate=20, boots=True)
    run = SeedRun(truth, Random(RELAY_SEED))
    async with truth.sim as sim:
        while not truth.world.instances:
            await run.run_for(MINUTE)
        boot_backup = truth.store.create_backup()
        while not (busy := [each for each in truth.get_own_instances() if truth.is_busy(each)]):
            await run.run_for(MINUTE)
        sim.controller.commands.change_settings({"pilot": "operator"})  # or the planner stops the instance
        yield run, truth, busy[0], boot_backup


async def test_proofs_that_relay_restarts_discard_do_not_count_against_quota():
    async with start_slow_instance() as (run, truth, instance, _):
        for _ in range(15):
            truth.curio.drop_calls()
            truth.curio.relay.start()
            await run.run_for(2 * MINUTE)

        assert instance.id in truth.world.instances


async def test_leases_survive_loss_of_database():
    async with start_slow_instance() as (run, truth, *_):
        await run.run_for(MINUTE)
        leases = truth.curio.relay.scheduler.leases
        last_lease_id = list(leases)[-1]

        run.injector.manager.lose_database()
        await run.run_for(3 * MINUTE)

        assert last_lease_id in leases


async def test_leases_survive_restored_warm_up_record():
    async with start_slow_instance() as (run, truth, _, boot_backup):
        await run.run_for(MINUTE)
        leases = truth.curio.relay.scheduler.leases
        last_lease_id = list(leases)[-1]

        await truth.sim.crash_manager()
        truth.store.restore_backup(boot_backup)
        truth.sim.start()
        await run.run_for(3 * MINUTE)

        assert last_lease_id in leases
