"""Derives the required capacity from demand: a floor, deadlines, and the cheapest rate for each forecast scenario."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vastfleet.common.units import HOUR
from vastfleet.domain.demand import Batch
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.planner.arrays import FloatArray
from vastfleet.planner.demand_curves import DemandCurves, accumulate_proofs, pace_campaign
from vastfleet.planner.forecast import Forecast, build_forecast
from vastfleet.planner.parameters import REQUIREMENT, RESERVE


@dataclass(frozen=True, slots=True, kw_only=True)
class CapacityRequirement:
    floor: float  # proofs per hour to maintain, regardless of the marginal value
    deadlines_h: FloatArray  # from now, ascending
    cumulative_due: FloatArray  # queued proofs that are due by each deadline
    scenario_rates: FloatArray  # required proofs per hour in each scenario
    mean_rate: float  # of scenario_rates
    duration_h: float  # how long those rates are expected to apply
    slack_h: float  # max_wait less the safety margin
    latest_arrival_count: float  # proofs in the incomplete bin, which the forecast excludes
    forecast: Forecast

    @property
    def backlog(self) -> float:
        return float(self.cumulative_due[-1]) if len(self.cumulative_due) else 0.0


def compute_margin_s(snapshot: FleetSnapshot) -> float:
    """Return how long before its deadline a proof is planned to finish."""
    max_wait = snapshot.settings.demand.max_wait
    reserved_s = REQUIREMENT.last_proof_s + (REQUIREMENT.kind_change_s if snapshot.is_snap_in_use else 0.0)
    return min(REQUIREMENT.margin_fraction * max_wait + reserved_s, max_wait / REQUIREMENT.min_wait_to_margin_factor)


def compute_requirement(snapshot: FleetSnapshot) -> CapacityRequirement:
    """While demand is unknown, only a fixed target or a floor directive applies."""
    now, max_wait = snapshot.now, snapshot.settings.demand.max_wait
    margin_s = compute_margin_s(snapshot)
    is_demand_driven = snapshot.settings.demand.source != "fixed" and snapshot.is_demand_known
    forecast = build_forecast(snapshot.demand.arrivals[:-1] if is_demand_driven else (), max_wait - margin_s)
    announced = snapshot.scheduled_demand.reading.upcoming if is_demand_driven else ()
    # Work that arrives before a new instance could be ready counts as queued.
    ready_at = now + REQUIREMENT.lookahead_s
    imminent = [(batch.get_due_at(max_wait), batch.proofs) for batch in announced if batch.since < ready_at]
    later = [batch for batch in announced if batch.since >= ready_at]
    queued = np.array(sorted([*snapshot.deadlines, *imminent]) if is_demand_driven else ()).reshape(-1, 2)
    deadlines_h, cumulative_due = (queued[:, 0] - margin_s - now) / HOUR, queued[:, 1].cumsum()

    steps_h = forecast.steps_h
    later_arrivals = accumulate_proofs(steps_h, [(batch.since - now, batch.proofs) for batch in later])
    later_due = accumulate_proofs(
        steps_h, [(each.get_due_at(max_wait) - margin_s - now, each.proofs) for each in later]
    )
    queued_totals = np.concatenate([[0.0], cumulative_due])
    queued_due = queued_totals[np.searchsorted(deadlines_h, steps_h, side="right")]
    # The forecast already predicts announced work, so the two are combined by maximum, not by sum.
    arrivals = np.maximum(forecast.cumulative_arrivals, later_arrivals)
    curves = DemandCurves(queued_totals[-1], queued_due, arrivals, np.maximum(forecast.cumulative_due, later_due))
    available, due, paced_h = curves.queued_count + arrivals, queued_due + curves.arrivals_due, 0.0
    if snapshot.campaign and is_demand_driven:
        available, due, paced_h = pace_campaign(snapshot.campaign, snapshot, curves, steps_h, margin_s)
    scenario_rates, duration_h = _compute_scenario_rates(steps_h, available, due)
    duration_h = max(duration_h, min(REQUIREMENT.duration_fraction * paced_h, REQUIREMENT.max_duration_h))
    return CapacityRequirement(
        floor=_compute_floor(snapshot, max(forecast.reserve_rate, _compute_urgent_rate(announced, now, max_wait))),
        deadlines_h=deadlines_h,
        cumulative_due=cumulative_due,
        scenario_rates=scenario_rates,
        mean_rate=float(scenario_rates.mean()),
        duration_h=duration_h,
        slack_h=(max_wait - margin_s) / HOUR,
        latest_arrival_count=sum(snapshot.demand.arrivals[-1:]),
        forecast=forecast,
    )


def _compute_scenario_rates(steps_h: FloatArray, available: FloatArray, due: FloatArray) -> tuple[FloatArray, float]:
    """Return each scenario's cheapest initial rate, and the expected duration of those rates in hours.

    Cost is convex in the rate, so the cheapest schedule is the shortest path between the cumulative curves `due`
    and `available`. Its initial slope is the rate.
    """
    due[:, -1] += REQUIREMENT.early_completion_fraction * (available[:, -1] - due[:, -1])
    windows_h = np.maximum(steps_h, REQUIREMENT.min_rate_window_h)
    available_rates = np.where(steps_h < REQUIREMENT.min_rate_window_h, np.inf, available / windows_h)
    slopes = np.minimum(due / windows_h, np.minimum.accumulate(available_rates, axis=1))
    duration_h = REQUIREMENT.duration_fraction * float(steps_h[slopes.argmax(axis=1)].mean())
    return slopes.max(axis=1), min(max(duration_h, REQUIREMENT.min_duration_h), REQUIREMENT.max_duration_h)


def _compute_urgent_rate(announced: Sequence[Batch], now: float, max_wait: float) -> float:
    """Return the capacity for announced work that, once it arrives, cannot wait for a launch."""
    urgent = sorted(
        (due_at, batch)
        for batch in announced
        if batch.since < now + RESERVE.reaction_time_s
        and (due_at := batch.get_due_at(max_wait)) - batch.since <= RESERVE.reaction_time_s
    )
    start_at = min((batch.since for _, batch in urgent), default=now)
    rate = due_count = 0.0
    for due_at, batch in urgent:
        due_count += batch.proofs
        window_s = max(REQUIREMENT.last_proof_s, due_at - start_at - REQUIREMENT.last_proof_s)
        rate = max(rate, due_count * HOUR / window_s)
    return rate


def _compute_floor(snapshot: FleetSnapshot, reserve_rate: float) -> float:
    settings, reading = snapshot.settings.demand, snapshot.demand.reading
    if settings.source == "fixed":
        return max(settings.target_proofs_hr, snapshot.floor)
    if not snapshot.is_demand_known:
        return snapshot.floor
    has_demand = snapshot.is_demand_active or snapshot.has_queued_work or reading.keep_warm or reading.upcoming
    target_rate = settings.target_proofs_hr if has_demand else 0.0
    return max(snapshot.floor, reserve_rate, target_rate, REQUIREMENT.keep_warm_rate if reading.keep_warm else 0.0)
