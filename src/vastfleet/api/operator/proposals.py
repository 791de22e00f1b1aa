"""Operator routes that resolve the agent's proposals. `GET /api/actions?pending=true` lists them."""

from typing import Annotated

from fastapi import APIRouter, Path

from vastfleet.agent.proposals import ProposalService
from vastfleet.control.services.outcomes import OutcomeTracker
from vastfleet.views.plan import DecisionView, build_decision_view
from vastfleet.web.app import create_api_router

ActionId = Annotated[str, Path(alias="action_id")]


def create_router(proposals: ProposalService, outcomes: OutcomeTracker) -> APIRouter:
    router = create_api_router()

    @router.post("/actions/{action_id}/approve", operation_id="approve_api_actions__action_id__approve_post")
    async def approve_proposal(action_id: ActionId) -> DecisionView:
        """409 if the proposal is stale, or a safety rule or vast.ai refuses it."""
        return build_decision_view(await outcomes.wait_for_success(proposals.approve_proposal(action_id)))

    @router.post("/actions/{action_id}/decline", operation_id="decline_api_actions__action_id__decline_post")
    async def decline_proposal(action_id: ActionId) -> DecisionView:
        return build_decision_view(proposals.decline_proposal(action_id))

    return router
