"""The dashboard as an ASGI application."""

import asyncio
import contextlib
import gc
import logging
from collections.abc import AsyncIterator, Callable
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI
from fastapi.middleware.gzip import GZipMiddleware
from nicegui import Client, app, ui
from starlette.types import ASGIApp

from vastfleet.agent.supervisor import Supervisor
from vastfleet.control.controller import Controller
from vastfleet.ui.components.layout import LOGO
from vastfleet.ui.log_buffer import LogBuffer
from vastfleet.ui.login import LoginMiddleware
from vastfleet.ui.pages import (
    agent,
    campaign,
    costs,
    fleet,
    instance,
    logs,
    machines,
    not_found,
    offers,
    overview,
    owned_host,
    settings,
)
from vastfleet.ui.rendering.frames import FrameProvider
from vastfleet.ui.sessions import SessionManager

PAGES: dict[str, Callable[..., None]] = {
    "/": overview.build_page,
    "/fleet": fleet.build_page,
    "/fleet/{key}": instance.build_page,
    "/hosts/{name}": owned_host.build_page,
    "/offers": offers.build_page,
    "/machines": machines.build_list_page,
    "/machines/{key}": machines.build_detail_page,
    "/agent": agent.build_page,
    "/costs": costs.build_page,
    "/campaign": campaign.build_page,
    "/settings": settings.build_page,
    "/events": logs.build_events_page,
    "/log": logs.build_manager_log_page,
}
STYLESHEETS = ("base.css", "components.css", "history.css")
RECONNECT_TIMEOUT_S = 15  # a tab that reconnects within this time keeps its dialogs and their input


@contextlib.asynccontextmanager
async def open_dashboard(
    controller: Controller, supervisor: Supervisor, sessions: SessionManager
) -> AsyncIterator[ASGIApp]:
    """NiceGUI has one application per process, so only one dashboard can be open at a time."""
    host, log_buffer, logger = _create_host_app(), LogBuffer(controller.state.clock), logging.getLogger("vastfleet")
    app.state.frames = frames = FrameProvider(controller, supervisor, log_buffer)
    async with host.router.lifespan_context(host):
        logger.addHandler(log_buffer)
        update_task = asyncio.create_task(frames.run_updates())
        session_task = asyncio.create_task(sessions.retry_saves_forever())
        try:
            yield LoginMiddleware(host, sessions)
        finally:
            update_task.cancel()
            session_task.cancel()
            for client in list(Client.instances.values()):
                client.delete()  # otherwise its tab could reconnect to a later dashboard and show this `controller`
            logger.removeHandler(log_buffer)


@cache
def _create_host_app() -> FastAPI:
    for path in PAGES:
        ui.page(path)(_build_page)
    static = f"/static/{version('vastfleet')}"
    app.add_static_files(static, Path(__file__).parent / "static")
    styles = "".join(f'<link rel="stylesheet" href="{static}/{name}">' for name in STYLESHEETS)
    ui.add_head_html(f'{styles}<script src="{static}/client.js"></script>', shared=True)
    host = FastAPI(openapi_url=None)
    ui.run_with(
        host,
        root=_build_page,  # for any other path
        title="vastfleet",
        favicon=LOGO,
        language="en-US",
        tailwind=False,
        binding_refresh_interval=None,
        reconnect_timeout=RECONNECT_TIMEOUT_S,
        # The fastest level, because compression shares the event loop with worker requests.
        gzip_middleware_factory=partial(GZipMiddleware, compresslevel=1),
        show_welcome_message=False,
    )
    # The last large import is done. A full collection would otherwise scan every module, and block the event loop.
    gc.freeze()
    return host


class _SubPages(ui.sub_pages):
    def _render_404(self) -> None:
        not_found.build_page(app.state.frames)


async def _build_page() -> None:
    """Links swap sub-pages in place, so that the browser does not reload its scripts."""
    frames: FrameProvider = app.state.frames
    client = ui.context.client
    _SubPages({path: partial(build_page, frames) for path, build_page in PAGES.items()})
    client.on_connect(lambda: frames.subscribers.get(client.id, lambda: None)())
    client.on_delete(lambda: frames.subscribers.pop(client.id, None))
