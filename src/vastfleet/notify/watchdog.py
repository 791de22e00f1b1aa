"""The ping to an external watchdog. Its URL is a secret, so errors omit it."""

import asyncio
from collections.abc import Mapping

import httpx2
from pydantic import SecretStr

from vastfleet.common.errors import InvalidInputError
from vastfleet.config.settings.alerts import AlertSettings, validate_secret_url
from vastfleet.domain.notification import NotificationError

WATCHDOG_ENV_VARIABLE = "VASTFLEET_WATCHDOG_URL"
PING_TIMEOUT_S = 10


def get_watchdog_url(settings: AlertSettings, environment: Mapping[str, str]) -> str:
    """Return the URL, or an empty string if none is configured."""
    try:
        url = validate_secret_url(SecretStr(environment.get(WATCHDOG_ENV_VARIABLE, "")))
    except ValueError as error:
        raise InvalidInputError(f"{WATCHDOG_ENV_VARIABLE}: {error}") from None
    return (url or settings.watchdog_url).get_secret_value()


async def ping_watchdog(url: str) -> None:
    """GET `url` without reading the response body. Raises NotificationError on failure."""
    try:
        async with (
            asyncio.timeout(PING_TIMEOUT_S),
            await asyncio.to_thread(httpx2.AsyncClient, timeout=None) as client,  # loading certificates blocks
            client.stream("GET", url) as response,
        ):
            if not response.is_success:
                raise NotificationError(f"it returned HTTP {response.status_code}")
    except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError) as error:
        raise NotificationError(f"it did not respond: {type(error).__name__}") from None
