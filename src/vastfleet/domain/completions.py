"""Counts the proofs completed between two demand readings.

Arrivals are derived from this count, so a false one would rent instances. A source's counter can reset, jump, or lose
and regain a series, and is therefore accepted only as far as the fleet's capacity and the queue explain it.
"""

import math
from dataclasses import dataclass

from vastfleet.common.units import HOUR, MINUTE

CAPACITY_MARGIN_FACTOR = 3.0  # the fleet's rate is an estimate
MAX_COUNTER_LAG_S = 3 * MINUTE  # a scraped counter advances in steps
MIN_BURST_COUNT = 10
COUNTER_QUARANTINE_S = 30 * MINUTE  # restarted by every fault, so a flapping counter stays unused
ZERO_QUARANTINE_FACTOR = 4  # a counter at 0 may be a gap, or a reset after which no host has delivered


@dataclass(frozen=True, slots=True, kw_only=True)
class CounterState:
    excess_count: float = 0.0  # a leaky bucket of completions, which the fleet's capacity empties
    quarantine_s: float = 0.0  # the remaining time for which the counter is not used
    drain_age_s: float = math.inf  # since the queue last shrank, which suggests a completion whatever the counter says


def count_completions(
    state: CounterState,
    counter_delta: int | None,
    *,
    delivered_count: int,
    capacity: float,
    elapsed_s: float,
    drained_count: float,
    is_zero: bool = False,
) -> tuple[float, CounterState]:
    """Return `counter_delta` if it is plausible, or else `delivered_count`. The queue shrank by `drained_count`."""
    max_rate_per_s = CAPACITY_MARGIN_FACTOR * capacity / HOUR
    explained_count = max_rate_per_s * elapsed_s + drained_count
    max_count = explained_count + MIN_BURST_COUNT + max_rate_per_s * MAX_COUNTER_LAG_S - state.excess_count
    quarantine_s = max(0.0, state.quarantine_s - elapsed_s / (ZERO_QUARANTINE_FACTOR if is_zero else 1))
    if counter_delta is not None and not 0 <= counter_delta <= max_count:
        quarantine_s = COUNTER_QUARANTINE_S
    count = max(0.0, min(delivered_count, max_count)) if counter_delta is None or quarantine_s else counter_delta
    excess_count = max(0.0, state.excess_count + count - explained_count)
    drain_age_s = 0.0 if drained_count else state.drain_age_s + elapsed_s
    return count, CounterState(excess_count=excess_count, quarantine_s=quarantine_s, drain_age_s=drain_age_s)
