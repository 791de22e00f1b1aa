"""The parts of a stored instance that concern its bill."""

from typing import Self

from pydantic import BaseModel

from vastfleet.domain.billing import ChargeBalance, Overcharge, Prices
from vastfleet.domain.scheduled_job import JobAction, ScheduledJob


class PricesRecord(BaseModel):
    gpu_dph: float
    storage_cost: float
    down_cost: float
    up_cost: float
    is_bid: bool

    @classmethod
    def from_domain(cls, prices: Prices) -> Self:
        return cls(
            gpu_dph=prices.gpu_dph,
            storage_cost=prices.storage_cost,
            down_cost=prices.down_cost,
            up_cost=prices.up_cost,
            is_bid=prices.is_bid,
        )

    def to_domain(self) -> Prices:
        return Prices(
            gpu_dph=self.gpu_dph,
            storage_cost=self.storage_cost,
            down_cost=self.down_cost,
            up_cost=self.up_cost,
            is_bid=self.is_bid,
        )


class ChargeBalanceRecord(BaseModel):
    at: float
    charged: float
    excess: float
    download_gb: float
    surcharge_dph: float

    @classmethod
    def from_domain(cls, balance: ChargeBalance) -> Self:
        return cls(
            at=balance.at,
            charged=balance.charged,
            excess=balance.excess,
            download_gb=balance.download_gb,
            surcharge_dph=balance.surcharge_dph,
        )

    def to_domain(self) -> ChargeBalance:
        return ChargeBalance(
            at=self.at,
            charged=self.charged,
            excess=self.excess,
            download_gb=self.download_gb,
            surcharge_dph=self.surcharge_dph,
        )


class OverchargeRecord(BaseModel):
    at: float
    reason: str
    dollars: float

    @classmethod
    def from_domain(cls, overcharge: Overcharge) -> Self:
        return cls(at=overcharge.at, reason=overcharge.reason, dollars=overcharge.dollars)

    def to_domain(self) -> Overcharge:
        return Overcharge(at=self.at, reason=self.reason, dollars=self.dollars)


class ScheduledJobRecord(BaseModel):
    action: JobAction
    due_at: float
    is_confirmed: bool
    vast_job_id: int | None

    @classmethod
    def from_domain(cls, job: ScheduledJob) -> Self:
        return cls(action=job.action, due_at=job.due_at, is_confirmed=job.is_confirmed, vast_job_id=job.provider_job_id)

    def to_domain(self) -> ScheduledJob:
        return ScheduledJob(
            action=self.action, due_at=self.due_at, is_confirmed=self.is_confirmed, provider_job_id=self.vast_job_id
        )
