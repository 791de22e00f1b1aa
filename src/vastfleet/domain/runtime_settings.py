"""Settings that the operator changes on a running fleet. They persist across restarts."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from vastfleet.domain.campaign import Campaign
from vastfleet.domain.daily_budget import LimitHistory
from vastfleet.domain.trigger import Trigger

type FleetMode = Literal["running", "paused", "shutdown"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Revert[T]:
    """The end of a timed change."""

    at: float
    value: T  # what applies from then on


@dataclass(frozen=True, slots=True, kw_only=True)
class RuntimeSettings:
    is_paused: bool = False
    is_shutting_down: bool = False
    overrides: Mapping[str, Any] = field(default_factory=dict)
    mode_revert: Revert[FleetMode] | None = None
    override_reverts: Mapping[str, Revert[Any]] = field(default_factory=dict)
    # When the operator last changed the pause or shutdown, and the overrides. They identify the newer of two copies.
    pause_changed_at: float = 0.0
    overrides_changed_at: float = 0.0
    is_takeover_pending: bool = False  # a manager without history found instances, and awaits `resume`
    former_fleet_ids: tuple[str, ...] = ()  # of those instances, if they had this fleet's name and another id
    last_runner_id: int = 0
    hourly_limits: LimitHistory = ()
    campaign: Campaign | None = None  # the active one, or else the last
    triggers: tuple[Trigger, ...] = ()

    @property
    def mode(self) -> FleetMode:
        return "shutdown" if self.is_shutting_down else "paused" if self.is_paused else "running"

    def build_mode_revert(self, mode: FleetMode, until: float | None) -> Revert[FleetMode] | None:
        """A timed pause or shutdown ends in "running". Timed running ends in a pause, or the lifted shutdown."""
        inactive_mode: FleetMode = "shutdown" if self.is_shutting_down else "paused"
        return None if until is None else Revert(at=until, value=inactive_mode if mode == "running" else "running")

    def build_override_reverts(self, keys: Iterable[str], until: float | None) -> dict[str, Revert[Any]]:
        """Each key returns to its last value that had no end time."""
        values = {**self.overrides, **{key: revert.value for key, revert in self.override_reverts.items()}}
        return {} if until is None else {key: Revert(at=until, value=values.get(key)) for key in keys}

    def merge_overrides(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """Return `overrides` updated with `changes`, in which None removes a key."""
        return {key: value for key, value in {**self.overrides, **changes}.items() if value is not None}
