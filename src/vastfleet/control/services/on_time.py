"""Counts the proofs that left the queue, and those that left it after their due time, from the demand readings."""

import contextlib
from collections.abc import Iterable, Mapping

from pydantic import BaseModel

from vastfleet.common.units import DAY, HOUR, MINUTE
from vastfleet.control.state import FleetState
from vastfleet.domain.campaign import CampaignBatch, CampaignState, schedule_demand
from vastfleet.domain.demand import Batch, Demand
from vastfleet.store.engines import StoreUnavailableError
from vastfleet.store.repositories.checkpoints import load_checkpoint, save_checkpoint

CHECKPOINT_ID = "on_time"
SAVE_INTERVAL = 15 * MINUTE


class OnTimeRecord(BaseModel):
    counts_by_hour: dict[int, tuple[float, float]] = {}  # (completed, late)


class OnTimeTracker:
    def __init__(self, state: FleetState) -> None:
        self._state = state
        self._record = load_checkpoint(state.store.database, CHECKPOINT_ID, OnTimeRecord) or OnTimeRecord()
        self._previous = Demand()
        self._saved_at = state.clock.now()

    @property
    def counts_by_hour(self) -> Mapping[int, tuple[float, float]]:
        return self._record.counts_by_hour

    def record_reading(self) -> None:
        """Called after each demand poll."""
        previous, self._previous = self._previous, self._state.demand
        demand, now = self._previous, self._state.clock.now()
        completed_count = demand.completed_count - previous.completed_count
        if previous.read_at is None or completed_count <= 0:
            return
        # Proofs that were overdue at the previous reading and have left the backlog since then.
        late_count = self.count_overdue(previous, previous.read_at) - self.count_overdue(demand, previous.read_at)
        counts, hour = self._record.counts_by_hour, int(now // HOUR)
        completed_total, late_total = counts.get(hour, (0.0, 0.0))
        counts[hour] = completed_total + completed_count, late_total + min(completed_count, max(0.0, late_count))
        if abs(now - self._saved_at) >= SAVE_INTERVAL and not self._state.store_failure:
            self._save_record(now)

    def count_overdue(self, demand: Demand, at: float) -> float:
        """A campaign's proofs are due at its deadline, not at the pace that the planner sets for them."""
        max_wait, campaign = self._state.settings.demand.max_wait, self._state.runtime_settings.campaign
        backlog: Iterable[Batch] = demand.backlog
        if campaign and campaign.state is CampaignState.ACTIVE:
            scheduled = schedule_demand(demand, campaign, max_wait).backlog
            backlog = (batch for batch in scheduled if not isinstance(batch, CampaignBatch))
        return sum(batch.proofs for batch in backlog if batch.get_due_at(max_wait) < at)

    def _save_record(self, now: float) -> None:
        recent = {hour: counts for hour, counts in self.counts_by_hour.items() if hour >= (now - DAY) // HOUR}
        self._record, self._saved_at = OnTimeRecord(counts_by_hour=recent), now
        with contextlib.suppress(StoreUnavailableError):
            save_checkpoint(self._state.store.database, CHECKPOINT_ID, self._record, durable=False)
