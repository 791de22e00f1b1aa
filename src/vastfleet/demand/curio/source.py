"""The `curio` demand source."""

import asyncio
import os
import time
from collections.abc import Callable, Mapping, Sequence

import psycopg

from vastfleet.config.settings import Settings
from vastfleet.demand.curio.connection import build_conninfo, run_transaction
from vastfleet.demand.curio.queries import QueryResults, run_queries
from vastfleet.demand.curio.queue_scan import QueueScan, scan_queue
from vastfleet.demand.curio.request_ids import DeadlineMap
from vastfleet.domain.demand import DemandReading


class CurioSource:
    def __init__(self, settings: Settings, now: Callable[[], float] = time.time, timeout_s: float = 20) -> None:
        """`timeout_s` applies to connecting, and again to the queries."""
        self._conninfo = build_conninfo(settings.demand.url, os.environ)
        self._settings = settings
        self._now = now
        self._timeout_s = timeout_s
        self._last_scan = QueueScan()

    @property
    def deadlines(self) -> Mapping[str, float]:
        """The deal and Snark market deadlines on our clock, by cuzk request id."""
        return DeadlineMap(self._last_scan.deadlines)

    @property
    def failed_snaps(self) -> Mapping[str, str]:
        """The submission error of each Snap whose proof may be invalid, by request id. A batch fails as a whole."""
        return self._last_scan.failed_snaps

    @property
    def missing_grants(self) -> Sequence[str]:
        """The GRANT statements for the optional columns that the login cannot read."""
        return self._last_scan.missing_grants

    async def read_demand(self) -> DemandReading:
        started_at, results = await run_transaction(self._conninfo, self._timeout_s, self._run_queries)
        skew = started_at - results.now
        # Scanning a large pipeline would block the event loop.
        self._last_scan = await asyncio.to_thread(scan_queue, results, self._last_scan, self._settings, skew)
        return self._last_scan.reading

    async def aclose(self) -> None:
        """No connection outlives a read."""

    async def _run_queries(self, connection: psycopg.AsyncConnection) -> tuple[float, QueryResults]:
        return self._now(), await run_queries(connection, self._last_scan.read_at)
