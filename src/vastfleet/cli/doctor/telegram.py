"""The check of the Telegram chat. It does not poll, which would interrupt a running `serve`."""

import os
from contextlib import aclosing

from vastfleet.chat.client import TelegramClient
from vastfleet.cli.doctor.result import CheckResult
from vastfleet.common.errors import InvalidInputError
from vastfleet.common.system_clock import SystemClock
from vastfleet.config.settings import Settings
from vastfleet.config.settings.telegram import TOKEN_VARIABLE
from vastfleet.domain.notification import NotificationError


async def check_chat(settings: Settings) -> list[CheckResult]:
    try:
        if not (token := settings.telegram.get_token(os.environ)):
            return [CheckResult("telegram", "skip", "no token is set; the chat is optional")]
        async with aclosing(TelegramClient(settings.telegram.url, token, SystemClock())) as client:
            return await _check_bot(client, settings)
    except InvalidInputError as error:
        return [CheckResult("telegram", "fail", str(error))]
    except NotificationError as error:
        return [
            CheckResult("telegram", "fail", str(error), f"Check {TOKEN_VARIABLE}, telegram.token and telegram.url.")
        ]


async def _check_bot(client: TelegramClient, settings: Settings) -> list[CheckResult]:
    name, results = await client.get_bot_name(), []
    if await client.has_webhook():
        remediation = "Create a bot for this fleet alone with @BotFather."
        results.append(CheckResult("telegram", "fail", f"{name} has a webhook, so it cannot be polled", remediation))
    if not settings.telegram.user_ids:
        remediation = f"Start `vastfleet serve` and send {name} a message. The log shows your id."
        results.append(CheckResult("telegram", "fail", "telegram.user_ids is empty", remediation))
    for user_id in settings.telegram.user_ids:
        try:
            await client.send_text(user_id, f"{settings.fleet.name}: `vastfleet doctor` sent this test.")
            results.append(CheckResult("telegram", "ok", f"{name} sent user {user_id} a test message"))
        except NotificationError as error:
            remediation = f"Check the id. That user must first send /start to {name}."
            results.append(CheckResult("telegram", "fail", f"user {user_id}: {error}", remediation))
    return results
