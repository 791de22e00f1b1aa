"""Instances that bill above their offer."""

from collections.abc import Mapping
from functools import partial
from random import Random
from typing import override

from vastfleet.common.units import HOUR, MINUTE
from vastfleet.sim.chaos.faults.base import FaultGroup, FaultKind
from vastfleet.sim.chaos.ground_truth import GroundTruth


class BillingFaults(FaultGroup):
    def __init__(self, truth: GroundTruth, rng: Random) -> None:
        super().__init__(truth, rng)
        self._sim.emulator.faults.charge_lag_s = lag_s = rng.choice((MINUTE, MINUTE, 10 * MINUTE))
        # Charges are read at every second poll, and the emulator reports those of an earlier reading.
        self._charge_delay_s = lag_s + 3 * self._sim.settings.vast.poll + truth.max_lag_s

    @override
    def get_kinds(self) -> Mapping[str, FaultKind]:
        return {
            "gpu_price_rise": FaultKind(partial(self._raise_price, "gpu_dph", 1.2, 3, 40), 0.08),
            "disk_price_rise": FaultKind(partial(self._raise_price, "storage_cost", 2, 20, 200), 0.08),
            "traffic_price_rise": FaultKind(partial(self._raise_price, "down_cost", 2, 20, 200), 0.08),
            "unlisted_price_rise": FaultKind(self._raise_billing_factor, 0.08),
            "surprise_charge": FaultKind(self._add_charge, 0.08),
            "bid_billed_on_demand": FaultKind(self._ignore_bids, 0.2),
        }

    def _raise_price(self, field: str, *factors: float) -> bool:
        if instance := self._choose_instance():
            instance.change_prices(**{field: getattr(instance.offer, field) * self._rng.choice(factors)})
            # A listing has the price per gigabyte, but only the charges tell how many were downloaded at that price.
            cost_delay_s = self._charge_delay_s if field == "down_cost" else 0.0
            self._truth.record_overbilling(instance.id, self._truth.max_lag_s, cost_delay_s)
        return instance is not None

    def _raise_billing_factor(self) -> bool:
        if instance := self._choose_instance():
            instance.set_billing_factor(self._rng.choice((1.2, 3, 40)))
            self._truth.record_overbilling(instance.id, self._charge_delay_s)
        return instance is not None

    def _add_charge(self) -> bool:
        if instance := self._choose_instance():
            self._world.account.add_charge(instance.id, "traffic", self._rng.choice((1, 20, 400)))
            self._truth.record_overbilling(instance.id, self._charge_delay_s)
        return instance is not None

    def _ignore_bids(self) -> bool:
        """The checker records the fault when it sees a create request that it affects."""
        fault = self._sim.emulator.faults.bid_billed_on_demand
        fault.fire_always()
        self._schedule_recovery(fault.disable, 6 * HOUR)
        return False
