"""The views of a campaign."""

from vastfleet.domain.campaign import Campaign, CampaignBatch, CampaignState
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.planner.builder import Plan
from vastfleet.policy.campaigns import forecast_cost, forecast_finish
from vastfleet.views.base import ResponseModel
from vastfleet.views.quotes import QuoteView


class CampaignPreview(ResponseModel):
    proofs: int
    deadline: int
    budget: float
    quote: QuoteView


class CampaignView(ResponseModel):
    state: CampaignState
    proofs: int
    completed: int
    started_at: float
    deadline: float
    ended_at: float | None
    budget: float
    expected_cost: float  # as quoted
    spent: float
    # While it is active:
    ready: int | None = None  # queued or running
    forecast_cost: float | None = None
    forecast_finish: float | None = None  # None also if the proofs are not arriving, or no capacity can be added


def build_campaign_view(campaign: Campaign, snapshot: FleetSnapshot, plan: Plan | None) -> CampaignView:
    view = CampaignView(
        state=campaign.state,
        proofs=campaign.proof_count,
        completed=round(campaign.completed_count),
        started_at=campaign.started_at,
        deadline=campaign.deadline,
        ended_at=campaign.ended_at,
        budget=campaign.budget,
        expected_cost=round(campaign.expected_cost, 2),
        spent=round(campaign.spent, 2),
    )
    if campaign.state is CampaignState.ACTIVE:
        can_scale_up = not (snapshot.runtime_settings.is_paused or (plan and plan.blocked_by))
        backlog = snapshot.scheduled_demand.backlog
        view.ready = round(sum(batch.proofs for batch in backlog if isinstance(batch, CampaignBatch)))
        view.forecast_cost = round(forecast_cost(campaign, snapshot), 2)
        view.forecast_finish = forecast_finish(campaign, snapshot, can_scale_up=can_scale_up)
    return view
