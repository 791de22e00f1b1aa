"""The operation that undoes an earlier one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from vastfleet.agent.operations.base import Operation, OperationContext, Preview, load_operation
from vastfleet.common.errors import ConflictError, VastfleetError


class UndoChange(Operation):
    """Apply each of `steps` that is still valid. It fails only if none is."""

    name = "undo_change"

    change_id: str
    steps: Sequence[Mapping[str, Any]]

    def preview_change(self, context: OperationContext) -> Preview:
        previews, errors = self._preview_steps(context)
        if not previews:
            raise ConflictError("; ".join(errors) or "that change cannot be undone")
        summary = "; ".join(preview.summary for _, preview in previews)
        effects = [*preview.effects for _, preview in previews] + [f"Not undone: {error}." for error in errors]
        destroyed_ids = frozenset({*each.destroyed_ids for _, each in previews})
        return Preview(f"undo: {summary}", effects, destroyed_ids, sum(each.added_daily_cost for _, each in previews))

    def apply_change(self, context: OperationContext) -> Sequence[Operation]:
        previews, _ = self._preview_steps(context)
        return [*step.apply_change(replace(context, id=context.state.generate_id())) for step, _ in previews]

    def _preview_steps(self, context: OperationContext) -> tuple[list[tuple[Operation, Preview]], list[str]]:
        previews, errors = [], []
        for step in map(load_operation, self.steps):
            try:
                previews.append((step, step.preview_change(context)))
            except VastfleetError as error:
                errors.append(str(error))
        return previews, errors
