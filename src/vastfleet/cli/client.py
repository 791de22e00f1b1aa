"""A client for the operator API of a running `serve`."""

import json
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from vastfleet.common.errors import UnavailableError, VastfleetError
from vastfleet.config.directory import ConfigDirectory, build_local_url


class ServerNotRunningError(UnavailableError):
    pass


class ApiClient:
    """Uses http.client, which ignores proxy variables. httpx2 would make `status` a third slower."""

    def __init__(self, config: ConfigDirectory, address: str | None = None, timeout_s: float = 60) -> None:
        """`address` overrides server.listen, to reach another replica."""
        self.url = build_local_url(address or config.settings.server.listen)
        self._timeout_s = timeout_s
        self._headers = {"Authorization": f"Bearer {config.read_token() or 'none'}", "Content-Type": "application/json"}

    def get(self, path: str, **query: Any) -> Any:
        query_string = urlencode({key: value for key, value in query.items() if value is not None})
        return self.send_request("GET", f"{path}?{query_string}" if query_string else path)

    def post(self, path: str, **body: Any) -> Any:
        return self.send_request("POST", path, body)

    def send_request(self, method: str, path: str, body: object = None) -> Any:
        try:
            with closing(HTTPConnection(self.url.removeprefix("http://"), timeout=self._timeout_s)) as connection:
                connection.request(method, path, None if body is None else json.dumps(body), self._headers)
                response = connection.getresponse()
                content = response.read()
        except (OSError, HTTPException, UnicodeError) as error:
            raise ServerNotRunningError(f"cannot reach {self.url} ({error}). Is `vastfleet serve` running?") from None
        try:
            result = json.loads(content)
        except ValueError:
            raise ServerNotRunningError(f"{self.url} returned {response.status} with a body that is not JSON") from None
        if response.status == 401:
            raise VastfleetError(f"{self.url} rejected the token. Set VASTFLEET_TOKEN to the one that `serve` uses.")
        if response.status >= 400:
            message = result.get("error", result) if isinstance(result, dict) else result
            raise (UnavailableError if response.status == 503 else VastfleetError)(message)
        return result


def create_client(config_path: Path) -> ApiClient:
    return ApiClient(ConfigDirectory.from_file(config_path))
