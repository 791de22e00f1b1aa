"""Operations on live settings and on the fleet's mode."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from vastfleet.agent.operations.base import Operation, OperationContext, Preview, check_unchanged
from vastfleet.agent.operations.effects import build_cost_preview
from vastfleet.agent.operations.instances import build_preview
from vastfleet.common.local_time import format_local_time
from vastfleet.config.settings import Settings
from vastfleet.config.settings.parse import apply_overrides, format_live_value
from vastfleet.control.state import FleetState
from vastfleet.domain.runtime_settings import FleetMode, Revert
from vastfleet.policy.consequences import apply_settings, preview_settings, preview_shutdown


class ChangeSetting(Operation):
    name = "change_setting"

    key: str
    value: Any  # None restores the settings file's value
    revert: Revert[Any] | None = None
    expected: str | None = None  # see `check_unchanged`

    def preview_change(self, context: OperationContext) -> Preview:
        state = context.state
        value, revert = resolve_revert(self.value, self.revert, state.clock.now())
        check_unchanged(self.key, self.expected, old := self._describe_current(state))
        new = self._format_value(value, state)
        ending = revert and f" until {format_local_time(revert.at)}, then {self._format_value(revert.value, state)}"
        snapshot, settings = state.take_snapshot(), self._build_settings(value, state)
        preview = build_preview(
            f"change {self.key} from {old} to {new}{ending or ''}", preview_settings(settings, snapshot)
        )
        if preview.destroyed_ids:
            return preview
        return build_cost_preview(preview.summary, snapshot, apply_settings(settings, snapshot))

    def apply_change(self, context: OperationContext) -> Sequence[Operation]:
        old, key = context.state.runtime_settings, self.key
        value, revert = resolve_revert(self.value, self.revert, context.state.clock.now())
        context.services.commands.change_settings({key: value}, {key: revert} if revert else {})
        old_value, old_revert = old.overrides.get(key), old.override_reverts.get(key)
        expected = self._describe_current(context.state)
        return [ChangeSetting(key=key, value=old_value, revert=old_revert, expected=expected)]

    def _describe_current(self, state: FleetState) -> str:
        revert = state.runtime_settings.override_reverts.get(self.key)
        return _append_end_time(format_live_value(state.settings, self.key), revert)

    def _build_settings(self, value: object, state: FleetState) -> Settings:
        return apply_overrides(state.file_settings, state.runtime_settings.merge_overrides({self.key: value}))

    def _format_value(self, value: object, state: FleetState) -> str:
        return format_live_value(self._build_settings(value, state), self.key)


class SetFleetMode(Operation):
    name = "set_fleet_mode"

    mode: FleetMode
    revert: Revert[FleetMode] | None = None
    expected: str | None = None  # see `check_unchanged`

    def preview_change(self, context: OperationContext) -> Preview:
        snapshot = context.state.take_snapshot()
        mode, revert = resolve_revert(self.mode, self.revert, snapshot.now)
        check_unchanged("the fleet's mode", self.expected, old := self._describe_current(context.state))
        ending = f" until {format_local_time(revert.at)}, then {revert.value}" if revert else ""
        summary = f"change the fleet's mode from {old} to {mode}{ending}"
        if mode == "shutdown":
            return build_preview(summary, preview_shutdown(snapshot))
        runtime_settings = replace(snapshot.runtime_settings, is_paused=mode == "paused", is_shutting_down=False)
        effects = ["Nothing is launched, and existing instances keep billing."] if mode == "paused" else []
        return build_cost_preview(summary, snapshot, replace(snapshot, runtime_settings=runtime_settings), *effects)

    def apply_change(self, context: OperationContext) -> Sequence[Operation]:
        old = context.state.runtime_settings
        context.services.commands.set_fleet_mode(*resolve_revert(self.mode, self.revert, context.state.clock.now()))
        return [SetFleetMode(mode=old.mode, revert=old.mode_revert, expected=self._describe_current(context.state))]

    def _describe_current(self, state: FleetState) -> str:
        return _append_end_time(state.runtime_settings.mode, state.runtime_settings.mode_revert)


def resolve_revert[T](value: T, revert: Revert[T] | None, now: float) -> tuple[T, Revert[T] | None]:
    return (revert.value, None) if revert and revert.at <= now else (value, revert)


def _append_end_time(value: str, revert: Revert[Any] | None) -> str:
    return f"{value} (until {format_local_time(revert.at)})" if revert else value
