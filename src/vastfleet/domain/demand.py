"""Demand readings, and the backlog and arrival history that are derived from them."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

from vastfleet.common.units import DAY, HOUR, MINUTE
from vastfleet.domain.alerts import AlertCondition
from vastfleet.domain.completions import CounterState, count_completions
from vastfleet.domain.proof import SNAP_WORK_FACTOR, ProofKind

ARRIVAL_BIN_S = 5 * MINUTE
MAX_BIN_COUNT = int(8 * DAY / ARRIVAL_BIN_S)
MAX_POLL_DELAY_S = 15 * MINUTE  # after a longer one, a reading is not comparable with the previous one
MAX_HISTORY_GAP_S = 3 * HOUR  # after a longer one, the history does not describe current demand
MAX_OVERCOUNT_AGE_S = 15 * MINUTE
RETRACTABLE_BIN_COUNT = 4


class Batch(NamedTuple):
    """Proofs that can be started at `since`. They are due `max_wait` later, or at `deadline` if sooner."""

    proofs: float
    since: float
    deadline: float = math.inf

    def get_due_at(self, max_wait: float) -> float:
        return min(self.since + max_wait, self.deadline)


@dataclass(frozen=True, slots=True, kw_only=True)
class DemandReading:
    queued: int
    running: int = 0
    oldest_wait_s: float | None = None
    completed_total: int | None = None
    backlog: tuple[Batch, ...] | None = None  # queued and running, if the source knows each one's age
    curio_backlog: tuple[Batch, ...] = ()  # with its own deadlines, if `backlog` is merged with the relay's
    porep_backlog: tuple[Batch, ...] = ()  # the PoReps that the relay holds, queued and running
    snap_backlog: tuple[Batch, ...] = ()  # likewise
    upcoming: tuple[Batch, ...] = ()  # announced, and not yet ready to start
    keep_warm: bool = False  # work may come that cannot wait for a cold start
    bottleneck: str | None = None  # a limit in the operator's cluster, which more instances would not raise
    stranded: int = 0  # held by dead workers; part of `queued`
    stuck: int = 0  # no instance can compute these; not part of `queued`
    alert_conditions: tuple[AlertCondition, ...] = ()

    def get_backlog(self, kind: ProofKind) -> tuple[Batch, ...]:
        return self.snap_backlog if kind == "snap" else self.porep_backlog

    def estimate_queued_count(self, kind: ProofKind | None, fleet_fraction: float) -> float:
        """Return the queued proofs for instances of `kind`, which are `fleet_fraction` of those that hold proofs."""
        if kind is None or (kind == "porep" and not self.snap_backlog):
            return self.queued
        return min(self.queued, sum(batch.proofs for batch in self.get_backlog(kind)) - fleet_fraction * self.running)


class DemandUnknownError(Exception):
    """The source could not be read. The message is shown to the operator, so it holds no secret."""


class DemandSource(Protocol):
    async def read_demand(self) -> DemandReading:
        """Has a timeout, and raises only DemandUnknownError."""

    async def aclose(self) -> None: ...


@dataclass(frozen=True, slots=True, kw_only=True)
class Demand:
    reading: DemandReading = DemandReading(queued=0)  # the last successful one
    read_at: float | None = None
    error: str | None = None  # of the latest attempt
    backlog: tuple[Batch, ...] = ()  # oldest first
    arrivals: tuple[float, ...] = ()  # in PoReps per ARRIVAL_BIN_S, ending with the bin that contains `read_at`
    queued_since: float | None = None
    completed_at: float | None = None
    completed_count: float = 0.0  # a running total of the plausible completions
    overcount: float = 0.0  # proofs that left the queue with no completion to explain it
    overcount_at: float = 0.0  # when it exceeded the normal read skew
    counter: CounterState = field(default_factory=CounterState)

    @property
    def has_usable_counter(self) -> bool:
        """Curio's count omits the jobs of the Snark market."""
        reading = self.reading
        return reading.completed_total is not None and not self.counter.quarantine_s and not reading.keep_warm


def discard_baseline(demand: Demand, now: float) -> Demand:
    """Keep only the arrival history, after downtime or a clock jump. The gap counts as having no arrivals."""
    if demand.read_at is None or now - demand.read_at > MAX_HISTORY_GAP_S:
        return Demand()
    return Demand(arrivals=_record_arrivals(demand.arrivals, 0.0, demand.read_at, now))


def apply_reading(
    demand: Demand, reading: DemandReading, now: float, delivered_count: int, capacity: float = 0.0
) -> Demand:
    """Workers reported `delivered_count` proofs since the last reading, and can compute `capacity` per hour."""
    outstanding = reading.queued + reading.running
    oldest_at = now - (reading.oldest_wait_s or 0.0)
    queued_since = (demand.queued_since or now) if reading.queued else None
    if demand.read_at is None:
        backlog = reading.backlog or _estimate_backlog(outstanding, oldest_at, now)
        arrivals = demand.arrivals or (0.0,)
        return Demand(reading=reading, read_at=now, backlog=backlog, arrivals=arrivals, queued_since=queued_since)
    previous, counter_delta = demand.reading, None
    growth = outstanding - previous.queued - previous.running
    if reading.completed_total is not None and previous.completed_total is not None:
        counter_delta = reading.completed_total - previous.completed_total
    completed, counter = count_completions(
        demand.counter,
        counter_delta,
        delivered_count=delivered_count,
        capacity=capacity,
        elapsed_s=max(0.0, now - demand.read_at),
        drained_count=max(0, -growth),
        is_zero=reading.completed_total == 0,
    )
    known_backlog, relay_backlog = reading.backlog, reading.porep_backlog + reading.snap_backlog
    if known_backlog is None and reading.snap_backlog and 0 < outstanding <= len(relay_backlog):
        # The estimate assumes that the oldest proof finishes first, which holds only within a kind.
        known_backlog = tuple(sorted(relay_backlog, key=lambda batch: batch.since))
    # A deficit carries over: a small one because the queue length and the completions are not read atomically,
    # and a large one for a limited time, because a series that is missing from the queue length may return.
    overcount, max_skew_count = demand.overcount, 10.0 + previous.running
    if now - demand.overcount_at > MAX_OVERCOUNT_AGE_S:
        overcount = min(overcount, max_skew_count)
    arrived, arrivals = growth + completed - overcount, demand.arrivals
    if arrived < -max_skew_count:  # the recent growth may have been a false reading, which must leave no forecast
        arrivals = _retract_arrivals(arrivals, -arrived)
        arrived += sum(demand.arrivals[-RETRACTABLE_BIN_COUNT:]) - sum(arrivals[-RETRACTABLE_BIN_COUNT:])
    backlog = known_backlog or _advance_backlog(demand.backlog, max(0.0, arrived), outstanding, demand.read_at)
    if known_backlog is None and reading.oldest_wait_s is not None and reading.queued:
        backlog = _align_backlog(backlog, oldest_at)
    new_snap_count = sum(batch.proofs for batch in reading.snap_backlog if batch.since > demand.read_at)
    arrived_work = max(0.0, arrived) + (SNAP_WORK_FACTOR - 1) * new_snap_count
    return replace(
        demand,
        reading=reading,
        read_at=now,
        error=None,
        backlog=backlog,
        arrivals=_record_arrivals(arrivals, arrived_work, demand.read_at, now),
        queued_since=queued_since,
        completed_at=now if completed else demand.completed_at,
        completed_count=demand.completed_count + completed,
        overcount=max(0.0, -arrived),
        overcount_at=now if overcount <= max_skew_count else demand.overcount_at,
        counter=counter,
    )


def _estimate_backlog(proofs: float, start: float, end: float) -> tuple[Batch, ...]:
    """Assume that `proofs` arrived evenly between `start` and `end`."""
    count = min(48, int((end - start) / ARRIVAL_BIN_S) + 1) if proofs else 0
    return tuple(Batch(proofs / count, start + (end - start) * index / count) for index in range(count))


def _advance_backlog(backlog: tuple[Batch, ...], arrived: float, outstanding: int, since: float) -> tuple[Batch, ...]:
    """Add `arrived` proofs, and remove the oldest until `outstanding` remain."""
    batches = list(backlog)
    excess = sum(batch.proofs for batch in batches) + arrived - outstanding
    arrived -= min(0.0, excess)
    if arrived > 1e-6 and batches and since - batches[-1].since < ARRIVAL_BIN_S:
        batches[-1] = batches[-1]._replace(proofs=batches[-1].proofs + arrived)
    elif arrived > 1e-6:
        batches.append(Batch(arrived, since))
    for index, batch in enumerate(batches):
        if batch.proofs > excess + 1e-6:
            return (batch._replace(proofs=batch.proofs - max(0.0, excess)), *batches[index + 1 :])
        excess -= batch.proofs
    return ()


def _align_backlog(backlog: tuple[Batch, ...], oldest_at: float) -> tuple[Batch, ...]:
    """Make `backlog` start at `oldest_at`, since the source's oldest wait is more accurate than the estimate."""
    first = backlog[0]
    if first.since > oldest_at + ARRIVAL_BIN_S and first.proofs > 1:
        return (Batch(1.0, oldest_at), first._replace(proofs=first.proofs - 1), *backlog[1:])
    if first.since > oldest_at + ARRIVAL_BIN_S:
        return (first._replace(since=oldest_at), *backlog[1:])
    if first.since < oldest_at - ARRIVAL_BIN_S:
        return tuple(batch if batch.since >= oldest_at else batch._replace(since=oldest_at) for batch in backlog)
    return backlog


def _retract_arrivals(bins: tuple[float, ...], count: float) -> tuple[float, ...]:
    """Remove up to `count` from the latest bins, in proportion to their size, down to the earlier arrival rate."""
    recent, earlier = bins[-RETRACTABLE_BIN_COUNT:], bins[-2 * RETRACTABLE_BIN_COUNT : -RETRACTABLE_BIN_COUNT]
    if (excess := sum(recent) - max(0.0, sum(earlier))) <= 0:
        return bins
    fraction = 1 - min(count, excess) / sum(recent)
    return (*bins[:-RETRACTABLE_BIN_COUNT], *(fraction * each for each in recent))


def _record_arrivals(bins: tuple[float, ...], arrived: float, start: float, end: float) -> tuple[float, ...]:
    """Divide `arrived` among the bins from `start` to `end`, so that an outage leaves no false spike."""
    new_bin_count = min(MAX_BIN_COUNT, int(end // ARRIVAL_BIN_S - start // ARRIVAL_BIN_S))
    if new_bin_count <= 0:
        return (*bins[:-1], bins[-1] + arrived) if arrived else bins
    per_bin = arrived * ARRIVAL_BIN_S / (end - start)
    first_fraction, last_fraction = 1 - start / ARRIVAL_BIN_S % 1, end / ARRIVAL_BIN_S % 1
    new_bins = (*[per_bin] * (new_bin_count - 1), per_bin * last_fraction)
    return (*bins[:-1], bins[-1] + per_bin * first_fraction, *new_bins)[-MAX_BIN_COUNT:]
