"""Polls the provider's listing and credit. Each poll is its own task, so a slow one delays nothing else."""

import logging
from collections.abc import Awaitable, Callable, Sequence

from vastfleet.control.state import FleetState
from vastfleet.control.tasks.executor import Executor
from vastfleet.domain.instance import Instance
from vastfleet.domain.provider import InstanceListing, Provider, ProviderError
from vastfleet.planner.offer_estimates import estimate_offers
from vastfleet.policy import reconcile
from vastfleet.policy.overcharges import avoid_overcharging_machine

log = logging.getLogger(__name__)

LISTINGS_PER_CREDIT_POLL = 10
SHUTDOWN_POLL_INTERVAL_S = 2.0
MAX_LOOKUPS_PER_LISTING = 3  # of instances that are missing from it

type ListingCheck = Callable[[InstanceListing], Awaitable[None]]


class ListingPoll:
    def __init__(
        self, state: FleetState, provider: Provider, executor: Executor, checks: Sequence[ListingCheck]
    ) -> None:
        """Each of `checks` sees a listing before it is reconciled."""
        self._checks = checks
        self._state = state
        self._provider = provider
        self._executor = executor
        self._wake_event = state.clock.create_wake_event()
        self.confirmed_empty_at: float | None = None  # the start of the last listing, if it had none of our instances
        self._looked_up_at: dict[str, float] = {}

    async def run_once(self) -> None:
        state, began_at = self._state, self._state.clock.now()
        had_no_listing = state.account.listed_at is None or state.account.listing_error is not None
        try:
            listing = await self._provider.list_instances()
        except ProviderError as error:
            self.confirmed_empty_at = None
            state.update_account(listing_error=str(error), listing_failed_at=state.clock.now())
            state.wake_tasks()
        else:
            for check_listing in self._checks:
                await check_listing(listing)
            missing = self._reconcile_listing(listing, began_at)
            if had_no_listing:
                state.wake_tasks()
            await self._look_up_missing(missing)
        interval = state.settings.vast.poll
        is_urgent = state.runtime_settings.is_shutting_down and (state.instances or self.confirmed_empty_at is None)
        await self._wake_event.wait(min(interval, SHUTDOWN_POLL_INTERVAL_S) if is_urgent else interval)

    def request_listing(self) -> None:
        self.confirmed_empty_at = None
        self._wake_event.set()

    def _reconcile_listing(self, listing: InstanceListing, began_at: float) -> list[Instance]:
        state = self._state
        listed_ids = set(filter(None, (state.identity.parse_label(each.label) for each in listing.provider_instances)))
        if state.account.never_listed_ids:
            state.update_account(never_listed_ids=state.account.never_listed_ids - listed_ids)
        snapshot = state.take_snapshot()
        archived = {
            launch_id: instance
            for launch_id in listed_ids - state.instances.keys()
            if (instance := state.find_instance(launch_id))
        }
        inputs = reconcile.ReconcileInput(listing, began_at, archived, self._executor.creating_launch_id)
        result = reconcile.reconcile_listing(
            inputs, snapshot, state.identity, lambda offer: estimate_offers(snapshot, [offer])[0].rate
        )
        state.commit(*result.durable_changes)
        for instance in result.status_updates:
            state.update_in_memory(instance)
        state.update_account(
            listed_at=snapshot.now,
            listing_duration_s=max(0.0, snapshot.now - began_at),
            listing_error=None,
            foreign_instances=result.foreign_instances,
        )
        self.confirmed_empty_at = None if listed_ids or listing.unreadable_count else began_at
        return result.missing

    async def _look_up_missing(self, missing: list[Instance]) -> None:
        """Query missing instances one by one: a listing can be partial, so absence from it is not a status."""
        state = self._state
        self._looked_up_at = {each.launch_id: self._looked_up_at.get(each.launch_id, 0.0) for each in missing}
        for instance in sorted(missing, key=lambda each: self._looked_up_at[each.launch_id])[:MAX_LOOKUPS_PER_LISTING]:
            assert instance.provider_instance_id is not None
            self._looked_up_at[instance.launch_id] = state.clock.now()
            try:
                provider_instance = await self._provider.get_instance(instance.provider_instance_id)
            except ProviderError as error:
                log.warning("%s is not listed, and its lookup failed: %s", instance.name, error)
                return
            if current := state.instances.get(instance.launch_id):
                snapshot = state.take_snapshot()
                updated = reconcile.update_provider_status(current, provider_instance, snapshot)
                state.commit(updated, *avoid_overcharging_machine(current, updated, snapshot))


class CreditPoll:
    def __init__(self, state: FleetState, provider: Provider) -> None:
        self._state = state
        self._provider = provider

    async def run_once(self) -> None:
        await self._read_credit()
        for _ in range(LISTINGS_PER_CREDIT_POLL):
            await self._state.clock.sleep(self._state.settings.vast.poll)
            if any(map(_is_unexpectedly_down, self._state.instances.values())):
                return  # a lack of credit must be known before its host is penalized

    async def _read_credit(self) -> None:
        state = self._state
        try:
            state.update_account(credit=await self._provider.get_credit())
        except ProviderError as error:
            log.info("The account's credit could not be read: %s", error)
            if (state.account.credit or 0) <= 0:  # a stale zero balance must not block launches indefinitely
                state.update_account(credit=None)
        if state.account.is_out_of_credit:
            state.update_account(out_of_credit_at=state.clock.now())


def _is_unexpectedly_down(instance: Instance) -> bool:
    return instance.has_capacity and instance.provider_status is not None and instance.provider_status.down_readings > 0
