"""A fixed number of instances, regardless of demand."""

from vastfleet.sim.baselines.baseline import FILTER_OPTIONS, ParameterSpace, build_log_grid
from vastfleet.sim.baselines.fleet import BaselineFleet
from vastfleet.sim.baselines.offer_selection import OFFER_ORDERS
from vastfleet.sim.scenario import Scenario, Setting


class StaticPolicy:
    def __init__(self, fleet: BaselineFleet, setting: Setting) -> None:
        self._fleet, self._instance_count = fleet, int(setting["boxes"])

    def scale_fleet(self) -> None:
        self._fleet.scale_to(self._instance_count)


def build_space(scenario: Scenario) -> ParameterSpace:
    return ParameterSpace(
        primary_key="boxes",
        primary_values=build_log_grid(1, scenario.max_instances, digits=0),
        initial_value=scenario.mean_rate / 15,
        options={**FILTER_OPTIONS, "order": OFFER_ORDERS},
    )
