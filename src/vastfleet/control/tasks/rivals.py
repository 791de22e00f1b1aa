"""Finds the instances whose workers report to another manager with this fleet's identity."""

import asyncio
from collections.abc import Awaitable, Callable

from vastfleet.control.state import FleetState
from vastfleet.domain.provider import InstanceListing

type RivalProbe = Callable[[str], Awaitable[bool]]  # returns True if another manager of this fleet serves the URL


class RivalMonitor:
    def __init__(self, state: FleetState, probe_url: RivalProbe) -> None:
        self._state = state
        self._probe_url = probe_url
        self._confirmed_at: dict[str, float] = {}  # by URL

    async def check_listing(self, listing: InstanceListing) -> None:
        """Must finish before `listing` is reconciled, since maintenance may remove a new orphan at once."""
        state = self._state
        labelled = ((state.identity.parse_label(row.label), row.manager_url) for row in listing.provider_instances)
        url_by_id = {launch_id: url for launch_id, url in labelled if launch_id and url and self._is_silent(launch_id)}
        urls = list(set(url_by_id.values()))
        results = await asyncio.gather(*map(self._probe_url, urls)) if urls else []
        now = state.clock.now()
        self._confirmed_at |= {url: now for url, is_rival in zip(urls, results, strict=True) if is_rival}
        # The other manager may be restarting. If it is gone for longer than this, its workers destroy themselves.
        rival_urls = {url for url, at in self._confirmed_at.items() if now - at < state.settings.timeouts.abandoned}
        rival_ids = frozenset(launch_id for launch_id, url in url_by_id.items() if url in rival_urls)
        if rival_ids != state.account.rival_ids:
            state.update_account(rival_ids=rival_ids)
            state.notify_change()

    def _is_silent(self, launch_id: str) -> bool:
        state = self._state
        if (instance := state.instances.get(launch_id)) is None:
            return launch_id not in state.destroyed_instances
        if instance.heartbeat is None:
            return True
        return state.clock.now() - instance.heartbeat.at > state.settings.timeouts.heartbeat / 2
