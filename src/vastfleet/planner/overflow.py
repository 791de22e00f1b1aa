"""Reduces the required capacity by that of the owned hosts, so that the planner rents only the overflow."""

from dataclasses import replace

import numpy as np

from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.planner.requirements import CapacityRequirement


def subtract_owned_capacity(requirement: CapacityRequirement, snapshot: FleetSnapshot) -> CapacityRequirement:
    """An owned host costs the same whether it proves or not, so its price does not matter here.

    The deadlines stay as they are: `PlanBuilder.compute_shortfall` counts what the hosts complete by each.
    """
    if not (owned_rate := sum(each.rate for each in snapshot.owned_capacities)):
        return requirement
    # A host that is starting prevents a launch, but displaces a running instance only once it is ready.
    running_rate = sum(instance.rate for instance in snapshot.working_instances)
    floor = max(0.0, requirement.floor - owned_rate, min(requirement.floor - snapshot.owned_rate, running_rate))
    scenario_rates = np.maximum(requirement.scenario_rates - owned_rate, 0)
    load_quantiles = np.maximum(requirement.forecast.load_quantiles - owned_rate, 0)
    return replace(
        requirement,
        floor=floor,
        scenario_rates=scenario_rates,
        mean_rate=float(scenario_rates.mean()),
        forecast=replace(requirement.forecast, load_quantiles=load_quantiles),
    )
