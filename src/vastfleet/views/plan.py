"""The plan and past decisions, each with its reason."""

from pydantic import Field

from vastfleet.control.controller import Controller
from vastfleet.control.services.commands import compute_plan_id
from vastfleet.domain.actions import Decision
from vastfleet.domain.events import Actor
from vastfleet.planner.plan import build_plan
from vastfleet.policy.effects import describe_action
from vastfleet.views.base import ResponseModel


class PlannedActionView(ResponseModel):
    action: str
    reason: str


class PlanView(ResponseModel):
    id: str
    summary: str
    applied_by_planner: bool  # otherwise it waits for the agent or the operator
    target_proofs_hr: float | None
    projected_proofs_hr: float
    marginal_value: float | None = Field(alias="worth_per_proof")  # dollars per proof
    blocked_by: str | None
    actions: list[PlannedActionView]
    holding: list[PlannedActionView]  # instances that are kept unchanged
    passed_over: list[PlannedActionView]  # the best offers that are not launched


class DecisionView(ResponseModel):
    id: str
    at: float
    actor: Actor
    action: str
    reason: str
    outcome: str
    effects: list[str]  # of a proposal
    detail: str
    uuid: str | None
    user: str | None


def build_plan_view(controller: Controller) -> PlanView:
    snapshot = controller.state.take_snapshot()
    plan = build_plan(snapshot)
    actions = [PlannedActionView(action=describe_action(each, snapshot), reason=each.reason) for each in plan.actions]
    return PlanView(
        id=compute_plan_id(plan, snapshot),
        summary=plan.summary,
        applied_by_planner=controller.loop.is_planner_in_control(snapshot),
        target_proofs_hr=plan.target_rate,
        projected_proofs_hr=plan.projected_rate,
        marginal_value=plan.marginal_value,
        blocked_by=plan.blocked_by,
        actions=actions,
        holding=[
            PlannedActionView(action=f"keep {snapshot.instances[launch_id].name}", reason=reason)
            for launch_id, reason in plan.keep_reasons.items()
        ],
        passed_over=[
            PlannedActionView(action=f"skip offer {offer.id} ({offer.num_gpus}x {offer.gpu_name})", reason=reason)
            for offer, reason in plan.skipped_offers
        ],
    )


def build_decision_view(decision: Decision) -> DecisionView:
    return DecisionView(
        id=decision.id,
        at=decision.at,
        actor=decision.actor,
        action=decision.summary,
        reason=decision.action.reason,
        outcome=decision.outcome,
        effects=list(decision.effects),
        detail=decision.detail,
        uuid=decision.launch_id,
        user=decision.user,
    )
