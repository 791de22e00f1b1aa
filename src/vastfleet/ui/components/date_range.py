"""Selects a range of whole UTC days: a preset that ends today, or any two dates."""

from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from nicegui import ui

from vastfleet.ui.rendering.frames import Frame
from vastfleet.ui.rendering.nodes import HIDDEN, Node, h
from vastfleet.ui.rendering.tab import ButtonGroup, Tab, add_container, add_text_input

PRESET_DAY_COUNTS = {"Today": 1, "7 days": 7, "30 days": 30, "90 days": 90}


class DateRange(NamedTuple):
    """Both ends are included."""

    since: date
    until: date


class DateRangePicker:
    """Add it before the regions that read `value`, which keeps the last valid range while the input is invalid."""

    def __init__(self, tab: Tab, default_preset: str) -> None:
        self._tab, self._error, self._is_applying_preset = tab, "", False
        self.value = _resolve_preset(default_preset, tab.frame.now)
        with add_container("date-range"):
            self._presets = ButtonGroup(tab, *PRESET_DAY_COUNTS, default=default_preset)
            self._fields = self._add_field("From", self.value.since), self._add_field("To", self.value.until)
            tab.add_listener(self._apply_preset)
            tab.add_region(self._render_error)

    def _add_field(self, label: str, day: date) -> ui.input:
        field = add_text_input(label, value=day.isoformat(), on_change=self._read_fields)
        field.props["label"] = label
        return field.props("type=date stack-label debounce=300")

    def _apply_preset(self, frame: Frame) -> None:
        if self._presets.value:
            self.value, self._error = _resolve_preset(self._presets.value, frame.now), ""
            self._is_applying_preset = True
            for field, day in zip(self._fields, self.value, strict=True):
                field.value = day.isoformat()
            self._is_applying_preset = False

    def _read_fields(self) -> None:
        if self._is_applying_preset:
            return
        self._presets.value = ""
        try:
            since, until = (date.fromisoformat(field.value or "") for field in self._fields)
        except ValueError:
            self._error = "Enter both dates."
        else:
            self._error = f"From ({since}) is after To ({until})." if since > until else ""
            self.value = self.value if self._error else DateRange(since, until)
        self._tab.update_page()

    def _render_error(self, _: Frame) -> Node:
        return h("span.toned.bad", self._error, role="alert") if self._error else HIDDEN


def _resolve_preset(name: str, now: float) -> DateRange:
    today = datetime.fromtimestamp(now, UTC).date()
    return DateRange(today - timedelta(days=PRESET_DAY_COUNTS[name] - 1), today)
