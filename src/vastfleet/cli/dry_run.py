"""`vastfleet serve --dry-run`: plans on the real market and demand, with no database and a read-only provider."""

import asyncio
import contextlib
import logging
import math
import sys
import time
from collections.abc import Sequence
from typing import cast

from starlette.types import ASGIApp, Receive, Scope, Send

from vastfleet.api.operator.app import create_operator_app
from vastfleet.cli import render
from vastfleet.common.errors import ConflictError, InvalidInputError
from vastfleet.common.steady_clock import SteadyClock
from vastfleet.common.text import format_count
from vastfleet.common.units import MINUTE
from vastfleet.config.directory import ConfigDirectory, generate_identity
from vastfleet.config.identity import has_fleet_name
from vastfleet.control.controller import Controller
from vastfleet.control.services.tokens import TokenService
from vastfleet.domain.provider import Offer, OfferQuery, Provider, ProviderRejectedError
from vastfleet.server.adapters import open_demand_and_relay, open_provider
from vastfleet.server.application import Adapters, build_application
from vastfleet.server.isolated_config import isolate_config
from vastfleet.server.process import create_interrupt_event, log_to_stderr
from vastfleet.store.engines import IN_MEMORY
from vastfleet.store.store import Store
from vastfleet.views.dashboard import build_demand_view
from vastfleet.views.plan import build_plan_view
from vastfleet.web.errors import build_error_response
from vastfleet.web.listener import bind_socket, serve_app

POLL_INTERVAL_S = 1.0
SEARCH_INTERVAL = 30 * MINUTE
_READ_METHODS = ("list_instances", "get_instance", "get_container_log", "get_credit", "get_charges")


class ReadOnlyProvider:
    """Rejects every call except `search_offers` and _READ_METHODS."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._search_cache: dict[OfferQuery, tuple[float, Sequence[Offer]]] = {}

    async def search_offers(self, query: OfferQuery, *, urgent: bool = False) -> Sequence[Offer]:
        """Cached, since a dry run always lacks capacity and would exhaust the search quota of the real fleet."""
        if time.monotonic() - self._search_cache.get(query, (-math.inf,))[0] >= SEARCH_INTERVAL:
            self._search_cache[query] = time.monotonic(), await self._provider.search_offers(query)
        return self._search_cache[query][1]

    def __getattr__(self, name: str) -> object:
        async def reject_call(*_: object, **__: object) -> None:
            raise ProviderRejectedError(f"a dry run makes no {name} call")

        return getattr(self._provider, name) if name in _READ_METHODS else reject_call


def start_dry_run(config: ConfigDirectory) -> None:
    log_to_stderr(logging.WARNING)
    asyncio.run(_watch_plan(config))


async def _watch_plan(config: ConfigDirectory) -> None:
    settings, interrupted = isolate_config(config, "dry-run").settings, create_interrupt_event()
    async with contextlib.AsyncExitStack() as stack:
        clock = SteadyClock()
        provider = await stack.enter_async_context(open_provider(settings, clock))
        token = config.ensure_token()
        demand, _ = open_demand_and_relay(settings, token, clock)  # only `serve` may control the relay
        adapters = Adapters(
            identity=generate_identity(),
            store=stack.enter_context(contextlib.closing(Store(IN_MEMORY))),
            provider=cast(Provider, ReadOnlyProvider(provider)),
            clock=clock,
            demand=await stack.enter_async_context(contextlib.aclosing(demand)),
        )
        application = build_application(settings, adapters)
        controller = application.controller
        print("Dry run: nothing is rented, destroyed or stored. Ctrl-C ends it.", file=sys.stderr)
        with contextlib.suppress(InvalidInputError):  # the real `serve` may hold the port
            listener = stack.enter_context(bind_socket("server.listen", settings.server.listen))
            api = create_operator_app(controller, TokenService(controller.state, token))
            await stack.enter_async_context(serve_app(_reject_writes(api), listener))
            print("`vastfleet status`, `offers` and `plan` show more.", file=sys.stderr)
        await stack.enter_async_context(application.task_runner)
        last_text = ""
        while not interrupted.is_set():
            if (text := _describe_plan(controller, config.settings.fleet.name)) not in ("", last_text):
                print(time.strftime("%H:%M:%S"), last_text := text, flush=True)
            await asyncio.sleep(POLL_INTERVAL_S)


def _reject_writes(app: ASGIApp) -> ASGIApp:
    """Otherwise `shutdown` would take this empty fleet for the real one, and report success."""

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        is_write = scope["type"] == "http" and scope["method"] != "GET"
        error = ConflictError("this is `serve --dry-run`, which changes nothing; stop it first")
        await (build_error_response(error) if is_write else app)(scope, receive, send)

    return handle_request


def _describe_plan(controller: Controller, fleet_name: str) -> str:
    """Return "" until the instance list, the offers and the demand have each been polled."""
    snapshot = controller.state.take_snapshot()
    account, demand = snapshot.account, snapshot.demand
    has_listed = account.listed_at or account.listing_error
    has_searched = account.offers_at or account.search_error
    if not (has_listed and has_searched and (demand.read_at or demand.error)):
        return ""
    plan = build_plan_view(controller)
    lines = [plan.summary, *(f"Would {step.action}: {step.reason}" for step in plan.actions)]
    if snapshot.settings.demand.source != "fixed":
        lines.insert(1, render.format_demand(build_demand_view(snapshot).model_dump()))
    if count := sum(has_fleet_name(instance.label, fleet_name) for instance in account.foreign_instances):
        lines.append(f"This plan is for an empty fleet: it ignores {format_count(count, 'instance')} of {fleet_name}.")
    return "\n  ".join(lines)
