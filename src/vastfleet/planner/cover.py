"""Selects whole instances whose rates add up to a target."""

import numpy as np
from numpy.typing import ArrayLike


def select_cover(rates: ArrayLike, costs: ArrayLike, target_rate: float) -> list[int]:
    """Return the indices that reach `target_rate` for the fewest dollars per hour, or all if their rates fall short.

    `costs` are per proof. The sets compared are the cheapest few per proof, completed by any one other candidate.
    """
    rates, costs = np.asarray(rates, dtype=float), np.asarray(costs, dtype=float)
    if target_rate <= 0:
        return []
    order = np.lexsort((costs, rates >= target_rate))  # one that suffices alone is never combined with others
    rates, dph = rates[order], (rates * costs)[order]
    prefix_lengths = np.searchsorted(np.append(0, rates.cumsum()), target_rate - rates)
    last_indices = np.flatnonzero(prefix_lengths <= np.arange(len(order)))
    if not len(last_indices):
        return list(order.tolist())
    total_dph = np.append(0, dph.cumsum())[prefix_lengths[last_indices]] + dph[last_indices]
    last_index = last_indices[total_dph.argmin()]
    return [*order[: prefix_lengths[last_index]].tolist(), int(order[last_index])]
