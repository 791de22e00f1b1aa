"""Cost formulas, for one instance (scalars) or for all offers (arrays)."""

from vastfleet.planner.arrays import FloatArray
from vastfleet.planner.parameters import LAUNCH


def compute_running_cost[T: (float, FloatArray)](dph: T, rate: T, traffic_cost: T, disk_cost: T | float = 0.0) -> T:
    """Return dollars per proof. `traffic_cost` and `disk_cost` are per proof; omit the latter if `dph` includes it."""
    return dph / rate + disk_cost + traffic_cost


def compute_setup_cost[T: (float, FloatArray)](warm_up_cost: T, download_cost: T, success_probability: T) -> T:
    """Return the expected dollars per successful launch, including the failed launches before it."""
    return (warm_up_cost + download_cost) * (1 + LAUNCH.failure_paid_fraction * (1 / success_probability - 1))
