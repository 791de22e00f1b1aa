"""Discrete virtual time: it jumps to the next timer once every spawned task is waiting on the clock."""

import asyncio
import heapq
import itertools
import math
from collections.abc import Coroutine
from contextvars import ContextVar, copy_context
from typing import Any, NamedTuple

START_TIME = 1_798_761_600.0  # 2027-01-01 00:00 UTC

# Child tasks inherit the actor, so a task counts as blocked while one of its children is.
_current_actor: ContextVar[object | None] = ContextVar("actor", default=None)


class SimClock:
    def __init__(self, start: float = START_TIME) -> None:
        self._now = start
        self._timers: list[tuple[float, int, _Waiter]] = []
        self._sequence = itertools.count()
        self._live_actors: set[object] = set()
        self._runnable_actors: set[object] = set()
        self._all_blocked = asyncio.Event()

    def now(self) -> float:
        return self._now

    async def sleep(self, seconds: float) -> None:
        await self._create_waiter(seconds).future

    def create_wake_event(self) -> SimWakeEvent:
        return SimWakeEvent(self)

    def create_task[T](self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        actor = object()
        context = copy_context()
        context.run(_current_actor.set, actor)
        self._live_actors.add(actor)
        self._runnable_actors.add(actor)
        task = asyncio.create_task(coroutine, context=context)
        task.add_done_callback(lambda _: self._remove_actor(actor))
        return task

    async def advance(self, seconds: float) -> None:
        """Run every timer that is due within `seconds`."""
        end = self._now + seconds
        await self._wait_until_blocked()
        while self._timers and self._timers[0][0] <= end:
            await self._fire_next_timers()
        self._now = end

    async def run_until_complete[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        task = self.create_task(coroutine)
        await self._wait_until_blocked()
        while not task.done():
            await self._fire_next_timers()
        return task.result()

    async def _fire_next_timers(self) -> None:
        self._now = self._timers[0][0]
        while self._timers and self._timers[0][0] == self._now:
            self._wake_waiter(heapq.heappop(self._timers)[2])
        await self._wait_until_blocked()

    async def _wait_until_blocked(self) -> None:
        while self._runnable_actors:
            self._all_blocked.clear()
            await self._all_blocked.wait()

    def _create_waiter(self, seconds: float) -> _Waiter:
        waiter = _Waiter(_current_actor.get(), asyncio.get_running_loop().create_future())
        if math.isfinite(seconds):
            heapq.heappush(self._timers, (self._now + max(0.0, seconds), next(self._sequence), waiter))
        self._mark_blocked(waiter.actor)
        return waiter

    def _wake_waiter(self, waiter: _Waiter) -> None:
        if not waiter.future.done():
            waiter.future.set_result(None)
            if waiter.actor in self._live_actors:
                self._runnable_actors.add(waiter.actor)

    def _mark_blocked(self, actor: object) -> None:
        self._runnable_actors.discard(actor)
        if not self._runnable_actors:
            self._all_blocked.set()

    def _remove_actor(self, actor: object) -> None:
        self._live_actors.discard(actor)
        self._mark_blocked(actor)


class _Waiter(NamedTuple):
    actor: object
    future: asyncio.Future[None]


class SimWakeEvent:
    def __init__(self, clock: SimClock) -> None:
        self._clock = clock
        self._is_set = False
        self._waiter: _Waiter | None = None

    def set(self) -> None:
        self._is_set = True
        if self._waiter:
            self._clock._wake_waiter(self._waiter)

    async def wait(self, timeout_s: float) -> None:
        if self._is_set:
            await asyncio.sleep(0)
        else:
            self._waiter = self._clock._create_waiter(timeout_s)
            await self._waiter.future
        self._is_set, self._waiter = False, None
