"""Estimates the rates of failed launches, outbids and taken machines from the fleet's own history.

Each rate is events over exposure. The fleet's is shrunk towards a prior, and a machine's towards the fleet's.
A host controls its own events, so one machine has a bounded weight in the fleet's rate (rule 11).
"""

from collections.abc import Mapping, Sequence
from itertools import starmap
from typing import NamedTuple

import numpy as np

from vastfleet.common.units import HOUR
from vastfleet.domain.capacity import RESTART_S
from vastfleet.domain.interruptions import InterruptionCounts, measure_exposure
from vastfleet.domain.machine import Machine
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.planner.arrays import FloatArray, cache_last_result
from vastfleet.planner.parameters import RISK


class Risks(NamedTuple):
    outbids_per_hour: float
    resumes_per_hour: float
    taken_probability: float  # that another renter has the GPU of a stopped instance at its restart

    @property
    def bid_uptime(self) -> float:
        """The long-term fraction of the time for which a bid runs."""
        return 1 / (1 + self.outbids_per_hour * (1 / self.resumes_per_hour + RESTART_S / HOUR))


class RiskModel:
    def __init__(
        self, machines: Mapping[int, Machine], ongoing: Sequence[tuple[int, InterruptionCounts]], now: float
    ) -> None:
        outcomes = [failed for each in machines.values() if (failed := each.has_failed_first_launch) is not None]
        launches = np.array([sum(outcomes), len(outcomes)], dtype=float)  # the first on each machine
        self.failure_probability = float(_compute_posterior(launches, RISK.failure_probability, RISK.prior_weight))
        counts = {key: each.interruptions.decay_counts(now) for key, each in machines.items() if each.interruptions.at}
        for machine_id, exposure in ongoing:
            counts[machine_id] = np.add(exposure, counts.get(machine_id, 0.0)).tolist()
        prior = np.array([RISK.outbids_per_hour, RISK.resumes_per_hour, RISK.taken_probability])
        pairs = np.reshape([*counts.values()], (-1, len(prior), 2))
        # A machine counts for at most RISK.fleet_weight events, both observed and expected from the prior.
        weights = RISK.fleet_weight / np.maximum(pairs[..., 0], pairs[..., 1] * prior).clip(min=RISK.fleet_weight)
        overall = _compute_posterior((pairs * weights[..., np.newaxis]).sum(axis=0), prior, RISK.prior_weight)
        self.overall = Risks(*overall.tolist())
        machine_rates = _compute_posterior(pairs, overall, RISK.fleet_weight).tolist()
        self._by_machine = dict(zip(counts, starmap(Risks, machine_rates), strict=True))

    def get_risks(self, machine_id: int) -> Risks:
        return self._by_machine.get(machine_id, self.overall)


def _compute_posterior(pairs: FloatArray, prior_rates: FloatArray | float, prior_event_count: float) -> FloatArray:
    """The last axis of `pairs` is an event count and its exposure."""
    return (pairs[..., 0] + prior_event_count) / (pairs[..., 1] + prior_event_count / prior_rates)


_build_risk_model = cache_last_result(RiskModel)


def fit_risk_model(snapshot: FleetSnapshot) -> RiskModel:
    """The time is rounded down to the hour, so that most plans reuse the cached model."""
    now, bids = snapshot.now // HOUR * HOUR, (each for each in snapshot.instances.values() if each.is_bid)
    ongoing = [(each.offer.machine_id, measure_exposure(each, now)) for each in bids]
    return _build_risk_model(snapshot.machines, ongoing, now)
