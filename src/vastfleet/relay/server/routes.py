"""The relay's control routes, which only the manager calls."""

import asyncio
import hmac
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response
from fastapi.responses import JSONResponse
from starlette.types import Scope

from vastfleet.common.errors import ErrorCode
from vastfleet.common.steady_clock import SteadyClock
from vastfleet.domain.alerts import AlertCondition
from vastfleet.relay.messages import ReadingMessage, RenewalMessage, SyncRequest, SyncResponseMessage, WorkerInfo
from vastfleet.relay.server.calls import Lease, PendingLeaseRequest
from vastfleet.relay.server.demand_monitor import DemandMonitor
from vastfleet.relay.server.scheduler import LeaseLostError, ProofScheduler
from vastfleet.relay.server.spool import Spool
from vastfleet.relay.server.transfer import stream_request
from vastfleet.web.app import OkResponse, create_app
from vastfleet.web.auth import AuthMiddleware
from vastfleet.web.errors import UnauthorizedError
from vastfleet.web.parameters import LaunchIdPath

MAX_BODY_BYTES = 32 * 1024 * 1024

LeaseIdQuery = Annotated[str, Query(alias="lease")]


def add_lease_lost_handler(app: FastAPI) -> None:
    @app.exception_handler(LeaseLostError)
    async def handle_lease_lost(_: Request, error: LeaseLostError) -> Response:
        return JSONResponse({"error": str(error), "code": ErrorCode.LEASE_LOST}, 410)


def create_relay_app(
    scheduler: ProofScheduler,
    spool: Spool,
    monitor: DemandMonitor,
    get_alert_conditions: Callable[[], Sequence[AlertCondition]],
    clock: SteadyClock,
    token: str,
) -> FastAPI:
    app = create_app("vastfleet relay", openapi_url=None)

    def authenticate_request(_: Scope, bearer: str) -> int:
        if not hmac.compare_digest(bearer.encode(), token.encode()):
            raise UnauthorizedError("send `Authorization: Bearer` with the operator token", ErrorCode.UNAUTHORIZED)
        return MAX_BODY_BYTES

    app.add_middleware(AuthMiddleware, authenticate=authenticate_request)
    add_lease_lost_handler(app)

    @app.get("/reading", operation_id="reading_reading_get")
    async def get_reading() -> ReadingMessage:
        return ReadingMessage.from_reading(monitor.build_reading(clock.now(), get_alert_conditions()))

    @app.post("/briefing", operation_id="brief_briefing_post")
    async def sync_state(request: SyncRequest) -> SyncResponseMessage:
        if request.now is not None:
            clock.synchronize_time(request.now)
        response = scheduler.sync_state(request, clock.now())
        monitor.take_sample(clock.now(), spool_is_full=spool.is_full)
        return SyncResponseMessage.from_response(response)

    @app.post("/lease", operation_id="lease_lease_post")
    async def acquire_lease(
        worker: WorkerInfo, wait_s: Annotated[float, Query(alias="wait_s", gt=0, le=60)], request: Request
    ) -> Response:
        lease = await _wait_for_lease(scheduler, worker, wait_s, request, clock)
        return stream_request(lease, request.headers, scheduler, spool, clock) if lease else Response(status_code=204)

    @app.post("/boxes/{uuid}/renew", operation_id="renew_boxes__uuid__renew_post")
    async def renew_leases(launch_id: LaunchIdPath, renewal: RenewalMessage) -> RenewalMessage:
        return RenewalMessage(leases=scheduler.renew_leases(launch_id, renewal.leases, clock.now()))

    @app.post("/boxes/{uuid}/result", operation_id="result_boxes__uuid__result_post")
    async def submit_result(launch_id: LaunchIdPath, lease_id: LeaseIdQuery, request: Request) -> OkResponse:
        scheduler.submit_result(launch_id, lease_id, await request.body(), clock.now())
        return OkResponse()

    @app.post("/boxes/{uuid}/hand-back", operation_id="hand_back_boxes__uuid__hand_back_post")
    async def release_lease(launch_id: LaunchIdPath, lease_id: LeaseIdQuery) -> OkResponse:
        scheduler.release_lease(launch_id, lease_id, clock.now())
        return OkResponse()

    return app


async def _wait_for_lease(
    scheduler: ProofScheduler, worker: WorkerInfo, wait_s: float, request: Request, clock: SteadyClock
) -> Lease | None:
    granted: asyncio.Future[Lease | None] = asyncio.Future()
    disconnected = asyncio.ensure_future(request.receive())
    pending = PendingLeaseRequest(worker.launch_id, granted.set_result)
    futures: list[asyncio.Future[Any]] = [granted, disconnected]
    scheduler.request_lease(pending, worker, clock.now())
    try:
        await asyncio.wait(futures, timeout=wait_s, return_when=asyncio.FIRST_COMPLETED)
    finally:
        disconnected.cancel()
        scheduler.cancel_request(pending)
    return granted.result() if granted.done() else None
