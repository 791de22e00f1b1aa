"""Sends one kind of provider call for each instance whose stored state requires it."""

import logging
import math
from collections.abc import Awaitable, Callable

from vastfleet.common.units import MINUTE, compute_backoff
from vastfleet.control.state import FleetState
from vastfleet.domain.instance import Instance
from vastfleet.domain.provider import ProviderError

log = logging.getLogger(__name__)

MAX_RETRY_DELAY_S = 60.0
URGENT_RETRY_DELAY_S = 5.0  # for an instance that bills above its offer, by any amount
MAX_URGENT_ATTEMPTS = 360
MAX_POWER_ATTEMPTS = 8
OUTAGE_RECOVERY_S = 5 * MINUTE  # after a failed listing, during which failed calls are not blamed on an instance

type ProviderCall = Callable[[Instance, int], Awaitable[None]]  # takes the attempt number, from 1


def are_retries_exhausted(attempt: int, state: FleetState) -> bool:
    """False during an outage of the provider, in which the destroy that follows would fail too."""
    failed_at = state.account.listing_failed_at
    is_outage = failed_at is not None and state.clock.now() - failed_at < OUTAGE_RECOVERY_S
    return attempt >= MAX_POWER_ATTEMPTS and not is_outage


class ProviderCallTask:
    """Makes `call` for each instance that needs it, with a back-off per instance so that failures block no other."""

    def __init__(
        self,
        state: FleetState,
        needs_call: Callable[[Instance], bool],
        call: ProviderCall,
        *,
        include_destroyed: bool = False,
    ) -> None:
        self._state = state
        self._needs_call = needs_call
        self._call = call
        self._include_destroyed = include_destroyed
        self._wake_event = state.create_wake_event()
        self._retries: dict[str, tuple[float, int]] = {}  # (due time, attempt number) by launch id

    async def run_once(self) -> None:
        now = self._state.clock.now()
        destroyed = self._state.destroyed_instances.values() if self._include_destroyed else ()
        pending = [instance for instance in (*self._state.instances.values(), *destroyed) if self._needs_call(instance)]
        self._retries = retries = {each.launch_id: self._retries.get(each.launch_id, (0.0, 1)) for each in pending}
        if not pending:
            await self._wake_event.wait(math.inf)
            return
        instance = min(pending, key=lambda each: (retries[each.launch_id], -each.dph if each.is_billing_gpu else 0))
        due_at, attempt = retries[instance.launch_id]
        if 0 < due_at - now <= MAX_RETRY_DELAY_S:  # a longer delay means that the clock was set back
            await self._wake_event.wait(due_at - now)
            return
        try:
            await self._call(instance, attempt)
        except ProviderError as error:
            log.warning("%s: %s; retrying", instance.name, error)
            is_urgent = instance.overcharge and instance.destroyed_at is None and attempt <= MAX_URGENT_ATTEMPTS
            max_delay_s = URGENT_RETRY_DELAY_S if is_urgent else MAX_RETRY_DELAY_S - 1
            delay = compute_backoff(attempt, 1.0, max_delay_s)
            retries[instance.launch_id] = (self._state.clock.now() + delay, attempt + 1)
