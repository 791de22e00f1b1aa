"""A simulated instance's phases, charges and proofs."""

from dataclasses import replace
from random import Random

import pytest

from vastfleet.common.units import DAY, HOUR, MINUTE
from vastfleet.sim.world import (
    FAULT_FREE,
    INSTANT,
    NoCreditError,
    Phase,
    UnavailableError,
    World,
    WorldRejectedError,
    create_binned_arrivals,
    create_endless_backlog,
    create_steady_arrivals,
    generate_market,
    make_offer,
)

SLOW_RESTART = replace(INSTANT, restart_s=5 * MINUTE)


def create_world(parameters=FAULT_FREE, offer=None, **options):
    """Three machines that finish a proof per minute, download 0.1 GB/s and cost $0.40/h plus $0.10/h of disk."""
    fields = {"inet_down": 800 / 0.9, "storage_cost": 0.288, "inet_down_cost": 0.01, **(offer or {})}
    world = World([make_offer(number, **fields) for number in (1, 2, 3)], start=0, parameters=parameters, **options)
    for machine_id in (1, 2, 3):
        world.override_machine(machine_id, rate=60)
    return world


def sum_charges(world, *phases):
    return sum(dollars for (phase, _), dollars in world.account.iter_charges() if phase in phases)


def test_each_phase_has_expected_duration_and_charges():
    world = create_world()
    instance = world.create_instance(1)
    ends = {Phase.BOOTING: 200, Phase.PARAMS: 1650, Phase.WARM_UP: 2010, Phase.BENCHMARK: 2610}
    for phase, end in ends.items():
        world.advance_to(end - 0.01)
        assert (instance.phase, instance.is_container_up) == (phase, phase is not Phase.BOOTING)
        world.advance_to(end + 0.01)
        assert instance.phase_since == pytest.approx(end)
    assert (instance.phase, instance.benchmark, instance.start_count) == (Phase.RUNNING, 60, 1)
    world.advance_to(HOUR)
    world.destroy_instance(instance.id)
    world.advance_to(DAY)
    assert world.account.sum_by_kind() == pytest.approx({"gpu": 0.4 * 3400 / HOUR, "disk": 0.1, "traffic": 1.53})
    assert sum_charges(world, Phase.BOOTING) == pytest.approx(0.08 + 0.1 * 200 / HOUR)
    assert world.account.sum_by_instance() == pytest.approx({instance.id: world.account.total})


def test_benchmark_can_be_skipped_until_warm_up_ends():
    world = create_world()
    instance = world.create_instance(1)
    world.advance_to(2000)
    instance.skip_benchmark = True
    world.advance_to(2020)
    assert (instance.phase, instance.benchmark) == (Phase.RUNNING, None)


def test_stop_preserves_download_progress():
    world = create_world()
    instance = world.create_instance(1)
    world.advance_to(200 + 725)
    world.stop_instance(instance.id)
    world.advance_to(HOUR)
    assert instance.download_progress == pytest.approx(0.5)
    assert world.start_instance(instance.id)
    world.advance_to(HOUR + 300 + 726)
    assert (instance.phase, instance.start_count, instance.download_progress) == (Phase.WARM_UP, 2, pytest.approx(1))
    assert world.account.sum_by_kind()["traffic"] == pytest.approx(1.53)


def test_machine_that_never_boots_bills_image_traffic_and_disk():
    world = create_world()
    world.override_machine(1, boots=False)
    instance = world.create_instance(1)
    world.advance_to(10 * HOUR)
    assert (instance.phase, instance.start_count) == (Phase.BOOTING, 0)
    assert world.account.sum_by_kind() == pytest.approx({"gpu": 0, "disk": 1, "traffic": 0.08})


def test_machine_that_cannot_prove_appears_busy_and_delivers_nothing():
    world = create_world(arrivals=create_steady_arrivals(60))
    world.override_machine(1, proves=False)
    instance = world.create_instance(1)
    world.advance_to(DAY)
    assert (instance.phase_since, instance.benchmark) == (pytest.approx(2010 + 39 * MINUTE), 0)
    assert (instance.is_busy, instance.completed, world.queue.queued) == (True, 0, 24 * 60)


def test_proofs_go_to_the_instance_that_became_ready_first():
    world = create_world(INSTANT, arrivals=create_steady_arrivals(30))
    older, newer = world.create_instance(2), world.create_instance(1)
    world.advance_to(HOUR + 1)
    assert (older.completed, newer.completed) == (30, 0)
    assert world.account.sum_by_kind(older.id)["traffic"] == pytest.approx(30 * 0.05 * 0.01)


def test_instance_finishes_current_proof_when_it_stops_accepting():
    world = create_world(INSTANT, arrivals=create_endless_backlog())
    instance = world.create_instance(1)
    world.advance_to(90)
    instance.is_accepting = False
    assert instance.is_busy
    world.advance_to(HOUR)
    assert (instance.is_busy, instance.completed) == (False, 2)
    instance.is_accepting = True
    world.advance_to(HOUR + 60)
    assert (instance.completed, world.queue.queued + world.queue.running) == (3, 200)


@pytest.mark.parametrize("end", [World.stop_instance, World.destroy_instance, World.crash_instance])
def test_interrupted_proof_returns_to_front_of_queue(end):
    world = create_world(INSTANT)
    world.queue.add_proofs(1)
    instance = world.create_instance(1)
    world.advance_to(59)
    world.queue.add_proofs(1)
    end(world, instance.id)
    world.advance_to(100)
    assert world.queue.get_report() == {"queued": 2, "running": 0, "oldest_wait_s": 100, "completed_total": 0}
    world.create_instance(2)
    world.advance_to(HOUR)
    assert world.queue.waits == [160, 161]


def test_crashed_instance_bills_in_full_and_stays_dead_after_restart():
    world = create_world(INSTANT)
    instance = world.create_instance(1)
    world.crash_instance(instance.id)
    world.advance_to(2 * HOUR)
    assert world.account.total == pytest.approx(1)
    world.stop_instance(instance.id)
    world.start_instance(instance.id)
    assert (instance.phase, instance.is_container_up) == (Phase.DEAD, False)


def test_start_waits_for_other_renter_unless_cancelled():
    world = create_world(SLOW_RESTART)
    waiting, cancelled = world.create_instance(1), world.create_instance(2)
    for instance in (waiting, cancelled):
        world.override_machine(instance.offer.machine_id, taken=True)
        assert instance.phase is Phase.RUNNING
        world.stop_instance(instance.id)
        assert not world.can_start(instance.id)
        assert not world.start_instance(instance.id)
    world.stop_instance(cancelled.id)
    world.advance_to(HOUR)
    for machine_id in (1, 2):
        world.override_machine(machine_id, taken=False)
    world.advance_to(HOUR + 5 * MINUTE)
    assert (waiting.phase, cancelled.phase) == (Phase.RUNNING, Phase.STOPPED)
    assert world.account.sum_by_kind()["gpu"] == pytest.approx(0.4 / 12)


def test_create_rejects_excess_disk_and_second_instance_on_a_machine():
    world = World([make_offer(1), make_offer(2, machine_id=1)], parameters=INSTANT)
    with pytest.raises(WorldRejectedError, match="1000 GB"):
        world.create_instance(1, disk_gb=2000)
    instance = world.create_instance(1)
    with pytest.raises(UnavailableError):
        world.create_instance(2)
    world.destroy_instance(instance.id)
    assert [offer.id for offer in world.get_free_offers()] == [1, 2]


def test_low_bid_stays_outbid_until_raised():
    world = create_world(INSTANT)
    instance = world.create_instance(1, bid=0.2)
    world.advance_to(DAY)
    assert instance.phase is Phase.OUTBID
    world.change_bid(instance.id, 0.3)
    world.advance_to(DAY + HOUR)
    assert (instance.phase, world.account.sum_by_kind()["gpu"]) == (Phase.RUNNING, pytest.approx(0.3))


def test_instances_stop_at_zero_credit_while_disk_is_still_billed():
    world = create_world(INSTANT, credit=5.3, arrivals=create_endless_backlog())
    instance = world.create_instance(1)
    world.advance_to(20 * HOUR)
    assert (instance.phase, instance.phase_since) == (Phase.STOPPED, pytest.approx(10 * HOUR, abs=5))
    assert world.account.credit == pytest.approx(-1, abs=0.001)
    with pytest.raises(NoCreditError):
        world.start_instance(instance.id)
    world.account.set_credit(10)
    assert world.start_instance(instance.id)


def test_instance_stops_permanently_when_contract_ends():
    world = create_world(offer={"duration": DAY, "end_date": 1e9})
    instance = world.create_instance(1)
    world.advance_to(2 * DAY)
    assert (instance.phase, instance.phase_since, world.get_free_offers()) == (Phase.STOPPED, DAY, [])
    with pytest.raises(UnavailableError):
        world.start_instance(instance.id)


def test_binned_arrivals_are_spread_evenly_and_fractions_carry_over():
    assert list(create_binned_arrivals([2, 0, 0.25, 0.5], bin_s=100).iter_times()) == [25, 75, 350]
    with pytest.raises(ValueError, match="bin 1"):
        create_binned_arrivals([1, -1])


def test_unfinished_proofs_count_as_late():
    world = create_world(INSTANT)
    world.queue.add_proofs(10)
    world.create_instance(1)
    world.advance_to(6 * MINUTE)
    score = world.queue.compute_score(max_wait=4 * MINUTE)
    assert (score.arrived, score.finished, score.on_time) == (10, 6, 0.4)


def run_random_policy(seed, step_s):
    """Run for two days, with a random action every hour."""
    world = World(generate_market(seed), seed=seed, arrivals=create_steady_arrivals(150), credit=150)
    random = Random(seed)
    for _ in range(48):
        offer = random.choice([offer for offer in world.get_free_offers() if world.parameters.is_usable(offer)])
        if not world.account.is_empty:
            world.create_instance(offer.id, bid=random.choice([None, world.parameters.compute_winning_bid(offer)]))
            random.choice([world.stop_instance, world.start_instance, world.destroy_instance])(
                random.choice(list(world.instances))
            )
        for _ in range(int(HOUR / step_s)):
            world.advance_to(world.now + step_s)
            world.queue.get_report()
    return world


@pytest.mark.parametrize("seed", range(4))
def test_results_are_independent_of_step_size_and_totals_are_conserved(seed):
    coarse, fine = run_random_policy(seed, HOUR), run_random_policy(seed, 15)
    assert coarse.queue.waits == fine.queue.waits
    assert coarse.account.sum_by_instance() == pytest.approx(fine.account.sum_by_instance())
    assert sum_charges(fine, *Phase) == pytest.approx(fine.account.total)
    assert sum(instance.completed for instance in fine.all_instances.values()) == fine.queue.completed_total > 0
    assert fine.queue.compute_score(HOUR).arrived == 48 * 150


def test_change_of_kind_finishes_proof_then_downloads_and_warms_up():
    world = create_world(replace(INSTANT, snap_params_gb=30, warm_up_s=MINUTE), arrivals=create_endless_backlog())
    instance = world.create_instance(1, skip_benchmark=True)
    world.snap_queue.add_proofs(1)
    world.advance_to(90)

    instance.assign_kind("snap")
    assert instance.ready_kind is None
    world.advance_to(HOUR)

    assert (instance.ready_kind, world.queue.completed_total) == ("snap", 1)
    assert world.snap_queue.waits == [pytest.approx(120 + 300 + 60 + 1.6 * 60)]
    assert world.account.sum_by_kind()["traffic"] == pytest.approx((30 + 2 * 0.05) * 0.01)
