"""Starts, updates and cancels the fleet's campaign."""

import asyncio
from dataclasses import replace

from vastfleet.common.errors import ConflictError, InvalidInputError, NotFoundError, UnavailableError
from vastfleet.common.units import DAY, format_duration
from vastfleet.control.state import FleetState
from vastfleet.domain.campaign import Campaign, CampaignState
from vastfleet.domain.events import Actor, Event
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.planner.quotes import Quote, compute_quote
from vastfleet.policy.campaigns import advance_campaign, compute_rental_cost, describe_state, get_open_campaign

MAX_DURATION_S = 31 * DAY  # its spend is summed from the hours that FleetState retains


class CampaignService:
    def __init__(self, state: FleetState) -> None:
        self._state = state

    def take_priced_snapshot(self) -> FleetSnapshot:
        """Return a snapshot that has offers."""
        snapshot = self._state.take_snapshot()
        if snapshot.account.offers_at is None:
            raise UnavailableError(snapshot.account.search_error or "the first offer search has not finished")
        return snapshot

    async def prepare_campaign(self, proof_count: int, deadline: float, budget: float | None) -> tuple[Quote, float]:
        """Return the quote and the budget, by default the quote's `cost_high`, or raise the cause of a refusal."""
        _validate_fleet(self._state.take_snapshot())
        snapshot = self.take_priced_snapshot()
        if (duration_s := deadline - snapshot.now) > MAX_DURATION_S:
            limit = format_duration(MAX_DURATION_S)
            raise InvalidInputError(f"a campaign may last {limit}, got {format_duration(duration_s)}")
        quote = await asyncio.to_thread(compute_quote, snapshot, proof_count, duration_s)
        budget = round(quote.cost_high, 2) if budget is None else budget
        _validate_quote(quote, proof_count, budget)
        return quote, budget

    async def start_campaign(self, proof_count: int, deadline: float, budget: float | None) -> None:
        quote, budget = await self.prepare_campaign(proof_count, deadline, budget)
        snapshot = self._state.take_snapshot()
        _validate_fleet(snapshot)  # another request may have run during the quote
        campaign = Campaign(
            proof_count=proof_count,
            started_at=snapshot.now,
            deadline=deadline,
            budget=budget,
            expected_cost=quote.expected_cost,
            updated_at=snapshot.now,
            last_completed_count=snapshot.demand.completed_count,
            initial_rental_cost=compute_rental_cost(snapshot, snapshot.now),
        )
        message = f"The operator started a campaign of {proof_count:,} proofs within "
        message += f"{format_duration(quote.duration_s)}, quoted at ${quote.expected_cost:,.2f}, "
        message += f"with a budget of ${budget:,.2f}."
        self._commit_transition(campaign, Actor.OPERATOR, message)

    def cancel_campaign(self) -> None:
        snapshot = self._state.take_snapshot()
        if not (campaign := get_open_campaign(snapshot)):
            raise NotFoundError("no campaign is active")
        campaign = replace(campaign, state=CampaignState.CANCELLED, ended_at=snapshot.now)
        self._commit_transition(campaign, Actor.OPERATOR, describe_state(campaign))

    def update_campaign(self) -> None:
        """Called after each demand poll, so that the progress and the backlog describe the same instant."""
        state, previous = self._state, self._state.runtime_settings.campaign
        if previous is None or previous.ended_at is not None:
            return
        campaign = advance_campaign(previous, state.take_snapshot())
        if campaign.state is previous.state and campaign.ended_at is None:
            state.commit(replace(state.runtime_settings, campaign=campaign), notify=False)
        else:
            self._commit_transition(campaign, Actor.MAINTENANCE, describe_state(campaign))

    def _commit_transition(self, campaign: Campaign, actor: Actor, message: str) -> None:
        state, data = self._state, {"state": campaign.state.value, "is_untrusted": False}
        event = Event(at=state.clock.now(), kind="campaign", actor=actor, message=message, data=data)
        state.commit(replace(state.runtime_settings, campaign=campaign), event, must_store=actor is Actor.OPERATOR)


def _validate_fleet(snapshot: FleetSnapshot) -> None:
    if snapshot.settings.demand.source == "fixed":
        raise ConflictError('a campaign paces a queue, and demand.source = "fixed" reads none; select another source')
    if campaign := snapshot.campaign:
        raise ConflictError(
            f"a campaign of {campaign.proof_count:,} proofs is active; `vastfleet campaign cancel` ends it"
        )
    if snapshot.runtime_settings.is_paused:
        raise ConflictError("the fleet is paused; `vastfleet resume` allows launches again")
    if not snapshot.is_demand_known:
        raise UnavailableError(f"demand is unknown ({snapshot.demand.error or 'no recent reading'})")


def _validate_quote(quote: Quote, proof_count: int, budget: float) -> None:
    subject = f"{proof_count:,} proofs within {format_duration(quote.duration_s)}"
    limit = f"; limits.{quote.binding_limit} binds" if quote.binding_limit else ""
    if not quote.is_feasible:
        cause = limit or "; no limit binds, but too few offers can deliver in time"
        raise ConflictError(f"{subject} are not feasible: about {quote.achievable_proof_count:,} are{cause}")
    if budget < round(quote.expected_cost, 2):
        raise ConflictError(
            f"the budget of ${budget:,.2f} is below the expected ${quote.expected_cost:,.2f} for {subject}{limit}"
        )
