"""Alert channels, through Apprise. Their URLs are secrets, so no error or log line includes any part of one."""

import asyncio
import logging
import re
from collections.abc import Mapping

lazy from apprise import Apprise, AppriseAsset  # slow to import

from vastfleet.common.errors import InvalidInputError
from vastfleet.common.redact import redact_secrets, split_url
from vastfleet.common.text import to_single_line
from vastfleet.config.settings.alerts import AlertSettings
from vastfleet.domain.notification import Notification, NotificationError

NOTIFY_ENV_VARIABLE = "VASTFLEET_NOTIFY"
SEND_TIMEOUT_S = 30

# Chat services render these as mentions or links even in plain text: @everyone, <!channel>, <url|text>, [text](url).
_ACTIVE_MARKUP = re.compile(r"@(?=\w)|<(?=[!@#]|\w+:)|\](?=\()")
_ZERO_WIDTH_SPACE = "\u200b"


class AppriseChannel:
    """Not a dataclass: that would evaluate the annotation `Apprise`, and so import it even with no channel."""

    def __init__(self, name: str, service: Apprise, url: str) -> None:
        self.name, self._service, self._url = name, service, url

    async def send_notification(self, notification: Notification) -> None:
        await asyncio.to_thread(self._send_blocking, notification)

    def _send_blocking(self, notification: Notification) -> None:
        body, title = escape_markup(notification.body), escape_markup(notification.title)
        result = self._service.notify(body, title, notification.level, body_format="text", timeout=SEND_TIMEOUT_S)
        if not result:
            reason = next((entry.message for entry in result.logs()), result.status.name.lower())
            raise NotificationError(to_single_line(redact_secrets(reason, split_url(self._url))))


def get_channel_urls(settings: AlertSettings, environment: Mapping[str, str]) -> dict[str, str]:
    """Map each distinct URL to the variable or setting that defines it."""
    configured = [url for entry in settings.notify for url in _split_urls(entry.get_secret_value())]
    sources = {NOTIFY_ENV_VARIABLE: _split_urls(environment.get(NOTIFY_ENV_VARIABLE, "")), "alerts.notify": configured}
    return {url: f"{source}: URL {number}" for source, urls in sources.items() for number, url in enumerate(urls, 1)}


def open_channels(settings: AlertSettings, environment: Mapping[str, str]) -> list[AppriseChannel]:
    """Sends nothing. Raises InvalidInputError for a URL that Apprise does not support."""
    urls = get_channel_urls(settings, environment)
    if not urls:
        return []
    logging.getLogger("apprise").propagate = False  # its log lines include the URLs
    logging.getLogger("apprise").addHandler(logging.NullHandler())
    asset = AppriseAsset(app_id="vastfleet", app_desc="vastfleet", image_url_mask="", image_url_logo="")
    channels = []
    for number, (url, origin) in enumerate(urls.items(), 1):
        service = Apprise.instantiate(url, asset=asset)
        if service is None:
            raise InvalidInputError(
                f"{origin} is not a valid Apprise URL. "
                "Expected a URL such as slack://A/B/C, tgram://TOKEN/CHAT or mailtos://USER:PASSWORD@example.com"
            )
        name = f"{service.service_name} {number}" if len(urls) > 1 else str(service.service_name)
        channels.append(AppriseChannel(name, Apprise(service, asset=asset), url))
    return channels


def _split_urls(text: str) -> list[str]:
    """A URL may contain commas and spaces, so they are separators only where a scheme follows."""
    return [url for url in re.split(r"[\s,]+(?=[\w+-]+://)", text.strip(", \t\r\n")) if url]


def escape_markup(text: str) -> str:
    return _ACTIVE_MARKUP.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", text)
