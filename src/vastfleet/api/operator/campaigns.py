"""Operator routes for quotes and the campaign."""

import asyncio
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from vastfleet.api.operator.commands import RequestModel
from vastfleet.common.deadlines import parse_deadline
from vastfleet.common.errors import NotFoundError
from vastfleet.config.settings.section import Amount
from vastfleet.control.controller import Controller
from vastfleet.views.campaigns import CampaignPreview, CampaignView, build_campaign_view
from vastfleet.views.quotes import QuoteReport, QuoteView, build_quote_report


class QuoteRequest(RequestModel):
    proofs: int = Field(ge=1, le=100_000_000)
    by: str = Field(max_length=100, description="A duration, a date or a time; without an offset, local to `serve`.")


class CampaignRequest(QuoteRequest):
    budget: Amount | None = None


def add_routes(router: APIRouter, controller: Controller) -> None:
    state, campaigns = controller.state, controller.campaigns

    def resolve_deadline(request: QuoteRequest) -> int:
        now = state.clock.now()
        local_time = datetime.fromtimestamp(now)  # noqa: DTZ006 - local, so that daylight saving applies
        return round(now + parse_deadline(request.by, local_time, "by"))

    @router.get("/quote", operation_id="get_quote_api_quote_get")
    async def get_quote(query: Annotated[QuoteRequest, Query()]) -> QuoteReport:
        deadline, snapshot = resolve_deadline(query), campaigns.take_priced_snapshot()
        return await asyncio.to_thread(build_quote_report, snapshot, query.proofs, deadline - snapshot.now)

    @router.get("/campaign", operation_id="get_campaign_api_campaign_get")
    async def get_campaign() -> CampaignView:
        """The active campaign, or else the last one."""
        if not (campaign := state.runtime_settings.campaign):
            raise NotFoundError("this fleet has had no campaign; `vastfleet campaign start` starts one")
        return build_campaign_view(campaign, state.take_snapshot(), controller.loop.plan)

    @router.get("/campaign/preview", operation_id="preview_campaign_api_campaign_preview_get")
    async def preview_campaign(query: Annotated[CampaignRequest, Query()]) -> CampaignPreview:
        """What `POST /api/campaign` would commit to, or its refusal."""
        deadline = resolve_deadline(query)
        quote, budget = await campaigns.prepare_campaign(query.proofs, deadline, query.budget)
        quote_view = QuoteView.from_quote(quote, deadline)
        return CampaignPreview(proofs=query.proofs, deadline=deadline, budget=budget, quote=quote_view)

    @router.post("/campaign", operation_id="start_campaign_api_campaign_post")
    async def start_campaign(body: CampaignRequest) -> CampaignView:
        """`budget` defaults to the quote's `cost_high`."""
        await campaigns.start_campaign(body.proofs, resolve_deadline(body), body.budget)
        return await get_campaign()

    @router.delete("/campaign", operation_id="cancel_campaign_api_campaign_delete")
    async def cancel_campaign() -> CampaignView:
        """Its remaining proofs become ordinary work."""
        campaigns.cancel_campaign()
        return await get_campaign()
