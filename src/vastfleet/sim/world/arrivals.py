"""Proof arrival times. One Arrivals can be shared by any number of worlds."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from vastfleet.common.units import HOUR, MINUTE
from vastfleet.sim.world.random_draws import create_rng


@dataclass(frozen=True, slots=True)
class Arrivals:
    iter_times: Callable[[], Iterator[float]]  # ascending, in seconds from the start
    refills: bool = False  # each finished proof is replaced by a new one


NO_ARRIVALS = Arrivals(partial(iter, ()))


def create_binned_arrivals(counts: Iterable[float], bin_s: float = 5 * MINUTE) -> Arrivals:
    """Spread each count evenly over its bin. Fractions of a proof carry over to the next bin."""
    times: list[float] = []
    total = 0.0
    for index, count in enumerate(counts):
        if not 0 <= count < math.inf:
            raise ValueError(f"counts must be finite and non-negative, got {count} in bin {index}")
        while (share := len(times) + 0.5 - total) < count:
            times.append((index + share / count) * bin_s)
        total += count
    return Arrivals(partial(iter, times))


def create_steady_arrivals(per_hour: float) -> Arrivals:
    if not 0 <= per_hour < math.inf:
        raise ValueError(f"per_hour must be finite and non-negative, got {per_hour}")
    return Arrivals(partial(itertools.count, HOUR / per_hour / 2, HOUR / per_hour)) if per_hour else NO_ARRIVALS


def split_arrivals(arrivals: Arrivals, snap_fraction: float, seed: int = 0) -> tuple[Arrivals, Arrivals]:
    """Return the PoRep and the Snap arrivals. Each proof is a Snap with probability `snap_fraction`."""
    if not 0 <= snap_fraction <= 1:
        raise ValueError(f"snap_fraction must be between 0 and 1, got {snap_fraction}")
    if snap_fraction in (0, 1):  # an endless stream would be searched for ever for the absent kind
        return (NO_ARRIVALS, arrivals) if snap_fraction else (arrivals, NO_ARRIVALS)

    def iter_times(*, is_snap: bool) -> Iterator[float]:
        rng = create_rng(seed, "kinds")
        return (time for time in arrivals.iter_times() if (rng.random() < snap_fraction) == is_snap)

    porep_times, snap_times = partial(iter_times, is_snap=False), partial(iter_times, is_snap=True)
    return Arrivals(porep_times, arrivals.refills), Arrivals(snap_times, arrivals.refills)


def create_endless_backlog(backlog: int = 200) -> Arrivals:
    """Keep `backlog` proofs queued or running, so that no instance of a smaller fleet is idle."""
    return Arrivals(partial(itertools.repeat, 0.0, backlog), refills=True)
