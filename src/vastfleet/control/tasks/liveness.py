"""Reports a stalled control loop, which cannot raise an alert itself."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace

from vastfleet.control.state import FleetState
from vastfleet.control.tasks.alert_delivery import DOWN_FAILURE_COUNT, AlertDeliveryTask
from vastfleet.control.tasks.loop_status import LoopStatus
from vastfleet.domain.alerts import Alert, AlertCondition
from vastfleet.domain.notification import NotificationError
from vastfleet.domain.snapshot import FleetSnapshot

type Ping = Callable[[], Awaitable[None]]

PROBE_TIMEOUT_S = 5.0  # for the woken loop to complete a pass
STALL_TEXT = "The control loop has stopped, and instances still bill. See the log."


class WatchdogPingTask:
    """Pings the external watchdog for as long as the control loop completes passes."""

    def __init__(self, state: FleetState, loop_status: LoopStatus, ping: Ping) -> None:
        self._state = state
        self._loop_status = loop_status
        self._ping = ping
        self._failure_count = 0
        self._error = ""

    async def run_once(self) -> None:
        state = self._state
        interval = state.settings.alerts.watchdog_interval
        timeout_s = min(PROBE_TIMEOUT_S, interval / 2)
        if await self._loop_status.probe_loop(timeout_s):
            try:
                await self._ping()
                self._failure_count = 0
            except NotificationError as error:
                self._failure_count, self._error = self._failure_count + 1, str(error)
        await state.clock.sleep(interval - timeout_s)

    def get_alert_conditions(self, _: FleetSnapshot) -> Iterator[AlertCondition]:
        if self._failure_count >= DOWN_FAILURE_COUNT:
            yield AlertCondition("watchdog_down", "warning", f"The watchdog cannot be pinged: {self._error}.")


class StallAlertTask:
    """Sends its alert directly to the channels, because only the control loop raises other alerts."""

    def __init__(self, state: FleetState, loop_status: LoopStatus, deliveries: Sequence[AlertDeliveryTask]) -> None:
        self._state = state
        self._loop_status = loop_status
        self._delivery_tasks = deliveries
        self._alert: Alert | None = None

    async def run_once(self) -> None:
        state, loop_status, alert = self._state, self._loop_status, self._alert
        # After a process suspension or a clock jump, `is_alive` is False for a healthy loop, so probe it.
        is_alive = loop_status.is_alive() or await loop_status.probe_loop(PROBE_TIMEOUT_S)
        now = state.clock.now()
        if is_alive and alert:
            self._send_alert(replace(alert, cleared_at=now))
        elif not is_alive and (not alert or now - alert.notified_at >= state.settings.alerts.repeat):
            since = loop_status.last_pass_at
            self._send_alert(
                Alert(id="", key="stalled", severity="critical", message=STALL_TEXT, raised_at=since, notified_at=now)
            )
        await state.clock.sleep(state.settings.timeouts.heartbeat_interval)

    def _send_alert(self, alert: Alert) -> None:
        self._alert = None if alert.cleared_at else alert
        for delivery in self._delivery_tasks:
            delivery.enqueue_alert(alert)
