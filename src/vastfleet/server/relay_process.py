"""`vastfleet relay`: its two listeners, and the Curio process that depends on them."""

import asyncio
import logging
import os
import secrets
from contextlib import AsyncExitStack, closing
from pathlib import Path

from vastfleet.common.steady_clock import SteadyClock
from vastfleet.config.directory import ConfigDirectory
from vastfleet.domain.alerts import AlertCondition
from vastfleet.relay.curio_layer import compute_max_pending, compute_prove_timeout
from vastfleet.relay.server.curio_process import CurioProcess
from vastfleet.relay.server.demand_monitor import DemandMonitor
from vastfleet.relay.server.grpc_service import ProveService
from vastfleet.relay.server.journal_store import JournalStore
from vastfleet.relay.server.routes import create_relay_app
from vastfleet.relay.server.scheduler import ProofScheduler
from vastfleet.relay.server.snap_key import SnapKeySource
from vastfleet.relay.server.snap_verifier import SnapVerifier
from vastfleet.relay.server.spool import Spool, open_spool
from vastfleet.server.log_setup import start_logging
from vastfleet.server.process import create_interrupt_event
from vastfleet.web.listener import bind_socket, serve_app

log = logging.getLogger(__name__)


def run_relay(config: ConfigDirectory) -> None:
    start_logging(config)
    directory = get_spool_directory(config)
    with (
        open_spool(directory, int(config.settings.relay.spool_gb * 1e9)) as spool,
        closing(JournalStore(directory / "journal.db")) as store,
    ):
        asyncio.run(_serve_relay(config, spool, store))


def get_spool_directory(config: ConfigDirectory) -> Path:
    return config.path / Path(config.settings.relay.spool).expanduser() / f"{config.settings.fleet.name}.spool"


async def _serve_relay(config: ConfigDirectory, spool: Spool, store: JournalStore) -> None:
    settings, clock, interrupted = config.settings.relay, SteadyClock(), create_interrupt_event()
    curio = CurioProcess(settings.command, config.path / f"{config.settings.fleet.name}.curio", clock)
    scheduler = ProofScheduler(lambda: secrets.token_hex(16), store)
    thread_limit = [os.cpu_count() or 1] if settings.command else []  # Curio opens at most one call per thread
    call_limits = [compute_max_pending(config.settings), *thread_limit]
    market_limit = compute_max_pending(config.settings, market=True)
    prove_timeout, is_only_source = compute_prove_timeout(config.settings), config.settings.demand.source == "relay"
    monitor = DemandMonitor(scheduler, call_limits, prove_timeout, market_limit, is_only_source=is_only_source)
    verifier = SnapVerifier(scheduler, SnapKeySource(config.settings.workload, get_spool_directory(config)), clock)
    token = config.ensure_token()

    def get_alert_conditions() -> list[AlertCondition]:
        return [*curio.get_alert_conditions(), *verifier.get_alert_conditions()]

    async with AsyncExitStack() as stack:
        listener = stack.enter_context(bind_socket("relay.control", settings.control))
        await stack.enter_async_context(ProveService(scheduler, spool, monitor, clock).run_server(settings.listen))
        app = create_relay_app(scheduler, spool, monitor, get_alert_conditions, clock, token)
        await stack.enter_async_context(serve_app(app, listener))
        await stack.enter_async_context(verifier.run_in_background())
        await stack.enter_async_context(curio.supervise_process())  # last to start and first to stop
        log.info("Relaying for Curio on %s and for `serve` on %s", settings.listen, settings.control)
        await interrupted.wait()
