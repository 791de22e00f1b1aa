"""The stored form of a campaign."""

from typing import Self

from pydantic import BaseModel

from vastfleet.domain.campaign import Campaign, CampaignState


class CampaignRecord(BaseModel):
    proof_count: int
    started_at: float
    deadline: float
    budget: float
    expected_cost: float
    state: CampaignState
    ended_at: float | None
    fleet_proof_count: float
    ordinary_proof_count: float
    rental_cost: float
    owned_cost: float
    updated_at: float
    last_completed_count: float
    initial_rental_cost: float

    @classmethod
    def from_domain(cls, campaign: Campaign) -> Self:
        return cls.model_validate(campaign, from_attributes=True)

    def to_domain(self) -> Campaign:
        return Campaign(**dict(self))
