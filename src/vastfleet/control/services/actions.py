"""The one path for all actions: validates each against current state, then stores its decision and its effects.

It never calls the provider. `tasks.executor` sends the calls that the stored state requires.
"""

from collections.abc import Sequence
from dataclasses import replace

from vastfleet.control.services.outcomes import OutcomeTracker
from vastfleet.control.state import FleetState
from vastfleet.domain.actions import (
    Action,
    Decision,
    EndDrain,
    InstanceAction,
    Launch,
    MarkOutbid,
    Retire,
    SetDirective,
)
from vastfleet.domain.events import Actor
from vastfleet.domain.machine import Machine
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.policy import effects, guard
from vastfleet.policy.access import authorize_change
from vastfleet.store.store import StoredChange

_AUTOMATIC_ACTORS = (Actor.PLANNER, Actor.MAINTENANCE)


class ActionService:
    def __init__(self, state: FleetState) -> None:
        self._state = state
        self.outcomes = OutcomeTracker(state)

    def submit_action(self, action: Action, actor: Actor, decision_id: str | None = None) -> Decision:
        """May raise ActionRejectedError."""
        (decision,) = self.submit_actions([action], actor, decision_id=decision_id)
        return decision

    def submit_actions(
        self, actions: Sequence[Action], actor: Actor, *changes: StoredChange, decision_id: str | None = None
    ) -> list[Decision]:
        """Commit `actions` and `changes` in one transaction, or raise ActionRejectedError and commit neither.

        All actions are validated against one snapshot, so they must not depend on each other.
        `decision_id` is for a single action that a proposal already holds.
        """
        snapshot = self._state.take_snapshot()
        # An action that penalises a machine must extend its record in `changes`, not overwrite it.
        if machines := {change.machine_id: change for change in changes if isinstance(change, Machine)}:
            snapshot = replace(snapshot, machines={**snapshot.machines, **machines})
        decisions = [self._validate_action(action, actor, snapshot, decision_id) for action in actions]
        action_effects = [
            *effects.compute_effects(action, actor, snapshot, decision.id)
            for action, decision in zip(actions, decisions, strict=True)
        ]
        self._state.commit(*changes, *action_effects, *decisions, must_store=not _is_removal(actions))
        self.outcomes.track_decisions(decisions)
        return decisions

    def _validate_action(
        self, action: Action, actor: Actor, snapshot: FleetSnapshot, decision_id: str | None
    ) -> Decision:
        # A directive shares its decision's id, so that the caller can revoke it. A note's directive has the note's id.
        directive = action.directive if isinstance(action, SetDirective) else None
        decision_id = (
            directive.id if directive and not directive.is_from_note else decision_id or self._state.generate_id()
        )
        decision = Decision(
            id=decision_id,
            at=snapshot.now,
            actor=actor,
            action=action,
            summary=effects.describe_action(action, snapshot),
            outcome="done",
            launch_id=_get_launch_id(action, decision_id),
        )
        if rejection := guard.find_rejection(action, actor, snapshot):
            if actor not in _AUTOMATIC_ACTORS:  # they retry on every pass, which would flood the table
                self._state.commit(replace(decision, outcome="refused", detail=str(rejection)))
            raise rejection
        return authorize_change(decision)


def _is_removal(actions: Sequence[Action]) -> bool:
    """Return True if `actions` only reduce spend, and so are allowed during a database outage (rule 12)."""
    return bool(actions) and all(isinstance(action, Retire | EndDrain | MarkOutbid) for action in actions)


def _get_launch_id(action: Action, decision_id: str) -> str | None:
    if isinstance(action, InstanceAction):
        return action.launch_id
    return decision_id if isinstance(action, Launch) else None  # a new instance takes its decision's id
