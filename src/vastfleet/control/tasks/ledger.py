"""Records each instance's cost and proof count in the ledger every few minutes."""

import asyncio
from collections.abc import Iterable
from dataclasses import replace
from itertools import batched

from vastfleet.control.state import FleetState
from vastfleet.domain.daily_budget import record_hourly_limit
from vastfleet.domain.instance import WORKING_STATES
from vastfleet.domain.ledger import LEDGER_INTERVAL
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.policy.effects import remeasure_machine

BATCH_SIZE = 20  # a batch of instances blocks the event loop


class LedgerTask:
    def __init__(self, state: FleetState) -> None:
        self._state = state

    async def run_once(self) -> None:
        self._record_hourly_limit()
        snapshot = self._state.take_snapshot()
        for launch_ids in batched(snapshot.instances, BATCH_SIZE, strict=False):
            self._record_usage(launch_ids, snapshot)
            await asyncio.sleep(0)
        self._state.prune_expired()
        # This also stores heartbeats. Relative to a short timeout, an old one would look unresponsive after a crash.
        await self._state.clock.sleep(min(LEDGER_INTERVAL, 2 * self._state.settings.timeouts.heartbeat))

    def record_all_usage(self) -> None:
        """Record the usage of all instances in one transaction."""
        self._record_usage(self._state.instances, self._state.take_snapshot())

    def _record_hourly_limit(self) -> None:
        state, recorded = self._state, self._state.runtime_settings.hourly_limits
        history = record_hourly_limit(recorded, state.settings.limits.max_spend_per_hour, state.clock.now())
        if history is not recorded:
            state.commit(replace(state.runtime_settings, hourly_limits=history), notify=False)

    def _record_usage(self, launch_ids: Iterable[str], snapshot: FleetSnapshot) -> None:
        # `snapshot` may predate other commits, and a new one copies the whole fleet. So the instances,
        # and the time and machines that `remeasure_machine` reads, come from the current state.
        state = self._state
        snapshot = replace(snapshot, now=state.clock.now(), machines=state.machines)
        instances = [state.instances[launch_id] for launch_id in launch_ids if launch_id in state.instances]
        machines = [remeasure_machine(instance, snapshot) for instance in instances if instance.state in WORKING_STATES]
        state.commit(*instances, *filter(None, machines), notify=False)
