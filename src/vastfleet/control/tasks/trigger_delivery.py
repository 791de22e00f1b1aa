"""Sends the messages of fired triggers to one channel, from the event log, so that an outage loses none."""

import logging
from collections.abc import Iterator

from vastfleet.common.units import HOUR, MINUTE, compute_backoff, format_duration
from vastfleet.control.state import FleetState
from vastfleet.control.tasks.alert_delivery import DOWN_FAILURE_COUNT, MAX_RETRY_DELAY, MIN_RETRY_DELAY_S
from vastfleet.domain.alerts import AlertCondition
from vastfleet.domain.events import Actor, Event
from vastfleet.domain.notification import Channel, Notification, NotificationError
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.domain.trigger import FIRED_EVENT_KIND
from vastfleet.store.repositories.alert_cursors import get_alert_cursor, save_alert_cursor

log = logging.getLogger(__name__)

MAX_UNMARKED_DELAY = 5 * MINUTE  # a message that is sent later than this states its age


class TriggerDeliveryTask:
    def __init__(self, state: FleetState, channel: Channel) -> None:
        self._state = state
        self._channel = channel
        self._cursor_name = f"triggers:{channel.name}"
        cursor = get_alert_cursor(state.store.database, self._cursor_name)
        self._cursor = state.store.get_last_event_id() if cursor is None else int(cursor)
        self._failure_count = 0
        self._error = ""
        self.wake_event = state.clock.create_wake_event()

    async def run_once(self) -> None:
        store = self._state.store
        if not self._state.store_failure:
            save_alert_cursor(store.database, self._cursor_name, self._cursor)
            if events := store.get_events(after=self._cursor, kind=FIRED_EVENT_KIND, limit=1):
                await self._send_event(events[0])
                return
            self._cursor = store.get_last_event_id()  # keeps the next query short
        await self.wake_event.wait(MINUTE if self._state.store_failure else HOUR)

    def get_alert_conditions(self, _: FleetSnapshot) -> Iterator[AlertCondition]:
        if self._failure_count >= DOWN_FAILURE_COUNT:
            message = f"Messages are not reaching {self._channel.name}: {self._error}"
            yield AlertCondition(f"channel_down:{self._channel.name}", "warning", message)

    async def _send_event(self, event: Event) -> None:
        state = self._state
        source = "the agent" if event.actor is Actor.AGENT else f"trigger {event.data['id']}"
        title = f"vastfleet {state.settings.fleet.name}: {source}"
        if (age_s := state.clock.now() - event.at) > MAX_UNMARKED_DELAY:
            title += f", {format_duration(age_s)} ago"
        try:
            await self._channel.send_notification(Notification(title, event.message))
        except NotificationError as error:
            self._failure_count, self._error = self._failure_count + 1, str(error)
            if self._failure_count <= DOWN_FAILURE_COUNT:
                log.warning("A trigger's message to %s failed and will be retried: %s", self._channel.name, error)
            await state.clock.sleep(compute_backoff(self._failure_count, MIN_RETRY_DELAY_S, MAX_RETRY_DELAY))
        else:
            self._failure_count, self._cursor = 0, event.id or self._cursor
