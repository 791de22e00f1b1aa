"""Random number generators keyed by subject, so that a policy's actions cannot change the draws."""

import math
from random import Random

from vastfleet.common.units import HOUR


def create_rng(seed: int, *subject: object) -> Random:
    return Random(repr((seed, *subject)))


def draw_exponential(random: Random, mean: float) -> float:
    return random.expovariate(1) * mean


class FailureSchedule:
    """Poisson failure times, which do not depend on whether an instance is running."""

    def __init__(self, random: Random, per_hour: float, start: float) -> None:
        self._random, self._next = random, start
        self._mean_gap = HOUR / per_hour if per_hour else math.inf

    def get_next_time(self, now: float) -> float:
        while self._next <= now:
            self._next += draw_exponential(self._random, self._mean_gap)
        return self._next
