"""The rehearsal's process: starts the fakes and the application, runs the steps, and removes everything."""

import asyncio
import logging
import socket
import tempfile
from collections.abc import Callable
from contextlib import AsyncExitStack, aclosing, closing
from pathlib import Path
from typing import Any

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from vastfleet.common.errors import VastfleetError
from vastfleet.common.system_clock import SystemClock
from vastfleet.config.directory import generate_identity
from vastfleet.config.settings import Settings
from vastfleet.control.tasks.dispatch import RelayAdapter
from vastfleet.demand.fixed import FixedSource
from vastfleet.dialer.service import dial_instances
from vastfleet.providers.vast.client import VastClient
from vastfleet.server.application import Adapters, build_application
from vastfleet.server.asgi import build_worker_api
from vastfleet.server.preflight import require_launch_settings
from vastfleet.server.private_relay import FREE_LOOPBACK_ADDRESS, open_private_relay
from vastfleet.server.process import create_termination_event, log_to_stderr
from vastfleet.sim.emulator import Emulator
from vastfleet.sim.rehearsal.market import build_market
from vastfleet.sim.rehearsal.result import REMEDIATIONS, RehearsalResult, StepResult
from vastfleet.sim.rehearsal.settings import PARAMETER_FILE_CONTENT, derive_settings, list_replaced_keys
from vastfleet.sim.rehearsal.steps import RehearsalSteps, Step
from vastfleet.sim.world import INSTANT, World
from vastfleet.store.engines import IN_MEMORY
from vastfleet.store.store import Store
from vastfleet.web.listener import bind_socket, serve_app

STEP_TIMEOUT_S = 90
_OMISSIONS_BY_MODE = {
    "relay": "vast.ai, the image, cuzk and Curio",
    "node": "vast.ai, the image, cuzk, Curio and workload.tunnel; a fake job ran instead",
    "custom": "vast.ai, the image and your commands; a fake job ran instead",
}


async def run_rehearsal(user_settings: Settings, report_step: Callable[[StepResult], None]) -> RehearsalResult:
    log_to_stderr(logging.ERROR)
    interrupted = create_termination_event()
    async with AsyncExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="vastfleet-rehearsal-")))
        fakes_listener = stack.enter_context(bind_socket("the emulator", FREE_LOOPBACK_ADDRESS))
        worker_listener = stack.enter_context(bind_socket("the worker routes", FREE_LOOPBACK_ADDRESS))
        settings = derive_settings(user_settings, directory, _get_url(fakes_listener), _get_url(worker_listener))
        steps = await _start_components(settings, directory, fakes_listener, worker_listener, stack)
        results = []
        for name, step in {"settings": lambda: _check_settings(user_settings), **steps.get_steps()}.items():
            results.append(result := await _run_step(name, step, interrupted))
            report_step(result)
            if result.status == "fail":
                break
        failure = result if result.status == "fail" else None
        remediation = "Run it again." if interrupted.is_set() else REMEDIATIONS[result.step]
        return RehearsalResult(
            passed=failure is None,
            steps=results,
            replaced_settings=list_replaced_keys(user_settings, settings),
            not_rehearsed=_OMISSIONS_BY_MODE[user_settings.workload.mode],
            failed_step=failure.step if failure else None,
            reason=failure.detail if failure else None,
            remediation=remediation if failure else None,
            log=steps.read_log_tail() if failure else (),
        )


async def _start_components(
    settings: Settings,
    directory: Path,
    fakes_listener: socket.socket,
    worker_listener: socket.socket,
    stack: AsyncExitStack,
) -> RehearsalSteps:
    """No adapter is opened from the environment, so no key, database, alert channel or model can be used."""
    clock = SystemClock()
    emulator = Emulator(World(build_market(settings.workload), parameters=INSTANT, start=clock.now()), clock)
    await stack.enter_async_context(serve_app(_add_gateway_route(emulator.create_app()), fakes_listener))
    provider = VastClient(settings.vast.url, emulator.key, clock, emulator.create_transport())
    relay = await stack.enter_async_context(open_private_relay(settings)) if settings.workload.mode == "relay" else None
    adapters = Adapters(
        identity=generate_identity(),
        store=stack.enter_context(closing(Store(IN_MEMORY))),
        provider=await stack.enter_async_context(aclosing(provider)),
        demand=relay.client if relay and settings.demand.source == "relay" else FixedSource(),
        relay=RelayAdapter(relay.client) if relay else None,
    )
    application = build_application(settings, adapters)
    worker_app, state = build_worker_api(application), application.controller.state
    await stack.enter_async_context(
        serve_app(worker_app, worker_listener) if settings.server.public_url else dial_instances(worker_app, state)
    )
    await stack.enter_async_context(application.task_runner)
    return RehearsalSteps(application.controller, emulator, relay, directory, stack)


async def _check_settings(settings: Settings) -> str:
    description = f"{settings.workload.mode} mode, with the {settings.fleet.pilot} in control"
    if not settings.workload.image:
        return f"{description}; `serve` also needs workload.image"
    require_launch_settings(settings)
    return description


async def _run_step(name: str, step: Step, interrupted: asyncio.Event) -> StepResult:
    step_task, interrupt_task = asyncio.ensure_future(step()), asyncio.create_task(interrupted.wait())
    tasks: list[asyncio.Future[Any]] = [step_task, interrupt_task]
    await asyncio.wait(tasks, timeout=STEP_TIMEOUT_S, return_when=asyncio.FIRST_COMPLETED)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    if step_task.cancelled():
        reason = "interrupted" if interrupted.is_set() else f"it did not finish within {STEP_TIMEOUT_S} s"
        return StepResult(step=name, status="fail", detail=reason)
    try:
        return StepResult(step=name, status="ok", detail=step_task.result())
    except VastfleetError as error:
        return StepResult(step=name, status="fail", detail=str(error))


def _add_gateway_route(app: ASGIApp) -> ASGIApp:
    async def route_request(scope: Scope, receive: Receive, send: Send) -> None:
        is_download = scope.get("path", "").startswith("/ipfs/")
        await (Response(PARAMETER_FILE_CONTENT) if is_download else app)(scope, receive, send)

    return route_request


def _get_url(listener: socket.socket) -> str:
    return f"http://127.0.0.1:{listener.getsockname()[1]}"
