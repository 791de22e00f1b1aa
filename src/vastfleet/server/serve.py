"""`vastfleet serve`: the controller and its two listeners."""

import asyncio
import logging
import os
from contextlib import AsyncExitStack, aclosing, suppress
from functools import cache

from vastfleet.agent.llm.remote_model import RemoteModel, get_llm_api_key
from vastfleet.chat.client import TelegramClient
from vastfleet.common.steady_clock import SteadyClock
from vastfleet.common.text import format_count
from vastfleet.config.directory import ConfigDirectory
from vastfleet.control.controller import Controller
from vastfleet.dialer.service import dial_instances
from vastfleet.notify.channels import open_channels
from vastfleet.server.adapters import create_snark_market, create_watchdog_ping, open_demand_and_relay, open_provider
from vastfleet.server.application import Adapters, Application, build_application
from vastfleet.server.asgi import build_worker_api, open_operator_app
from vastfleet.server.ha.election import LeaderTerm
from vastfleet.server.ha.peers import PeerChannel
from vastfleet.server.ha.replica import Listeners, add_replica_routes, require_valid_term, run_replica
from vastfleet.server.image_registry import get_image_login
from vastfleet.server.log_setup import start_logging
from vastfleet.server.process import create_interrupt_event
from vastfleet.server.trial.process import clean_up_trials_forever
from vastfleet.store.engines import StoreUnavailableError
from vastfleet.store.marker import MarkerFile
from vastfleet.store.repositories.history import HistoryRepository
from vastfleet.web.listener import bind_socket, serve_app

log = logging.getLogger(__name__)


def run_serve(config: ConfigDirectory) -> None:
    start_logging(config)
    asyncio.run(_run_manager(config))


async def _run_manager(config: ConfigDirectory) -> None:
    settings, interrupted = config.settings, create_interrupt_event()
    # First, so that an invalid URL is rejected before anything has started.
    channels, watchdog_ping = open_channels(settings.alerts, os.environ), create_watchdog_ping(settings)
    snark_market = create_snark_market(settings)
    bot_token = settings.telegram.get_token(os.environ)
    async with AsyncExitStack() as stack:
        clock, telegram = SteadyClock(), None
        if bot_token:  # it sends no request until this replica leads
            telegram = await stack.enter_async_context(
                aclosing(TelegramClient(settings.telegram.url, bot_token, clock))
            )
        provider = await stack.enter_async_context(open_provider(settings, clock))
        token = config.ensure_token()

        @cache  # deferred, so that a second `serve` reports the lock conflict instead of a port in use
        def bind_listeners() -> Listeners:
            return Listeners(
                stack.enter_context(bind_socket("server.listen", settings.server.listen)),
                stack.enter_context(bind_socket("server.worker_listen", settings.server.worker_listen)),
            )

        async def run_term(term: LeaderTerm) -> str:
            """Everything that only the leader may do is built for each term, and ends with it."""
            listeners, peers = bind_listeners(), PeerChannel(term.identity)
            demand, relay = open_demand_and_relay(settings, token, clock)
            async with aclosing(demand):
                adapters = Adapters(
                    identity=term.identity,
                    store=term.store,
                    markers=MarkerFile(config.marker_file),
                    probe_rival=peers.probe_rival,
                    provider=provider,
                    clock=clock,
                    demand=demand,
                    image_login=get_image_login(),
                    history=HistoryRepository(term.store.database),
                    channels=channels,
                    telegram=telegram,
                    watchdog_ping=watchdog_ping,
                    relay=relay,
                    snark_market=snark_market,
                    model=RemoteModel(settings.agent, get_llm_api_key()) if settings.agent.base_url else None,
                )
                application = build_application(settings, adapters)
                return await _serve_application(application, term, peers, config, token, listeners)

        cleanup_task = asyncio.create_task(clean_up_trials_forever(config, provider))
        stack.push_async_callback(asyncio.wait, [cleanup_task])
        stack.callback(cleanup_task.cancel)
        replica_task = asyncio.create_task(run_replica(config, token, bind_listeners, run_term))
        interrupt_task = asyncio.create_task(interrupted.wait())
        interrupt_task.add_done_callback(lambda _: replica_task.cancel())
        with suppress(asyncio.CancelledError):
            await replica_task


async def _serve_application(
    application: Application,
    term: LeaderTerm,
    peers: PeerChannel,
    config: ConfigDirectory,
    token: str,
    listeners: Listeners,
) -> str:
    """Serve until `term` ends, and return the reason."""
    state = application.controller.state
    server = state.settings.server
    revoked = config.path / f"{state.settings.fleet.name}.revoked"
    async with AsyncExitStack() as stack:
        stack.callback(_finish_term, application.controller)
        operator_app = await stack.enter_async_context(open_operator_app(application, token, server.listen, revoked))
        # After the dashboard: at startup NiceGUI looks for uvicorn servers, and fails on one that is still loading.
        worker_app = require_valid_term(build_worker_api(application), term)
        await stack.enter_async_context(serve_app(peers.add_run_id_route(worker_app), listeners.workers.dup()))
        await stack.enter_async_context(dial_instances(worker_app, state))
        replica_app = require_valid_term(add_replica_routes(operator_app, term, application.controller), term)
        await stack.enter_async_context(serve_app(replica_app, listeners.operators.dup()))
        await stack.enter_async_context(application.task_runner)
        log.info("Serving operators on %s and workers on %s", server.listen, server.worker_listen)
        if not server.public_url:
            log.info("server.public_url is not set, so the manager connects to each instance")
        for key, value in state.runtime_settings.overrides.items():
            log.info("%s = %s overrides the settings file", key, value)
        if state.runtime_settings.is_paused:
            log.warning("The fleet is paused; `vastfleet resume` allows launches again")
        return await term.wait_until_ended()


def _finish_term(controller: Controller) -> None:
    if controller.state.store.database.lost_reason:
        return
    with suppress(StoreUnavailableError):  # the next start then records this usage
        controller.ledger_task.record_all_usage()
    if count := len(controller.state.instances):
        billing = format_count(count, "instance still bills", "instances still bill")
        log.warning("Stopping while %s. `vastfleet shutdown` destroys them.", billing)
