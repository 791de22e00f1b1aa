"""Curio as the relay sees it: it verifies each PoRep, and repeats a request whose call failed."""

import itertools
import math
from collections.abc import Mapping
from heapq import heappop, heappush, merge
from typing import NamedTuple

from vastfleet.common.clock import Clock
from vastfleet.config.settings import Settings
from vastfleet.domain.proof import ProofKind
from vastfleet.relay.curio_layer import compute_max_pending, compute_prove_timeout
from vastfleet.relay.server.calls import Call
from vastfleet.relay.server.protobuf import Job, parse_proof
from vastfleet.sim.chaos.relay.process import SimRelay, build_valid_proof
from vastfleet.sim.world import Arrivals


class _Task(NamedTuple):
    arrived_at: float
    sector: int
    kind: ProofKind


class SimCurio:
    def __init__(
        self, relay: SimRelay, arrivals: Mapping[ProofKind, Arrivals], settings: Settings, clock: Clock
    ) -> None:
        self.relay, self._clock, self._started_at = relay, clock, clock.now()
        self.invalid_snap_count = 0  # Curio stores a Snap proof without verifying it
        self._max_pending, self._prove_timeout = compute_max_pending(settings), compute_prove_timeout(settings)
        self._arrivals = merge(*(zip(each.iter_times(), itertools.repeat(kind)) for kind, each in arrivals.items()))
        self._sectors = itertools.count(1)
        self._next_task = self._create_next_task()
        self._queued_tasks: list[_Task] = []  # a heap of the tasks without an open call
        self._open_calls: dict[Call, _Task] = {}

    @property
    def oldest_task_age_s(self) -> float:
        tasks = (*self._queued_tasks[:1], *self._open_calls.values())
        return max((self._clock.now() - task.arrived_at for task in tasks), default=0.0)

    def get_queue_wait(self, kind: ProofKind) -> float:
        waiting = (call for call, task in self._open_calls.items() if task.kind == kind and not call.lease)
        return max((self._clock.now() - call.queued_at for call in waiting), default=0.0)

    def drop_calls(self) -> None:
        """Requeue the open calls, whose connection has broken."""
        for task in self._open_calls.values():
            heappush(self._queued_tasks, task)
        self._open_calls.clear()

    def poll_tasks(self) -> None:
        now = self._clock.now()
        for call in [call for call in self._open_calls if call.expires_at <= now]:
            heappush(self._queued_tasks, self._close_call(call))
        while self._next_task.arrived_at <= now:
            heappush(self._queued_tasks, self._next_task)
            self._next_task = self._create_next_task()
        while self.relay.is_up and self._queued_tasks and len(self._open_calls) < self._max_pending:
            self._open_call(heappop(self._queued_tasks))

    def _create_next_task(self) -> _Task:
        offset_s, kind = next(self._arrivals, None) or (math.inf, "porep")
        return _Task(self._started_at + offset_s, next(self._sectors), kind)

    def _open_call(self, task: _Task) -> None:
        scheduler, now = self.relay.scheduler, self._clock.now()

        def send_response(response: bytes) -> None:
            self._clock.create_task(self._receive_response(call, response))

        expires_at = now + self._prove_timeout
        call = Call(id=scheduler.generate_id(), opened_at=now, expires_at=expires_at, send_response=send_response)
        self._open_calls[call] = task
        scheduler.open_call(call)
        self.relay.monitor.record_open(call)
        job = Job(
            request_id=f"{task.kind}-1000-{task.sector}",
            kind=task.kind,
            miner=1000,
            sector=task.sector,
            size=1,
            checksum=task.sector,
            commitments=None,
        )
        scheduler.enqueue_call(call, job, now)

    async def _receive_response(self, call: Call, response: bytes) -> None:
        if call not in self._open_calls:
            return
        task, proof = self._close_call(call), parse_proof(response)
        if proof == build_valid_proof(task.kind):
            return
        if proof and task.kind == "snap":
            self.invalid_snap_count += 1
        else:
            heappush(self._queued_tasks, task)

    def _close_call(self, call: Call) -> _Task:
        self.relay.monitor.record_close(call, self._clock.now())
        self.relay.scheduler.close_call(call, self._clock.now(), was_received=call.is_answered)
        return self._open_calls.pop(call)
