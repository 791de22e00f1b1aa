"""A baseline is a policy and the parameter space that it is tuned over."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from vastfleet.sim.baselines.fleet import BaselineFleet
from vastfleet.sim.baselines.offer_selection import HARDWARE_FILTERS
from vastfleet.sim.scenario import Scenario, Setting

FILTER_OPTIONS: Mapping[str, Sequence[float | str]] = {"hardware": tuple(HARDWARE_FILTERS), "min_mbps": (500, 300)}
_GRID_RATIO = 1.03


class Policy(Protocol):
    def scale_fleet(self) -> None:
        """Act on the state from the latest `BaselineFleet.refresh_state`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ParameterSpace:
    primary_key: str  # the setting that trades cost against on-time delivery
    primary_values: Sequence[float]  # ordered from least to most capacity
    initial_value: float
    options: Mapping[str, Sequence[float | str]]  # the other settings; tuning starts at the first value of each


@dataclass(frozen=True, slots=True)
class Baseline:
    create_policy: Callable[[BaselineFleet, Setting], Policy]
    build_space: Callable[[Scenario], ParameterSpace]


def build_log_grid(start: float, end: float, digits: int = 2) -> list[float]:
    """Return distinct nonzero values from `start` to `end`, about _GRID_RATIO apart."""
    values = [min(start, end)]
    while values[-1] < max(start, end):
        values.append(min(values[-1] * _GRID_RATIO, max(start, end)))
    return sorted({round(value, digits) for value in values} - {0}, reverse=start > end)
