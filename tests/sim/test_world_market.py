"""Markets, and the distributions of the world's random draws."""

import json
from dataclasses import replace
from statistics import mean, median, stdev

import pytest

from tests.support.requirements import RECORDINGS_DIRECTORY, requires_recordings
from vastfleet.common.units import DAY, HOUR
from vastfleet.sim.world import (
    FAULT_FREE,
    INSTANT,
    Phase,
    World,
    WorldParameters,
    generate_market,
    load_market,
    make_offer,
)

IDENTICAL_OFFERS = [make_offer(number) for number in range(1, 2001)]


def get_true_rate_for(parameters=FAULT_FREE, **fields):
    world = World([make_offer(1, **fields)], parameters=parameters)
    return world.get_true_rate(world.offers[1])


def test_rate_is_the_minimum_of_memory_core_and_gpu_limits():
    ample = {"cpu_ram": 1e6, "cpu_cores_effective": 256, "dlperf": 60}
    assert get_true_rate_for(**ample) == pytest.approx(0.7 * 96)
    assert get_true_rate_for(**ample | {"num_gpus": 2, "dlperf": 30}) == pytest.approx(0.7 * 96 * 0.5 * 1.8)
    assert get_true_rate_for(**ample | {"cpu_cores_effective": 10}) == pytest.approx(0.7 * 18)
    assert get_true_rate_for(**ample | {"cpu_ram": 204_800}) == pytest.approx(0.7 * 13 * 5.5**0.85)
    gpu_bound = replace(FAULT_FREE, gpu_bound=True)
    assert get_true_rate_for(gpu_bound, dlperf=60, cpu_cores_effective=10) == pytest.approx(0.7 * 96)


@pytest.mark.parametrize(
    "fields",
    [
        {"cpu_ram": 119_999},
        {"gpu_ram": 12_288},
        {"disk_space": 249},
        {"cpu_cores_effective": None},
        {"reliability2": 0.89},
        {"inet_down": 99},
        {"dlperf": None},
        {"gpu_name": "Tesla P40"},
    ],
)
def test_unusable_offer_has_zero_rate(fields):
    assert get_true_rate_for(**fields) == 0


def test_machine_faults_and_occupancy_match_their_parameters():
    world = World(IDENTICAL_OFFERS, seed=1, parameters=WorldParameters(machine_sigma=0))
    rates = [world.get_true_rate(offer) for offer in world.offers.values()]
    assert mean(rate == 0 for rate in rates) == pytest.approx(0.08, abs=0.02)
    assert mean(rate == pytest.approx(0.4 * max(rates)) for rate in rates) == pytest.approx(0.08, abs=0.02)
    assert mean(not world.can_boot(offer) for offer in world.offers.values()) == pytest.approx(0.08, abs=0.02)
    free_at_first = world.get_free_offers()
    assert len(free_at_first) == pytest.approx(1000, abs=70)
    world.advance_to(world.now + 6 * HOUR)
    still_free = len(world.get_free_offers(free_at_first)) / len(free_at_first)
    assert still_free == pytest.approx(0.684, abs=0.05)  # (1 + exp(-2 * 6 / 12)) / 2


def test_crash_rate_and_benchmark_noise_match_their_parameters():
    world = World(IDENTICAL_OFFERS[:600], parameters=replace(INSTANT, crashes_per_hour=0.005, benchmark_noise=0.05))
    instances = [world.create_instance(offer_id) for offer_id in world.offers]
    world.advance_to(world.now + 100 * HOUR)
    assert mean(instance.phase is Phase.DEAD for instance in instances) == pytest.approx(0.393, abs=0.06)
    errors = [instance.benchmark / world.get_true_rate(instance.offer) for instance in instances]
    assert stdev(errors) == pytest.approx(0.05, abs=0.005)


def test_bid_failure_and_outbid_rates_match_their_parameters():
    world = World(IDENTICAL_OFFERS[:600], parameters=replace(INSTANT, bid_fails_share=0.35, outbids_per_hour=0.3))
    instances = [
        world.create_instance(offer.id, bid=world.parameters.compute_winning_bid(offer))
        for offer in world.offers.values()
    ]
    assert mean(instance.phase is Phase.OUTBID for instance in instances) == pytest.approx(0.35, abs=0.06)
    world.advance_to(world.now + DAY)
    hours_up = world.account.sum_by_kind()["gpu"] / (1.05 * 0.25)
    assert hours_up / 600 / 24 == pytest.approx(0.625, abs=0.03)  # 3.33 hours up, 2 down


def test_random_draws_are_independent_of_policy_actions():
    idle, active = (
        World(IDENTICAL_OFFERS[:200], seed=3, parameters=WorldParameters(crashes_per_hour=0.1)) for _ in range(2)
    )
    for _ in range(50):
        instance = active.create_instance(active.get_free_offers()[0].id)
        active.advance_to(active.now + HOUR)
        active.destroy_instance(instance.id)
    idle.advance_to(active.now)
    assert idle.get_free_offers() == active.get_free_offers()
    for world in (idle, active):
        for offer in world.get_free_offers():
            world.create_instance(offer.id, skip_benchmark=True)
        world.advance_to(world.now + DAY)
    phases = [
        [(instance.phase, instance.phase_since) for instance in world.instances.values()] for world in (idle, active)
    ]
    assert phases[0] == phases[1]


def test_missing_prices_are_drawn_per_machine():
    minimal_fields = {"gpu_name": "RTX 4090", "num_gpus": 1, "dph_total": 0.3}
    world = World([{"id": number, "inet_down": number // 2, **minimal_fields} for number in range(2, 2002)])
    first, same_machine, other = (world.offers[number] for number in (2, 3, 4))
    assert (first.gpu_dph, replace(same_machine, id=2)) == (0.3, first)
    assert other.machine_id != first.machine_id
    assert median(offer.down_cost for offer in world.offers.values()) == pytest.approx(0.0026, rel=0.2)
    assert max(offer.down_cost for offer in world.offers.values()) == 0.06
    assert median(offer.storage_cost for offer in world.offers.values()) == pytest.approx(0.22, rel=0.1)


@pytest.mark.parametrize("wrap", [list, lambda rows: {"offers": rows}])
def test_generated_market_loads_from_file_and_is_partly_usable(tmp_path, wrap):
    rows = generate_market(5, size=200)
    (tmp_path / "market.json").write_text(json.dumps(wrap(rows)))
    assert load_market(tmp_path / "market.json") == generate_market(5, size=200) != generate_market(6, size=200)
    world = World(rows)
    assert len(world.offers) == 200
    assert 50 < sum(map(world.parameters.is_usable, world.offers.values())) < 150


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "cannot read"),
        ("{", "not JSON"),
        ('{"instances": []}', "no list of offers"),
        ("[3]", "index 0"),
        (json.dumps([make_offer(1, cpu_ram="lots")]), "cpu_ram"),
        ('[{"id": 7, "gpu_name": "L4", "num_gpus": 1}]', "offer 7 .* neither dph_base"),
    ],
)
def test_invalid_market_file_is_rejected_with_cause(tmp_path, text, cause):
    if text:
        (tmp_path / "market.json").write_text(text)
    with pytest.raises(ValueError, match=cause):
        load_market(tmp_path / "market.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_market_file_with_byte_order_mark_loads(tmp_path, encoding):
    rows = generate_market(5, size=3)
    (tmp_path / "market.json").write_text(json.dumps(rows), encoding)
    assert load_market(tmp_path / "market.json") == rows


@requires_recordings
@pytest.mark.parametrize("name", ["2024-11-05-full", "2026-08-17-verified", "2026-07-18-h100"])
def test_recorded_markets_have_usable_unexpired_offers(name):
    world = World(load_market(RECORDINGS_DIRECTORY / f"markets/{name}.json"), parameters=FAULT_FREE)
    assert sum(world.get_true_rate(offer) > 0 for offer in world.get_free_offers()) > 30
