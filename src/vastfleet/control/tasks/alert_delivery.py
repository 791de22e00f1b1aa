"""Delivers alerts to one channel. Each channel has its own task, so a slow one delays nothing else."""

import contextlib
import logging
from collections import deque
from collections.abc import Iterator

from vastfleet.common.units import DAY, MINUTE, compute_backoff
from vastfleet.control.state import FleetState
from vastfleet.domain.alerts import Alert, AlertCondition
from vastfleet.domain.notification import Channel, NotificationError, build_digest
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.store.engines import StoreUnavailableError
from vastfleet.store.repositories.alert_cursors import get_alert_cursor, save_alert_cursor

log = logging.getLogger(__name__)

MIN_RETRY_DELAY_S = 2.0
MAX_RETRY_DELAY = 2 * MINUTE
DOWN_FAILURE_COUNT = 3  # consecutive failures before a channel is reported as down
MAX_BACKLOG_LENGTH = 200
# After this many notifications within the window, each waits longer, so that a flapping alert cannot flood a channel.
THROTTLE_MESSAGE_COUNT, THROTTLE_WINDOW, THROTTLED_DELAY = 5, 15 * MINUTE, 3 * MINUTE


class AlertDeliveryTask:
    def __init__(self, state: FleetState, channel: Channel) -> None:
        self._state = state
        self._channel = channel
        self._outage_key = f"channel_down:{channel.name}"
        self._wake_event = state.clock.create_wake_event()
        self._unsent: dict[str, Alert] = {}  # only the latest for each key, which bounds its size
        self._sent_at: deque[float] = deque(maxlen=THROTTLE_MESSAGE_COUNT)
        self._failure_count = 0
        self._error = ""
        for alert in sorted(self._load_backlog(), key=_get_change_time):
            self.enqueue_alert(alert)

    def enqueue_alert(self, alert: Alert) -> None:
        if alert.key != self._outage_key:  # a channel could report its own outage only after it has ended
            self._unsent[alert.key] = alert
            self._wake_event.set()

    async def run_once(self) -> None:
        state = self._state
        while not self._unsent:
            await self._wake_event.wait(DAY)
        await state.clock.sleep(self._compute_delay())
        batch, now = self._unsent.copy(), state.clock.now()
        try:
            await self._channel.send_notification(build_digest(state.settings.fleet.name, batch.values(), now))
        except NotificationError as error:
            self._failure_count, self._error = self._failure_count + 1, str(error)
            if self._failure_count <= DOWN_FAILURE_COUNT:
                log.warning("Alert delivery to %s failed and will be retried: %s", self._channel.name, error)
            return
        self._failure_count = 0
        self._sent_at.append(now)
        self._unsent = {key: alert for key, alert in self._unsent.items() if alert is not batch.get(key)}
        with contextlib.suppress(StoreUnavailableError):  # at worst, a restart sends it again
            save_alert_cursor(state.store.database, self._channel.name, max(map(_get_change_time, batch.values())))

    def get_alert_conditions(self, _: FleetSnapshot) -> Iterator[AlertCondition]:
        if self._failure_count >= DOWN_FAILURE_COUNT:
            message = f"Alerts are not reaching {self._channel.name}: {self._error}"
            yield AlertCondition(self._outage_key, "warning", message)

    def _compute_delay(self) -> float:
        if self._failure_count:
            return compute_backoff(self._failure_count, MIN_RETRY_DELAY_S, MAX_RETRY_DELAY)
        now, sent_at = self._state.clock.now(), self._sent_at
        is_throttled = len(sent_at) == THROTTLE_MESSAGE_COUNT and now - sent_at[0] < THROTTLE_WINDOW
        return max(self._state.settings.alerts.bundle, THROTTLED_DELAY if is_throttled else 0.0)

    def _load_backlog(self) -> list[Alert]:
        """Return the alerts that changed after the channel's cursor or, for a new channel, the open ones."""
        store = self._state.store
        cursor = get_alert_cursor(store.database, self._channel.name)
        if cursor is None:
            return store.get_alerts(open_only=True)
        alerts = store.get_alerts(open_only=False, limit=MAX_BACKLOG_LENGTH)
        return [alert for alert in alerts if _get_change_time(alert) > cursor]


def _get_change_time(alert: Alert) -> float:
    return alert.cleared_at or alert.notified_at
