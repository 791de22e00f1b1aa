"""Receives updates by long polling. An update is handled and recorded before Telegram is told to delete it."""

import contextlib
import logging
from collections.abc import Iterator

from vastfleet.chat.client import MAX_BATCH_SIZE, TelegramClient
from vastfleet.chat.handler import UpdateHandler
from vastfleet.chat.state import ChatState
from vastfleet.chat.updates import ButtonPress, Update
from vastfleet.common.units import MINUTE, compute_backoff
from vastfleet.control.state import FleetState
from vastfleet.control.tasks.alert_delivery import DOWN_FAILURE_COUNT
from vastfleet.domain.alerts import AlertCondition
from vastfleet.domain.notification import NotificationError
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.store.engines import StoreUnavailableError

log = logging.getLogger(__name__)

MIN_RETRY_DELAY_S = 1.0
MAX_RETRY_DELAY = MINUTE
EMPTY_POLL_DELAY_S = 1.0  # in case a proxy ends each long poll at once
UNLISTED_LOG_INTERVAL = MINUTE


class PollTask:
    def __init__(self, state: FleetState, client: TelegramClient, chat: ChatState, handler: UpdateHandler) -> None:
        self._state = state
        self._client = client
        self._chat = chat
        self._handler = handler
        self._offset: int | None = None
        self._failure_count = 0
        self._error = ""
        self._unlisted_logged_at = 0.0

    async def run_once(self) -> None:
        clock = self._state.clock
        try:
            updates = await self._client.get_updates(self._offset)
        except NotificationError as error:
            self._failure_count, self._error = self._failure_count + 1, str(error)
            if self._failure_count <= DOWN_FAILURE_COUNT:
                log.warning("Polling Telegram failed and will be retried: %s", error)
            await clock.sleep(compute_backoff(self._failure_count, MIN_RETRY_DELAY_S, MAX_RETRY_DELAY))
            return
        self._failure_count = 0
        for update in updates:
            if update.update_id not in self._chat.record.handled_update_ids:
                await self._dispatch_update(update)
        self._offset = updates[-1].update_id + 1 if updates else None
        if not updates:
            await clock.sleep(EMPTY_POLL_DELAY_S)

    def get_alert_conditions(self, _: FleetSnapshot) -> Iterator[AlertCondition]:
        if self._failure_count >= DOWN_FAILURE_COUNT:
            yield AlertCondition("telegram_down", "warning", f"Telegram messages are not arriving: {self._error}")

    async def _dispatch_update(self, update: Update) -> None:
        source = update.press or update.message
        if source is None or source.sender is None:
            return
        user_id, record = source.sender.id, self._chat.record
        if user_id not in self._state.settings.telegram.user_ids:
            self._log_unlisted_user(user_id)
            return
        if self._state.store.database.is_lost():  # the new leader receives the update
            raise StoreUnavailableError("this replica no longer leads, so it leaves the Telegram update")
        try:
            decision = self._handler.handle_update(user_id, update)
        except Exception:  # or the update would block all later ones
            log.exception("Telegram update %d failed", update.update_id)
            self._chat.enqueue_text(user_id, "Internal error; see the manager's log.")
            decision = None
        record.handled_update_ids = [*record.handled_update_ids, update.update_id][-MAX_BATCH_SIZE:]
        self._chat.save_record()
        if decision:
            await self._handler.report_outcome(user_id, decision)
        if update.press:
            await self._finish_press(user_id, update.press)

    async def _finish_press(self, user_id: int, press: ButtonPress) -> None:
        """Both calls only affect the display, and Telegram rejects them for an old or repeated press."""
        with contextlib.suppress(NotificationError):
            await self._client.acknowledge_press(press.id)
        if press.message and press.message.chat.id == user_id and not self._handler.is_press_pending(press):
            with contextlib.suppress(NotificationError):
                await self._client.remove_buttons(press.message)

    def _log_unlisted_user(self, user_id: int) -> None:
        """The log is where an operator finds their own id."""
        if abs((now := self._state.clock.now()) - self._unlisted_logged_at) >= UNLISTED_LOG_INTERVAL:
            self._unlisted_logged_at = now
            log.info("Ignored Telegram user %d, who is not in telegram.user_ids", user_id)
