"""Opens the real adapters from the settings and the environment."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from functools import partial

from vastfleet.common.clock import Clock
from vastfleet.common.errors import InvalidInputError
from vastfleet.common.steady_clock import SteadyClock
from vastfleet.config.directory import build_local_url
from vastfleet.config.settings import Settings
from vastfleet.control.tasks.dispatch import RelayAdapter
from vastfleet.control.tasks.liveness import Ping
from vastfleet.demand.combined import CombinedSource
from vastfleet.demand.sources import open_source
from vastfleet.domain.demand import DemandSource
from vastfleet.domain.provider import KeyRejectedError, ProviderError
from vastfleet.domain.snark_market import SnarkMarket
from vastfleet.notify.watchdog import get_watchdog_url, ping_watchdog
from vastfleet.providers.vast.client import VastClient
from vastfleet.providers.vast.key import find_api_key
from vastfleet.relay.client import RelayClient, RelayLimitedSource
lazy from vastfleet.demand.curio import CurioSource  # psycopg is slow to import
lazy from vastfleet.demand.curio.snark_market import CurioSnarkMarket

KEY_CHECK_TIMEOUT_S = 5


@contextlib.asynccontextmanager
async def open_provider(settings: Settings, clock: SteadyClock | None = None) -> AsyncIterator[VastClient]:
    """A missing or rejected API key is an error. An outage is not, since workers may need the manager."""
    if (key := find_api_key()) is None:
        raise InvalidInputError("no vast.ai API key. Set VAST_API_KEY, or run `vastai set api-key`.")
    clock = clock or SteadyClock()
    async with contextlib.aclosing(
        VastClient(settings.vast.url, key, clock, on_time=clock.synchronize_time)
    ) as provider:
        try:
            await asyncio.wait_for(provider.list_instances(), KEY_CHECK_TIMEOUT_S)
            if not clock.is_synchronized:  # vast.ai's time contradicts the wall clock, and needs a confirmation
                await asyncio.wait_for(provider.list_instances(), KEY_CHECK_TIMEOUT_S)
        except KeyRejectedError as error:
            raise InvalidInputError(f"vast.ai rejected the API key: {error}") from None
        except ProviderError, TimeoutError:
            pass
        yield provider


def open_demand_and_relay(settings: Settings, token: str, clock: Clock) -> tuple[DemandSource, RelayAdapter | None]:
    """The relay is None outside relay mode. Closing the demand source also closes the relay client."""
    if settings.workload.mode != "relay":
        return open_source(settings, clock.now), None
    client = RelayClient(build_local_url(settings.relay.control), token)
    match settings.demand.source:
        case "relay":
            return client, RelayAdapter(client)
        case "curio":
            curio = CurioSource(settings, clock.now)
            relay = RelayAdapter(client, lambda: curio.deadlines, lambda: curio.failed_snaps)
            return CombinedSource(curio, client), relay
        case _:
            return RelayLimitedSource(open_source(settings, clock.now), client), RelayAdapter(client)


def create_snark_market(settings: Settings) -> SnarkMarket | None:
    if not settings.snark_market.fil_usd:
        return None
    if settings.demand.source != "curio":
        raise InvalidInputError(f'snark_market.fil_usd needs demand.source = "curio", got "{settings.demand.source}"')
    return CurioSnarkMarket(settings)


def create_watchdog_ping(settings: Settings) -> Ping | None:
    url = get_watchdog_url(settings.alerts, os.environ)
    return partial(ping_watchdog, url) if url else None
