"""Decides how much of a reported benchmark counts as capacity."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

from vastfleet.config.settings import Settings
from vastfleet.domain.instance import Instance, InstanceState
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.policy.delivery import MAX_RATE_FACTOR

# A claim above this multiple of the evidence counts only as that evidence, so that it displaces no other instance.
MAX_CLAIM_FACTOR = 1.5
MIN_AGREEING_MACHINES = 3
MAX_HARDWARE_FACTOR = 2  # for a custom job, between better hardware and the other machines
MAX_OTHER_CLAIMS = 64  # enough for a median; a report must not take longer in a larger fleet
LIMIT_TOLERANCE = 0.02  # or each small shift of the median would rewrite every limited instance


class _ClaimedRates:
    """Sorted once, so that a review takes linear time instead of quadratic."""

    def __init__(self, instances: Sequence[Instance]) -> None:
        self._by_machine: dict[int, list[float]] = defaultdict(list)
        for instance in instances:
            self._by_machine[instance.offer.machine_id].append(instance.bench_rate or 0.0)
        self._rates = sorted([*rates for rates in self._by_machine.values()])
        min_peer_count = len(self._rates) - max(map(len, self._by_machine.values()), default=0)
        self.min_peer_median = self._rates[min_peer_count // 2] if min_peer_count else 0.0  # for any machine

    def count_peers(self, machine_id: int) -> int:
        return len(self._rates) - len(self._by_machine[machine_id])

    def get_peer_median(self, machine_id: int) -> float:
        """Return the high median of the other machines' claims. There must be one."""
        index = self.count_peers(machine_id) // 2
        for own_rate in sorted(self._by_machine[machine_id]):
            index += own_rate <= self._rates[index]
        return self._rates[index]


def is_claim_possible(instance: Instance, settings: Settings) -> bool:
    """A prover's hardware bounds its rate, so two claims beyond that bound must not confirm each other."""
    return (
        settings.workload.mode == "custom" or (instance.bench_rate or 0.0) <= MAX_RATE_FACTOR * instance.expected_rate
    )


def review_claims(benchmarked: Instance, snapshot: FleetSnapshot) -> Iterator[Instance]:
    """Yield `benchmarked` with its `max_plausible_rate`, then each other instance whose limit its claim changes."""
    settings = snapshot.settings
    others = _select_other_claimants(benchmarked, snapshot)
    claims = _ClaimedRates(_select_evidence([*others, benchmarked], settings))
    yield benchmarked.with_changes(max_plausible_rate=_compute_limit(benchmarked, claims, settings))
    max_typical_rate = MAX_CLAIM_FACTOR * claims.min_peer_median
    for instance in others:
        previous_limit = instance.max_plausible_rate
        is_typical = previous_limit is None and (instance.bench_rate or 0.0) <= max_typical_rate
        if is_typical or instance.state is InstanceState.KILLED:
            continue
        limit = _compute_limit(instance, claims, settings)
        if not math.isclose(limit or 0.0, previous_limit or 0.0, rel_tol=LIMIT_TOLERANCE):
            heartbeat = instance.heartbeat
            if heartbeat and limit is None:  # the earlier limit also capped its measurement
                heartbeat = heartbeat._replace(measured_s=0.0, measured_proofs=0.0)
            yield replace(instance, max_plausible_rate=limit, heartbeat=heartbeat)


def _select_other_claimants(benchmarked: Instance, snapshot: FleetSnapshot) -> list[Instance]:
    """Return the latest launches of the current release that have a benchmark, those that still bill first."""
    instances = chain(reversed(list(snapshot.instances.values())), reversed(list(snapshot.destroyed.values())))
    claimants = (each for each in instances if each.bench_rate and each.release == snapshot.release)
    return list(islice((each for each in claimants if each.launch_id != benchmarked.launch_id), MAX_OTHER_CLAIMS))


def _compute_limit(instance: Instance, claims: _ClaimedRates, settings: Settings) -> float | None:
    """Return the rate that its hardware and the other machines support, or None if its claim is close to that."""
    machine_id, expected_rate = instance.offer.machine_id, instance.expected_rate
    peer_count = claims.count_peers(machine_id)
    peer_rate = claims.get_peer_median(machine_id) if peer_count else expected_rate
    if settings.workload.mode != "custom":
        peer_rate = min(peer_rate, MAX_RATE_FACTOR * expected_rate)
    elif peer_count > 1:  # the hardware estimate is for a prover
        expected_rate = min(expected_rate, MAX_HARDWARE_FACTOR * peer_rate)
    supported_rate = max(expected_rate, peer_rate, instance.compute_min_rate(settings.limits.max_cost_per_proof))
    return None if (instance.bench_rate or 0.0) <= MAX_CLAIM_FACTOR * supported_rate else supported_rate


def _select_evidence(instances: Sequence[Instance], settings: Settings) -> list[Instance]:
    """Impossible claims count only if several machines make them and deliver: then the estimate is what is wrong."""
    possible: list[Instance] = []
    unrefuted: list[Instance] = []
    for instance in instances:
        if is_claim_possible(instance, settings):
            possible.append(instance)
        elif instance.rate >= instance.nominal_rate:
            unrefuted.append(instance)
    machine_count = len({instance.offer.machine_id for instance in unrefuted})
    return possible + unrefuted if machine_count >= MIN_AGREEING_MACHINES else possible
