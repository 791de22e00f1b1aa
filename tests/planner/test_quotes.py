"""A quote's peak is a whole number of instances, and its cost is that of a typical fleet on a changing market."""

from random import Random

import pytest

from tests.planner.snapshots import DEFAULT_RATE, build_measured_machine, build_offer, build_offers, build_snapshot
from vastfleet.common.units import DAY, HOUR
from vastfleet.planner.quotes import compute_quote


@pytest.mark.parametrize("proof_count", [20, 600, 1100])
def test_peak_spend_is_price_of_peak_instances(proof_count):
    snapshot = build_snapshot(market=build_offers(30))
    dph = snapshot.account.offers[0].compute_dph(snapshot.settings.workload.disk_gb)

    quote = compute_quote(snapshot, proof_count, 12 * HOUR)

    assert quote.peak_dph == pytest.approx(quote.peak_instance_count * dph, rel=0.05)


def test_hourly_limit_pays_for_no_fraction_of_instance():
    snapshot = build_snapshot(market=build_offers(30), limits={"max_spend_per_hour": 0.8})

    quote = compute_quote(snapshot, 600, 12 * HOUR)

    assert (quote.is_feasible, quote.peak_instance_count, quote.binding_limit) == (False, 1, "max_spend_per_hour")


def quote_measured_market(listed_offers, taken_offers, proof_count, duration_s, **settings):
    machines = [build_measured_machine(offer, DEFAULT_RATE) for offer in (*listed_offers, *taken_offers)]
    return compute_quote(build_snapshot(market=listed_offers, machines=machines, **settings), proof_count, duration_s)


@pytest.mark.parametrize(("duration_h", "expected_ratio"), [(6, 0.92), (168, 0.45)])
def test_cheap_taken_machines_lower_cost_in_proportion_to_time_for_their_return(duration_h, expected_ratio):
    listed_offers, taken_offers = build_offers(30), build_offers(10, first_id=1, gpu_dph=0.1)

    without, with_taken = (
        quote_measured_market(listed_offers, each, 400 * duration_h, duration_h * HOUR) for each in ([], taken_offers)
    )

    assert with_taken.expected_cost / without.expected_cost == pytest.approx(expected_ratio, abs=0.05)


def test_taken_machines_do_not_make_deadline_feasible():
    quote = quote_measured_market([build_offer(1)], build_offers(30), 20_000, 7 * DAY)

    assert not quote.is_feasible
    assert quote.achievable_proof_count == pytest.approx(DEFAULT_RATE * 7 * 24, rel=0.03)


@pytest.mark.parametrize(
    "changes",
    [
        {"gpu_name": "RTX 3090"},
        {"reliability": 0.8},
        {"ram_mb": 64_000},
        {"gpu_ram_mb": 8000},
        {"cores": 4},
        {"down_mbps": 400},
        {"cuda": 11.0},
        {"disk_gb": 50},
        {"verified": False},
    ],
)
def test_taken_machine_that_fails_filters_does_not_lower_cost(changes):
    listed_offers, workload = build_offers(30), {"gpu_names": ["RTX 4090"], "verified_only": True, "min_down_mbps": 500}
    excluded_offers = build_offers(10, first_id=1, gpu_dph=0.1, **changes)

    without, with_excluded = (
        quote_measured_market(listed_offers, each, 5000, 2 * DAY, workload=workload) for each in ([], excluded_offers)
    )

    assert with_excluded.expected_cost == pytest.approx(without.expected_cost, rel=0.01)


def test_saved_market_includes_no_machine_from_history():
    offers, absent_offers = build_offers(30), build_offers(10, first_id=1, gpu_dph=0.1)
    machines = [build_measured_machine(offer, DEFAULT_RATE) for offer in (*offers, *absent_offers)]

    quote = compute_quote(build_snapshot(market=offers, machines=machines), 5000, 2 * DAY, is_market_live=False)

    assert quote.expected_cost == pytest.approx(
        quote_measured_market(offers, [], 5000, 2 * DAY).expected_cost, rel=0.01
    )


@pytest.mark.parametrize("other_dph", [0.4, 1.6])
def test_work_spreads_beyond_single_cheap_machine_at_bounded_premium(other_dph):
    alone, among_others = (
        quote_measured_market([build_offer(1, gpu_dph=0.2), *others], [], 2000, 4 * DAY)
        for others in ([], build_offers(30, gpu_dph=other_dph))
    )

    assert 1.2 < among_others.expected_cost / alone.expected_cost <= 1.5


@pytest.mark.parametrize(
    ("limits", "proof_count", "duration_h", "max_cost"),
    [
        ({"max_spend_per_hour": 0.5}, 190, 6, 3),
        ({"max_spend_per_day": 10}, 5000, 24, 10),
        ({"max_spend_per_month": 20}, 1280, 6, 20),
    ],
)
def test_expected_cost_fits_binding_spend_limit(limits, proof_count, duration_h, max_cost):
    quote = quote_measured_market(build_offers(30), [], proof_count, duration_h * HOUR, limits=limits)

    assert quote.expected_cost == pytest.approx(max_cost)


@pytest.mark.parametrize("seed", range(25))
def test_cost_per_proof_stays_within_offers_range_under_any_limits(seed):
    rng = Random(seed)
    offers = [build_offer(number, gpu_dph=rng.uniform(0.3, 0.6)) for number in range(1, rng.choice((2, 3, 20)))]
    limits = {"max_instances": rng.choice((1, 2, 20)), "max_spend_per_hour": rng.choice((0.75, 1.5, 50))}

    quote = quote_measured_market(offers, [], rng.choice((500, 5000)), rng.choice((1, 4)) * DAY, limits=limits)

    assert 0.3 / DEFAULT_RATE < quote.expected_cost / quote.achievable_proof_count < 0.9 / DEFAULT_RATE
