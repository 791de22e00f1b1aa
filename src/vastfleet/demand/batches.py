"""Binning and merging of backlogs. Neither operation moves a proof's due time later."""

import math
from collections import deque
from collections.abc import Iterable

from vastfleet.common.units import MINUTE
from vastfleet.domain.demand import Batch

MAX_BATCHES = 256
_BINS_PER_DOUBLING = 16  # of the distance from now
_BIN_SCALE = 15 * MINUTE


def bin_batches(batches: Iterable[Batch], now: float) -> tuple[Batch, ...]:
    """Return at most MAX_BATCHES, oldest first. Bins are under a minute wide near `now`, and widen with distance."""
    bins = _group_batches(
        ((_compute_bin_index(batch.since - now), _compute_bin_index(batch.deadline - now)), batch) for batch in batches
    )
    while len(bins) > MAX_BATCHES:
        bins = _group_batches(((since // 2, due // 2), batch) for (since, due), batch in bins.items())
    return _sort_by_age(bins.values())


def merge_backlogs(first: Iterable[Batch], second: Iterable[Batch]) -> tuple[Batch, ...]:
    """Pair two readings of the same proofs by deadline, and keep the earlier times of each pair."""
    queues = [deque(sorted(queue, key=lambda batch: (batch.deadline, batch.since))) for queue in (first, second)]
    paired = []
    while all(queues):
        heads = [queue.popleft() for queue in queues]
        proof_count = min(head.proofs for head in heads)
        paired.append(_merge_batches(proof_count, *heads))
        for queue, head in zip(queues, heads, strict=True):
            if head.proofs > proof_count:
                queue.appendleft(head._replace(proofs=head.proofs - proof_count))
    return _sort_by_age([*paired, *queues[0], *queues[1]])


def drop_latest_proofs(backlog: Iterable[Batch], proof_count: float) -> tuple[Batch, ...]:
    """Remove the `proof_count` proofs that are due last."""
    remaining = []
    for batch in sorted(backlog, key=lambda batch: (batch.deadline, batch.since), reverse=True):
        if batch.proofs > proof_count:
            remaining.append(batch._replace(proofs=batch.proofs - proof_count))
        proof_count = max(0, proof_count - batch.proofs)
    return _sort_by_age(remaining)


def _compute_bin_index(distance: float) -> int:
    if distance == math.inf:
        return 1 << 30
    return math.floor(math.copysign(_BINS_PER_DOUBLING * math.log2(1 + abs(distance) / _BIN_SCALE), distance))


def _group_batches(keyed_batches: Iterable[tuple[tuple[int, int], Batch]]) -> dict[tuple[int, int], Batch]:
    bins: dict[tuple[int, int], Batch] = {}
    for key, batch in keyed_batches:
        existing = bins.get(key)
        bins[key] = _merge_batches(existing.proofs + batch.proofs, existing, batch) if existing else batch
    return bins


def _merge_batches(proof_count: float, first: Batch, second: Batch) -> Batch:
    return Batch(proof_count, min(first.since, second.since), min(first.deadline, second.deadline))


def _sort_by_age(batches: Iterable[Batch]) -> tuple[Batch, ...]:
    return tuple(sorted(batches, key=lambda batch: batch.since))
