"""Variations of a recorded scenario, by name."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import batched

from vastfleet.common.units import HOUR
from vastfleet.config.settings.fleet import Limits
from vastfleet.sim.scenario import Scenario

BURST_FACTOR = 5
BURST_DURATION_S = 2 * HOUR


def scale_fault_rates(scenario: Scenario, factor: float) -> Scenario:
    """For `bid_fails_share` the odds are scaled, since the share itself would exceed 1."""
    world = scenario.parameters
    names = ("outbids_per_hour", "crashes_per_hour", "cannot_prove_share", "never_boots_share")
    odds = factor * world.bid_fails_share / (1 - world.bid_fails_share)
    rates = {name: factor * getattr(world, name) for name in names}
    return replace(scenario, parameters=replace(world, bid_fails_share=odds / (1 + odds), **rates))


def replace_counts(scenario: Scenario, counts: list[float]) -> Scenario:
    return replace(scenario, trace=replace(scenario.trace, counts=tuple(counts)))


def concentrate_arrivals(scenario: Scenario) -> Scenario:
    """Move the arrivals of each interval into a burst at its start, at BURST_FACTOR times their mean rate."""
    burst_length = round(BURST_DURATION_S / scenario.trace.period_s)
    counts = [
        sum(interval) / burst_length * (index < burst_length)
        for interval in batched(scenario.trace.counts, BURST_FACTOR * burst_length, strict=False)
        for index in range(len(interval))
    ]
    return replace_counts(scenario, counts)


type Variants = Mapping[str, Callable[[Scenario], Scenario]]

# These apply to every policy. A scenario scales its trace to `mean_rate`, so the number of proofs stays the same.
WORLD_VARIANTS: Variants = {
    "standard": lambda scenario: scenario,
    "gpu-bound": lambda scenario: replace(scenario, parameters=replace(scenario.parameters, gpu_bound=True)),
    "more-faults": partial(scale_fault_rates, factor=3),
    "fewer-faults": partial(scale_fault_rates, factor=1 / 3),
    "reversed": lambda scenario: replace_counts(scenario, list(reversed(scenario.trace.counts))),
    "spikier": lambda scenario: replace_counts(scenario, [count**1.5 for count in scenario.trace.counts]),
    "bursts": concentrate_arrivals,
}

# These apply to vastfleet alone, which is compared with the baselines of "standard".
CONTROLLER_VARIANTS: Variants = {
    "no-stops": lambda scenario: replace(scenario, can_schedule_jobs=False),
    "default-limits": lambda scenario: replace(scenario, max_instances=Limits.model_fields["max_instances"].default),
}

VARIANTS: Variants = {**WORLD_VARIANTS, **CONTROLLER_VARIANTS}
