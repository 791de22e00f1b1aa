"""The worker listener's application. docs/worker.md describes its routes."""

import os
from typing import Annotated, Any

from fastapi import FastAPI, Path, Query, Request, Response
from starlette.exceptions import HTTPException
from starlette.types import Scope

from vastfleet.api.worker import messages
from vastfleet.common.errors import ConflictError, ErrorCode, NotFoundError
from vastfleet.control.controller import Controller
from vastfleet.control.provisioning.join_command import HOST_ROUTE_PREFIX
from vastfleet.control.provisioning.secrets import get_instance_secrets, require_secrets
from vastfleet.domain.instance import Instance
from vastfleet.domain.owned_host import is_host_id
from vastfleet.policy import worker_reports
from vastfleet.web.app import OkResponse, create_app
from vastfleet.web.auth import AuthMiddleware
from vastfleet.web.errors import UnauthorizedError
from vastfleet.web.rate_limit import TokenBucketLimiter

LOG_PATH = "/api/log-push"
MAX_LOG_BYTES = 256 * 1024
MAX_BODY_BYTES = 64 * 1024


def get_launch_id(request: Request, claimed_id: str | None = None) -> str:
    """Return the launch id of the request's token. Raise a 403 if `claimed_id` is a different one."""
    launch_id: str = request.scope["worker"]
    if claimed_id not in (None, launch_id):
        raise HTTPException(403, "the token belongs to another instance")
    return launch_id


def create_log_limiter() -> TokenBucketLimiter:
    return TokenBucketLimiter("32 KB of log per second", per_second=32 * 1024, burst=2 * 1024 * 1024)


def _describe_proof_kind(instance: Instance) -> dict[str, str]:
    return {"proof_kind": instance.proof_kind} if instance.proof_kind else {}


def create_worker_app(controller: Controller) -> FastAPI:
    app = create_app("vastfleet worker routes", openapi_url=None)
    limiter = TokenBucketLimiter("20 requests per second", per_second=20, burst=200)

    def authenticate_request(scope: Scope, token: str) -> int:
        scope["worker"] = launch_id = controller.state.identity.verify_token(token)
        if launch_id is None or is_host_id(launch_id) != scope["path"].startswith(f"{HOST_ROUTE_PREFIX}/"):
            remediation = "send `Authorization: Bearer $VASTFLEET_WORKER_TOKEN`"
            raise UnauthorizedError(remediation, ErrorCode.WORKER_TOKEN_REQUIRED)
        limiter.consume_tokens(launch_id)
        controller.workers.request_count += 1
        return MAX_LOG_BYTES if scope["path"].removeprefix(HOST_ROUTE_PREFIX) == LOG_PATH else MAX_BODY_BYTES

    app.add_middleware(AuthMiddleware, authenticate=authenticate_request)
    _add_report_routes(app, controller)
    _add_provisioning_routes(app, controller)
    _add_step_routes(app, controller)
    return app


def _add_report_routes(app: FastAPI, controller: Controller) -> None:
    workers = controller.workers
    log_limiter = create_log_limiter()

    @app.post("/heartbeat", operation_id="heartbeat_heartbeat_post")
    async def record_heartbeat(body: messages.HeartbeatRequest, request: Request) -> dict[str, str]:
        instance = workers.record_heartbeat(
            get_launch_id(request, body.launch_id),
            busy=body.busy,
            completed=body.completed,
            progress=body.progress,
            engine=body.engine,
            last_failure=body.last_failure.to_domain() if body.last_failure else None,
            proof_kind=body.proof_kind,
        )
        next_step = {"next": worker_reports.get_next_step(instance)} if body.step else {}
        return {"command": workers.issue_command(instance), **next_step, **_describe_proof_kind(instance)}

    @app.post(LOG_PATH, status_code=204, operation_id="push_log_api_log_push_post")
    async def push_log(request: Request) -> None:
        launch_id, body = get_launch_id(request, request.headers.get("x-instance-uuid")), await request.body()
        log_limiter.consume_tokens(launch_id, len(body))
        workers.append_log(launch_id, request.headers.get("x-log-source", "worker"), body.decode(errors="replace"))


def _add_provisioning_routes(app: FastAPI, controller: Controller) -> None:
    state, workers = controller.state, controller.workers
    if not state.runtime_settings.is_shutting_down:  # a shutdown starts no node, and must work without the secrets
        require_secrets(state.settings.workload, os.environ)

    @app.get("/worker/{sha256}", operation_id="worker_program_worker__sha256__get")
    async def get_bundle(digest: Annotated[str, Path(alias="sha256")], request: Request) -> Response:
        instance = workers.get_billing_instance(get_launch_id(request))
        bundle = state.store.get_bundle(digest) if digest == instance.release.worker_sha256 else None
        if bundle is None:
            raise NotFoundError("sha256 does not identify this instance's worker bundle")
        return Response(bundle, media_type="application/zip")

    @app.get("/runner-id", operation_id="runner_id_runner_id_get")
    async def get_runner_id(launch_id: Annotated[str, Query(alias="uuid")], request: Request) -> dict[str, int]:
        instance = workers.get_billing_instance(get_launch_id(request, launch_id))
        if instance.runner_id is None:
            raise ConflictError("the instance has no runner_id; call /register first")
        return {"runner_id": instance.runner_id}

    @app.post("/secrets", operation_id="secrets_secrets_post")
    async def get_secrets(body: messages.WorkerRequest, request: Request) -> dict[str, dict[str, str]]:
        instance = workers.get_billing_instance(get_launch_id(request, body.launch_id))
        return {"secrets": get_instance_secrets(instance, state, os.environ)}


def _add_step_routes(app: FastAPI, controller: Controller) -> None:
    workers, join_group = controller.workers, controller.group_commit.join_group

    @app.post("/register", operation_id="register_register_post")
    async def register_worker(_: messages.RegisterRequest, request: Request) -> dict[str, Any]:
        async with join_group():
            instance = workers.register_worker(get_launch_id(request))
        settings = controller.state.settings
        return {
            "uuid": instance.launch_id,
            "runner_id": instance.runner_id,
            "next": worker_reports.get_next_step(instance),
            "min_rate": instance.compute_min_rate(settings.limits.max_cost_per_proof),
            "skip_benchmark": instance.skip_benchmark,
            "heartbeat_s": settings.timeouts.heartbeat_interval,
            "drain_s": settings.timeouts.drain,
            "params_s": settings.timeouts.params,
            "ram_mb": instance.offer.ram_mb,
            **_describe_proof_kind(instance),
        }

    @app.post("/param-done", operation_id="param_done_param_done_post")
    async def record_prepared(body: messages.WorkerRequest, request: Request) -> OkResponse:
        async with join_group():
            workers.record_prepared(get_launch_id(request, body.launch_id))
        return OkResponse()

    @app.post("/bench-done", operation_id="bench_done_bench_done_post")
    async def record_benchmark(body: messages.BenchmarkRequest, request: Request) -> dict[str, bool]:
        async with join_group():
            has_passed = workers.record_benchmark(get_launch_id(request, body.launch_id), body.rate)
        return {"ok": True, "passed": has_passed}

    @app.post("/running", operation_id="running_running_post")
    async def record_running(body: messages.WorkerRequest, request: Request) -> OkResponse:
        async with join_group():
            workers.record_running(get_launch_id(request, body.launch_id))
        return OkResponse()

    @app.post("/failed", operation_id="failed_failed_post")
    async def record_failure(body: messages.FailureRequest, request: Request) -> OkResponse:
        workers.record_failure(get_launch_id(request, body.launch_id), body.reason)
        return OkResponse()
