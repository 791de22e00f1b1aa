"""Operations on the capacity floor and on machine stances."""

from collections.abc import Sequence
from dataclasses import replace

from vastfleet.agent.operations.base import Operation, OperationContext, Preview, check_unchanged
from vastfleet.agent.operations.effects import build_cost_preview
from vastfleet.common.local_time import format_local_time
from vastfleet.domain.actions import Action, RevokeDirective, SetDirective
from vastfleet.domain.directives import Directive, DirectiveKind
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.policy import guard
from vastfleet.store.records.fleet import DirectiveRecord


class ReplaceDirectives(Operation):
    """Replace all directives on a machine or, without `machine_id`, all floors."""

    name = "replace_directives"

    machine_id: int | None
    directives: Sequence[DirectiveRecord]
    expected: str | None = None  # see `check_unchanged`

    def preview_change(self, context: OperationContext) -> Preview:
        snapshot = context.state.take_snapshot()
        for action in self._build_actions(context):
            guard.validate_action(action, context.actor, snapshot)
        old, new = self._get_old_directives(snapshot), self._get_new_directives(snapshot)
        subject = "the capacity floor" if self.machine_id is None else f"the stance on machine {self.machine_id}"
        check_unchanged(subject, self.expected, self._describe_directives(old))
        summary = f"change {subject} from {self._describe_directives(old)} to {self._describe_directives(new)}"
        after = replace(snapshot, directives=[*(each for each in snapshot.directives if each not in old), *new])
        return build_cost_preview(summary, snapshot, after)

    def apply_change(self, context: OperationContext) -> Sequence[Operation]:
        old = [DirectiveRecord.from_domain(each) for each in self._get_old_directives(context.state.take_snapshot())]
        context.services.actions.submit_actions(self._build_actions(context), context.actor)
        expected = self._describe_directives(self._get_old_directives(context.state.take_snapshot()))
        return [ReplaceDirectives(machine_id=self.machine_id, directives=old, expected=expected)]

    def _get_old_directives(self, snapshot: FleetSnapshot) -> list[Directive]:
        if self.machine_id is None:
            return snapshot.get_directives(DirectiveKind.FLOOR)
        return [directive for directive in snapshot.directives if directive.machine_id == self.machine_id]

    def _get_new_directives(self, snapshot: FleetSnapshot) -> list[Directive]:
        directives = (record.to_domain() for record in self.directives)
        return [directive for directive in directives if directive.is_active(snapshot.now)]

    def _build_actions(self, context: OperationContext) -> list[Action]:
        snapshot, reason = context.state.take_snapshot(), context.reason
        old, new = self._get_old_directives(snapshot), self._get_new_directives(snapshot)
        kept_ids = {directive.id for directive in new if directive.is_from_note}
        actions: list[Action] = [
            RevokeDirective(directive_id=each.id, reason=reason) for each in old if each.id not in kept_ids
        ]
        for index, directive in enumerate(new):
            directive_id = directive.id if directive.is_from_note else f"{context.id}-{index}" if index else context.id
            directive = replace(directive, id=directive_id, author=context.actor)
            actions.append(SetDirective(directive=directive, reason=reason))
        return actions

    def _describe_directives(self, directives: Sequence[Directive]) -> str:
        descriptions = [
            (str(each.kind) if each.proofs_hr is None else f"{each.proofs_hr:g} proofs/h")
            + ("" if each.expires_at is None else f" (until {format_local_time(each.expires_at)})")
            for each in directives
        ]
        return " and ".join(sorted(descriptions)) or ("none" if self.machine_id is None else "neutral")
