"""An instance: its intended state, the latest reports of its provider and worker, and its cost."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from vastfleet.common.units import HOUR, MINUTE
from vastfleet.domain.billing import ChargeBalance, Overcharge, Prices
from vastfleet.domain.events import Actor
from vastfleet.domain.proof import ProofKind
from vastfleet.domain.provider import STATUS_GONE, Endpoint, IntendedStatus, Offer
from vastfleet.domain.quota import QuotaProgress
from vastfleet.domain.release import Release
from vastfleet.domain.scheduled_job import ScheduledJob

# The delivered rate replaces the benchmark after this long with a full queue.
MIN_MEASUREMENT_S = 30 * MINUTE
MIN_MEASUREMENT_PROOFS = 10
MIN_DOWN_READINGS = 3  # consecutive provider statuses, before an instance counts as down


class InstanceState(StrEnum):
    LOADING = "loading"
    REGISTERED = "registered"
    PARAMS_DONE = "params_done"
    BENCH_DONE = "bench_done"
    RUNNING = "running"
    DRAINING = "draining"
    STOPPED = "stopped"
    OUTBID = "outbid"
    STARTING = "starting"
    KILLED = "killed"


WARM_UP_STATES = (InstanceState.LOADING, InstanceState.REGISTERED, InstanceState.PARAMS_DONE, InstanceState.BENCH_DONE)
PENDING_STATES = frozenset({*WARM_UP_STATES, InstanceState.STARTING})
WORKING_STATES = (InstanceState.RUNNING, InstanceState.DRAINING)
HEARTBEAT_STATES = frozenset({*WARM_UP_STATES[1:], *WORKING_STATES})
INACTIVE_STATES = frozenset({InstanceState.STOPPED, InstanceState.OUTBID})


class RetireCause(StrEnum):
    """The cause of a stop or destroy, which determines the safety rules that apply."""

    SURPLUS = "surplus"
    REPLACE = "replace"  # voluntary, for a cheaper instance or a new release
    REQUEST = "request"  # by the operator or the agent
    IDLE = "idle"  # while demand is unknown
    FAULT = "fault"
    EXPIRY = "expiry"
    BUDGET = "budget"
    SHUTDOWN = "shutdown"


class JobFailure(NamedTuple):
    phase: str  # "run" or "drain"
    message: str  # untrusted


class HeartbeatStats(NamedTuple):
    """The worker's accumulated reports. A tuple for speed, since every heartbeat creates one."""

    at: float
    busy: bool = False
    busy_since: float = 0.0  # when `busy` last changed
    reported_count: int = 0  # the worker's proof count, which resets when it restarts
    proofs: int = 0  # since the launch
    last_proof_at: float | None = None
    busy_s: float = 0.0
    measured_s: float = 0.0  # recent time with a full supply of work
    measured_proofs: float = 0.0
    progress: float | None = None
    engine: Mapping[str, Any] | None = None
    drain_sent_at: float | None = None
    last_failure: JobFailure | None = None  # not stored, since every heartbeat repeats it
    quota: QuotaProgress = QuotaProgress()


class ProviderStatus(NamedTuple):
    """A tuple for speed, since every listing creates one for each instance."""

    status: str | None
    intended_status: str | None = None  # an IntendedStatus value
    status_text: str = ""
    down_since: float | None = None  # the time of the first of `down_readings`
    down_readings: int = 0  # consecutive
    ssh: str | None = None
    endpoint: Endpoint | None = None  # the latest that was listed
    gpu_util: float | None = None
    gpu_temp: float | None = None


@dataclass(frozen=True, slots=True)
class BilledUsage:
    """The part of an instance's usage that the ledger has recorded."""

    until: float
    dollars: float = 0.0
    busy_s: float = 0.0
    proofs: int = 0
    downloaded_gb: float = 0.0


@dataclass(frozen=True, slots=True, kw_only=True)
class KindChange:
    """The latest change of an instance's proof kind."""

    started_at: float
    earlier_download_gb: float  # all that the instance downloaded before it
    finished_at: float | None = None  # when the worker reported that it is ready


@dataclass(frozen=True, kw_only=True)
class Instance:
    launch_id: str  # part of the label and of the worker token
    state: InstanceState
    state_since: float
    entered_at: Mapping[InstanceState, float]  # when it first reached each state
    offer: Offer  # its disk and traffic prices, like `gpu_dph` and `is_bid`, follow the listing
    gpu_dph: float
    disk_gb: float
    release: Release
    launched_by: Actor
    expected_rate: float
    usage: BilledUsage
    is_bid: bool = False
    skip_benchmark: bool = False
    proof_kind: ProofKind | None = None  # the only kind that it is given; None if its worker takes any
    kind_change: KindChange | None = None
    is_orphan: bool = False  # found with this fleet's label and no record, and its worker has not registered

    sent_at: float | None = None  # stored before the create request, so that it is never sent twice
    provider_instance_id: int | None = None
    runner_id: int | None = None
    bench_rate: float | None = None  # as the worker reported it
    max_plausible_rate: float | None = None  # caps `bench_rate`
    is_billing_gpu: bool = False
    is_power_pending: bool = False  # the provider has not yet accepted a stop or start
    start_rejected_at: float | None = None
    scheduled_job: ScheduledJob | None = None
    schedule_refused_at: float | None = None

    offered_prices: Prices | None = None  # set by the first listing
    charges: ChargeBalance | None = None
    overcharge: Overcharge | None = None

    retire_cause: RetireCause | None = None
    retire_reason: str | None = None
    retired_by: Actor | None = None
    keep_disk: bool = False  # stop after the drain, instead of destroying
    kill_reason: str | None = None
    destroyed_at: float | None = None  # when billing ended

    provider_status: ProviderStatus | None = None
    heartbeat: HeartbeatStats | None = None

    def with_heartbeat(self, heartbeat: HeartbeatStats) -> Instance:
        return self.with_changes(heartbeat=heartbeat)

    def with_changes(self, **changes: object) -> Instance:
        """Equivalent to `replace`, in a tenth of the time, for code that runs for every report or listed instance."""
        instance = object.__new__(Instance)
        instance.__dict__.update(self.__dict__, **changes)
        if len(instance.__dict__) != len(self.__dict__):
            raise TypeError(f"Instance has no field {min(changes.keys() - self.__dict__.keys())}")
        return instance

    @property
    def name(self) -> str:
        return f"#{self.provider_instance_id}" if self.provider_instance_id else f"launch {self.launch_id[:8]}"

    @property
    def created_at(self) -> float:
        return self.entered_at[InstanceState.LOADING]

    @property
    def is_adopted(self) -> bool:
        """True if it was first recorded as an orphan, so that it is older than `created_at`."""
        return self.launched_by is Actor.MAINTENANCE

    @property
    def has_reached_running(self) -> bool:
        return InstanceState.RUNNING in self.entered_at

    def is_confirmed_working(self, min_uptime: float) -> bool:
        """Require a proof, or `min_uptime` seconds with no work: a job that crashes at once also reaches RUNNING."""
        if not self.has_reached_running or (heartbeat := self.heartbeat) is None or heartbeat.quota.is_missed:
            return False
        if heartbeat.proofs or heartbeat.quota.met_at:
            return True
        return not heartbeat.quota.work_s and heartbeat.at - self.entered_at[InstanceState.RUNNING] >= min_uptime

    @property
    def quota(self) -> QuotaProgress:
        return self.heartbeat.quota if self.heartbeat else QuotaProgress()

    @property
    def disk_dph(self) -> float:
        return self.offer.compute_disk_dph(self.disk_gb)

    @property
    def dph(self) -> float:
        """The price of the GPUs and the disk."""
        return self.gpu_dph + self.disk_dph

    @property
    def is_off(self) -> bool:
        """True if only its disk bills, and no pending call or winning bid can change that."""
        may_bill_gpu = self.is_billing_gpu or self.is_power_pending
        return self.state in (InstanceState.STOPPED, InstanceState.KILLED) and not may_bill_gpu

    @property
    def is_warming_up(self) -> bool:
        return self.state in WARM_UP_STATES

    @property
    def has_capacity(self) -> bool:
        return self.state is InstanceState.RUNNING or self.state in PENDING_STATES

    def can_prove(self, kind: ProofKind) -> bool:
        return self.proof_kind in (None, kind)

    @property
    def is_changing_kind(self) -> bool:
        """Only the manager starts a change, so a worker cannot claim one."""
        return self.kind_change is not None and self.kind_change.finished_at is None

    @property
    def kind_ready_at(self) -> float:
        """Since when a running instance has been ready for its kind. Infinite during a change."""
        return max(self.state_since, self.kind_change.finished_at or math.inf) if self.kind_change else self.state_since

    @property
    def has_failed(self) -> bool:
        return self.retire_cause is RetireCause.FAULT

    @property
    def is_retired_by_operator(self) -> bool:
        # Release 0.1.0 did not store `retired_by`.
        return self.retire_cause is RetireCause.REQUEST and self.retired_by is not Actor.AGENT

    @property
    def is_reported_down(self) -> bool:
        return self.provider_status is not None and self.provider_status.down_readings >= MIN_DOWN_READINGS

    @property
    def is_ended_by_provider(self) -> bool:
        """The provider has stopped or removed it. Any other bad status may be as wrong as the silence of its worker."""
        status = self.provider_status
        is_ended = status is not None and (
            status.status == STATUS_GONE or status.intended_status == IntendedStatus.STOPPED
        )
        return is_ended and self.is_reported_down

    @property
    def is_busy(self) -> bool:
        return self.state in WORKING_STATES and self.heartbeat is not None and self.heartbeat.busy

    @property
    def idle_since(self) -> float:
        """Infinite unless it is running, ready for its kind, and its worker reports that it is idle."""
        if self.state is not InstanceState.RUNNING or self.heartbeat is None or self.heartbeat.busy:
            return math.inf
        return max(self.heartbeat.busy_since, self.kind_ready_at, self.heartbeat.last_proof_at or 0)

    @property
    def last_contact_at(self) -> float:
        return self.heartbeat.at if self.heartbeat else self.state_since

    @property
    def delivered_rate(self) -> float | None:
        heartbeat = self.heartbeat
        if heartbeat is None or heartbeat.measured_s < MIN_MEASUREMENT_S:
            return None
        expected_count = self.nominal_rate * heartbeat.measured_s / HOUR
        if max(expected_count, heartbeat.measured_proofs) < MIN_MEASUREMENT_PROOFS:
            return None
        return heartbeat.measured_proofs / heartbeat.measured_s * HOUR

    @property
    def rate(self) -> float:
        """PoReps per hour: as delivered, or else as benchmarked, or else as expected."""
        return self.nominal_rate if (delivered_rate := self.delivered_rate) is None else delivered_rate

    @property
    def nominal_rate(self) -> float:
        if self.bench_rate is None:
            return self.expected_rate
        return min(self.bench_rate, self.max_plausible_rate or self.bench_rate)

    @property
    def cost_per_proof(self) -> float:
        """At full utilization, without traffic."""
        return self.dph / max(self.rate, 1e-9)

    def compute_min_rate(self, max_cost_per_proof: float) -> float:
        return self.dph / max_cost_per_proof
