"""Refreshes the shared list of offers, within the provider's daily search quota."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from vastfleet.common.errors import ActionRejectedError, NotFoundError, RejectionReason, UnavailableError
from vastfleet.common.units import MINUTE
from vastfleet.control.state import FleetState
from vastfleet.control.tasks.loop_status import LoopStatus
from vastfleet.domain.provider import Offer, Provider, ProviderError, QuotaExceededError
from vastfleet.planner.offer_search import (
    SECOND_PAGE_INTERVAL,
    build_offer_query,
    build_second_page_query,
    compute_search_interval,
    merge_pages,
)

MIN_URGENT_SEARCH_INTERVAL = 20 * MINUTE  # an urgent search may use the quota's reserve
PRICE_ROUNDING = 0.005  # prices are shown in cents
MAX_SHOWN_OFFERS = 5000


class OfferSearchTask:
    def __init__(self, state: FleetState, provider: Provider, loop_status: LoopStatus) -> None:
        self._state = state
        self._provider = provider
        self._loop_status = loop_status
        self._searched_at = self._urgent_search_at = self._second_page_at = -math.inf
        self._row_counts = 0, 0  # of the two pages
        self._shown_offers: dict[int, Offer] = {}  # as last shown, or else as first found
        self._query = build_offer_query(state.settings)

    async def run_once(self) -> None:
        state, plan = self._state, self._loop_status.plan
        is_scaling_up = plan is not None and plan.is_scaling_up
        interval = compute_search_interval(state.settings, is_scaling_up=is_scaling_up, row_counts=self._row_counts)
        is_due = abs(state.clock.now() - self._searched_at) >= interval
        if is_due or state.account.search_error is not None or self._have_filters_changed():
            await self._refresh_offers(is_scaling_up=is_scaling_up)
        await state.clock.sleep(state.settings.vast.poll)

    def mark_offers_shown(self) -> None:
        """Make the shared list's prices the ones that `find_offer` compares with."""
        self._shown_offers |= {offer.id: offer for offer in self._state.account.offers}

    async def find_offer(self, offer_id: int, shown_dph: float | None = None) -> Offer:
        """Return the offer at its current prices. Raise ActionRejectedError if one has risen since it was shown."""
        state = self._state
        offer = await self._fetch_offer(offer_id)
        state.update_account(offers=[offer if each.id == offer_id else each for each in state.account.offers])
        shown, self._shown_offers[offer_id] = self._shown_offers.get(offer_id, offer), offer
        disk_gb = state.settings.workload.disk_gb
        for name, unit, old, new in (
            ("price", "/h", shown.compute_dph(disk_gb) if shown_dph is None else shown_dph, offer.compute_dph(disk_gb)),
            ("download price", "/TB", 1000 * shown.down_cost, 1000 * offer.down_cost),
            ("upload price", "/TB", 1000 * shown.up_cost, 1000 * offer.up_cost),
        ):
            if new > old + PRICE_ROUNDING:
                reason = f"the {name} of offer {offer_id} rose from ${old:.2f}{unit} to ${new:.2f}{unit}"
                raise ActionRejectedError(RejectionReason.PRICE, f"{reason}; launch it again to accept that")
        return offer

    async def _fetch_offer(self, offer_id: int) -> Offer:
        """The shared list serves if the search does not, since the first listing checks the price again."""
        state = self._state
        cached = next((offer for offer in state.account.offers if offer.id == offer_id), None)
        query = replace(build_offer_query(state.settings), offer_id=offer_id, limit=1)
        try:
            offer = next(iter(await self._provider.search_offers(query, urgent=True)), cached)
        except ProviderError as error:
            if cached is None:
                raise UnavailableError(f"the offer search failed: {error}") from error
            return cached
        if offer is None:
            raise NotFoundError(
                f"offer {offer_id} is unavailable or fails the [workload] filters; see `vastfleet offers`"
            )
        return offer

    def _have_filters_changed(self) -> bool:
        return self._query != build_offer_query(self._state.settings)

    async def _refresh_offers(self, *, is_scaling_up: bool) -> None:
        state, snapshot = self._state, self._state.take_snapshot()
        is_emergency = is_scaling_up and (snapshot.is_work_at_risk or not snapshot.capacities)
        is_urgent = is_emergency and snapshot.now - self._urgent_search_at >= MIN_URGENT_SEARCH_INTERVAL
        if self._have_filters_changed():
            self._query, self._second_page_at = build_offer_query(state.settings), -math.inf
        try:
            first_page = await self._provider.search_offers(self._query, urgent=is_urgent)
        except ProviderError as error:
            self._searched_at = snapshot.now
            if not isinstance(error, QuotaExceededError) or not state.account.offers:
                state.update_account(search_error=f"the offer search failed ({error})")
            return
        offers = await self._add_second_page(first_page)
        if self._have_filters_changed():  # during the search
            return
        self._searched_at, self._row_counts = snapshot.now, (len(first_page), len(offers) - len(first_page))
        self._urgent_search_at = snapshot.now if is_urgent else self._urgent_search_at
        current = {offer.id: self._shown_offers.pop(offer.id, offer) for offer in offers}
        self._shown_offers = dict([*self._shown_offers.items(), *current.items()][-MAX_SHOWN_OFFERS:])
        state.update_account(offers=offers, offers_at=state.clock.now(), search_error=None)
        state.wake_tasks()

    async def _add_second_page(self, first_page: Sequence[Offer]) -> Sequence[Offer]:
        """The quota allows fewer searches of the second page, so its last result serves in between."""
        state, now = self._state, self._state.clock.now()
        if (query := build_second_page_query(self._query, first_page)) is None:
            return first_page
        if abs(now - self._second_page_at) >= SECOND_PAGE_INTERVAL:
            with suppress(ProviderError):
                second_page = await self._provider.search_offers(query)
                self._second_page_at = now
                return merge_pages(first_page, second_page, query)
        is_cache_valid = abs(now - self._second_page_at) < 2 * SECOND_PAGE_INTERVAL
        return merge_pages(first_page, state.account.offers if is_cache_valid else (), query)
