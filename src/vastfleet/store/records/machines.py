"""Stored offers and machines."""

from typing import Literal, Self

from pydantic import BaseModel

from vastfleet.domain.interruptions import InterruptionCounts, InterruptionHistory
from vastfleet.domain.machine import Failure, ImportedRate, Machine, Measurement
from vastfleet.domain.provider import Offer


class OfferRecord(BaseModel):
    id: int
    machine_id: int
    gpu_name: str
    num_gpus: int
    gpu_ram_mb: float
    ram_mb: float
    cores: float
    disk_gb: float
    dlperf: float | None
    down_mbps: float
    reliability: float
    gpu_dph: float
    storage_cost: float
    down_cost: float
    up_cost: float = 0.0
    min_bid: float | None = None
    host_id: int | None = None
    verified: bool | None = None
    cuda: float | None = None
    location: str = ""
    ends_at: float | None = None

    @classmethod
    def from_domain(cls, offer: Offer) -> Self:
        return cls(
            id=offer.id,
            machine_id=offer.machine_id,
            gpu_name=offer.gpu_name,
            num_gpus=offer.num_gpus,
            gpu_ram_mb=offer.gpu_ram_mb,
            ram_mb=offer.ram_mb,
            cores=offer.cores,
            disk_gb=offer.disk_gb,
            dlperf=offer.dlperf,
            down_mbps=offer.down_mbps,
            reliability=offer.reliability,
            gpu_dph=offer.gpu_dph,
            storage_cost=offer.storage_cost,
            down_cost=offer.down_cost,
            up_cost=offer.up_cost,
            min_bid=offer.min_bid,
            host_id=offer.host_id,
            verified=offer.verified,
            cuda=offer.cuda,
            location=offer.location,
            ends_at=offer.ends_at,
        )

    def to_domain(self) -> Offer:
        return Offer(
            id=self.id,
            machine_id=self.machine_id,
            gpu_name=self.gpu_name,
            num_gpus=self.num_gpus,
            gpu_ram_mb=self.gpu_ram_mb,
            ram_mb=self.ram_mb,
            cores=self.cores,
            disk_gb=self.disk_gb,
            dlperf=self.dlperf,
            down_mbps=self.down_mbps,
            reliability=self.reliability,
            gpu_dph=self.gpu_dph,
            storage_cost=self.storage_cost,
            down_cost=self.down_cost,
            up_cost=self.up_cost,
            min_bid=self.min_bid,
            host_id=self.host_id,
            verified=self.verified,
            cuda=self.cuda,
            location=self.location,
            ends_at=self.ends_at,
        )


class MeasurementRecord(BaseModel):
    at: float
    rate: float
    source: Literal["benchmark", "delivered"]
    offer: OfferRecord
    uuid: str

    @classmethod
    def from_domain(cls, measurement: Measurement) -> Self:
        return cls(
            at=measurement.at,
            rate=measurement.rate,
            source=measurement.source,
            offer=OfferRecord.from_domain(measurement.offer),
            uuid=measurement.launch_id,
        )

    def to_domain(self) -> Measurement:
        return Measurement(
            at=self.at, rate=self.rate, source=self.source, offer=self.offer.to_domain(), launch_id=self.uuid
        )


class FailureRecord(BaseModel):
    at: float
    reason: str
    uuid: str

    @classmethod
    def from_domain(cls, failure: Failure) -> Self:
        return cls(at=failure.at, reason=failure.reason, uuid=failure.launch_id)

    def to_domain(self) -> Failure:
        return Failure(at=self.at, reason=self.reason, launch_id=self.uuid)


class ImportedRateRecord(BaseModel):
    at: float
    rate: float
    gpu_name: str
    num_gpus: int

    @classmethod
    def from_domain(cls, rate: ImportedRate) -> Self:
        return cls(at=rate.at, rate=rate.rate, gpu_name=rate.gpu_name, num_gpus=rate.num_gpus)

    def to_domain(self) -> ImportedRate:
        return ImportedRate(at=self.at, rate=self.rate, gpu_name=self.gpu_name, num_gpus=self.num_gpus)


class InterruptionsRecord(BaseModel):
    at: float = 0.0
    outbids: float = 0.0
    bid_running_h: float = 0.0
    resumes: float = 0.0
    outbid_h: float = 0.0
    taken: float = 0.0
    restarts: float = 0.0

    @classmethod
    def from_domain(cls, history: InterruptionHistory) -> Self:
        return cls(
            at=history.at,
            outbids=history.counts.outbid_count,
            bid_running_h=history.counts.bid_running_h,
            resumes=history.counts.resume_count,
            outbid_h=history.counts.outbid_h,
            taken=history.counts.taken_count,
            restarts=history.counts.restart_count,
        )

    def to_domain(self) -> InterruptionHistory:
        counts = self.outbids, self.bid_running_h, self.resumes, self.outbid_h, self.taken, self.restarts
        return InterruptionHistory(self.at, InterruptionCounts(*counts))


class MachineRecord(BaseModel):
    machine_id: int
    gpu_name: str
    measurements: tuple[MeasurementRecord, ...] = ()
    failures: tuple[FailureRecord, ...] = ()
    worked_at: float = 0.0
    imported_rates: tuple[ImportedRateRecord, ...] = ()
    interruptions: InterruptionsRecord = InterruptionsRecord()

    @classmethod
    def from_domain(cls, machine: Machine) -> Self:
        return cls(
            machine_id=machine.machine_id,
            gpu_name=machine.gpu_name,
            measurements=tuple(map(MeasurementRecord.from_domain, machine.measurements)),
            failures=tuple(map(FailureRecord.from_domain, machine.failures)),
            worked_at=machine.last_success_at,
            imported_rates=tuple(map(ImportedRateRecord.from_domain, machine.imported_rates)),
            interruptions=InterruptionsRecord.from_domain(machine.interruptions),
        )

    def to_domain(self) -> Machine:
        return Machine(
            machine_id=self.machine_id,
            gpu_name=self.gpu_name,
            measurements=tuple(measurement.to_domain() for measurement in self.measurements),
            failures=tuple(failure.to_domain() for failure in self.failures),
            last_success_at=self.worked_at,
            imported_rates=tuple(rate.to_domain() for rate in self.imported_rates),
            interruptions=self.interruptions.to_domain(),
        )
