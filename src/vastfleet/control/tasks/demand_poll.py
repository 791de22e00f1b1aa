"""Polls the demand source, and checkpoints the history so that a restart keeps the forecast."""

import hashlib
import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain

from vastfleet.config.settings import Settings
from vastfleet.control.state import FleetState
from vastfleet.demand.fixed import FixedSource
from vastfleet.domain.demand import (
    ARRIVAL_BIN_S,
    MAX_POLL_DELAY_S,
    Demand,
    DemandReading,
    DemandSource,
    DemandUnknownError,
    apply_reading,
    discard_baseline,
)
from vastfleet.domain.instance import WORKING_STATES
from vastfleet.store.engines import StoreUnavailableError
from vastfleet.store.records.demand import DemandRecord
from vastfleet.store.repositories.checkpoints import load_checkpoint, save_checkpoint

log = logging.getLogger(__name__)

CHECKPOINT_ID = "demand"


class DemandPoll:
    def __init__(self, state: FleetState, source: DemandSource, listeners: Sequence[Callable[[], None]]) -> None:
        self._state = state
        self._source = source
        self._listeners = listeners  # called after each poll
        self._source_hash = _hash_source(state.settings)
        self._has_history = not isinstance(source, FixedSource)
        self._previous = Demand()  # `state.demand` stays unknown until this process has read the source
        self._proof_counts: dict[str, int] = {}
        self._polled_at = state.clock.now()
        self._was_interrupted = False
        self._saved_bin: float | None = None
        if self._has_history:
            self._restore_checkpoint()

    async def run_once(self) -> None:
        state = self._state
        try:
            reading = await self._source.read_demand()
        except DemandUnknownError as error:
            self._record_poll_time()
            state.demand = replace(state.demand, error=str(error))
        else:
            self._record_poll_time()
            self._record_reading(reading)
        for listener in self._listeners:
            listener()
        state.wake_tasks()
        await state.clock.sleep(state.settings.demand.poll)

    def _record_poll_time(self) -> None:
        """Detect downtime, a process suspension or a clock jump."""
        now = self._state.clock.now()
        self._was_interrupted |= abs(now - self._polled_at - self._state.settings.demand.poll) > MAX_POLL_DELAY_S
        self._polled_at = now

    def _record_reading(self, reading: DemandReading) -> None:
        state, now = self._state, self._polled_at
        capacity = sum(instance.rate for instance in state.instances.values() if instance.state in WORKING_STATES)
        capacity += sum(host.rate for host in state.owned_hosts.values() if host.is_connected)
        demand = apply_reading(self._previous, reading, now, self._count_new_proofs(), capacity)
        if self._was_interrupted:  # only the completions during the interruption are kept
            restarted = apply_reading(discard_baseline(self._previous, now), reading, now, delivered_count=0)
            demand = replace(restarted, completed_count=demand.completed_count, counter=demand.counter)
        state.demand = self._previous = demand
        self._was_interrupted = False
        # Once per bin is enough: the next reading accounts for everything since the checkpoint's.
        if self._has_history and self._saved_bin != now // ARRIVAL_BIN_S:
            self._saved_bin = now // ARRIVAL_BIN_S
            self._save_checkpoint()

    def _count_new_proofs(self) -> int:
        """Counts are kept per instance, because a crash loses the latest heartbeats and workers report them again."""
        state, previous_counts = self._state, self._proof_counts
        self._proof_counts = {
            launch_id: max(instance.heartbeat.proofs, previous_counts.get(launch_id, 0))
            for launch_id, instance in chain(state.instances.items(), state.destroyed_instances.items())
            if instance.heartbeat
        }
        for host in state.owned_hosts.values():
            self._proof_counts[host.id] = max(host.proof_count, previous_counts.get(host.id, 0))
        return sum(count - previous_counts.get(launch_id, 0) for launch_id, count in self._proof_counts.items())

    def _restore_checkpoint(self) -> None:
        record = load_checkpoint(self._state.store.database, CHECKPOINT_ID, DemandRecord)
        # The age of a checkpoint from the future is unknown, so it may be stale.
        if record and record.source_hash == self._source_hash and record.read_at < self._polled_at + MAX_POLL_DELAY_S:
            self._previous, self._proof_counts = record.to_domain(), record.proof_counts
            self._polled_at = record.read_at

    def _save_checkpoint(self) -> None:
        record = DemandRecord.from_domain(self._previous, self._source_hash, self._proof_counts)
        try:
            save_checkpoint(self._state.store.database, CHECKPOINT_ID, record, durable=False)
        except StoreUnavailableError as error:
            log.warning("The demand history could not be stored: %s", error)


def _hash_source(settings: Settings) -> str:
    """Identify the queue that is measured. A change of credentials does not change it."""
    demand = settings.demand
    url = re.sub(r"//[^/]*@", "//", demand.url)
    headers = sorted(item for item in demand.headers.items() if item[0].lower() != "authorization")  # may name a tenant
    queries = demand.queued_query, demand.running_query, demand.completed_query
    return hashlib.sha256(repr((demand.source, url, headers, queries, demand.relay_layers)).encode()).hexdigest()
