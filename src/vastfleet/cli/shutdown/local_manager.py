"""A manager inside the `shutdown` process. It only drains and destroys."""

import asyncio
import contextlib

from vastfleet.cli.shutdown.remote import POLL_INTERVAL_S, ShutdownProgress
from vastfleet.common.errors import InvalidInputError
from vastfleet.common.steady_clock import SteadyClock
from vastfleet.config.directory import ConfigDirectory
from vastfleet.config.identity import FleetIdentity
from vastfleet.control.controller import Controller
from vastfleet.dialer.service import dial_instances
from vastfleet.domain.actions import Retire
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import InstanceState, RetireCause
from vastfleet.server.adapters import open_provider
from vastfleet.server.application import Adapters, build_application
from vastfleet.server.asgi import build_worker_api
from vastfleet.store.engines import StoreUnavailableError
from vastfleet.store.marker import MarkerStore
from vastfleet.store.store import Store
from vastfleet.views.dashboard import build_summary
from vastfleet.web.listener import bind_socket, serve_app


async def destroy_all_instances(
    config: ConfigDirectory,
    identity: FleetIdentity,
    store: Store,
    markers: MarkerStore | None,
    progress: ShutdownProgress,
    *,
    can_drain: bool,
) -> str | None:
    """Return the reason if `store` could not record the shutdown. Raise StoreUnavailableError if it is unusable."""
    async with contextlib.AsyncExitStack() as stack:
        clock = SteadyClock()
        provider = await stack.enter_async_context(open_provider(config.settings, clock))
        adapters = Adapters(identity=identity, store=store, markers=markers, provider=provider, clock=clock)
        try:
            application = build_application(config.settings, adapters)
        except Exception as error:  # a corrupt record can cause any error
            raise StoreUnavailableError(f"the database cannot be read: {str(error).partition('\n')[0]}") from error
        controller = application.controller
        controller.commands.shut_down_fleet()
        if can_drain:
            worker_app, address = build_worker_api(application), config.settings.server.worker_listen
            await stack.enter_async_context(dial_instances(worker_app, controller.state))
            with contextlib.suppress(InvalidInputError):  # if the port is in use, workers are not told to drain
                listener = stack.enter_context(bind_socket("server.worker_listen", address))
                await stack.enter_async_context(serve_app(worker_app, listener))
        else:
            _skip_drains(controller)
        await stack.enter_async_context(application.task_runner)
        progress.reset_listing_timeout()
        while not store.database.is_lost():
            if not can_drain:
                _skip_drains(controller)  # of the orphans that a listing has added
            if progress.is_complete(build_summary(controller, controller.state.take_snapshot()).model_dump()):
                return store.database.failure
            await asyncio.sleep(POLL_INTERVAL_S)
        raise StoreUnavailableError(store.database.lost_reason)


def _skip_drains(controller: Controller) -> None:
    reason = "the fleet is shutting down, and its workers cannot be authenticated"
    for launch_id, instance in list(controller.state.instances.items()):
        if instance.state is not InstanceState.KILLED:
            retire = Retire(launch_id=launch_id, cause=RetireCause.SHUTDOWN, reason=reason, force=True)
            controller.actions.submit_action(retire, Actor.MAINTENANCE)
