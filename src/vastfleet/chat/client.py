"""The Bot API client. The token is part of every URL, so no error or log line includes one."""

import logging
import warnings
from collections.abc import Awaitable, Callable, Iterator, Mapping
from datetime import timedelta
from typing import Any

from pydantic import ValidationError
lazy from telegram import Bot, InlineKeyboardButton, InlineKeyboardMarkup
lazy from telegram.error import BadRequest, Conflict, Forbidden, InvalidToken, RetryAfter
lazy from telegram.request import HTTPXRequest

from vastfleet.chat.updates import ChatMessage, Update
from vastfleet.common.clock import Clock
from vastfleet.common.redact import redact_secrets
from vastfleet.common.text import strip_unprintable, to_single_line
from vastfleet.common.units import HOUR
from vastfleet.domain.notification import Notification, NotificationError
from vastfleet.notify.channels import escape_markup

MAX_MESSAGE_LENGTH = 4096  # counted in UTF-16 code units, which is never less than Telegram's count
MAX_BATCH_SIZE = 100
POLL_TIMEOUT_S = 25
REQUEST_TIMEOUT_S = 10
MAX_RETRY_AFTER = HOUR


class MessageRejectedError(NotificationError):
    """A retry would fail too, as when the user has blocked the bot."""


class TelegramClient:
    """Each method raises only NotificationError."""

    def __init__(self, url: str, token: str, clock: Clock) -> None:
        for name in ("telegram", "httpx"):  # their log lines include the URLs
            logging.getLogger(name).setLevel(logging.CRITICAL + 1)
        warnings.filterwarnings("ignore", r".*(instead of 'Bot.do_api_request|attribute `retry_after`)")
        self._secrets = [token, token.partition(":")[2]]
        self._clock = clock
        self._request = HTTPXRequest(read_timeout=REQUEST_TIMEOUT_S, connect_timeout=REQUEST_TIMEOUT_S)
        self._bot = Bot(token, f"{url}/bot", request=self._request, get_updates_request=self._request)
        self._blocked_until: dict[object, float] = {}  # by the `scope` of a call that got a 429

    async def aclose(self) -> None:
        await self._request.shutdown()

    async def get_updates(self, offset: int | None) -> list[Update]:
        """Wait for updates. Telegram deletes those below `offset`."""

        async def request_updates() -> list[Update]:
            # `Bot.get_updates` fails on a message type that it cannot parse, which any user could send.
            kinds = ["message", "callback_query"]
            query = {"offset": offset, "limit": MAX_BATCH_SIZE, "timeout": POLL_TIMEOUT_S, "allowed_updates": kinds}
            timeout_s = POLL_TIMEOUT_S + REQUEST_TIMEOUT_S
            documents = await self._bot.do_api_request("getUpdates", query, read_timeout=timeout_s)
            return [_parse_update(document) for document in documents]

        return await self._call_api("poll", request_updates)

    async def send_text(self, user_id: int, text: str, buttons: Mapping[str, str] | None = None) -> None:
        """`text` is one part from `split_text`. `buttons` maps each label to its callback data."""
        row = [InlineKeyboardButton(label, callback_data=data) for label, data in (buttons or {}).items()]
        markup = InlineKeyboardMarkup([row]) if row else None
        # Telegram would fetch a previewed link, which a host may have chosen.
        await self._call_api(
            user_id, lambda: self._bot.send_message(user_id, text, reply_markup=markup, disable_web_page_preview=True)
        )

    async def acknowledge_press(self, press_id: str) -> None:
        await self._call_api(None, lambda: self._bot.answer_callback_query(press_id))

    async def remove_buttons(self, message: ChatMessage) -> None:
        await self._call_api(None, lambda: self._bot.edit_message_reply_markup(message.chat.id, message.message_id))

    async def get_bot_name(self) -> str:
        return (await self._call_api(None, self._bot.get_me)).name

    async def has_webhook(self) -> bool:
        return bool((await self._call_api(None, self._bot.get_webhook_info)).url)

    async def _call_api[T](self, scope: object, call: Callable[[], Awaitable[T]]) -> T:
        if (delay_s := self._blocked_until.get(scope, 0.0) - self._clock.now()) > 0:
            raise NotificationError(f"Telegram's rate limit allows the next request in {delay_s:.0f} s")
        try:
            return await call()
        except RetryAfter as error:
            delay = error.retry_after
            delay_s = delay.total_seconds() if isinstance(delay, timedelta) else delay
            self._blocked_until[scope] = self._clock.now() + min(delay_s, MAX_RETRY_AFTER)
            raise NotificationError(error.message) from None
        except InvalidToken:
            raise NotificationError("Telegram rejected the bot's token") from None
        except Conflict:
            raise NotificationError("another program polls this bot, or it has a webhook") from None
        except Exception as error:  # the library raises anything for a response that is not the Bot API's
            error_type = MessageRejectedError if isinstance(error, BadRequest | Forbidden) else NotificationError
            raise error_type(to_single_line(redact_secrets(str(error) or repr(error), self._secrets))) from None


class TelegramChannel:
    """Delivers alerts and the messages of triggers to one user."""

    def __init__(self, client: TelegramClient, user_id: int) -> None:
        self.name, self._client, self._user_id = f"Telegram user {user_id}", client, user_id

    async def send_notification(self, notification: Notification) -> None:
        for part in split_text(escape_markup(f"{notification.title}\n{notification.body}")):
            await self._client.send_text(self._user_id, part)


def split_text(text: str) -> Iterator[str]:
    """Yield parts within MAX_MESSAGE_LENGTH, split at a line end where possible. None is blank."""
    text = strip_unprintable(text)
    while text := text.strip():
        part = text.encode("utf-16-le")[: 2 * MAX_MESSAGE_LENGTH].decode("utf-16-le", errors="ignore")
        if part != text:
            part = part.rpartition("\n")[0] or part
        yield part
        text = text[len(part) :]


def _parse_update(document: Mapping[str, Any]) -> Update:
    try:
        return Update.model_validate(document)
    except ValidationError:
        return Update(update_id=document["update_id"])
