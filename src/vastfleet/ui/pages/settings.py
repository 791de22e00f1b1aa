"""The settings page: the settings that can change at runtime."""

from functools import partial

from nicegui import ui

from vastfleet.common.errors import SettingsError
from vastfleet.config.settings import Settings
from vastfleet.config.settings.describe import describe_settings
from vastfleet.config.settings.parse import LIVE_SETTINGS, apply_overrides, format_live_value, get_live_values
from vastfleet.ui.components.dialogs import confirm_consequences
from vastfleet.ui.components.layout import open_page
from vastfleet.ui.rendering.formatting import format_dollars, format_dph, format_time
from vastfleet.ui.rendering.frames import Frame, FrameProvider
from vastfleet.ui.rendering.nodes import Node, h, render_button, render_heading, render_pill
from vastfleet.ui.rendering.tab import Region, Tab, add_container, add_text_input
from vastfleet.views.previews import preview_setting_changes

CONTROL_MODE_LABELS = {
    "planner": "planner, automatically",
    "agent": "agent, advised by the plan",
    "operator": "operator, by approval",
}
_SUBTITLE = (
    "A change takes effect immediately, persists across restarts, and overrides the file."
    " The other settings are read from the file at startup."
)


def build_page(frames: FrameProvider) -> None:
    with open_page(frames, "Settings") as tab:
        Region(render_heading("Settings", _SUBTITLE))
        with add_container("card flush settings", "section"):
            schema = describe_settings()
            for key, section in LIVE_SETTINGS.items():
                _SettingEditor(tab, key, schema[f"{section}.{key}"].description)


class _SettingEditor:
    def __init__(self, tab: Tab, key: str, description: str) -> None:
        self._tab, self._key, self._state = tab, key, tab.controller.state
        self._description = description.replace("`", "")
        self._settings = self._state.settings
        self._live_text = _format_value(self._settings, key)
        with add_container("setting"):
            tab.add_region(self._render_label)
            self._field = self._add_field().on_value_change(tab.update_page)
            tab.add_region(
                self._render_buttons, save=lambda _: self._save_input(), reset=lambda _: self._set_value(None)
            )
        tab.add_listener(self._sync_field)

    def _add_field(self) -> ui.input | ui.select:
        if self._key == "pilot":
            select = ui.select(CONTROL_MODE_LABELS, value=self._live_text)
            return select.props('outlined dense options-dense aria-label="pilot"')
        field = add_text_input(self._key, value=self._live_text, placeholder="not set", validation=self._validate_input)
        return field.props("maxlength=1000").on("keydown.enter", self._save_input)

    def _sync_field(self, frame: Frame) -> None:
        """Show a change made elsewhere, unless the field has unsaved input."""
        if frame.snapshot.settings is not self._settings:
            self._settings, previous_text = frame.snapshot.settings, self._live_text
            self._live_text = _format_value(self._settings, self._key)
            if self._field.value == previous_text:
                self._field.value = self._live_text

    def _render_label(self, frame: Frame) -> Node:
        pill = None
        if self._key in frame.snapshot.runtime_settings.overrides:
            pill = render_pill(
                f"file value: {_format_value(self._state.file_settings, self._key) or 'not set'}", "warn"
            )
        revert = frame.snapshot.runtime_settings.override_reverts.get(self._key)
        end_time = render_pill(f"until {format_time(revert.at)} UTC", "info") if revert else None
        return h("", h("", h("b", self._key), " ", pill, " ", end_time), h(".sub", self._description))

    def _render_buttons(self, frame: Frame) -> Node:
        save = render_button("Save", "save", classes="solid") if self._field.value != self._live_text else None
        reset = render_button("Reset", "reset") if self._key in frame.snapshot.runtime_settings.overrides else None
        return h(".buttons", save, reset)

    def _build_settings(self, text: str | None) -> Settings:
        overrides = self._state.runtime_settings.merge_overrides({self._key: text})
        return apply_overrides(self._state.file_settings, overrides)

    def _validate_input(self, text: str | None) -> str | None:
        try:
            self._build_settings(_normalize_input(text))
        except SettingsError as error:
            return "; ".join(message for _, message in error.errors)
        return None

    async def _save_input(self) -> None:
        if self._field.validate() and self._field.value != self._live_text:
            await self._set_value(_normalize_input(self._field.value))

    async def _set_value(self, text: str | None) -> None:
        tab, key, new_settings = self._tab, self._key, self._build_settings(text)
        new_text = _format_value(new_settings, key)
        change = h("p", f"From {self._live_text or 'not set'} to {new_text or 'not set'}.")
        preview = partial(preview_setting_changes, self._state, {key: text})
        revert = self._state.runtime_settings.override_reverts.get(key)
        end_time = h("p", f"This cancels the end time of {format_time(revert.at)} UTC.") if revert else None
        body = change, end_time, _render_target_cost(tab.frame, new_settings)
        is_destructive = bool(preview().destroyed_ids)
        if not await confirm_consequences(
            f"Change {key}?", preview, *body, verb="Change", is_destructive=is_destructive
        ):
            return
        if await tab.run_command(lambda: tab.controller.commands.change_settings({key: text}), f"Changed {key}."):
            self._field.value = new_text


def _format_value(settings: Settings, key: str) -> str:
    """Return the value of `key` as the operator would type it."""
    return "" if get_live_values(settings)[key] is None else format_live_value(settings, key)


def _normalize_input(text: str | None) -> str | None:
    """Return None for blank `text`, which restores the file's value."""
    return (text or "").strip() or None


def _render_target_cost(frame: Frame, new_settings: Settings) -> Node | None:
    cost_per_proof, target = frame.summary.cost_per_proof, new_settings.demand.target_proofs_hr
    if target == frame.snapshot.settings.demand.target_proofs_hr or not cost_per_proof:
        return None
    dph = target * cost_per_proof
    cost = f"{format_dph(dph)} ({format_dollars(24 * dph)} a day)"
    return h("p", f"At current prices {target:,.0f} proofs/h cost about {cost}.")
