"""The worker protocol for owned hosts, served under HOST_ROUTE_PREFIX. No report here can end a host."""

from typing import Any

from fastapi import FastAPI, Request, Response

from vastfleet.api.worker import messages
from vastfleet.api.worker.app import LOG_PATH, create_log_limiter, get_launch_id
from vastfleet.common.units import DAY
from vastfleet.control.controller import Controller
from vastfleet.control.provisioning.join_command import sign_bundle
from vastfleet.web.app import OkResponse, create_app

DOWNLOAD_TIMEOUT_S = 7 * DAY  # a worker ends a download that would take longer, but a slow link costs no rent here


def create_host_app(controller: Controller) -> FastAPI:
    """It must be mounted on the worker application, which checks the token."""
    app = create_app("vastfleet routes for owned hosts", openapi_url=None)
    state, hosts, log_limiter = controller.state, controller.hosts, create_log_limiter()

    @app.get("/worker")
    async def get_bundle(request: Request) -> Response:
        host = hosts.get_host(get_launch_id(request))
        hosts.require_relay_mode()
        bundle = state.store.get_bundle(state.release.worker_sha256)
        assert bundle is not None
        signature = sign_bundle(bundle, host, state.identity)
        return Response(bundle, headers={"X-Signature": signature}, media_type="application/zip")

    @app.post("/register")
    async def register_worker(body: messages.RegisterRequest, request: Request) -> dict[str, Any]:
        host, timeouts = hosts.register_worker(get_launch_id(request), body.label[:64]), state.settings.timeouts
        return {
            "runner_id": 0,
            "next": host.next_step,
            "skip_benchmark": False,
            "heartbeat_s": timeouts.heartbeat_interval,
            "drain_s": timeouts.drain,
            "params_s": DOWNLOAD_TIMEOUT_S,
        }

    @app.post("/heartbeat")
    async def record_heartbeat(body: messages.HeartbeatRequest, request: Request) -> dict[str, str]:
        host_id = get_launch_id(request, body.launch_id)
        host = hosts.record_heartbeat(host_id, busy=body.busy, completed=body.completed, proof_kind=body.proof_kind)
        return {"command": hosts.get_command(host), "next": host.next_step, "proof_kind": host.proof_kind}

    @app.post("/param-done")
    async def record_prepared(body: messages.WorkerRequest, request: Request) -> OkResponse:
        hosts.record_prepared(get_launch_id(request, body.launch_id))
        return OkResponse()

    @app.post("/bench-done")
    async def record_benchmark(body: messages.BenchmarkRequest, request: Request) -> dict[str, bool]:
        hosts.record_benchmark(get_launch_id(request, body.launch_id), body.rate)
        return {"ok": True, "passed": True}

    @app.post("/running")
    async def acknowledge_running() -> OkResponse:
        """The heartbeat's `proof_kind` says the same."""
        return OkResponse()

    @app.post("/failed")
    async def record_failure(body: messages.FailureRequest, request: Request) -> OkResponse:
        hosts.record_failure(get_launch_id(request, body.launch_id), body.reason)
        return OkResponse()

    @app.post(LOG_PATH, status_code=204)
    async def push_log(request: Request) -> None:
        host_id, body = get_launch_id(request), await request.body()
        log_limiter.consume_tokens(host_id, len(body))
        hosts.append_log(host_id, request.headers.get("x-log-source", "worker"), body.decode(errors="replace"))

    return app
