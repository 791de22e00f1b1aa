"""Operations on instances."""

from collections.abc import Sequence
from dataclasses import replace

from vastfleet.agent.operations.base import Operation, OperationContext, Preview
from vastfleet.common.errors import ConflictError, RejectionReason, Rule
from vastfleet.domain.actions import Action, Decision, Launch, Retire, RevokeDirective, Start
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import InstanceState, RetireCause
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.planner.plan import build_plan
from vastfleet.policy import effects, guard
from vastfleet.policy.consequences import Consequences, preview_actions
from vastfleet.store.records.actions import ActionRecord, convert_action

_IRREVERSIBLE = "A destroyed instance cannot be restored; undo only returns one to work that is still draining."


class SubmitAction(Operation):
    name = "submit_action"

    action: ActionRecord
    is_planned: bool = False  # submitted as the planner, so that the planner may reverse it

    @classmethod
    def from_action(cls, action: Action, *, is_planned: bool = False) -> SubmitAction:
        return cls(action=convert_action(replace(action, reason="")), is_planned=is_planned)

    def preview_change(self, context: OperationContext) -> Preview:
        action, snapshot = self.action.to_domain(), context.state.take_snapshot()
        if isinstance(action, Launch):  # so that a changed price makes the proposal stale
            listed = (offer for offer in snapshot.account.offers if offer.id == action.offer.id)
            action = replace(action, offer=next(listed, action.offer))
        _validate_action(action, actor := self._get_actor(context), snapshot)
        return build_preview(effects.describe_action(action, snapshot), preview_actions([action], actor, snapshot))

    def apply_change(self, context: OperationContext) -> Sequence[Operation]:
        action = replace(self.action.to_domain(), reason=context.reason)
        return _build_undo(context.services.actions.submit_action(action, self._get_actor(context), context.id))

    def _get_actor(self, context: OperationContext) -> Actor:
        return Actor.PLANNER if self.is_planned else context.actor


class ApplyPlan(Operation):
    name = "apply_plan"

    def preview_change(self, context: OperationContext) -> Preview:
        snapshot = context.state.take_snapshot()
        if not (actions := build_plan(snapshot).actions):
            raise ConflictError("the plan has no action that can be applied now")
        summaries = "; ".join(effects.describe_action(action, snapshot) for action in actions)
        return build_preview(f"apply the plan: {summaries}", preview_actions(actions, Actor.PLANNER, snapshot))

    def apply_change(self, context: OperationContext) -> Sequence[Operation]:
        decisions = context.services.commands.apply_plan()
        context.services.actions.outcomes.link_decisions(context.id, decisions)
        return [*_build_undo(decision) for decision in decisions]


class RestartProver(Operation):
    name = "restart_prover"

    launch_id: str

    def preview_change(self, context: OperationContext) -> Preview:
        instance = context.services.workers.check_restart(self.launch_id)
        effects = [
            f"It finishes its proofs, then lacks its {instance.rate:,.0f} proofs/h until the prover has warmed up.",
            "Spend does not change. A restart cannot be undone.",
        ]
        return Preview(f"restart the prover of {instance.name}", effects)

    def apply_change(self, context: OperationContext) -> Sequence[Operation]:
        context.services.workers.restart_prover(self.launch_id, context.reason, context.actor)
        return []


class CancelRetirement(Operation):
    """Lift the avoidance that a retirement caused, and start the instance if it still exists."""

    name = "cancel_retirement"

    launch_id: str
    directive_id: str

    def preview_change(self, context: OperationContext) -> Preview:
        instance, snapshot = context.state.get_instance(self.launch_id), context.state.take_snapshot()
        actions = self._build_actions(context)
        for action in actions:
            guard.validate_action(action, context.actor, snapshot)
        if any(isinstance(action, Start) for action in actions):
            return build_preview(f"return {instance.name} to work", preview_actions(actions, context.actor, snapshot))
        if not actions:
            raise ConflictError(f"{instance.name} is {instance.state}, so its retirement cannot be cancelled")
        effect = f"{instance.name} is {instance.state}, and is not restored."
        return Preview(f"allow machine {instance.offer.machine_id} again", [effect])

    def apply_change(self, context: OperationContext) -> Sequence[Operation]:
        decisions = context.services.actions.submit_actions(self._build_actions(context), context.actor)
        return [*_build_undo(decision) for decision in decisions]

    def _build_actions(self, context: OperationContext) -> list[Action]:
        actions: list[Action] = []
        if any(directive.id == self.directive_id for directive in context.state.take_snapshot().directives):
            actions.append(RevokeDirective(directive_id=self.directive_id, reason=context.reason))
        if context.state.get_instance(self.launch_id).state in (InstanceState.DRAINING, InstanceState.STOPPED):
            actions.append(Start(launch_id=self.launch_id, reason=context.reason))
        return actions


def _validate_action(action: Action, actor: Actor, snapshot: FleetSnapshot) -> None:
    """Approval lifts only the disruption budget and directives. The operator's other exemptions need a command."""
    rejection = guard.find_rejection(action, Actor.AGENT if actor is Actor.OPERATOR else actor, snapshot)
    if rejection and rejection.rule in (Rule.DISRUPTION, RejectionReason.DIRECTIVE) and isinstance(action, Retire):
        rejection = guard.find_rejection(action, actor, snapshot)
    if rejection:
        raise rejection


def build_preview(summary: str, consequences: Consequences) -> Preview:
    warnings = [_IRREVERSIBLE] if consequences.destroyed_ids else []
    return Preview(summary, [*consequences.lines, *warnings], consequences.destroyed_ids)


def _build_undo(decision: Decision) -> list[Operation]:
    action, launch_id = decision.action, decision.launch_id or ""
    if isinstance(action, Retire):
        return [CancelRetirement(launch_id=launch_id, directive_id=decision.id)]
    if isinstance(action, Launch | Start):
        keep_disk = isinstance(action, Start)
        retire = Retire(launch_id=launch_id, cause=RetireCause.REQUEST, reason="", keep_disk=keep_disk)
        return [SubmitAction.from_action(retire)]
    return []
