"""HTTP requests to vast.ai: rate-limited, never resent, and bounded in time and size."""

import asyncio
import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import aclosing
from email.utils import parsedate_to_datetime
from functools import lru_cache
from urllib.parse import urlencode

import httpx2

from vastfleet.common.clock import Clock
from vastfleet.common.redact import redact_secrets
from vastfleet.common.text import strip_unprintable, to_single_line
from vastfleet.common.units import format_duration
from vastfleet.domain.provider import (
    KeyRejectedError,
    ProviderError,
    ProviderRejectedError,
    ProviderUnreachableError,
    RateLimitedError,
)
from vastfleet.providers.vast.parsing import Row
from vastfleet.providers.vast.rate_limit import MAX_BACKOFF, MIN_INTERVALS, Endpoint, EndpointRateLimiter
from vastfleet.providers.vast.responses import VastResponse

MAX_RESPONSE_BYTES = 16 * 2**20  # a full search is about 1.4 MB
MAX_LOG_BYTES = 2**20

_WELL_FORMED_KEY = re.compile(r"[!-~]+")
_UNSENT_ERRORS = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.UnsupportedProtocol)

type TimeListener = Callable[[float | None], None]  # takes the Date header of each response


class Connection:
    def __init__(
        self,
        url: str,
        key: str,
        clock: Clock,
        transport: httpx2.AsyncBaseTransport | None,
        timeout: float,
        on_time: TimeListener | None,
    ) -> None:
        self._url = url.rstrip("/")
        self._key = key.strip()
        self._clock = clock
        self._timeout = timeout
        self._on_time = on_time
        self._limiters = {endpoint: EndpointRateLimiter(interval) for endpoint, interval in MIN_INTERVALS.items()}
        # Connecting has its own shorter timeout, because a failure there proves that nothing was sent.
        self._http = httpx2.AsyncClient(
            transport=transport,
            timeout=httpx2.Timeout(None, connect=timeout / 3, pool=timeout / 3),
            follow_redirects=False,
            headers={"User-Agent": "vastfleet"},
        )

    async def aclose(self) -> None:
        await self._http.aclose()

    async def wait_for_slot(self, endpoint: Endpoint) -> None:
        limiter = self._limiters[endpoint]
        while (backoff := limiter.get_remaining_backoff(self._clock.now())) <= MAX_BACKOFF:
            backoff_count = limiter.backoff_count
            if wait := limiter.reserve_slot(self._clock.now()):
                await self._clock.sleep(wait)
            if limiter.backoff_count == backoff_count:
                return
        raise RateLimitedError(f"vast.ai has rate-limited the {endpoint} call for another {format_duration(backoff)}")

    async def call_endpoint(
        self,
        endpoint: Endpoint,
        method: str,
        path: str,
        body: Row | None = None,
        *,
        params: Mapping[str, str] | None = None,
        secrets: Sequence[str] = (),
        has_slot: bool = False,
    ) -> VastResponse:
        """Send one request. Pass `has_slot` after calling `wait_for_slot`. `secrets` are redacted from errors."""
        if not has_slot:
            await self.wait_for_slot(endpoint)
        if not _WELL_FORMED_KEY.fullmatch(self._key):
            raise KeyRejectedError("the vast.ai key is empty or contains invalid characters; set VAST_API_KEY again")
        headers = {"Authorization": f"Bearer {self._key}"}
        try:
            url = _build_url(self._url + path, tuple((params or {}).items()))
            request = self._http.build_request(method, url, json=body, headers=headers)
        except httpx2.InvalidURL, ValueError:
            raise ProviderRejectedError(f"invalid value or URL in the {endpoint} call; check the settings") from None
        response, content = await self._fetch_response(endpoint, request, MAX_RESPONSE_BYTES)
        if len(content) > MAX_RESPONSE_BYTES:
            raise ProviderError(f"vast.ai's response to the {endpoint} call exceeds {MAX_RESPONSE_BYTES} bytes")
        if self._on_time:
            self._on_time(_parse_http_date(response.headers.get("date")))
        status = response.status_code
        parsed = VastResponse(endpoint, status, response.headers, _parse_json_object(content), (self._key, *secrets))
        if status == 429 and not parsed.is_quota_exceeded:
            self._limiters[endpoint].start_backoff(self._clock.now(), parsed.retry_after)
        else:
            self._limiters[endpoint].reset_backoff()
        return parsed

    async def download_log(self, address: str) -> str | None:
        """Return the log, or None if it is not uploaded yet. `address` is on another server, so no key is sent."""
        try:
            url = httpx2.URL(address)
            is_api_host = url.scheme == "http" and url.host == httpx2.URL(self._url).host
            request = self._http.build_request("GET", url)
        except httpx2.InvalidURL, ValueError:
            raise ProviderError("vast.ai returned an invalid log URL") from None
        if url.userinfo or not (url.scheme == "https" or is_api_host):
            raise ProviderError("vast.ai returned a log URL that is not HTTPS or contains credentials")
        response, content = await self._fetch_response(Endpoint.LOGS, request, MAX_LOG_BYTES)
        if response.status_code != 200:
            return None
        return redact_secrets(strip_unprintable(content.decode(errors="replace")), [self._key])[:MAX_LOG_BYTES]

    async def _fetch_response(
        self, endpoint: Endpoint, request: httpx2.Request, max_bytes: int
    ) -> tuple[httpx2.Response, bytearray]:
        """Stop reading once the content exceeds `max_bytes`."""
        content = bytearray()
        try:
            async with asyncio.timeout(self._timeout):
                response = await self._http.send(request, stream=True)
                async with aclosing(response):
                    async for chunk in response.aiter_bytes():
                        content += chunk
                        if len(content) > max_bytes:
                            break
        except _UNSENT_ERRORS as error:
            reason = to_single_line(redact_secrets(str(error), [self._key])) or type(error).__name__
            raise ProviderUnreachableError(f"cannot connect to vast.ai for the {endpoint} call: {reason}") from None
        except TimeoutError:
            raise ProviderError(f"the {endpoint} call to vast.ai timed out after {self._timeout:g}s") from None
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
            # Only the type is reported, because a protocol error quotes the bytes that it could not parse.
            raise ProviderError(f"the {endpoint} call to vast.ai was interrupted ({type(error).__name__})") from None
        return response, content


@lru_cache(maxsize=64)  # the listing URL is long, slow to parse, and the same at every poll
def _build_url(address: str, params: tuple[tuple[str, str], ...]) -> httpx2.URL:
    return httpx2.URL(f"{address}?{urlencode(params)}" if params else address)


def _parse_http_date(text: str | None) -> float | None:
    try:
        return parsedate_to_datetime(text).timestamp() if text else None
    except ValueError, OverflowError:
        return None


def _parse_json_object(content: bytearray) -> Row:
    try:
        value = json.loads(content.decode(errors="replace"))
    except ValueError, RecursionError:
        return {}
    if isinstance(value, list):  # as the list of scheduled jobs is
        return {"array": value}
    return value if isinstance(value, dict) else {}
