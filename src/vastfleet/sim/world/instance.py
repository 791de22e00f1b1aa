"""The lifecycle of one simulated instance, from boot to destruction."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import InitVar, dataclass, replace
from typing import Any

from vastfleet.common.units import HOUR
from vastfleet.domain.proof import ProofKind
from vastfleet.domain.provider import Offer
from vastfleet.sim.world.billing import BillingAccount
from vastfleet.sim.world.machine import SimMachine
from vastfleet.sim.world.parameters import WorldParameters
from vastfleet.sim.world.phase import CONTAINER_UP, GPU_BILLED, HOLDS_GPU, Phase
from vastfleet.sim.world.queue import ProofQueue
from vastfleet.sim.world.timeline import Timeline

_BID_ROUNDING = 0.001  # vast.ai's smallest price
_RUNNING = Phase.RUNNING  # enum member lookup is slow, and this one is read for every proof


@dataclass(frozen=True, slots=True)
class WorldContext:
    parameters: WorldParameters
    timeline: Timeline
    queues: Mapping[ProofKind, ProofQueue]
    account: BillingAccount
    priorities: Iterator[int]


@dataclass(eq=False, repr=False, kw_only=True)
class SimInstance:
    """Callers may set `label`, `skip_benchmark` and `is_accepting`, assign a kind and begin a benchmark."""

    id: int
    offer: Offer
    disk_gb: float
    bid: float | None
    label: str | None
    image: str
    env: Mapping[str, str]
    skip_benchmark: bool  # read when warm-up ends
    machine: InitVar[SimMachine]
    context: InitVar[WorldContext]
    rate: InitVar[float]
    can_boot: InitVar[bool]

    def __post_init__(self, machine: SimMachine, context: WorldContext, rate: float, can_boot: bool) -> None:
        self.rented_at = self.phase_since = context.timeline.now
        self.phase = self.previous_phase = Phase.STOPPED
        self.start_count = 0  # container starts
        self.benchmark: float | None = None  # proofs per hour, once measured
        self.completed = 0  # proofs over its whole lifetime
        self.proof_kind: ProofKind = "porep"  # the kind whose parameters it has or is downloading
        self.proof: float | None = None  # the arrival time of the proof that it is computing

        self._machine, self._rate, self._can_boot = machine, rate, can_boot
        self._parameters, self._timeline = context.parameters, context.timeline
        self._queues, self._account, self._priorities = context.queues, context.account, context.priorities
        self._assigned_kind: ProofKind = self.proof_kind
        self._queue = self._queues[self.proof_kind]
        self._proof_s = HOUR / rate if rate else math.inf
        self._is_accepting = True
        self._priority = 0  # until it first runs
        self._phase_timer = self._proof_timer = 0
        self._billing_factor = 1.0
        self._stage = Phase.BOOTING  # the phase that a restart resumes
        self._seconds_per_gb = seconds_per_gb = 8000 / machine.get_down_mbps(self.offer.down_mbps)
        self._params_s = self._parameters.params_gb * seconds_per_gb
        boot_s = self._parameters.boot_s + self._parameters.image_gb * seconds_per_gb
        self._download_left_s = {Phase.BOOTING: boot_s, Phase.PARAMS: self._params_s}
        download_gb = {Phase.BOOTING: self._parameters.image_gb, Phase.PARAMS: self._parameters.params_gb}
        self._download_gb_per_hour = {
            phase: download_gb[phase] * HOUR / seconds if seconds else 0.0
            for phase, seconds in self._download_left_s.items()
        }

    @property
    def is_container_up(self) -> bool:
        return self.phase in CONTAINER_UP

    @property
    def gpu_dph(self) -> float:
        return self.offer.gpu_dph if self.bid is None else self.bid

    @property
    def disk_dph(self) -> float:
        return self.offer.compute_disk_dph(self.disk_gb)

    @property
    def download_progress(self) -> float:
        """The downloaded fraction of the proof parameters."""
        if not self._params_s:
            return float(self.start_count > 0)
        elapsed = self._timeline.now - self.phase_since if self.phase is Phase.PARAMS else 0
        return min(1.0, 1 - (self._download_left_s[Phase.PARAMS] - elapsed) / self._params_s)

    @property
    def is_busy(self) -> bool:
        """An instance that cannot prove appears busy while work is queued: it fails each proof and returns it."""
        if self._rate:
            return self.proof is not None
        return self.phase is Phase.RUNNING and self._is_accepting and self._queue.queued > 0

    @property
    def is_accepting(self) -> bool:
        """If False, the instance finishes its current proof and takes no other. The value survives a restart."""
        return self._is_accepting

    @is_accepting.setter
    def is_accepting(self, value: bool) -> None:
        self._is_accepting = value
        self._queue.remove_idle_prover(self._priority)
        self._request_work()

    @property
    def ready_kind(self) -> ProofKind | None:
        """None during setup, and during a change of kind."""
        return self.proof_kind if self.phase is _RUNNING and self.proof_kind == self._assigned_kind else None

    def begin_benchmark(self) -> None:
        """Run a benchmark that was skipped. The instance must be running and idle."""
        self._begin_stage(Phase.BENCHMARK)

    def assign_kind(self, kind: ProofKind) -> None:
        """Finish the current proof, then download the parameters of `kind` and warm up. The container must be up."""
        self._assigned_kind = kind
        if kind != self.proof_kind and self.proof is None:
            self._change_kind()

    def launch(self) -> None:
        if self.bid is not None and self._machine.draw_bid_failure():
            self._lose_bid()
        else:
            self._acquire_gpu()

    def start(self) -> None:
        if self.phase not in (Phase.STOPPED, Phase.QUEUED):
            return
        if self._machine.is_free(self._timeline.now):
            self._acquire_gpu()
        else:
            self._enter_phase(Phase.QUEUED, self._machine.get_next_free_time(self._timeline.now), self.start)

    def stop(self) -> None:
        if self.phase is not Phase.STOPPED:
            self._enter_phase(Phase.STOPPED)

    def change_bid(self, price: float) -> None:
        was_too_low = self._is_bid_too_low()
        self.bid = price
        self._update_billing()
        if self._is_bid_too_low() and self.phase in HOLDS_GPU:
            self._lose_bid()
        elif was_too_low and self.phase is Phase.OUTBID:
            self._acquire_gpu()

    def change_prices(self, **prices: Any) -> None:
        """Change what is listed and billed. `prices` are fields of Offer; a bid ignores `gpu_dph`."""
        self.offer = replace(self.offer, **prices)
        self._update_billing()

    def set_billing_factor(self, factor: float) -> None:
        """Bill `factor` times the listed prices of the GPUs and the disk."""
        self._billing_factor = factor
        self._update_billing()

    def crash(self) -> None:
        self._stage = Phase.DEAD
        if self.phase in HOLDS_GPU:
            self._enter_phase(Phase.DEAD)

    def destroy(self) -> None:
        self._enter_phase(Phase.DESTROYED)

    def _change_kind(self) -> None:
        parameters, is_snap = self._parameters, self._assigned_kind == "snap"
        # A real worker knows its kind before its first download, so the progress of that one is kept.
        is_first_download = self.phase is Phase.PARAMS and not self._priority
        done_s = self.download_progress * self._params_s if is_first_download else 0.0
        self._enter_phase(Phase.WARM_UP)  # leaves the old queue, and ends a download
        self.proof_kind, self._queue = self._assigned_kind, self._queues[self._assigned_kind]
        self._proof_s = (
            (parameters.snap_duration_factor if is_snap else 1) * HOUR / self._rate if self._rate else math.inf
        )
        self._params_s = (parameters.snap_params_gb if is_snap else parameters.params_gb) * self._seconds_per_gb
        self._download_left_s[Phase.PARAMS] = max(0.0, self._params_s - done_s)
        self._download_gb_per_hour[Phase.PARAMS] = HOUR / self._seconds_per_gb
        self._begin_stage(Phase.PARAMS)

    def _is_bid_too_low(self) -> bool:
        return self.bid is not None and self.bid < self._parameters.compute_winning_bid(self.offer) - _BID_ROUNDING

    def _lose_bid(self) -> None:
        ends_at = math.inf if self._is_bid_too_low() else self._machine.draw_outbid_end(self._timeline.now)
        self._enter_phase(Phase.OUTBID, ends_at, self._acquire_gpu)

    def _acquire_gpu(self) -> None:
        if self._is_bid_too_low():
            self._lose_bid()
        elif self._stage is Phase.BOOTING:
            self._begin_stage(Phase.BOOTING)
        else:
            ends_at = self._timeline.now + self._parameters.restart_s
            self._enter_phase(Phase.RESTARTING, ends_at, lambda: self._begin_stage(self._stage))

    def _begin_stage(self, stage: Phase) -> None:
        self._stage = stage
        ends_at = self._timeline.now + self._get_stage_duration(stage)
        self._enter_phase(stage, ends_at, self._finish_stage)

    def _get_stage_duration(self, stage: Phase) -> float:
        if stage is Phase.BENCHMARK:
            needed = self._parameters.benchmark_proofs * HOUR / self._rate if self._rate else math.inf
            return min(needed, self._parameters.max_benchmark_s)
        return self._parameters.warm_up_s if stage is Phase.WARM_UP else self._download_left_s.get(stage, math.inf)

    def _finish_stage(self) -> None:
        if self._stage is Phase.BOOTING and not self._can_boot:
            self._download_gb_per_hour[Phase.BOOTING] = 0
            self._enter_phase(Phase.BOOTING)
        elif self._stage is Phase.BOOTING:
            self._begin_stage(Phase.PARAMS)
        elif self._stage is Phase.PARAMS:
            self._begin_stage(Phase.WARM_UP)
        elif self._stage is Phase.WARM_UP and not (self.skip_benchmark or self._priority):
            self._begin_stage(Phase.BENCHMARK)
        else:
            if self._stage is Phase.BENCHMARK:
                self.benchmark = self._rate * self._machine.draw_benchmark_factor()
            self._priority = next(self._priorities)
            self._begin_stage(Phase.RUNNING)

    def _enter_phase(self, phase: Phase, ends_at: float = math.inf, on_end: Callable[[], None] | None = None) -> None:
        """Schedule `on_end` at `ends_at`, or an interruption if one comes first."""
        now = self._timeline.now
        self._release_work()
        if self.phase in self._download_left_s:
            left = self._download_left_s[self.phase] - (now - self.phase_since)
            self._download_left_s[self.phase] = max(0.0, left)
        self.start_count += phase in CONTAINER_UP and not self.is_container_up
        self.previous_phase, self.phase, self.phase_since = self.phase, phase, now
        self._update_billing()
        self._timeline.cancel_timer(self._phase_timer)
        if events := [*self._iter_interruptions(), *([(ends_at, on_end)] if on_end else [])]:
            self._phase_timer = self._timeline.call_at(*min(events, key=lambda event: event[0]))
        self._request_work()

    def _iter_interruptions(self) -> Iterator[tuple[float, Callable[[], None]]]:
        now = self._timeline.now
        if self.phase not in (Phase.STOPPED, Phase.DESTROYED):
            yield self.offer.ends_at or math.inf, self.stop
        if self.phase in GPU_BILLED and self.phase is not Phase.DEAD:
            yield self._machine.crashes.get_next_time(now), self.crash
        if self.phase in HOLDS_GPU and self.bid is not None:
            yield self._machine.outbids.get_next_time(now), self._lose_bid

    def _update_billing(self) -> None:
        factor = self._billing_factor
        gpu = self.gpu_dph if self.phase in GPU_BILLED else 0.0
        disk = 0.0 if self.phase is Phase.DESTROYED else self.disk_dph
        traffic = self._download_gb_per_hour.get(self.phase, 0.0) * self.offer.down_cost
        self._account.set_hourly_rates(
            self.id, self.phase, {"gpu": gpu * factor, "disk": disk * factor, "traffic": traffic}
        )

    def _request_work(self) -> None:
        if self._is_accepting and self.proof is None and self._rate and self.phase is _RUNNING:
            self._queue.add_idle_prover(self._priority, self._start_proof)

    def _start_proof(self, proof: float) -> None:
        self.proof = proof
        self._account.bill_proof(self.id, self._parameters.proof_gb * self.offer.down_cost)
        self._proof_timer = self._timeline.call_at(self._timeline.now + self._proof_s, self._finish_proof)

    def _finish_proof(self) -> None:
        assert self.proof is not None
        self.completed += 1
        is_changing = self._assigned_kind != self.proof_kind
        self.proof = self._queue.finish_proof(self.proof, self._is_accepting and not is_changing)
        if self.proof is not None:
            self._start_proof(self.proof)
        elif is_changing:
            self._change_kind()
        else:
            self._request_work()

    def _release_work(self) -> None:
        self._queue.remove_idle_prover(self._priority)
        if self.proof is not None:
            self._timeline.cancel_timer(self._proof_timer)
            proof, self.proof = self.proof, None
            self._queue.requeue_proof(proof)
