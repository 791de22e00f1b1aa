"""Notifications and logging."""

from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr

from vastfleet.common.units import MINUTE
from vastfleet.config.settings.section import Duration, Keyword, Section


def _to_list(value: object) -> object:
    return ([value] if value.strip() else []) if isinstance(value, str) else value


def validate_secret_url(url: SecretStr) -> SecretStr:
    """The error never quotes the URL, which is a secret."""
    text = url.get_secret_value().strip()
    try:
        parts = urlsplit(text)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if text and not (is_valid and text.isprintable()):
        raise ValueError('write a full URL, such as "https://example.com/ping/KEY"')
    return SecretStr(text)


class AlertSettings(Section):
    notify: Annotated[list[SecretStr], BeforeValidator(_to_list)] = Field(default_factory=list, max_length=20)
    """Apprise URLs, such as "tgram://TOKEN/CHAT". VASTFLEET_NOTIFY adds more, separated by spaces."""
    repeat: Duration = 30 * MINUTE
    """How often a critical alert is sent again."""
    bundle: Duration = 5.0
    """The delay before a notification, so that a burst of alerts causes one message."""
    watchdog_url: Annotated[SecretStr, AfterValidator(validate_secret_url)] = SecretStr("")
    """Fetched while the control loop runs, so that its service can report a stop. Or VASTFLEET_WATCHDOG_URL."""
    watchdog_interval: Duration = MINUTE
    """How often `watchdog_url` is fetched."""


class LogSettings(Section):
    format: Annotated[Literal["auto", "text", "json"], Keyword] = "auto"
    """`auto` is text on a terminal and JSON lines elsewhere."""
    level: Annotated[Literal["debug", "info", "warning", "error"], Keyword] = "info"
    """The lowest level that is logged."""
