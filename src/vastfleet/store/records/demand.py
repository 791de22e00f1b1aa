"""The stored form of the demand history, from which the forecast is built."""

import math
from typing import Annotated, Self

from pydantic import BaseModel, Field, FiniteFloat

from vastfleet.domain.completions import CounterState
from vastfleet.domain.demand import Batch, Demand, DemandReading


class DemandRecord(BaseModel):
    source_hash: str
    proof_counts: dict[str, int]  # the workers' proofs that `arrivals` includes, by launch id
    read_at: FiniteFloat
    queued: int
    running: int
    completed_total: int | None
    backlog: list[tuple[float, float, float | None]]  # proofs, since, deadline
    arrivals: Annotated[tuple[FiniteFloat, ...], Field(min_length=1)]
    queued_since: float | None
    completed_at: float | None
    completed_count: FiniteFloat = 0.0
    overcount: float
    overcount_at: float
    counter_excess_count: float
    counter_quarantine_s: float

    @classmethod
    def from_domain(cls, demand: Demand, source_hash: str, proof_counts: dict[str, int]) -> Self:
        assert demand.read_at is not None
        return cls(
            source_hash=source_hash,
            proof_counts=proof_counts,
            read_at=demand.read_at,
            queued=demand.reading.queued,
            running=demand.reading.running,
            completed_total=demand.reading.completed_total,
            backlog=[(proofs, since, None if due == math.inf else due) for proofs, since, due in demand.backlog],
            arrivals=demand.arrivals,
            queued_since=demand.queued_since,
            completed_at=demand.completed_at,
            completed_count=demand.completed_count,
            overcount=demand.overcount,
            overcount_at=demand.overcount_at,
            counter_excess_count=demand.counter.excess_count,
            counter_quarantine_s=demand.counter.quarantine_s,
        )

    def to_domain(self) -> Demand:
        return Demand(
            reading=DemandReading(queued=self.queued, running=self.running, completed_total=self.completed_total),
            read_at=self.read_at,
            backlog=tuple(Batch(proofs, since, due or math.inf) for proofs, since, due in self.backlog),
            arrivals=self.arrivals,
            queued_since=self.queued_since,
            completed_at=self.completed_at,
            completed_count=self.completed_count,
            overcount=self.overcount,
            overcount_at=self.overcount_at,
            counter=CounterState(excess_count=self.counter_excess_count, quarantine_s=self.counter_quarantine_s),
        )
