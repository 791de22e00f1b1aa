"""Counts a machine's outbids and rejected restarts, from the state changes of its instances."""

from typing import NamedTuple

from vastfleet.common.units import DAY, HOUR
from vastfleet.domain.instance import WORKING_STATES, Instance, InstanceState

HALF_LIFE = 14 * DAY  # the market changes, and a fleet that has stopped bidding gets no new evidence


class InterruptionCounts(NamedTuple):
    """Three pairs of an event count and its exposure. They decay, so they are not integers."""

    outbid_count: float = 0.0
    bid_running_h: float = 0.0
    resume_count: float = 0.0
    outbid_h: float = 0.0
    taken_count: float = 0.0
    restart_count: float = 0.0


class InterruptionHistory(NamedTuple):
    at: float = 0.0
    counts: InterruptionCounts = InterruptionCounts()

    def decay_counts(self, now: float) -> list[float]:
        weight = 0.5 ** (max(0.0, now - self.at) / HALF_LIFE)
        return [weight * count for count in self.counts]

    def add_counts(self, new_counts: InterruptionCounts, now: float) -> InterruptionHistory:
        sums = (old + new for old, new in zip(self.decay_counts(now), new_counts, strict=True))
        return InterruptionHistory(now, InterruptionCounts(*sums))


NO_INTERRUPTIONS = InterruptionHistory()


def measure_exposure(instance: Instance, now: float) -> InterruptionCounts:
    """Return the hours that `instance` has spent in its current state."""
    elapsed_h = max(0.0, now - instance.state_since) / HOUR
    return InterruptionCounts(
        bid_running_h=elapsed_h if instance.is_bid and instance.state in WORKING_STATES else 0.0,
        outbid_h=elapsed_h if instance.state is InstanceState.OUTBID else 0.0,
    )


def count_transition(previous: Instance, instance: Instance) -> InterruptionCounts:
    """Only the first start after a stop counts, since a retry meets the same renter."""
    transition = previous.state, instance.state
    is_first_start = (previous.start_rejected_at or 0.0) < previous.last_contact_at
    return measure_exposure(previous, instance.state_since)._replace(
        outbid_count=float(instance.state is InstanceState.OUTBID),
        resume_count=float(transition == (InstanceState.OUTBID, InstanceState.STARTING)),
        taken_count=float(is_first_start and instance.start_rejected_at != previous.start_rejected_at),
        restart_count=float(is_first_start and transition == (InstanceState.STOPPED, InstanceState.STARTING)),
    )
