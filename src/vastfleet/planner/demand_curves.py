"""Cumulative demand over the forecast's steps, and the pacing of a campaign's share of it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vastfleet.common.units import HOUR
from vastfleet.domain.campaign import Campaign, CampaignBatch
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.planner.arrays import FloatArray
from vastfleet.planner.parameters import REQUIREMENT


class DemandCurves(NamedTuple):
    """Proofs by each step. The arrivals have one row per scenario."""

    queued_count: float  # with those that arrive within the lookahead
    queued_due: FloatArray
    arrivals: FloatArray
    arrivals_due: FloatArray


def accumulate_proofs(steps_h: FloatArray, batches: Sequence[tuple[float, float]]) -> FloatArray:
    """Return the total by each of `steps_h` of `batches`, which are (seconds from now, proof count) pairs."""
    if not batches:
        return np.zeros(len(steps_h))
    offsets_s, proof_counts = np.array(batches).T
    totals: FloatArray = proof_counts @ (offsets_s[:, np.newaxis] <= steps_h * HOUR)
    return totals


def pace_campaign(
    campaign: Campaign, snapshot: FleetSnapshot, curves: DemandCurves, steps_h: FloatArray, margin_s: float
) -> tuple[FloatArray, FloatArray, float]:
    """Return the available and the due proofs by each of `steps_h`, and for how many hours the pace is sustained.

    The campaign's proofs are spread evenly over the remaining time, as far as they are queued or expected. Those
    beyond that pace are left out of both curves, or most of them would be planned within the horizon.
    """
    demand, start_at = snapshot.scheduled_demand, snapshot.now + margin_s
    known = (*demand.backlog, *demand.reading.upcoming)
    batches = [batch for batch in known if isinstance(batch, CampaignBatch)]
    queued = [batch for batch in batches if batch.since < snapshot.now + REQUIREMENT.lookahead_s]
    queued_due, known_due = (
        accumulate_proofs(steps_h, [(batch.deadline - start_at, batch.proofs) for batch in selected])
        for selected in (queued, batches)
    )
    queued_count = sum(batch.proofs for batch in queued)
    missing_count = max(0.0, campaign.remaining_count - queued_count)
    supply = queued_count + np.minimum(curves.arrivals, missing_count)
    rate = campaign.remaining_count / max((campaign.target_at - start_at) / HOUR, REQUIREMENT.min_rate_window_h)
    paced = supply.clip(max=rate * steps_h).clip(min=known_due)
    # The forecast extrapolates the campaign's own arrivals, so it may at most repeat the ordinary work seen so far.
    seen_count = sum(batch.proofs for batch in known if not isinstance(batch, CampaignBatch))
    seen_count += campaign.ordinary_proof_count
    available = curves.queued_count - queued_count + np.clip(curves.arrivals - missing_count, 0, seen_count) + paced
    due = curves.queued_due - queued_due + np.clip(curves.arrivals_due - missing_count, 0, seen_count) + paced
    return available, due, float(supply[:, -1].mean()) / rate
