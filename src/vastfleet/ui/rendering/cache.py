"""A cache of expensive views. Each lifetime is proportional to the build time, so builds take about 1% of the time."""

import asyncio
import math
import time
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, cast

from vastfleet.store.database import Database

TTL_FACTOR = 100  # an entry's time to live, as a multiple of its build time
BACKGROUND_TTL_FACTOR = 400  # background views query the ledger, which changes only every few minutes
MAX_TTL_S = 60.0
ERROR_TTL_S = 5.0


class _CacheEntry(NamedTuple):
    value: Any = None
    error: Exception | None = None
    build_time_s: float = 0.02
    expires_at: float = -math.inf


class ViewCache:
    def __init__(self, database: Database, on_ready: Callable[[], None]) -> None:
        self._on_ready = on_ready
        self._entries: dict[Hashable, _CacheEntry] = {}
        self._tasks: dict[Hashable, asyncio.Task[None]] = {}
        self._build_lock = asyncio.Lock()
        self._now = time.monotonic()
        with database.begin_transaction() as connection:
            # An in-memory database has a single connection, which threads must not share.
            self._can_use_threads = bool(connection.engine.url.database)

    def get_view[T](self, key: Hashable, build: Callable[[], T]) -> T:
        if self._is_expired(key):
            self._entries[key] = self._build_entry(key, build, TTL_FACTOR)
        return cast(T, self._get_value(key))

    def get_background_view[T](self, key: Hashable, build: Callable[[], T]) -> T | None:
        """Run `build` on a thread, where it cannot delay worker requests. Return None until its first result."""
        if not self._can_use_threads:
            return self.get_view(key, build)
        if self._is_expired(key) and key not in self._tasks:
            self._tasks[key] = asyncio.create_task(self._build_in_background(key, build))
        return cast(T | None, self._get_value(key))

    def expire_entries(self, *, force: bool) -> None:
        """Entries expire only in this call, so a frame builds no view twice. With `force`, all of them expire."""
        self._now = now = time.monotonic()
        self._entries = {
            key: entry._replace(expires_at=min(entry.expires_at, now)) if force else entry
            for key, entry in self._entries.items()
            if entry.expires_at > now - MAX_TTL_S
        }

    def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()

    def _is_expired(self, key: Hashable) -> bool:
        return self._entries.get(key, _CacheEntry()).expires_at <= self._now

    def _get_value(self, key: Hashable) -> object:
        entry = self._entries.get(key, _CacheEntry())
        if entry.error:
            raise entry.error
        return entry.value

    def _build_entry(self, key: Hashable, build: Callable[[], object], ttl_factor: int) -> _CacheEntry:
        started_at, value = time.monotonic(), build()
        build_time_s = (finished_at := time.monotonic()) - started_at
        # The shorter of the last two build times, so that one system stall does not give a cheap view a long TTL.
        ttl_s = min(MAX_TTL_S, ttl_factor * min(build_time_s, self._entries.get(key, _CacheEntry()).build_time_s))
        return _CacheEntry(value, None, build_time_s, finished_at + ttl_s)

    async def _build_in_background(self, key: Hashable, build: Callable[[], object]) -> None:
        try:
            async with self._build_lock:
                self._entries[key] = await asyncio.to_thread(self._build_entry, key, build, BACKGROUND_TTL_FACTOR)
        except Exception as error:
            self._entries[key] = _CacheEntry(error=error, expires_at=time.monotonic() + ERROR_TTL_S)
        del self._tasks[key]
        self._on_ready()
