"""Runs each periodic task in an asyncio task of its own, and retries it after a failure."""

import asyncio
import logging
from collections.abc import Sequence
from typing import Protocol

from vastfleet.common.clock import Clock
from vastfleet.store.engines import StoreUnavailableError

log = logging.getLogger(__name__)

MIN_RETRY_DELAY_S = 2.0
MAX_RETRY_DELAY_S = 60.0  # an iteration may call the provider before it fails


class PeriodicTask(Protocol):
    async def run_once(self) -> None:
        """Run one iteration, including the wait before the next."""


class TaskRunner:
    """As an async context manager, it starts the tasks on entry and stops them on exit."""

    def __init__(self, clock: Clock, tasks: Sequence[PeriodicTask]) -> None:
        self._clock = clock
        self._tasks = tasks
        self._asyncio_tasks: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> None:
        self.start()

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    def start(self) -> None:
        self._asyncio_tasks = [self._clock.create_task(self._run_forever(task)) for task in self._tasks]

    def cancel_tasks(self) -> None:
        """No cleanup is needed: work in progress is in the store, exactly as after a crash."""
        for task in self._asyncio_tasks:
            task.cancel()

    async def stop(self) -> None:
        # A library may swallow a cancellation, and a leader that cannot stop would keep its lease forever.
        while running := [task for task in self._asyncio_tasks if not task.done()]:
            self.cancel_tasks()
            await asyncio.wait(running, timeout=0.5)

    async def _run_forever(self, task: PeriodicTask) -> None:
        retry_delay = MIN_RETRY_DELAY_S
        while True:
            try:
                await task.run_once()
                retry_delay = MIN_RETRY_DELAY_S
                continue
            except StoreUnavailableError as error:
                log.error("%s", error)
            except Exception:
                log.exception("%s failed and will be retried", task.run_once.__qualname__)
            await self._clock.sleep(retry_delay)
            retry_delay = min(2 * retry_delay, MAX_RETRY_DELAY_S)
