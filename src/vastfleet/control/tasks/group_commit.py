"""Lets concurrent worker steps share one transaction and one pass of the control loop."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from vastfleet.control.state import FleetState
from vastfleet.store.engines import StoreUnavailableError

MIN_WAKE_INTERVAL_S = 2.0  # a pass over 1,000 instances takes as long as 100 steps
LOOP_ITERATIONS_PER_REQUEST = 3  # from the arrival of a request until its handler has run
MAX_GROUP_SIZE = 256  # changes


class GroupCommit:
    """Also a periodic task. It wakes the other tasks at once after a single step, and at intervals in a burst."""

    def __init__(self, state: FleetState) -> None:
        self._state = state
        self._wake_event = state.clock.create_wake_event()
        self._write_task: asyncio.Task[None] | None = None  # of the open group

    @asynccontextmanager
    async def join_group(self) -> AsyncIterator[None]:
        """Store the block's commits with those of concurrent requests before it exits. The block must not await."""
        state = self._state
        state.can_defer_writes = True
        try:
            yield
        finally:
            state.can_defer_writes = False
            self._write_task = self._write_task or asyncio.create_task(self._write_group())
        await asyncio.shield(self._write_task)
        if reason := state.store.database.lost_reason:  # another commit may have failed to write the group
            raise StoreUnavailableError(reason)

    async def run_once(self) -> None:
        await self._wake_event.wait(math.inf)
        self._state.wake_tasks()
        await self._state.clock.sleep(MIN_WAKE_INTERVAL_S)

    async def _write_group(self) -> None:
        """Wait until the group has stopped growing or is full, unless another commit writes it first."""
        state, previous_size = self._state, 0
        while previous_size < (size := len(state.writer.deferred_changes)) < MAX_GROUP_SIZE:
            previous_size = size
            for _ in range(LOOP_ITERATIONS_PER_REQUEST):
                await asyncio.sleep(0)
        self._write_task = None
        state.version += 1
        self._wake_event.set()
        state.writer.write_deferred_changes()
