"""The manager's client for the relay, which is also a demand source."""

import contextlib
from dataclasses import replace

import httpx2
from pydantic import TypeAdapter, ValidationError

from vastfleet.common.errors import UnavailableError
from vastfleet.common.text import to_single_line
from vastfleet.domain.demand import DemandReading, DemandSource, DemandUnknownError
from vastfleet.relay import messages
from vastfleet.relay.server.encoding import CONTENT_ENCODING
from vastfleet.relay.server.scheduler import LeaseLostError

TIMEOUT_S = 10

_SYNC_ADAPTER = TypeAdapter(messages.SyncRequest)
_WORKER_ADAPTER = TypeAdapter(messages.WorkerInfo)


class RelayClient:
    """While the relay is down, `read_demand` raises DemandUnknownError and the other methods UnavailableError."""

    def __init__(self, url: str, token: str) -> None:
        self._url = url
        # Plain HTTP to our own listener: no proxy should see the token, and no certificates need loading.
        self._http = httpx2.AsyncClient(
            base_url=url,
            headers={"Authorization": f"Bearer {token}"},
            trust_env=False,
            verify=False,
            limits=httpx2.Limits(max_connections=None),
        )

    async def read_demand(self) -> DemandReading:
        try:
            response = await self._send_request("GET", "/reading")
            return messages.ReadingMessage.model_validate_json(response.content).to_reading()
        except UnavailableError as error:
            raise DemandUnknownError(str(error)) from None
        except ValidationError:
            raise DemandUnknownError(
                f"{self._url} returned an invalid reading: {to_single_line(response.text)}"
            ) from None

    async def sync_state(self, request: messages.SyncRequest) -> messages.SyncResponse:
        response = await self._send_request("POST", "/briefing", _SYNC_ADAPTER.dump_json(request))
        return messages.SyncResponseMessage.model_validate_json(response.content).to_response()

    async def acquire_lease(self, worker: messages.WorkerInfo, wait_s: float, *, is_encoded: bool) -> httpx2.Response:
        """Return a streaming response with the proof request as its body. The caller must close it."""
        body, encoding = _WORKER_ADAPTER.dump_json(worker), CONTENT_ENCODING if is_encoded else "identity"
        return await self._send_request("POST", f"/lease?wait_s={wait_s}", body, wait_s, encoding)

    async def renew_leases(self, launch_id: str, lease_ids: list[str]) -> list[str]:
        body = messages.RenewalMessage(leases=lease_ids).model_dump_json().encode()
        response = await self._send_request("POST", f"/boxes/{launch_id}/renew", body)
        return messages.RenewalMessage.model_validate_json(response.content).leases

    async def submit_result(self, launch_id: str, lease_id: str, body: bytes) -> None:
        await self._send_request("POST", f"/boxes/{launch_id}/result?{httpx2.QueryParams({'lease': lease_id})}", body)

    async def release_lease(self, launch_id: str, lease_id: str) -> None:
        await self._send_request("POST", f"/boxes/{launch_id}/hand-back?{httpx2.QueryParams({'lease': lease_id})}")

    async def aclose(self) -> None:
        await self._http.aclose()

    async def _send_request(
        self, method: str, path: str, body: bytes = b"", wait_s: float = 0, encoding: str = "identity"
    ) -> httpx2.Response:
        headers = {"Accept-Encoding": encoding}
        request = self._http.build_request(method, path, content=body, headers=headers, timeout=TIMEOUT_S + wait_s)
        try:
            response = await self._http.send(request, stream=wait_s > 0)
        except httpx2.HTTPError:
            raise UnavailableError(f"the relay does not respond at {self._url}; run `vastfleet relay`") from None
        if response.is_success:
            return response
        await response.aclose()
        if response.status_code == 410:
            raise LeaseLostError
        if response.status_code == 401:
            raise UnavailableError("the relay rejects the token; give it and `serve` the same VASTFLEET_TOKEN")
        raise UnavailableError(f"{self._url} returned HTTP {response.status_code}; restart the relay at this version")


class RelayLimitedSource:
    """Adds the relay's Snap backlog, bottleneck and alert conditions to the readings of another source."""

    def __init__(self, source: DemandSource, relay: RelayClient) -> None:
        self._source = source
        self._relay = relay

    async def read_demand(self) -> DemandReading:
        reading = await self._source.read_demand()
        with contextlib.suppress(DemandUnknownError):
            relay_reading = await self._relay.read_demand()
            conditions = reading.alert_conditions + relay_reading.alert_conditions
            return replace(
                _exclude_stuck_calls(reading, relay_reading),
                snap_backlog=relay_reading.snap_backlog,
                porep_backlog=relay_reading.porep_backlog,
                bottleneck=relay_reading.bottleneck,
                alert_conditions=conditions,
            )
        return reading

    async def aclose(self) -> None:
        await self._source.aclose()
        await self._relay.aclose()


def _exclude_stuck_calls(reading: DemandReading, relay: DemandReading) -> DemandReading:
    """The source counts a call that the relay cannot lease as queued or as running, and it may be the oldest."""
    if not relay.stuck:
        return reading
    outstanding = max(0, reading.queued + reading.running - relay.stuck)
    running = min(outstanding, reading.running, relay.running)
    queued = outstanding - running
    oldest_wait_s = relay.oldest_wait_s if queued else None
    return replace(reading, queued=queued, running=running, stuck=relay.stuck, oldest_wait_s=oldest_wait_s)
