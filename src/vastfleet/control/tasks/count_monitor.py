"""Compares the workers' proof counts with the demand source's. Without the relay, no count exists for each host."""

from collections.abc import Iterator
from typing import NamedTuple

from vastfleet.common.units import HOUR
from vastfleet.control.state import FleetState
from vastfleet.domain.alerts import AlertCondition
from vastfleet.domain.completions import MIN_BURST_COUNT
from vastfleet.domain.snapshot import FleetSnapshot

COMPARISON_WINDOW = HOUR
TOLERANCE = 0.1  # of the source's count, which lags


class _Totals(NamedTuple):
    at: float
    reported_count: float
    completed_count: float


class ProofCountMonitor:
    def __init__(self, state: FleetState) -> None:
        self._state = state
        self._start: _Totals | None = None  # of the current window
        self._condition: AlertCondition | None = None  # from the previous window

    def get_alert_conditions(self, snapshot: FleetSnapshot) -> Iterator[AlertCondition]:
        demand = snapshot.demand
        totals = _Totals(snapshot.now, self._state.delivered_proof_count, demand.completed_count)
        if snapshot.settings.workload.mode == "relay" or not (snapshot.is_demand_known and demand.has_usable_counter):
            self._start = self._condition = None
        elif self._start is None:
            self._start = totals
        elif totals.at - self._start.at >= COMPARISON_WINDOW:
            self._start, self._condition = totals, _compare_counts(self._start, totals)
        if self._condition:
            yield self._condition


def _compare_counts(start: _Totals, end: _Totals) -> AlertCondition | None:
    reported, completed = end.reported_count - start.reported_count, end.completed_count - start.completed_count
    if reported <= (1 + TOLERANCE) * completed + MIN_BURST_COUNT:
        return None
    message = f"Workers reported {reported:.0f} proofs in an hour, and the demand source counted {completed:.0f}."
    return AlertCondition("proofs_unconfirmed", "warning", f"{message} A host may be inventing its count.")
