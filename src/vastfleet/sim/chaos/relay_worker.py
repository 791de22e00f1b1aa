"""A worker in relay mode: it leases, downloads and answers through the real Dispatcher."""

import math
from collections import deque
from contextlib import suppress
from typing import NamedTuple, override

from vastfleet.common.errors import VastfleetError
from vastfleet.common.units import HOUR
from vastfleet.control.tasks.dispatch import Dispatcher
from vastfleet.relay.server.protobuf import PROOF_BYTES, encode_proof
from vastfleet.relay.server.scheduler import LeaseLostError
from vastfleet.sim.chaos.faulty_worker import FaultyWorker
from vastfleet.sim.chaos.ground_truth import GroundTruth, Misbehavior
from vastfleet.sim.chaos.relay.process import SimRelay, build_valid_proof
from vastfleet.sim.world import SimInstance

DOWNLOAD_S = 5.0
PIPELINE_DEPTH = 3


class _Result(NamedTuple):
    ready_at: float
    response: bytes
    is_valid: bool = False


class RelayWorker(FaultyWorker):
    def __init__(self, truth: GroundTruth, relay: SimRelay, instance: SimInstance, now: float) -> None:
        super().__init__(truth, instance, now)
        self._sim, self._clock, self._relay = truth.sim, truth.sim.clock, relay
        self._results: dict[str, _Result] = {}  # by lease id
        self._finish_times = deque([now] * PIPELINE_DEPTH, PIPELINE_DEPTH)  # with those of lost leases
        self.task = self._clock.create_task(self._run_until_stopped())

    @property
    @override
    def is_busy(self) -> bool:
        return bool(self._results)

    async def _run_until_stopped(self) -> None:
        instance, interval_s = self.instance, self._relay.sync_interval_s
        while instance.is_container_up and instance.start_count == self.start_count:
            started_at, has_lease = self._clock.now(), False
            if self._launch_id and self.can_work and (dispatcher := self._get_dispatcher()):
                with suppress(VastfleetError):
                    await self._submit_results(dispatcher, self._launch_id)
                    await self._renew_leases(dispatcher, self._launch_id)
                    has_lease = await self._lease_job(dispatcher, self._launch_id, self._compute_wait(interval_s))
            if not has_lease and self._clock.now() == started_at:
                await self._clock.sleep(self._compute_wait(interval_s))
            self._sim.world.advance_to(self._clock.now())
        self._results.clear()

    def _get_dispatcher(self) -> Dispatcher | None:
        is_connected = self._sim.is_up and self.instance.id not in self._sim.workers.disconnected_ids
        return self._sim.application.dispatcher if is_connected and self.instance.is_container_up else None

    def _compute_wait(self, max_wait_s: float) -> float:
        now = self._clock.now()
        return min([max_wait_s, *(each.ready_at - now for each in self._results.values() if each.ready_at > now)])

    async def _submit_results(self, dispatcher: Dispatcher, launch_id: str) -> None:
        if self.misbehavior not in (None, Misbehavior.JUNK_PROOFS):
            return
        for lease_id, result in list(self._results.items()):
            if result.ready_at <= self._clock.now():
                with suppress(LeaseLostError):
                    await dispatcher.submit_result(launch_id, lease_id, result.response)
                    if result.is_valid:
                        self._truth.delivered_at[self.instance.id] = self._clock.now()
                del self._results[lease_id]

    async def _renew_leases(self, dispatcher: Dispatcher, launch_id: str) -> None:
        if self.misbehavior is Misbehavior.UNNAMED_LEASES:
            self._results.clear()
        for lease_id in await dispatcher.renew_leases(launch_id, list(self._results)):
            del self._results[lease_id]

    async def _lease_job(self, dispatcher: Dispatcher, launch_id: str, wait_s: float) -> bool:
        instance, scheduler = self.instance, self._relay.scheduler
        if not (instance.is_accepting and instance.ready_kind) or self.misbehavior is Misbehavior.ALWAYS_IDLE:
            return False
        if self._finish_times[0] > self._clock.now():
            return False
        response = await dispatcher.acquire_lease(launch_id, instance.ready_kind, wait_s, is_encoded=True)
        if response is None or not (lease := scheduler.leases.get(response.headers["x-lease"])):
            return False
        world, job, is_junk = self._sim.world, lease.job, self.misbehavior is Misbehavior.JUNK_PROOFS
        self._results[lease.id] = _Result(math.inf, b"")
        await self._clock.sleep(DOWNLOAD_S)
        if self.misbehavior is Misbehavior.STALLED_DOWNLOADS:
            return True
        is_complete = self._get_dispatcher() is dispatcher and self.misbehavior is not Misbehavior.ABORTED_DOWNLOADS
        scheduler.finish_download(lease, self._clock.now(), is_complete=is_complete)
        if not is_complete:
            del self._results[lease.id]
            return True
        world.account.bill_proof(instance.id, world.parameters.proof_gb * instance.offer.down_cost)
        if is_junk:
            junk = bytes(PROOF_BYTES[job.kind] if instance.id % 2 else 1)
            self._results[lease.id] = _Result(self._clock.now(), encode_proof(job, junk))
        elif rate := world.get_true_rate(instance.offer):
            duration_s = (world.parameters.snap_duration_factor if job.kind == "snap" else 1) * HOUR / rate
            self._finish_times.append(max(self._finish_times[-1], self._clock.now()) + duration_s)
            proof = encode_proof(job, build_valid_proof(job.kind))
            self._results[lease.id] = _Result(self._finish_times[-1], proof, is_valid=True)
        return True
