"""Rate predictions from measured machines."""

from random import Random

import pytest

from tests.planner.snapshots import build_measured_machine, build_offer, build_offers, build_snapshot
from vastfleet.planner.offer_estimates import estimate_offers
from vastfleet.sim.world import WorldParameters


def predict_rate(candidate, machines):
    (estimate,) = estimate_offers(build_snapshot(machines=machines), [candidate])
    return estimate.rate


@pytest.mark.parametrize("gpu_bound", [False, True])
def test_prediction_follows_the_binding_hardware_limit(gpu_bound):
    random, compute_true_rate = Random(1), WorldParameters(gpu_bound=gpu_bound).compute_typical_rate
    measured_offers = [
        build_offer(
            number, ram_mb=random.choice([128e3, 256e3, 512e3]), cores=random.choice([16, 32, 64]), dlperf=dlperf
        )
        for number, dlperf in enumerate([20, 45, 98, 160] * 5, start=1)
    ]
    machines = [
        build_measured_machine(each, compute_true_rate(each) * random.lognormvariate(0, 0.25))
        for each in measured_offers
    ]
    small_offer = build_offer(99, ram_mb=128e3, cores=16)

    assert predict_rate(small_offer, machines) == pytest.approx(compute_true_rate(small_offer), rel=0.25)


def test_other_offers_stay_eligible_when_one_machine_is_very_slow():
    (estimate,) = estimate_offers(
        build_snapshot(machines=[build_measured_machine(build_offer(2), 0.5)]), [build_offer(1)]
    )

    assert estimate.exclusion_reason is None


@pytest.mark.parametrize("rate", [2, 2000])
def test_prediction_adapts_when_all_measurements_are_far_from_the_prior(rate):
    machines = [build_measured_machine(each, rate) for each in build_offers(12)]

    assert predict_rate(build_offer(1), machines) == pytest.approx(rate, rel=0.5)
