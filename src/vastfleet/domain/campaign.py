"""A commitment to a number of proofs by a deadline, within a budget, and the deadlines that follow from it."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import accumulate

from vastfleet.domain.demand import Batch, Demand

MARGIN_FRACTION = 0.02  # of the duration, reserved for instances that fail or underperform
MAX_WAIT_FRACTION = 0.25  # of the time to the deadline, so that the queue shrinks ahead of it and needs no last rush


class CampaignState(StrEnum):
    ACTIVE = "active"
    DONE = "done"
    OVERDUE = "overdue"  # it ends once the proofs that were ready by the deadline are finished
    BUDGET_REACHED = "budget_reached"  # the fleet rents nothing until the operator ends it
    CANCELLED = "cancelled"


@dataclass(frozen=True, slots=True, kw_only=True)
class Campaign:
    """It counts proofs and does not name them, because Curio selects the sector that is proved next."""

    proof_count: int
    started_at: float
    deadline: float
    budget: float
    expected_cost: float
    state: CampaignState = CampaignState.ACTIVE
    ended_at: float | None = None  # the budget applies until then

    # The whole fleet's totals since `started_at`
    fleet_proof_count: float = 0.0
    ordinary_proof_count: float = 0.0  # the part of `fleet_proof_count` that is not the campaign's
    rental_cost: float = 0.0
    owned_cost: float = 0.0

    # What the next update is compared with
    updated_at: float
    last_completed_count: float  # `Demand.completed_count`
    initial_rental_cost: float  # spent in the hour of `started_at`, before it

    @property
    def completed_count(self) -> float:
        return min(self.proof_count, self.fleet_proof_count - self.ordinary_proof_count)

    @property
    def remaining_count(self) -> float:
        return self.proof_count - self.completed_count

    @property
    def cost_fraction(self) -> float:
        """The campaign's share of the fleet's spend is its share of the proofs."""
        return self.completed_count / self.fleet_proof_count if self.fleet_proof_count else 1.0

    @property
    def spent(self) -> float:
        return self.cost_fraction * (self.rental_cost + self.owned_cost)

    @property
    def target_at(self) -> float:
        """When the last proof is planned to finish."""
        return self.deadline - MARGIN_FRACTION * (self.deadline - self.started_at)


class CampaignBatch(Batch):
    """A campaign's proofs, whose `deadline` replaces `max_wait`."""

    __slots__ = ()

    def get_due_at(self, max_wait: float) -> float:
        return self.deadline


def schedule_demand(demand: Demand, campaign: Campaign, max_wait: float) -> Demand:
    """Return `demand` with its oldest `campaign.remaining_count` proofs as CampaignBatch. The others are unchanged.

    They are due when an even pace reaches the last of them, which reserves the time for those that Curio has not
    announced yet. A proof that is ready later than that has `max_wait`, or less near the deadline.
    """
    reading, remaining_count = demand.reading, campaign.remaining_count
    ready_count = sum(batch.proofs for batch in demand.backlog)
    known_count = ready_count + sum(batch.proofs for batch in reading.upcoming)
    known_fraction = min(1.0, (campaign.completed_count + known_count) / campaign.proof_count)
    paced_at = campaign.started_at + known_fraction * (campaign.target_at - campaign.started_at)
    find_hard_deadline = _index_hard_deadlines([*(reading.curio_backlog or demand.backlog), *reading.upcoming])

    def schedule_batches(batches: Iterable[Batch], max_count: float) -> Iterator[Batch]:
        for batch in sorted(batches, key=lambda batch: batch.since):
            proof_count = min(batch.proofs, max(0.0, max_count)) if batch.since < campaign.deadline else 0.0
            max_count -= proof_count
            if proof_count > 0:
                relaxed_at = min(paced_at, find_hard_deadline(batch.since))
                wait_s = min(max_wait, MAX_WAIT_FRACTION * (campaign.deadline - batch.since))
                due_at = min(max(relaxed_at, batch.since + wait_s), batch.deadline)
                yield CampaignBatch(proof_count, batch.since, due_at)
            if batch.proofs > proof_count + 1e-6:
                yield batch._replace(proofs=batch.proofs - proof_count)

    return replace(
        demand,
        backlog=tuple(schedule_batches(demand.backlog, remaining_count)),
        reading=replace(
            reading,
            upcoming=tuple(schedule_batches(reading.upcoming, remaining_count - ready_count)),
            porep_backlog=tuple(schedule_batches(reading.porep_backlog, remaining_count)),
            snap_backlog=tuple(schedule_batches(reading.snap_backlog, remaining_count)),
        ),
    )


def _index_hard_deadlines(batches: Iterable[Batch]) -> Callable[[float], float]:
    """Return a function from a time to the earliest hard deadline of the proofs that are ready then or later.

    The queue is served oldest first, so a proof meets its hard deadline only if the older ones meet it too.
    """
    ordered = sorted((batch.since, batch.deadline) for batch in batches)
    earliest = [*accumulate((deadline for _, deadline in reversed(ordered)), min, initial=math.inf)][::-1]
    return lambda since: earliest[bisect_left(ordered, (since, -math.inf))]
