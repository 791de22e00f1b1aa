"""The result of the control loop's latest pass. The loop writes it, and other tasks read it."""

from collections.abc import Iterator

from vastfleet.common.errors import UnavailableError
from vastfleet.common.units import MINUTE
from vastfleet.control.state import FleetState
from vastfleet.domain.alerts import AlertCondition, Severity
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.planner.builder import Plan

SHORTAGE_ALERT_DELAY = 10 * MINUTE


class LoopStatus:
    def __init__(self, state: FleetState) -> None:
        self._state = state
        self.plan: Plan | None = None
        self.last_pass_at = state.clock.now()
        self.is_maintenance_failing = False

    def is_alive(self) -> bool:
        timeouts = self._state.settings.timeouts
        max_gap = timeouts.heartbeat_interval + max(2.0, timeouts.heartbeat / 2)
        return abs(self._state.clock.now() - self.last_pass_at) <= max_gap

    def require_enforcement(self) -> None:
        """Rule 12: a manager that cannot enforce the limits accepts no worker, so that rule 10 ends the instances."""
        if self.is_maintenance_failing and not self.is_alive():
            raise UnavailableError("the manager's control loop has stalled; try again")

    async def probe_loop(self, wait_s: float) -> bool:
        """Wake the loop, sleep for `wait_s`, and return True if it completed a pass."""
        previous_pass = self.last_pass_at
        self._state.wake_tasks()
        await self._state.clock.sleep(wait_s)
        return self.last_pass_at != previous_pass


class ShortageMonitor:
    """The alert source for a plan that has been unable to scale up for SHORTAGE_ALERT_DELAY."""

    def __init__(self, loop_status: LoopStatus) -> None:
        self._loop_status = loop_status
        self._blocked_since: float | None = None

    def get_alert_conditions(self, snapshot: FleetSnapshot) -> Iterator[AlertCondition]:
        plan = self._loop_status.plan
        if not (plan and plan.blocked_by) or snapshot.runtime_settings.is_paused:
            self._blocked_since = None
            return
        self._blocked_since = self._blocked_since or snapshot.now
        if snapshot.now - self._blocked_since >= SHORTAGE_ALERT_DELAY:
            severity: Severity = "critical" if snapshot.is_work_at_risk else "warning"
            yield AlertCondition("short", severity, f"The fleet cannot scale up as required: {plan.blocked_by}.")
