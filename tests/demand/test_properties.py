"""Invariants of the backlog and the arrivals, for any sequence of readings."""

import math
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vastfleet.common.units import DAY, HOUR
from vastfleet.demand.batches import MAX_BATCHES, bin_batches, merge_backlogs
from vastfleet.domain.demand import ARRIVAL_BIN_S, MAX_BIN_COUNT, Batch, Demand, DemandReading, apply_reading

NOW = 1_800_000_000.0
counts = st.integers(0, 5000)
readings = st.builds(
    DemandReading,
    queued=counts,
    running=counts,
    oldest_wait_s=st.none() | st.floats(0, 30 * DAY),
    completed_total=st.none() | counts,
)


def count_proofs(batches):
    return sum(batch.proofs for batch in batches)


def count_due(batches, timestamp, max_wait):
    return count_proofs(batch for batch in batches if batch.get_due_at(max_wait) <= timestamp)


def make_random_backlog(rng, size):
    return [
        Batch(rng.randint(1, 5), NOW + rng.uniform(-DAY, HOUR), rng.choice([math.inf, NOW + rng.uniform(-HOUR, DAY)]))
        for _ in range(size)
    ]


@given(st.lists(st.tuples(readings, st.floats(1, 10 * DAY), counts), min_size=1, max_size=12))
def test_backlog_always_equals_outstanding_count(steps):
    demand, now = Demand(), NOW
    for reading, interval, delivered in steps:
        now += interval
        demand = apply_reading(demand, reading, now, delivered, 500)
        times = [batch.since for batch in demand.backlog]
        assert count_proofs(demand.backlog) == pytest.approx(reading.queued + reading.running, abs=1e-3)
        assert times == sorted(times)
        assert all(batch.proofs > 0 and batch.since <= now for batch in demand.backlog)
        assert min(demand.arrivals) >= 0
        assert len(demand.arrivals) <= MAX_BIN_COUNT
        assert (demand.queued_since is not None) == (reading.queued > 0)


@pytest.mark.parametrize("source_counts", [True, False])
@pytest.mark.parametrize("seed", range(5))
def test_arrivals_and_waits_are_derived_from_queue_length(seed, source_counts):
    rng, now, queue, arrived, completed = Random(seed), NOW, [], 0, 0
    demand = apply_reading(Demand(), DemandReading(queued=0, completed_total=0), now, 0)
    for _ in range(300):
        now += 30
        new = rng.choice([0, 0, 1, 9])
        queue += [now] * new
        done = min(len(queue), rng.randint(0, 4))
        queue, arrived, completed = queue[done:], arrived + new, completed + done
        reading = DemandReading(queued=len(queue), completed_total=completed if source_counts else None)
        demand = apply_reading(demand, reading, now, 0 if source_counts else done, 480)
        assert sum(demand.arrivals) == pytest.approx(arrived)
        if queue:
            assert queue[0] - ARRIVAL_BIN_S - 30 <= demand.backlog[0].since <= queue[0]


def test_outage_causes_no_arrival_spike_and_counter_reset_no_completions():
    demand = apply_reading(Demand(), DemandReading(queued=0, completed_total=500), NOW, 0)
    demand = apply_reading(demand, DemandReading(queued=120, completed_total=0), NOW + HOUR, 0)
    assert demand.arrivals == pytest.approx([10] * 12 + [0])
    assert demand.completed_at is None


@pytest.mark.parametrize("seed", range(10))
def test_binning_and_merging_lose_no_proof_and_delay_no_due_time(seed):
    rng = Random(seed)
    curio, relay = make_random_backlog(rng, rng.choice([0, 30, 2000])), make_random_backlog(rng, 40)
    binned, merged = bin_batches(curio, NOW), merge_backlogs(curio, relay)
    assert len(binned) <= MAX_BATCHES
    assert (count_proofs(binned), count_proofs(merged)) == (
        count_proofs(curio),
        max(count_proofs(curio), count_proofs(relay)),
    )
    for _ in range(20):
        due_args = NOW + rng.uniform(-DAY, DAY), rng.uniform(0, DAY)
        assert count_due(binned, *due_args) >= count_due(curio, *due_args)
        assert count_due(merged, *due_args) >= max(count_due(curio, *due_args), count_due(relay, *due_args))


def count_arrivals(readings, capacity=55):
    demand = Demand()
    for index, reading in enumerate(readings):
        demand = apply_reading(demand, reading, NOW + index, 0, capacity=capacity)
    return sum(demand.arrivals)


@pytest.mark.parametrize(
    "totals",
    [
        pytest.param([110_000, 61_200, 110_002], id="series returns"),
        pytest.param([61_200] + [61_195, 61_200] * 3000, id="small series flaps"),
        pytest.param([110_000] + [61_200] * 4000 + [110_000], id="series returns after an hour"),
        pytest.param([110_000, None, 0, 110_000], id="reset"),
        pytest.param([0, 48_800], id="jump"),
    ],
)
def test_counter_fault_counts_as_no_arrivals(totals):
    assert count_arrivals(DemandReading(queued=400, completed_total=total) for total in totals) == 0


@pytest.mark.parametrize("counts", [[5, 405, 5], [5, 48_805, 48_805, 5], [400, 0, 400]])
def test_false_queue_length_counts_as_no_arrivals(counts):
    assert count_arrivals(DemandReading(queued=count) for count in counts) == pytest.approx(0)


def test_removal_of_old_backlog_keeps_steady_arrivals():
    demand = Demand()
    for index in range(121):
        reading = DemandReading(queued=500 if index < 120 else 5, running=3, completed_total=1000 + index)
        demand = apply_reading(demand, reading, NOW + 30 * index, 1, capacity=120)
    assert sum(demand.arrivals) == pytest.approx(119)  # the last reading adds none


@pytest.mark.parametrize(("duration_s", "is_quarantined"), [(HOUR, True), (2 * HOUR, False)])
def test_counter_at_zero_is_distrusted_for_two_hours(duration_s, is_quarantined):
    demand = Demand()
    for at, total in ((NOW, 900), (NOW + 30, 0), (NOW + 30 + duration_s, 0)):
        demand = apply_reading(demand, DemandReading(queued=5, completed_total=total), at, 0)
    assert bool(demand.counter.quarantine_s) is is_quarantined


def test_counter_that_outruns_the_fleet_is_ignored_after_one_burst():
    assert count_arrivals(DemandReading(queued=5, completed_total=5 * second) for second in range(600)) == 15


def test_counter_is_used_again_after_a_reset():
    totals = [900] + [1] * 2000 + [4]
    assert count_arrivals(DemandReading(queued=5, completed_total=total) for total in totals) == pytest.approx(3)


def test_series_that_returns_to_the_queue_length_counts_as_no_arrivals():
    assert count_arrivals([DemandReading(queued=400, running=50), DemandReading(queued=5)] * 20) == 0
