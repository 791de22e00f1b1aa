"""Faults of the demand source, which is either a queue's counters or the relay."""

from collections.abc import Mapping
from functools import partial
from typing import override

from vastfleet.common.units import HOUR
from vastfleet.sim.chaos.fakes import FaultyCounterSource
from vastfleet.sim.chaos.faults.base import FaultGroup, FaultKind
from vastfleet.sim.chaos.relay.curio import SimCurio


class DemandFaults(FaultGroup):
    @override
    def get_kinds(self) -> Mapping[str, FaultKind]:
        if curio := self._truth.curio:
            return {"relay_crash": FaultKind(partial(self._crash_relay, curio), 0.4)}
        if not isinstance(source := self._sim.demand, FaultyCounterSource):
            return {}
        return {
            "demand_unreadable": FaultKind(partial(self._fail_source, source), 0.3),
            "counter_gap": FaultKind(partial(self._start_counter_gap, source), 0.3),
            "counter_reset": FaultKind(partial(self._reset_counter, source), 0.2),
        }

    def _crash_relay(self, curio: SimCurio) -> bool:
        if curio.relay.is_up:
            curio.relay.is_up = False
            curio.drop_calls()
            self._schedule_recovery(curio.relay.start, 2 * HOUR)
        return True

    def _fail_source(self, source: FaultyCounterSource) -> bool:
        source.is_down = True
        self._schedule_recovery(partial(setattr, source, "is_down", False), 3 * HOUR)
        return True

    def _start_counter_gap(self, source: FaultyCounterSource) -> bool:
        source.is_in_gap, source.gap_value = True, self._rng.choice((None, 0))
        self._schedule_recovery(partial(setattr, source, "is_in_gap", False), HOUR)
        return True

    def _reset_counter(self, source: FaultyCounterSource) -> bool:
        source.reset_counter()
        return True
