"""A fake of Telegram's Bot API, with its wire format, limits and errors."""

import asyncio
import contextlib
import json
from collections import defaultdict, deque

from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

BOT_TOKEN = "1234567:AAH-fake_token_for_tests_0123456789"
BOT = {"id": 1234567, "is_bot": True, "first_name": "Fleet", "username": "fleet_bot"}
CONFLICT = "Conflict: terminated by other getUpdates request; make sure that only one bot instance is running"


def make_error(status, description, **parameters):
    body = {"ok": False, "error_code": status, "description": description}
    return JSONResponse(body | ({"parameters": parameters} if parameters else {}), status)


def _make_user(user_id):
    return {"id": user_id, "is_bot": False, "first_name": "Operator"}


def _make_chat(chat_id):
    return {"id": chat_id, "type": "private" if chat_id > 0 else "supergroup"}


class FakeTelegram:
    """A long poll lasts at most `max_poll_s`. A simulation needs 0, since its time stands still during a request."""

    def __init__(self, max_poll_s=0):
        self.app = Starlette(routes=[Route("/bot{token}/{method}", self._handle_request, methods=["GET", "POST"])])
        self.max_poll_s, self.webhook_url, self.next_update_id = max_poll_s, "", 5000
        self.updates = []  # unconfirmed
        self.messages = []  # from the bot
        self.requests = []  # (method, parameters)
        self.failures = defaultdict(deque)  # by method, the responses to its next requests
        self.started_user_ids = set()
        self._open_press_ids, self._poll_count = set(), 0

    def get_texts(self, user_id):
        return [message["text"] for message in self.messages if message["chat"]["id"] == user_id]

    def send_message(self, user_id, text=None, chat_id=None, **fields):
        self.started_user_ids.add(chat_id or user_id)
        message = {"message_id": 1, "date": 1, "from": _make_user(user_id), "chat": _make_chat(chat_id or user_id)}
        self._add_update(message=message | ({"text": text} if text else {}) | fields)

    def press_button(self, user_id, message, data):
        self._open_press_ids.add(press_id := str(self.next_update_id))
        press = {"id": press_id, "from": _make_user(user_id), "chat_instance": "1", "message": dict(message)}
        self._add_update(callback_query=press | {"data": data})

    def _add_update(self, **fields):
        self.updates.append({"update_id": self.next_update_id, **fields})
        self.next_update_id += 1

    async def _handle_request(self, request):
        if request.path_params["token"] != BOT_TOKEN:
            return make_error(401, "Unauthorized")
        method, is_json = request.path_params["method"], request.headers.get("content-type") == "application/json"
        parameters = await request.json() if is_json else dict(await request.form())
        self.requests.append((method, parameters))
        if self.failures[method]:
            return self.failures[method].popleft()
        handlers = {
            "getMe": lambda _: BOT,
            "getWebhookInfo": lambda _: {
                "url": self.webhook_url,
                "has_custom_certificate": False,
                "pending_update_count": 0,
            },
            "sendMessage": self._send_bot_message,
            "answerCallbackQuery": self._answer_press,
            "editMessageReplyMarkup": self._remove_buttons,
        }
        result = await self._get_updates(parameters) if method == "getUpdates" else handlers[method](parameters)
        return result if isinstance(result, JSONResponse) else JSONResponse({"ok": True, "result": result})

    async def _get_updates(self, parameters):
        if self.webhook_url:
            return make_error(409, "Conflict: can't use getUpdates method while webhook is active")
        while self.updates and self.updates[0]["update_id"] < int(parameters.get("offset", 0)):
            self.updates.pop(0)
        self._poll_count = poll_number = self._poll_count + 1
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(self.max_poll_s, int(parameters.get("timeout", 0)))):
                while not self.updates and poll_number == self._poll_count:  # noqa: ASYNC110 - set by another thread
                    await asyncio.sleep(0.02)
        if poll_number != self._poll_count:
            return make_error(409, CONFLICT)
        return self.updates[: int(parameters.get("limit", 100))]

    def _send_bot_message(self, parameters):
        chat_id, text = int(parameters["chat_id"]), parameters["text"].strip()
        markup = json.loads(parameters.get("reply_markup", "{}"))
        if chat_id not in self.started_user_ids:
            return make_error(403, "Forbidden: bot can't initiate conversation with a user")
        if not 0 < len(text.encode("utf-16-le")) // 2 <= 4096:
            return make_error(400, "Bad Request: message is too long" if text else "Bad Request: message text is empty")
        if any(len(each["callback_data"].encode()) > 64 for row in markup.get("inline_keyboard", ()) for each in row):
            return make_error(400, "Bad Request: BUTTON_DATA_INVALID")
        message = {"message_id": len(self.messages), "date": 1, "from": BOT, "chat": _make_chat(chat_id), "text": text}
        self.messages.append(message | ({"reply_markup": markup} if markup else {}))
        return self.messages[-1]

    def _answer_press(self, parameters):
        if parameters["callback_query_id"] not in self._open_press_ids:
            return make_error(400, "Bad Request: query is too old and response timeout expired or query ID is invalid")
        self._open_press_ids.remove(parameters["callback_query_id"])
        return True

    def _remove_buttons(self, parameters):
        message = self.messages[int(parameters["message_id"])]
        return message if message.pop("reply_markup", None) else make_error(400, "Bad Request: message is not modified")
