"""Prunes old records every few hours."""

from vastfleet.common.units import HOUR, MINUTE
from vastfleet.control.state import FleetState
from vastfleet.store.retention import prune_database

PRUNE_INTERVAL = 6 * HOUR
PRUNE_DELAY = 10 * MINUTE  # so that a wrong clock at startup is corrected before anything is deleted


class RetentionTask:
    def __init__(self, state: FleetState) -> None:
        self._state = state

    async def run_once(self) -> None:
        await self._state.clock.sleep(PRUNE_DELAY)
        await prune_database(self._state.store.database, self._state.clock.now())
        await self._state.clock.sleep(PRUNE_INTERVAL - PRUNE_DELAY)
