"""The events that a check can observe."""

from vastfleet.sim.chaos.ground_truth import GroundTruth
from vastfleet.sim.world import SimInstance


class Check:
    """A check reports a violation with `GroundTruth.record_violation`."""

    def __init__(self, truth: GroundTruth) -> None:
        self._truth, self._sim, self._world = truth, truth.sim, truth.world

    def check_state(self, elapsed_s: float) -> None:
        """Called at least once per simulated minute while the manager is up."""

    def check_create(self, label: str) -> None:
        """Called before vast.ai handles a create request."""

    def check_removal(self, instance: SimInstance, *, is_stop: bool) -> None:
        """Called before vast.ai handles a request to stop or destroy `instance`."""

    def observe_heartbeats(self) -> None:
        """Called before the workers report."""
