"""A GPU machine of the operator's own. It is not an Instance, so no action, provider call or budget can refer to it."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from vastfleet.common.units import HOUR
from vastfleet.domain.capacity import ENGINE_WARM_UP_S, MAX_BENCHMARK_S, MIN_REMAINING_S, InstanceCapacity
from vastfleet.domain.instance import MIN_MEASUREMENT_PROOFS, MIN_MEASUREMENT_S
from vastfleet.domain.proof import ProofKind

HOST_ID_PREFIX = "host-"  # no launch id starts with it
ASSUMED_RATE = 40.0  # until the benchmark; about that of a rented instance


class HostState(StrEnum):
    ADDED = "added"  # its worker has never connected
    STARTING = "starting"  # preparing, benchmarking, or starting cuzk
    READY = "ready"
    UNRESPONSIVE = "unresponsive"
    REMOVED = "removed"  # the record remains, to name the host in cost reports


def is_host_id(worker_id: str) -> bool:
    return worker_id.startswith(HOST_ID_PREFIX)


@dataclass(frozen=True, kw_only=True)
class OwnedHost:
    id: str  # random, and part of its token; it serves as the launch id of its proofs, events and ledger rows
    name: str
    machine_id: int  # negative, so that it is no machine of the provider
    dph: float  # as the operator stated it
    state: HostState = HostState.ADDED
    state_since: float
    next_step: Literal["prepare", "benchmark", "run"] = "prepare"
    worker_sha256: str = ""
    proof_kind: ProofKind = "porep"
    bench_rate: float | None = None

    failure: str | None = None  # it is not counted as capacity until it delivers a proof again
    suspension_count: int = 0  # in close succession
    suspended_until: float = 0.0

    heard_at: float | None = None
    is_busy: bool = False
    last_busy_at: float = 0.0
    proof_count: int = 0
    unproductive_s: float = 0.0  # with work available, since its last proof
    measured_s: float = 0.0  # recent busy time with more work waiting
    measured_proofs: float = 0.0

    # Usage that the ledger does not have yet
    warm_up_s: float = 0.0
    proving_s: float = 0.0
    idle_s: float = 0.0
    unrecorded_proof_count: int = 0

    @property
    def is_connected(self) -> bool:
        return self.state in (HostState.STARTING, HostState.READY)

    @property
    def is_working(self) -> bool:
        return self.state is HostState.READY and self.failure is None

    @property
    def has_capacity(self) -> bool:
        return self.is_connected and self.failure is None

    @property
    def rate(self) -> float:
        """PoReps per hour: as delivered, or else as benchmarked, or else as assumed."""
        if self.measured_s >= MIN_MEASUREMENT_S and self.measured_proofs >= MIN_MEASUREMENT_PROOFS:
            return self.measured_proofs / self.measured_s * HOUR
        return ASSUMED_RATE if self.bench_rate is None else self.bench_rate

    def estimate_capacity(self, now: float) -> InstanceCapacity:
        """`has_capacity` must be True."""
        start_s = ENGINE_WARM_UP_S + (0.0 if self.next_step == "run" else MAX_BENCHMARK_S)
        ready_at = now if self.state is HostState.READY else max(self.state_since + start_s, now + MIN_REMAINING_S)
        return InstanceCapacity(ready_at, self.rate, self.id)
