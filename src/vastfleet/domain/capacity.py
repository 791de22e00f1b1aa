"""Estimates when instances will be ready, and how much queued work would be late."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from vastfleet.common.units import HOUR, MINUTE
from vastfleet.config.settings.workload import WorkloadSettings
from vastfleet.domain.instance import Instance, InstanceState
from vastfleet.domain.proof import ProofKind
from vastfleet.domain.provider import Offer

BANDWIDTH_FRACTION = 0.65  # of the listed download speed, which other renters share
MAX_DOWNLOAD_MBPS = 3000
CONTAINER_START_S = 2 * MINUTE
ENGINE_WARM_UP_S = 6 * MINUTE
BENCHMARK_PROOF_COUNT = 10
MAX_BENCHMARK_S = 39 * MINUTE
RESTART_S = 5 * MINUTE
LEASE_DRAIN_S = 5 * MINUTE  # to finish the proofs that a worker holds
MIN_REMAINING_S = 2 * MINUTE  # for a step that has exceeded its estimate


class InstanceCapacity(NamedTuple):
    ready_at: float
    rate: float
    launch_id: str


def estimate_download_s(offer: Offer, gigabytes: float) -> float:
    return gigabytes * 8000 / min(MAX_DOWNLOAD_MBPS, max(1.0, offer.down_mbps * BANDWIDTH_FRACTION))


def estimate_kind_change_s(offer: Offer, download_gb: float) -> float:
    return LEASE_DRAIN_S + estimate_download_s(offer, download_gb) + ENGINE_WARM_UP_S


def estimate_warm_up_steps(
    offer: Offer, rate: float, workload: WorkloadSettings, kind: ProofKind | None, *, skip_benchmark: bool
) -> dict[InstanceState, float]:
    """Return the seconds that a new instance is expected to spend in each state."""
    benchmark_s = 0.0 if skip_benchmark else min(MAX_BENCHMARK_S, BENCHMARK_PROOF_COUNT * HOUR / max(rate, 1.0))
    return {
        InstanceState.LOADING: CONTAINER_START_S + estimate_download_s(offer, workload.image_gb),
        InstanceState.REGISTERED: estimate_download_s(offer, workload.get_download_gb(kind)),
        InstanceState.PARAMS_DONE: ENGINE_WARM_UP_S + benchmark_s,
        InstanceState.BENCH_DONE: 0.0,
    }


def estimate_ready_at(instance: Instance, workload: WorkloadSettings, now: float) -> float:
    """`instance` must be running or in one of PENDING_STATES."""
    offer, kind = instance.offer, instance.proof_kind
    if instance.kind_change and instance.is_changing_kind:
        change_s = estimate_kind_change_s(offer, workload.get_download_gb(kind))
        return max(instance.kind_change.started_at + change_s, now + MIN_REMAINING_S)
    if instance.state is InstanceState.RUNNING:
        return now
    if instance.state is InstanceState.STARTING:
        return max(instance.state_since + RESTART_S, now + MIN_REMAINING_S)
    steps = estimate_warm_up_steps(offer, instance.rate, workload, kind, skip_benchmark=instance.skip_benchmark)
    current_s, *later_s = list(steps.values())[list(steps).index(instance.state) :]
    heartbeat = instance.heartbeat
    if instance.state is InstanceState.REGISTERED and heartbeat and (progress := heartbeat.progress or 0) > 0.05:
        current_s = (heartbeat.at - instance.state_since) / progress
    return max(instance.state_since + current_s, now + MIN_REMAINING_S) + sum(later_s)


def compute_shortfall(
    deadlines: Sequence[tuple[float, float]], capacities: Iterable[InstanceCapacity], now: float
) -> float:
    """Return the most proofs that are late at any deadline. `deadlines` holds (due at, proofs), earliest first."""
    pending, time = sorted(capacities, reverse=True), now
    rate = done_count = due_count = shortfall = 0.0
    for due_at, proof_count in deadlines:
        while pending and pending[-1].ready_at < due_at:
            added = pending.pop()
            done_count += rate * max(0.0, added.ready_at - time) / HOUR
            time, rate = max(time, added.ready_at), rate + added.rate
        done_count += rate * max(0.0, due_at - time) / HOUR
        time = max(time, due_at)
        due_count += proof_count
        shortfall = max(shortfall, due_count - done_count)
    return shortfall
