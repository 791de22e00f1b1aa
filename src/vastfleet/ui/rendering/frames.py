"""Frames: one snapshot per update, and the views built from it, shared by all open tabs."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, cast

from vastfleet.agent.supervisor import Supervisor
from vastfleet.control.controller import Controller
from vastfleet.ui.log_buffer import LogBuffer
from vastfleet.ui.rendering.cache import ViewCache
from vastfleet.views.dashboard import DemandView, Summary, build_demand_view, build_summary

UPDATE_INTERVAL_S = 0.5
IDLE_UPDATE_INTERVAL_S = 1.0  # while the stored state is unchanged
MAX_EVENT_LOOP_SHARE = 0.05  # a large fleet or many tabs lengthen the update interval
# Heavy worker traffic lengthens it too, since the browser may share the manager's CPU. A click still renders at once.
DELAY_PER_REQUEST_RATE_S = 0.002  # for each worker request per second
MAX_DELAY_S = 5.0


class Frame:
    def __init__(self, controller: Controller, supervisor: Supervisor, cache: ViewCache) -> None:
        self.controller, self.supervisor, self.cache = controller, supervisor, cache
        self.store = controller.state.store
        self.snapshot = controller.state.take_snapshot()
        self.now = self.snapshot.now
        self.version = controller.state.version
        self.created_at = time.monotonic()
        self._results: dict[Hashable, Any] = {}

    @cached_property
    def summary(self) -> Summary:
        return build_summary(self.controller, self.snapshot)

    @cached_property
    def demand(self) -> DemandView:
        return build_demand_view(self.snapshot)

    def compute_once[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Call `compute` only for the first request of `key` in this frame."""
        if key not in self._results:
            self._results[key] = compute()
        return cast(T, self._results[key])


class FrameProvider:
    def __init__(self, controller: Controller, supervisor: Supervisor, log_buffer: LogBuffer) -> None:
        self.controller, self._supervisor, self.log_buffer = controller, supervisor, log_buffer
        self.subscribers: dict[str, Callable[[], None]] = {}  # by client id, the update function of its current page
        self._is_dirty = False
        self._cache = ViewCache(controller.state.store.database, on_ready=self._mark_dirty)
        self.frame = Frame(controller, supervisor, self._cache)

    async def run_updates(self) -> None:
        """Update the subscribers in real time, even if the fleet's clock is simulated."""
        cpu_times_s = (0.0, 0.0)  # of the last two updates, so that one slow update does not delay the next
        with contextlib.closing(self._cache):
            while True:
                interval_s = max(UPDATE_INTERVAL_S, min(cpu_times_s) / MAX_EVENT_LOOP_SHARE)
                previous_count = self.controller.workers.request_count
                await asyncio.sleep(interval_s)
                request_rate = (self.controller.workers.request_count - previous_count) / interval_s
                if self.subscribers and (self._is_dirty or self._is_update_due(request_rate)):
                    cpu_times_s = (cpu_times_s[1], await self._update_subscribers())

    def refresh_frame(self, *, invalidate_cache: bool = False) -> None:
        self._cache.expire_entries(force=invalidate_cache)
        self.frame = Frame(self.controller, self._supervisor, self._cache)
        self._is_dirty = True  # the other tabs have not rendered this frame

    def _is_update_due(self, request_rate: float) -> bool:
        age_s = time.monotonic() - self.frame.created_at
        is_outdated = age_s > IDLE_UPDATE_INTERVAL_S or self.frame.version != self.controller.state.version
        return is_outdated and age_s >= min(MAX_DELAY_S, DELAY_PER_REQUEST_RATE_S * request_rate)

    def _mark_dirty(self) -> None:
        self._is_dirty = True

    async def _update_subscribers(self) -> float:
        """Return the CPU time used, in seconds."""
        self.refresh_frame()
        self._is_dirty, cpu_time_s = False, 0.0
        for update_page in list(self.subscribers.values()):
            started_at = time.thread_time()
            update_page()
            cpu_time_s += time.thread_time() - started_at
            await asyncio.sleep(0)  # so that a worker request waits for at most one tab
        return cpu_time_s
