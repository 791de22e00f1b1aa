"""Samples demand, capacity and spend rate for the charts."""

from vastfleet.common.units import HOUR
from vastfleet.control.state import FleetState
from vastfleet.control.tasks.loop_status import LoopStatus
from vastfleet.domain.demand import ARRIVAL_BIN_S
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.planner.builder import Plan
from vastfleet.store.repositories.history import HistoryRepository, Sample


class HistoryTask:
    def __init__(self, state: FleetState, loop_status: LoopStatus, repository: HistoryRepository) -> None:
        self._state = state
        self._loop_status = loop_status
        self._repository = repository

    async def run_once(self) -> None:
        clock = self._state.clock
        await clock.sleep(ARRIVAL_BIN_S - clock.now() % ARRIVAL_BIN_S)
        self._repository.add_sample(_build_sample(self._state.take_snapshot(), self._loop_status.plan))


def _build_sample(snapshot: FleetSnapshot, plan: Plan | None) -> Sample:
    arrivals = snapshot.demand.arrivals
    has_queue = snapshot.is_demand_known and snapshot.settings.demand.source != "fixed"
    return Sample(
        at=int(round(snapshot.now / ARRIVAL_BIN_S) * ARRIVAL_BIN_S),
        # The last bin is incomplete.
        demand=arrivals[-2] * HOUR / ARRIVAL_BIN_S if has_queue and len(arrivals) > 1 else None,
        target=plan.target_rate if plan else None,
        capacity=snapshot.capacity,
        projected=snapshot.projected_capacity,
        spend_rate=snapshot.budget.spend_rate,
        queued=snapshot.demand.reading.queued if has_queue else None,
    )
