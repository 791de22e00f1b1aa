"""Decides when the next run is due, and when the planner takes over an emergency."""

import math
from collections.abc import Sequence

from vastfleet.agent.triggers import get_emergencies, is_adding_capacity, is_capacity_on_target
from vastfleet.common.units import MINUTE, compute_backoff
from vastfleet.config.settings.agent import AgentSettings
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.planner.builder import Plan
from vastfleet.store.repositories.agent import AgentCheckpoint, Message

EMERGENCY_TIMEOUT = 2 * MINUTE  # how long the planner waits for a slow model


class RunScheduler:
    def __init__(self, settings: AgentSettings, now: float) -> None:
        self._settings = settings
        self._timer_due_at = now + settings.interval
        self._ended_at = -math.inf  # of the last run
        self._last_message_id = 0  # operator messages up to this id have had their immediate run
        self._shown_emergencies: dict[str, float] = {}  # when each emergency that a run received last held
        self._has_run_in_emergency = False
        self._emergency_since: float | None = None

    def get_next_run(
        self, inbox: Sequence[Message], checkpoint: AgentCheckpoint, snapshot: FleetSnapshot, plan: Plan | None
    ) -> tuple[float, str]:
        """Return the due time and the trigger."""
        settings, now = self._settings, snapshot.now
        has_new_emergency = self._update_emergencies(snapshot, plan)
        if any(message.urgency == "now" and message.id > self._last_message_id for message in inbox):
            return now, "message"
        if has_new_emergency:
            return now, "emergency"
        if checkpoint.failure_count and checkpoint.failed_at is not None:
            delay = compute_backoff(checkpoint.failure_count, settings.debounce, settings.interval)
            return checkpoint.failed_at + delay, "retry"
        if any(message.urgency == "now" for message in inbox):
            return now, "message"
        if first := next((message for message in inbox if message.urgency == "soon"), None):
            # Debounce from the first event, so that a continuous stream cannot postpone the run indefinitely.
            return max(first.at, self._ended_at) + settings.debounce, "events"
        if plan and plan.actions and snapshot.settings.fleet.pilot == "agent":
            return min(self._timer_due_at, self._ended_at + settings.interval), "plan"
        has_pending = any(message.urgency != "never" for message in inbox)
        if now >= self._timer_due_at and not has_pending and plan and is_capacity_on_target(plan, snapshot):
            self._timer_due_at = now + settings.interval
        return self._timer_due_at, "timer"

    def record_run_start(self, inbox: Sequence[Message], snapshot: FleetSnapshot, plan: Plan | None) -> None:
        self._last_message_id = max((message.id for message in inbox), default=0)
        self._shown_emergencies |= dict.fromkeys(get_emergencies(snapshot, plan), snapshot.now)

    def record_run_end(self, now: float) -> None:
        self._ended_at, self._timer_due_at = now, now + self._settings.interval
        self._has_run_in_emergency = bool(self._shown_emergencies)

    def has_unhandled_emergency(self, snapshot: FleetSnapshot, plan: Plan | None) -> bool:
        """Return True if an emergency has outlasted a run or EMERGENCY_TIMEOUT, and `plan` still adds capacity."""
        self._update_emergencies(snapshot, plan)
        if self._emergency_since is None or plan is None:
            return False
        is_late = self._has_run_in_emergency or snapshot.now - self._emergency_since >= EMERGENCY_TIMEOUT
        return is_late and is_adding_capacity(plan)

    def _update_emergencies(self, snapshot: FleetSnapshot, plan: Plan | None) -> bool:
        """Return True if an emergency is new. One that recurs within `agent.interval` is not."""
        names, now = get_emergencies(snapshot, plan), snapshot.now
        self._shown_emergencies = {
            name: now if name in names else seen_at
            for name, seen_at in self._shown_emergencies.items()
            if name in names or now - seen_at < self._settings.interval
        }
        self._has_run_in_emergency = self._has_run_in_emergency and bool(self._shown_emergencies)
        self._emergency_since = (self._emergency_since or now) if names else None
        return any(name not in self._shown_emergencies for name in names)
