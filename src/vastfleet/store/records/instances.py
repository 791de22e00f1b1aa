"""Stored instances. `HeartbeatStatsRecord` has a column of its own."""

from typing import Self

from pydantic import BaseModel

from vastfleet.domain.events import Actor
from vastfleet.domain.instance import (
    BilledUsage,
    HeartbeatStats,
    Instance,
    InstanceState,
    KindChange,
    ProviderStatus,
    RetireCause,
)
from vastfleet.domain.proof import ProofKind
from vastfleet.domain.provider import Endpoint
from vastfleet.domain.quota import QuotaProgress
from vastfleet.domain.release import Release
from vastfleet.store.records.billing import ChargeBalanceRecord, OverchargeRecord, PricesRecord, ScheduledJobRecord
from vastfleet.store.records.machines import OfferRecord


class ReleaseRecord(BaseModel):
    image: str
    worker_sha256: str

    @classmethod
    def from_domain(cls, release: Release) -> Self:
        return cls(image=release.image, worker_sha256=release.worker_sha256)

    def to_domain(self) -> Release:
        return Release(image=self.image, worker_sha256=self.worker_sha256)


class BilledUsageRecord(BaseModel):
    until: float
    dollars: float = 0.0
    busy_s: float = 0.0
    proofs: int = 0
    downloaded_gb: float = 0.0

    @classmethod
    def from_domain(cls, usage: BilledUsage) -> Self:
        return cls(
            until=usage.until,
            dollars=usage.dollars,
            busy_s=usage.busy_s,
            proofs=usage.proofs,
            downloaded_gb=usage.downloaded_gb,
        )

    def to_domain(self) -> BilledUsage:
        return BilledUsage(
            until=self.until,
            dollars=self.dollars,
            busy_s=self.busy_s,
            proofs=self.proofs,
            downloaded_gb=self.downloaded_gb,
        )


class KindChangeRecord(BaseModel):
    started_at: float
    earlier_download_gb: float
    finished_at: float | None = None

    @classmethod
    def from_domain(cls, change: KindChange) -> Self:
        return cls(
            started_at=change.started_at, earlier_download_gb=change.earlier_download_gb, finished_at=change.finished_at
        )

    def to_domain(self) -> KindChange:
        return KindChange(
            started_at=self.started_at, earlier_download_gb=self.earlier_download_gb, finished_at=self.finished_at
        )


class ProviderStatusRecord(BaseModel):
    status: str | None
    intended_status: str | None = None
    status_text: str = ""
    down_since: float | None = None
    down_readings: int = 0
    ssh: str | None = None
    endpoint: tuple[str, int] | None = None
    gpu_util: float | None = None
    gpu_temp: float | None = None

    @classmethod
    def from_domain(cls, status: ProviderStatus) -> Self:
        return cls(
            status=status.status,
            intended_status=status.intended_status,
            status_text=status.status_text,
            down_since=status.down_since,
            down_readings=status.down_readings,
            ssh=status.ssh,
            endpoint=status.endpoint,
            gpu_util=status.gpu_util,
            gpu_temp=status.gpu_temp,
        )

    def to_domain(self) -> ProviderStatus:
        return ProviderStatus(
            status=self.status,
            intended_status=self.intended_status,
            status_text=self.status_text,
            down_since=self.down_since,
            down_readings=self.down_readings,
            ssh=self.ssh,
            endpoint=Endpoint(*self.endpoint) if self.endpoint else None,
            gpu_util=self.gpu_util,
            gpu_temp=self.gpu_temp,
        )


class HeartbeatStatsRecord(BaseModel):
    at: float
    busy: bool = False
    busy_since: float = 0.0
    counter: int = 0
    proofs: int = 0
    last_proof_at: float | None = None
    busy_s: float = 0.0
    tested_s: float = 0.0
    tested_proofs: float = 0.0
    progress: float | None = None
    engine: None = None  # large, and sent again with the next heartbeat
    told_to_drain_at: float | None = None
    quota_work_s: float = 0.0
    quota_proofs: float = 0.0
    quota_met_at: float | None = None
    is_quota_missed: bool = False

    @classmethod
    def from_domain(cls, stats: HeartbeatStats) -> Self:
        return cls(
            at=stats.at,
            busy=stats.busy,
            busy_since=stats.busy_since,
            counter=stats.reported_count,
            proofs=stats.proofs,
            last_proof_at=stats.last_proof_at,
            busy_s=stats.busy_s,
            tested_s=stats.measured_s,
            tested_proofs=stats.measured_proofs,
            progress=stats.progress,
            told_to_drain_at=stats.drain_sent_at,
            quota_work_s=stats.quota.work_s,
            quota_proofs=stats.quota.proofs,
            quota_met_at=stats.quota.met_at,
            is_quota_missed=stats.quota.is_missed,
        )

    def to_domain(self) -> HeartbeatStats:
        return HeartbeatStats(
            at=self.at,
            busy=self.busy,
            busy_since=self.busy_since,
            reported_count=self.counter,
            proofs=self.proofs,
            last_proof_at=self.last_proof_at,
            busy_s=self.busy_s,
            measured_s=self.tested_s,
            measured_proofs=self.tested_proofs,
            progress=self.progress,
            drain_sent_at=self.told_to_drain_at,
            quota=QuotaProgress(self.quota_work_s, self.quota_proofs, self.quota_met_at, self.is_quota_missed),
        )


class InstanceRecord(BaseModel):
    uuid: str
    state: InstanceState
    state_since: float
    entered: dict[InstanceState, float]
    offer: OfferRecord
    gpu_dph: float
    disk_gb: float
    release: ReleaseRecord
    launched_by: Actor
    expected_rate: float
    meter: BilledUsageRecord
    is_bid: bool = False
    skip_benchmark: bool = False
    proof_kind: ProofKind | None = None
    kind_change: KindChangeRecord | None = None
    unclaimed: bool = False
    sent_at: float | None = None
    vast_id: int | None = None
    runner_id: int | None = None
    bench_rate: float | None = None
    most_believed: float | None = None
    powered: bool = False
    power_pending: bool = False
    start_refused_at: float | None = None
    scheduled_job: ScheduledJobRecord | None = None
    schedule_refused_at: float | None = None
    offered_prices: PricesRecord | None = None
    charges: ChargeBalanceRecord | None = None
    overcharge: OverchargeRecord | None = None
    retired_by: Actor | None = None
    cause: RetireCause | None = None
    leave_reason: str | None = None
    keep_disk: bool = False
    kill_reason: str | None = None
    destroyed_at: float | None = None
    sighting: ProviderStatusRecord | None = None

    @classmethod
    def from_domain(cls, instance: Instance) -> Self:
        return cls(
            uuid=instance.launch_id,
            state=instance.state,
            state_since=instance.state_since,
            entered=instance.entered_at,
            offer=OfferRecord.from_domain(instance.offer),
            gpu_dph=instance.gpu_dph,
            disk_gb=instance.disk_gb,
            release=ReleaseRecord.from_domain(instance.release),
            launched_by=instance.launched_by,
            expected_rate=instance.expected_rate,
            meter=BilledUsageRecord.from_domain(instance.usage),
            is_bid=instance.is_bid,
            skip_benchmark=instance.skip_benchmark,
            proof_kind=instance.proof_kind,
            kind_change=KindChangeRecord.from_domain(instance.kind_change) if instance.kind_change else None,
            unclaimed=instance.is_orphan,
            sent_at=instance.sent_at,
            vast_id=instance.provider_instance_id,
            runner_id=instance.runner_id,
            bench_rate=instance.bench_rate,
            most_believed=instance.max_plausible_rate,
            powered=instance.is_billing_gpu,
            power_pending=instance.is_power_pending,
            start_refused_at=instance.start_rejected_at,
            scheduled_job=ScheduledJobRecord.from_domain(instance.scheduled_job) if instance.scheduled_job else None,
            schedule_refused_at=instance.schedule_refused_at,
            offered_prices=PricesRecord.from_domain(instance.offered_prices) if instance.offered_prices else None,
            charges=ChargeBalanceRecord.from_domain(instance.charges) if instance.charges else None,
            overcharge=OverchargeRecord.from_domain(instance.overcharge) if instance.overcharge else None,
            retired_by=instance.retired_by,
            cause=instance.retire_cause,
            leave_reason=instance.retire_reason,
            keep_disk=instance.keep_disk,
            kill_reason=instance.kill_reason,
            destroyed_at=instance.destroyed_at,
            sighting=ProviderStatusRecord.from_domain(instance.provider_status) if instance.provider_status else None,
        )

    def to_domain(self, heartbeat_stats: HeartbeatStats | None) -> Instance:
        return Instance(
            launch_id=self.uuid,
            state=self.state,
            state_since=self.state_since,
            entered_at=self.entered,
            offer=self.offer.to_domain(),
            gpu_dph=self.gpu_dph,
            disk_gb=self.disk_gb,
            release=self.release.to_domain(),
            launched_by=self.launched_by,
            expected_rate=self.expected_rate,
            usage=self.meter.to_domain(),
            is_bid=self.is_bid,
            skip_benchmark=self.skip_benchmark,
            proof_kind=self.proof_kind,
            kind_change=self.kind_change.to_domain() if self.kind_change else None,
            is_orphan=self.unclaimed,
            sent_at=self.sent_at,
            provider_instance_id=self.vast_id,
            runner_id=self.runner_id,
            bench_rate=self.bench_rate,
            max_plausible_rate=self.most_believed,
            is_billing_gpu=self.powered,
            is_power_pending=self.power_pending,
            start_rejected_at=self.start_refused_at,
            scheduled_job=self.scheduled_job.to_domain() if self.scheduled_job else None,
            schedule_refused_at=self.schedule_refused_at,
            offered_prices=self.offered_prices.to_domain() if self.offered_prices else None,
            charges=self.charges.to_domain() if self.charges else None,
            overcharge=self.overcharge.to_domain() if self.overcharge else None,
            retired_by=self.retired_by,
            retire_cause=self.cause,
            retire_reason=self.leave_reason,
            keep_disk=self.keep_disk,
            kill_reason=self.kill_reason,
            destroyed_at=self.destroyed_at,
            provider_status=self.sighting.to_domain() if self.sighting else None,
            heartbeat=heartbeat_stats,
        )
