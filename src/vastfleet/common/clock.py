"""The clock protocol. Every wait goes through a Clock, so that a simulation can supply virtual time."""

import asyncio
from collections.abc import Coroutine
from typing import Any, Protocol


class WakeEvent(Protocol):
    """Wakes one waiting task. A `set` with no task waiting ends the next `wait` at once."""

    def set(self) -> None: ...

    async def wait(self, timeout_s: float) -> None: ...


class Clock(Protocol):
    def now(self) -> float: ...

    async def sleep(self, seconds: float) -> None: ...

    def create_wake_event(self) -> WakeEvent: ...

    def create_task[T](self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Simulated time does not advance until the task sleeps, waits on a WakeEvent or ends."""
