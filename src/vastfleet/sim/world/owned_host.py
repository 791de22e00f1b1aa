"""One of the operator's own machines. It is set up before the run begins, and takes work before any instance."""

from collections.abc import Mapping

from vastfleet.common.units import HOUR
from vastfleet.domain.capacity import ENGINE_WARM_UP_S
from vastfleet.domain.proof import ProofKind, get_work_factor
from vastfleet.sim.world.queue import ProofQueue
from vastfleet.sim.world.timeline import Timeline


class SimOwnedHost:
    def __init__(self, rate: float, priority: int, timeline: Timeline, queues: Mapping[ProofKind, ProofQueue]) -> None:
        """`priority` must be unique and below that of every instance."""
        self.rate, self._priority, self._timeline, self._queues = rate, priority, timeline, queues
        self.proof_kind: ProofKind = "porep"
        self.proof: float | None = None
        self.completed = 0
        self.is_up = self.is_ready = False
        self._timer_id = 0
        self.start(warm_up_s=0)

    def start(self, warm_up_s: float = ENGINE_WARM_UP_S) -> None:
        self.is_up = True
        self._timer_id = self._timeline.call_at(self._timeline.now + warm_up_s, self._request_proof)

    def stop(self) -> None:
        queue, proof = self._queues[self.proof_kind], self.proof
        self._timeline.cancel_timer(self._timer_id)
        queue.remove_idle_prover(self._priority)
        self.is_up, self.is_ready, self.proof = False, False, None
        if proof is not None:
            queue.requeue_proof(proof)

    def assign_kind(self, kind: ProofKind) -> None:
        if kind != self.proof_kind:
            self.stop()
            self.proof_kind = kind
            self.start()

    def _request_proof(self) -> None:
        self.is_ready = True
        self._queues[self.proof_kind].add_idle_prover(self._priority, self._begin_proof)

    def _begin_proof(self, proof: float) -> None:
        self.proof, duration_s = proof, get_work_factor(self.proof_kind) * HOUR / self.rate
        self._timer_id = self._timeline.call_at(self._timeline.now + duration_s, lambda: self._finish_proof(proof))

    def _finish_proof(self, proof: float) -> None:
        self.proof = None
        self.completed += 1
        self._queues[self.proof_kind].finish_proof(proof, is_accepting=False)
        self._request_proof()
