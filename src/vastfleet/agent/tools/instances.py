"""The tools that launch, restart and remove instances."""

from typing import Literal

from vastfleet.agent.operations.instances import ApplyPlan, RestartProver, SubmitAction
from vastfleet.agent.tools import limits
from vastfleet.agent.tools.base import Id, Text, ToolResult, define_tool
from vastfleet.agent.tools.session import Caller, ToolSession
from vastfleet.common.errors import ActionRejectedError, RejectionReason
from vastfleet.domain.actions import Retire
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import RetireCause
from vastfleet.planner.plan import build_plan
from vastfleet.policy import guard


@define_tool("launch_instance")
async def launch_instance(
    session: ToolSession, offer_id: Id, launch_priority: Literal["normal", "emergency"], reason: Text
) -> ToolResult:
    """Rent an offer."""
    del launch_priority  # a released parameter; the plan decides what is urgent
    snapshot = session.state.take_snapshot()
    launch = limits.estimate_offer(offer_id, snapshot).build_launch(reason)
    guard.validate_action(launch, Actor.AGENT, snapshot)
    if session.caller is Caller.OPERATOR_RUN:
        return session.propose_operation(SubmitAction.from_action(launch), reason)
    plan = build_plan(snapshot)
    launch = limits.find_planned_launch(offer_id, plan) or launch  # with its bid
    if not session.has_authority(lambda: limits.check_launch(launch, snapshot, plan)):
        return session.propose_operation(SubmitAction.from_action(launch), reason)
    return session.submit_fleet_change(SubmitAction.from_action(launch, is_planned=True), reason)


@define_tool("stop_instance")
async def stop_instance(session: ToolSession, instance_id: Id, reason: Text) -> ToolResult:
    """Drain and destroy an instance."""
    instance, snapshot = session.state.get_instance(instance_id), session.state.take_snapshot()
    retire = Retire(launch_id=instance.launch_id, cause=RetireCause.REQUEST, reason=reason)
    if session.caller is Caller.OPERATOR_RUN:
        return session.propose_operation(SubmitAction.from_action(retire), reason)
    if instance.launch_id not in session.diagnosed_ids:
        remediation = f"call diagnose_instance for {instance.name} first, in this run"
        raise ActionRejectedError(RejectionReason.DIAGNOSIS_REQUIRED, remediation)
    planned = limits.find_planned_retirement(instance, snapshot, build_plan(snapshot))

    def check_limits() -> None:
        guard.validate_action(retire, Actor.AGENT, snapshot)
        if planned is None:
            limits.check_replacement(instance, snapshot)

    if not session.has_authority(check_limits):
        return session.propose_operation(SubmitAction.from_action(retire), reason)
    return session.submit_fleet_change(SubmitAction.from_action(planned or retire, is_planned=bool(planned)), reason)


@define_tool("restart_prover")
async def restart_prover(session: ToolSession, instance_id: Id) -> ToolResult:
    """Restart cuzk on an instance."""
    instance, snapshot = session.state.get_instance(instance_id), session.state.take_snapshot()
    operation, events = (
        RestartProver(launch_id=instance.launch_id),
        session.state.store.get_events(launch_id=instance.launch_id),
    )
    if not session.has_authority(lambda: limits.check_restart(instance, snapshot, events)):
        return session.propose_operation(operation)
    return session.submit_fleet_change(operation, "it has a measured fault")


@define_tool("apply_plan")
async def apply_plan(session: ToolSession) -> ToolResult:
    """Apply the planner's plan."""
    if not build_plan(session.state.take_snapshot()).actions:
        return ToolResult("The plan has no action that can be applied now")
    return session.submit_fleet_change(ApplyPlan(), "following the plan")
