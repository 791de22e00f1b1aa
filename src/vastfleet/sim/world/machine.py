"""A host's machine: its hidden properties, its other renters and its failures."""

import math
from functools import cached_property, partial

from vastfleet.sim.world.parameters import WorldParameters
from vastfleet.sim.world.random_draws import FailureSchedule, create_rng, draw_exponential


class SimMachine:
    """None of this is visible to a policy. `now` must never decrease between calls."""

    def __init__(self, machine_id: int, seed: int, start: float, parameters: WorldParameters) -> None:
        self._start, self._parameters = start, parameters
        self._create_rng = partial(create_rng, seed, machine_id)
        self._random = random = self._create_rng()
        health = random.random()
        self.can_prove = health >= parameters.cannot_prove_share
        is_slow = self.can_prove and health < parameters.cannot_prove_share + parameters.slow_share
        self.speed = random.lognormvariate(0, parameters.machine_sigma) * (parameters.slow_factor if is_slow else 1)
        self.fixed_rate: float | None = None
        self.can_boot = random.random() >= parameters.never_boots_share
        self._link_share = random.uniform(parameters.min_link_share, parameters.max_link_share)
        self._is_free = random.random() < parameters.free_share
        self._period_ends_at = start + draw_exponential(random, parameters.occupancy_period_s)
        self.launch_count = 0  # by the fleet

    def get_down_mbps(self, listed_mbps: float) -> float:
        return min(max(listed_mbps, 1) * self._link_share, self._parameters.max_down_mbps)

    def is_free(self, now: float) -> bool:
        """Return True if no other renter holds the machine. Other renters are independent of the fleet."""
        while self._period_ends_at <= now:
            self._is_free = not self._is_free
            self._period_ends_at += draw_exponential(self._random, self._parameters.occupancy_period_s)
        return self._is_free

    def get_next_free_time(self, now: float) -> float:
        return now if self.is_free(now) else self._period_ends_at

    def fix_availability(self, *, is_free: bool) -> None:
        self._is_free, self._period_ends_at = is_free, math.inf

    @cached_property
    def crashes(self) -> FailureSchedule:
        return FailureSchedule(self._create_rng("deaths"), self._parameters.crashes_per_hour, self._start)

    @cached_property
    def outbids(self) -> FailureSchedule:
        return FailureSchedule(self._create_rng("outbids"), self._parameters.outbids_per_hour, self._start)

    def draw_bid_failure(self) -> bool:
        return self._create_rng("bid", self.launch_count).random() < self._parameters.bid_fails_share

    def draw_benchmark_factor(self) -> float:
        return max(0.0, 1 + self._create_rng("benchmark", self.launch_count).gauss(0, self._parameters.benchmark_noise))

    def draw_outbid_end(self, now: float) -> float:
        return now + draw_exponential(self._create_rng("outbid", round(now - self._start)), self._parameters.outbid_s)
