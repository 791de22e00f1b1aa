"""Each invariant of the fault simulation holds in a short scenario, and fails there once its rule is disabled."""

from dataclasses import replace
from random import Random

import pytest

from tests.faults.test_rule_mutations import MUTATIONS, do_nothing
from tests.support.simulation import FAST_WARM_UP, MODERATE_POLLS, build_restorable_options, simulate_fleet
from vastfleet.common.units import HOUR, MINUTE
from vastfleet.domain.directives import DirectiveKind
from vastfleet.sim.chaos.ground_truth import GroundTruth
from vastfleet.sim.chaos.invariants import InvariantChecker, InvariantViolationError
from vastfleet.sim.chaos.runner import SeedRun
from vastfleet.sim.chaos.scenario import build_scenario
from vastfleet.sim.world import NO_ARRIVALS, Phase

FIXED_TARGET_SEED = 5


async def wait_until_running(run, truth):
    while not truth.world.instances or any(each.phase is not Phase.RUNNING for each in truth.get_own_instances()):
        await run.run_for(5 * MINUTE)
    await run.run_for(3 * MINUTE)


async def disconnect_all_workers(run, truth):
    await wait_until_running(run, truth)
    truth.sim.workers.disconnected_ids.update(truth.world.instances)
    await run.run_for(13 * MINUTE)


async def break_image(run, truth):
    truth.is_image_broken = True
    for offer in truth.world.offers.values():
        truth.world.override_machine(offer.machine_id, boots=False)
    await run.run_for(90 * MINUTE)


async def kill_manager(run, truth):
    await wait_until_running(run, truth)
    run.injector.manager.crash_manager(downtime_s=4 * HOUR)
    await run.run_for(3 * HOUR)


async def abandon_stopped_instance(run, truth):
    await wait_until_running(run, truth)
    truth.sim.controller.commands.retire_instance(truth.get_own_instances()[0].id, keep_disk=True)
    await run.abandon_fleet()


async def overcharge_without_store(run, truth):
    await wait_until_running(run, truth)
    truth.store.start_outage(can_read=False)
    truth.sim.emulator.faults.throttled.fire_always("search")  # which excuses nothing
    instance = truth.get_own_instances()[0]
    truth.world.account.add_charge(instance.id, "traffic", 400)
    truth.record_overbilling(instance.id, reporting_delay_s=30 * MINUTE)
    await run.run_for(40 * MINUTE)


async def lose_database_after_shutdown(run, truth):
    await run.run_for(10 * MINUTE)
    await run.shut_down_fleet(is_database_lost=True)


async def shut_down_without_store(run, truth):
    await run.run_for(10 * MINUTE)
    await run.shut_down_fleet(is_store_failing=True)


async def stop_delivery(run, truth):
    await wait_until_running(run, truth)
    commands, (instance, *others) = truth.sim.controller.commands, truth.get_own_instances()
    commands.change_settings({"pilot": "operator"})
    truth.removable_ids.update(truth.world.instances)
    for each in (instance, *others):
        commands.retire_instance(each.id, keep_disk=each is instance, force=True)
    await run.run_for(3 * MINUTE)
    commands.start_instance(instance.id)  # an earlier stop excuses nothing
    await wait_until_running(run, truth)
    run.injector.inject_fault("host_alternating_busy")
    await run.run_for(40 * MINUTE)


async def falsify_benchmark(run, truth):
    await wait_until_running(run, truth)
    run.injector.inject_fault("false_benchmark")
    truth.removable_ids.add(instance_id := truth.get_own_instances()[0].id)
    truth.world.destroy_instance(instance_id)  # its replacement reports the benchmark
    await run.run_for(90 * MINUTE)


async def add_small_charge(run, truth):
    await run.run_for(10 * MINUTE)
    truth.world.account.add_charge(truth.get_own_instances()[0].id, "traffic", 0.2)
    await run.shut_down_fleet()


async def read_no_charges(*_):
    return []


def write_without_backlog(writer, changes, **_):
    writer._store.save_changes(changes)


def keep_failure(machine, _):
    return machine


def accept_any_benchmark(instance, _):
    return [replace(instance, max_plausible_rate=None)]


NO_CHARGES = ("vastfleet.providers.vast.client.VastClient.get_charges", read_no_charges)
NO_BACKLOG = ("vastfleet.store.change_writer.ChangeWriter.write_changes", write_without_backlog)

# (scenario, (patch target, replacement), expected violation)
CASES = [
    (disconnect_all_workers, MUTATIONS["8"][:2], "rule 8 "),
    (break_image, ("vastfleet.policy.guard._check_canary", do_nothing), "rule 9 .* canaries"),
    (break_image, MUTATIONS["9"][:2], "rule 9 .* no alert"),
    (break_image, ("vastfleet.domain.machine.Machine.without_failure", keep_failure), "rule 9 .* penalized"),
    (kill_manager, MUTATIONS["10"][:2], "rule 10 .* outlived"),
    (
        abandon_stopped_instance,
        ("vastfleet.sim.emulator.scheduled_jobs.ScheduleEndpoints._run_job", do_nothing),
        "rule 10 .* nothing ends",
    ),
    (overcharge_without_store, NO_BACKLOG, "rule 3 .* daily limit"),
    (shut_down_without_store, NO_BACKLOG, "rule 12"),
    (
        lose_database_after_shutdown,
        ("vastfleet.control.services.recovery.RecoveryService.apply_marker", do_nothing),
        "rule 12 .* paused",
    ),
    (stop_delivery, ("vastfleet.policy.maintenance._check_throughput", do_nothing), "delivered nothing"),
    (falsify_benchmark, ("vastfleet.policy.worker_reports.review_claims", accept_any_benchmark), "false benchmark"),
    (add_small_charge, NO_CHARGES, "the ledger total"),
]


async def run_scenario(scenario):
    rng = Random(FIXED_TARGET_SEED)
    truth = build_scenario(FIXED_TARGET_SEED, rng, daily_limit_probability=0)
    run = SeedRun(truth, rng)
    async with truth.sim:
        await scenario(run, truth)


@pytest.mark.parametrize(("scenario", "mutation", "expected"), CASES, ids=[case[0].__name__ for case in CASES])
async def test_invariant_fails_only_when_its_rule_is_disabled(scenario, mutation, expected, monkeypatch):
    await run_scenario(scenario)
    monkeypatch.setattr(*mutation)
    with pytest.raises(InvariantViolationError, match=expected):
        await run_scenario(scenario)


async def test_rule_5_check_permits_idle_stop_while_demand_is_unknown():
    options = {"demand": {"max_wait": "30m"}, **MODERATE_POLLS, **build_restorable_options()}
    sim = simulate_fleet(arrivals=NO_ARRIVALS, parameters=FAST_WARM_UP, **options)
    checker = InvariantChecker(GroundTruth(sim, sim.store))
    async with sim:
        sim.controller.commands.set_directive(DirectiveKind.FLOOR, proofs_hr=30)
        await sim.run_until(lambda: sim.running)
        (instance,) = sim.world.instances.values()
        sim.queue.is_down = True
        sim.world.snap_queue.add_proofs(1)
        for _ in range(75):
            await sim.run_for(MINUTE)
            checker.check_invariants()

        assert instance.phase is Phase.STOPPED
