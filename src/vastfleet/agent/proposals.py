"""Applies and records the agent's operations. A proposal is a decision that is pending the operator's approval."""

from collections.abc import Callable
from dataclasses import replace

from vastfleet.agent.operations.base import Operation, OperationContext, Preview, load_operation
from vastfleet.agent.operations.instances import SubmitAction
from vastfleet.agent.services import AgentServices
from vastfleet.agent.state import AgentState
from vastfleet.common.errors import ActionRejectedError, ConflictError, NotFoundError, RejectionReason, VastfleetError
from vastfleet.common.text import to_single_line
from vastfleet.common.units import HOUR
from vastfleet.domain.actions import Decision, OperationCall
from vastfleet.domain.events import Actor, Event
from vastfleet.store.engines import StoreUnavailableError

APPROVAL_TIMEOUT = HOUR
APPROVED_DETAIL = "approved by the operator"
COST_TOLERANCE = 0.1  # of the daily cost that a proposal shows, since prices drift
MIN_COST_TOLERANCE = 1.0  # dollars a day
MAX_PENDING_COUNT = 20
SHORT_ID_LENGTH = 8


def format_proposal(decision: Decision) -> str:
    return " ".join([f"{decision.id[:SHORT_ID_LENGTH]}: {decision.summary}.", *decision.effects])


class ProposalService:
    """No tool calls `approve_proposal`, so neither a model nor an MCP client can approve a proposal."""

    def __init__(self, services: AgentServices, get_agent_state: Callable[[], AgentState]) -> None:
        self._services = services
        self._state = state = services.state
        self._get_agent_state = get_agent_state
        self._pending = {decision.id: decision for decision in reversed(state.store.get_decisions(pending_only=True))}

    def get_pending(self) -> list[Decision]:
        """Oldest first."""
        return list(self._pending.values())

    def propose_operation(self, operation: Operation, reason: str, warning: str = "") -> Decision:
        """Return the new proposal, or the pending one that it duplicates."""
        decision = self._build_decision(operation, reason, Actor.OPERATOR, warning)
        for pending in self._pending.values():
            if _get_content(pending) == _get_content(decision):
                return pending
        if len(self._pending) >= MAX_PENDING_COUNT:
            raise ActionRejectedError(RejectionReason.RATE_LIMIT, f"{len(self._pending)} proposals are already pending")
        self._state.commit(decision, self._build_event(decision), must_store=True)
        self._pending[decision.id] = decision
        return decision

    def apply_without_approval(self, operation: Operation, reason: str) -> Decision:
        """Apply an operation for which the agent needs no approval."""
        decision = self._apply_operation(self._build_decision(operation, reason, Actor.AGENT), operation, Actor.AGENT)
        self._state.commit(decision)
        return decision

    def approve_proposal(self, decision_id: str) -> Decision:
        """Apply exactly what the proposal shows, or else close it as refused and raise VastfleetError."""
        decision = self._get_pending_decision(decision_id)
        call = decision.action
        # Release 0.1.0 stored a plain action.
        operation = (
            load_operation(call.operation) if isinstance(call, OperationCall) else SubmitAction.from_action(call)
        )
        try:
            _check_staleness(decision, operation.preview_change(self._build_context(decision, Actor.OPERATOR)))
            # Stored first, so that a crash cannot leave an applied proposal pending.
            self._state.commit(replace(decision, outcome="refused", detail="interrupted; it may have been applied"))
            approved = self._apply_operation(decision, operation, Actor.OPERATOR)
        except StoreUnavailableError:
            self._state.commit(decision)
            raise
        except VastfleetError as error:
            self._close_decision(replace(decision, outcome="refused", detail=str(error)))
            raise
        return self._close_decision(replace(approved, detail=APPROVED_DETAIL))

    def decline_proposal(self, decision_id: str) -> Decision:
        return self._close_decision(replace(self._get_pending_decision(decision_id), outcome="declined"))

    def expire_pending(self) -> None:
        cutoff = self._state.clock.now() - APPROVAL_TIMEOUT
        for decision in [decision for decision in self._pending.values() if decision.at < cutoff]:
            self._close_decision(replace(decision, outcome="expired"))

    def _build_decision(self, operation: Operation, reason: str, actor: Actor, warning: str = "") -> Decision:
        call = OperationCall(operation=operation.to_document(), reason=reason)
        decision_id, now = self._state.generate_id(), self._state.clock.now()
        decision = Decision(id=decision_id, at=now, actor=Actor.AGENT, action=call, summary="", outcome="pending")
        preview = operation.preview_change(self._build_context(decision, actor))
        call = replace(call, destroyed_ids=preview.destroyed_ids, added_daily_cost=preview.added_daily_cost)
        return replace(
            decision, action=call, summary=preview.summary, effects=(*preview.effects, *filter(None, [warning]))
        )

    def _build_context(self, decision: Decision, actor: Actor) -> OperationContext:
        agent_state, reason = self._get_agent_state(), decision.action.reason
        return OperationContext(
            services=self._services, agent_state=agent_state, id=decision.id, actor=actor, reason=reason
        )

    def _apply_operation(self, decision: Decision, operation: Operation, actor: Actor) -> Decision:
        undo_steps = [step.to_document() for step in operation.apply_change(self._build_context(decision, actor))]
        call = OperationCall(operation=operation.to_document(), reason=decision.action.reason, undo_steps=undo_steps)
        launch_id = decision.id if decision.id in self._state.instances else decision.launch_id
        return replace(decision, at=self._state.clock.now(), action=call, outcome="done", launch_id=launch_id)

    def _get_pending_decision(self, decision_id: str) -> Decision:
        self.expire_pending()
        if decision_id not in self._pending:
            raise NotFoundError(f"action {to_single_line(decision_id)} is not pending approval; it may have expired")
        return self._pending[decision_id]

    def _close_decision(self, decision: Decision) -> Decision:
        self._state.commit(decision, self._build_event(decision))
        del self._pending[decision.id]
        return decision

    def _build_event(self, decision: Decision) -> Event:
        actors = {"pending": decision.actor, "expired": Actor.MAINTENANCE}
        return Event(
            at=self._state.clock.now(),
            kind="approval",
            actor=actors.get(decision.outcome, Actor.OPERATOR),
            message=f"The {decision.actor}'s proposal to {decision.summary}: {decision.outcome}",
            data={"id": decision.id, "outcome": decision.outcome},
        )


def _get_content(decision: Decision) -> object:
    """A note's or a memory's text is in its first effect."""
    return decision.summary, decision.effects[:1]


def _check_staleness(decision: Decision, current: Preview) -> None:
    if not isinstance(decision.action, OperationCall):
        return
    if current.summary != decision.summary:
        raise ConflictError(f"the proposal is stale: it would now {current.summary}. Ask for it again")
    if not current.destroyed_ids <= decision.action.destroyed_ids:
        raise ConflictError(
            "the proposal is stale: it would now destroy an instance that it did not show. Ask for it again"
        )
    shown_cost = max(0.0, decision.action.added_daily_cost)
    if current.added_daily_cost > shown_cost + max(MIN_COST_TOLERANCE, COST_TOLERANCE * shown_cost):
        raise ConflictError(
            f"the proposal is stale: it would now add ${current.added_daily_cost:,.2f} a day. Ask for it again"
        )
