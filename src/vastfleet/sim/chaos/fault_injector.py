"""Injects faults into a simulation. The seed selects which kinds occur, and their rates."""

from random import Random

from vastfleet.common.units import HOUR
from vastfleet.sim.chaos.faults.agent import AgentFaults
from vastfleet.sim.chaos.faults.billing import BillingFaults
from vastfleet.sim.chaos.faults.demand import DemandFaults
from vastfleet.sim.chaos.faults.hosts import HostFaults
from vastfleet.sim.chaos.faults.manager import ManagerFaults
from vastfleet.sim.chaos.faults.provider import ProviderFaults
from vastfleet.sim.chaos.ground_truth import GroundTruth


class FaultInjector:
    def __init__(self, truth: GroundTruth, rng: Random, rate_factor: float) -> None:
        self._truth, self._rng = truth, rng
        self.manager = ManagerFaults(truth, rng)
        others = (ProviderFaults, BillingFaults, HostFaults, DemandFaults, AgentFaults)
        self._groups = [self.manager, *(group(truth, rng) for group in others)]
        # A random subset finds more defects than the full set, in which one fault masks another.
        probability = rng.choice((0.2, 0.4, 0.6))
        self._kinds = {name: kind for group in self._groups for name, kind in group.get_kinds().items()}
        self._rates = {
            name: kind.max_rate_per_hour * rate_factor * rng.random()
            for name, kind in self._kinds.items()
            if rng.random() < probability
        }

    def inject_fault(self, name: str) -> None:
        if self._kinds[name].inject():
            self._truth.fault_kinds.add(name)

    def inject_faults(self, duration_s: float) -> None:
        """Start the faults that occur in the next `duration_s`."""
        for name, rate_per_hour in self._rates.items():
            if self._rng.random() < rate_per_hour * duration_s / HOUR:
                self.inject_fault(name)

    async def update_faults(self, until: float) -> None:
        """End the faults that expire by the time `until`. Pass infinity to end all of them."""
        for group in self._groups:
            await group.update_faults(until)
