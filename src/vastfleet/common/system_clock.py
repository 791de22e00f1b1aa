"""The Clock that uses real time."""

import asyncio
import contextlib
import time
from collections.abc import Coroutine
from typing import Any


class SystemWakeEvent:
    def __init__(self) -> None:
        self._event = asyncio.Event()

    def set(self) -> None:
        self._event.set()

    async def wait(self, timeout_s: float) -> None:
        await asyncio.sleep(0)  # an event that is always set must not starve other tasks
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                await self._event.wait()
        self._event.clear()


class SystemClock:
    def now(self) -> float:
        return time.time()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def create_wake_event(self) -> SystemWakeEvent:
        return SystemWakeEvent()

    def create_task[T](self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        return asyncio.create_task(coroutine)
