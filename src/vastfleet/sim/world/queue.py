"""The queue of one proof kind. The oldest proof goes to the idle instance that became ready first."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from heapq import heappop, heappush

from vastfleet.sim.world.arrivals import Arrivals
from vastfleet.sim.world.timeline import Timeline

type ProofCallback = Callable[[float], None]  # a proof is represented by its arrival time


@dataclass(frozen=True, slots=True)
class QueueScore:
    arrived: int
    finished: int
    on_time: float  # the fraction of all arrivals, finished or not; 1 if there were none


class ProofQueue:
    def __init__(self, timeline: Timeline, arrivals: Arrivals) -> None:
        self._timeline, self._start = timeline, timeline.now
        self._times, self._refills = arrivals.iter_times(), arrivals.refills
        self._next_arrival = self._start + next(self._times, math.inf)
        self._has_arrival_timer = False
        self._waiting: list[float] = []
        self._idle: dict[int, ProofCallback] = {}
        self._idle_priorities: list[int] = []  # a heap of the keys of `_idle`
        self.running = 0
        self.waits: list[float] = []  # seconds from arrival to finish, per finished proof

    @property
    def queued(self) -> int:
        self._admit_arrivals()
        return len(self._waiting)

    @property
    def oldest_wait_s(self) -> int:
        return int(self._timeline.now - self._waiting[0]) if self.queued else 0

    @property
    def completed_total(self) -> int:
        return len(self.waits)

    def get_waiting_proofs(self) -> list[float]:
        self._admit_arrivals()
        return list(self._waiting)

    def get_report(self) -> dict[str, int]:
        """Return the response body that the `http` demand source reads."""
        return {
            "queued": self.queued,
            "running": self.running,
            "oldest_wait_s": self.oldest_wait_s,
            "completed_total": self.completed_total,
        }

    def compute_score(self, max_wait: float) -> QueueScore:
        arrived = self.queued + self.running + self.completed_total
        on_time = sum(wait <= max_wait for wait in self.waits)
        return QueueScore(arrived, self.completed_total, on_time / arrived if arrived else 1.0)

    def add_proofs(self, count: int) -> None:
        self._admit_arrivals()
        for _ in range(count):
            heappush(self._waiting, self._timeline.now)
        self._dispatch_proofs()

    def add_idle_prover(self, priority: int, prover: ProofCallback) -> None:
        """Call `prover` with one proof as soon as one is available. The lowest `priority` is served first."""
        self._idle[priority] = prover
        heappush(self._idle_priorities, priority)
        self._dispatch_proofs()

    def remove_idle_prover(self, priority: int) -> None:
        if self._idle.pop(priority, None):
            self._idle_priorities = sorted(self._idle)

    def finish_proof(self, proof: float, is_accepting: bool) -> float | None:
        """Return the prover's next proof if one is already queued. This shortcut saves most of a run's time."""
        self.waits.append(self._timeline.now - proof)
        if is_accepting and self._waiting and not self._refills:  # then no prover is idle, and no proof is older
            return heappop(self._waiting)
        self.running -= 1
        if self._refills:
            self.add_proofs(1)
        return None

    def requeue_proof(self, proof: float) -> None:
        self.running -= 1
        heappush(self._waiting, proof)
        self._dispatch_proofs()

    def _admit_arrivals(self) -> None:
        now, arrival = self._timeline.now, self._next_arrival
        while arrival <= now:
            heappush(self._waiting, arrival)
            arrival = self._start + next(self._times, math.inf)
        self._next_arrival = arrival

    def _dispatch_proofs(self) -> None:
        self._admit_arrivals()
        idle, waiting = self._idle, self._waiting
        while idle and waiting:
            self.running += 1
            idle.pop(heappop(self._idle_priorities))(heappop(waiting))
        # An arrival needs a timer only while a prover is idle.
        if idle and not self._has_arrival_timer:
            self._has_arrival_timer = True
            self._timeline.call_at(self._next_arrival, self._handle_arrival)

    def _handle_arrival(self) -> None:
        self._has_arrival_timer = False
        self._dispatch_proofs()
