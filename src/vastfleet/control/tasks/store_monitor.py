"""Detects a database outage and its end, and reports it as an alert."""

from collections.abc import Iterator

from vastfleet.control.state import FleetState
from vastfleet.domain.alerts import AlertCondition
from vastfleet.domain.snapshot import FleetSnapshot

# The time between checks during an outage, as a fraction of the heartbeat interval.
OUTAGE_INTERVAL_FRACTION = 0.1


class StoreMonitor:
    def __init__(self, state: FleetState) -> None:
        self._state = state
        self._wake_event = state.create_wake_event()
        self._checked_at = state.clock.now()
        self._was_failing = False

    async def run_once(self) -> None:
        state, interval = self._state, self._state.settings.timeouts.heartbeat_interval
        if state.store_failure:
            await state.clock.sleep(OUTAGE_INTERVAL_FRACTION * interval)
        else:
            await self._wake_event.wait(interval)
        if state.store_failure or abs(state.clock.now() - self._checked_at) >= interval:
            self._checked_at = state.clock.now()
            await state.writer.check_database()
        if self._was_failing != bool(state.store_failure):
            self._was_failing = not self._was_failing
            state.notify_change()

    def get_alert_conditions(self, _: FleetSnapshot) -> Iterator[AlertCondition]:
        if failure := self._state.store_failure:
            message = f"The database is unavailable ({failure}). Nothing is rented or started until it recovers. "
            message += "Limits are still enforced, and `destroy`, `pause` and `shutdown` still work."
            yield AlertCondition("store_unavailable", "critical", message)
