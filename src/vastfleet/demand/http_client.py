"""The HTTP client of the `http` and `prometheus` sources. Its errors quote the server, without secrets."""

import asyncio
import base64
import json
import os
import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote

import httpx2

from vastfleet.common.errors import InvalidInputError
from vastfleet.common.redact import redact_secrets
from vastfleet.common.text import to_single_line
from vastfleet.config.settings.demand import DemandSettings
from vastfleet.domain.demand import DemandUnknownError

TIMEOUT_S = 10
MAX_RESPONSE_BYTES = 1_000_000
MAX_QUOTE_LENGTH = 300
MIN_PATH_SECRET_LENGTH = 16  # a shorter path segment is probably an ordinary word
TOKEN_ENV_VARIABLE = "VASTFLEET_DEMAND_TOKEN"


class JsonClient:
    def __init__(self, settings: DemandSettings) -> None:
        try:
            self.url = httpx2.URL(settings.url)
        except httpx2.InvalidURL:
            raise InvalidInputError('demand.url: expected a URL such as "http://127.0.0.1:9090"') from None
        self._headers = _build_headers(settings, self.url)
        self._secrets = set(_collect_secrets(self.url, self._headers))
        hooks = {"request": [self._strip_cross_origin_headers]}
        self._http = httpx2.AsyncClient(
            headers=self._headers, timeout=TIMEOUT_S, follow_redirects=True, event_hooks=hooks
        )

    async def fetch_json(self, url: httpx2.URL) -> object:
        """GET `url` within TIMEOUT_S and MAX_RESPONSE_BYTES. Errors omit `url`, which may hold a password."""
        status_code, body = await self._fetch_body(url)
        if status_code != 200:
            raise DemandUnknownError(f"demand.url returned HTTP {status_code}: {self._quote_body(body)}")
        if len(body) > MAX_RESPONSE_BYTES:
            raise DemandUnknownError(f"demand.url returned over {MAX_RESPONSE_BYTES} bytes")
        try:
            return json.loads(body)
        except ValueError, RecursionError:
            raise DemandUnknownError(f"demand.url: the response body is not JSON: {self._quote_body(body)}") from None

    def quote_text(self, text: str) -> str:
        """Redact before truncating, which could otherwise leave the start of a secret."""
        return to_single_line(redact_secrets(text, self._secrets).strip(), MAX_QUOTE_LENGTH) or "(empty)"

    async def aclose(self) -> None:
        await self._http.aclose()

    def _quote_body(self, body: bytes) -> str:
        return self.quote_text(body.decode(errors="replace"))

    async def _fetch_body(self, url: httpx2.URL) -> tuple[int, bytes]:
        body = bytearray()
        try:
            async with asyncio.timeout(TIMEOUT_S), self._http.stream("GET", url) as response:
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > MAX_RESPONSE_BYTES:
                        break
        except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError) as error:
            raise DemandUnknownError(f"demand.url did not respond: {type(error).__name__}") from None
        return response.status_code, bytes(body)

    async def _strip_cross_origin_headers(self, request: httpx2.Request) -> None:
        """On a redirect, httpx2 protects only `Authorization`. An upgrade to HTTPS on the same host is safe."""
        if request.url.netloc != self.url.netloc or request.url.scheme not in (self.url.scheme, "https"):
            for name in self._headers.keys() - {"host"}:
                request.headers.pop(name, None)


def _build_headers(settings: DemandSettings, url: httpx2.URL) -> dict[str, str]:
    headers = {name.lower(): value.strip() for name, value in settings.headers.items()}
    token = os.environ.get(TOKEN_ENV_VARIABLE, "").strip().removeprefix("Bearer ")
    if bool(token) + bool(url.userinfo) + ("authorization" in headers) > 1:
        raise InvalidInputError(
            f"set only one of {TOKEN_ENV_VARIABLE}, Authorization in demand.headers, and a login in demand.url"
        )
    if not re.fullmatch(r"[!-~]*", token):
        raise InvalidInputError(f"{TOKEN_ENV_VARIABLE}: expected printable ASCII characters and no spaces")
    return headers | ({"authorization": f"Bearer {token}"} if token else {})


def _collect_secrets(url: httpx2.URL, headers: Mapping[str, str]) -> Iterator[str]:
    """Yield every credential that a server could echo, also in its percent-encoded form."""
    values = [url.password or url.username, *(value for _, value in url.params.multi_items())]
    values += [segment for segment in url.path.split("/") if len(segment) >= MIN_PATH_SECRET_LENGTH]
    values += [value.rpartition(" ")[2] for value in headers.values()]  # without a scheme such as `Bearer`
    for value in (*values, *headers.values()):
        yield from (value, quote(value, safe=""))
    if url.userinfo:
        yield base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
