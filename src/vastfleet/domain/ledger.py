"""Computes what an instance has cost since its last ledger entry."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from vastfleet.common.units import HOUR, MB_PER_GB, MINUTE
from vastfleet.config.settings.workload import WorkloadSettings
from vastfleet.domain.capacity import estimate_download_s
from vastfleet.domain.instance import BilledUsage, Instance, InstanceState

LEDGER_INTERVAL = 5 * MINUTE  # usage is also recorded at every change in what an instance bills


@dataclass(frozen=True, slots=True, kw_only=True)
class LedgerEntry:
    """Dollars to add to one instance's row for one hour. `warm_up`, `proving` and `idle` are GPU time."""

    hour: int  # Unix time divided by 3600
    launch_id: str
    machine_id: int
    warm_up: float
    proving: float
    idle: float
    disk: float
    traffic: float
    proofs: float

    @property
    def dollars(self) -> float:
        return self.warm_up + self.proving + self.idle + self.disk + self.traffic


def split_by_hour(start: float, end: float) -> Iterator[tuple[int, float]]:
    """Yield each hour that overlaps the interval, and the fraction of the interval that it contains."""
    for hour in range(int(start // HOUR), math.ceil(end / HOUR)):
        yield hour, (min(end, (hour + 1) * HOUR) - max(start, hour * HOUR)) / (end - start)


def compute_traffic_gb(proof_count: float, workload: WorkloadSettings) -> float:
    return proof_count * workload.mb_per_proof / MB_PER_GB


def estimate_downloaded_gb(instance: Instance, workload: WorkloadSettings, now: float) -> float:
    """vast.ai reports no running total of traffic, so it is estimated from the instance's progress."""
    if instance.is_orphan or instance.provider_instance_id is None:
        return instance.usage.downloaded_gb
    download_gb = workload.get_download_gb(instance.proof_kind)
    until = instance.entered_at.get(InstanceState.KILLED, now)
    if change := instance.kind_change:
        params_gb = (until - change.started_at) / estimate_download_s(instance.offer, 1)
        return change.earlier_download_gb + (download_gb if change.finished_at else min(download_gb, params_gb))
    if InstanceState.PARAMS_DONE in instance.entered_at:
        return workload.image_gb + download_gb
    if InstanceState.REGISTERED not in instance.entered_at:
        return min(workload.image_gb, (until - instance.created_at) / estimate_download_s(instance.offer, 1))
    if instance.heartbeat and instance.heartbeat.progress is not None:
        return workload.image_gb + download_gb * instance.heartbeat.progress
    params_gb = (until - instance.entered_at[InstanceState.REGISTERED]) / estimate_download_s(instance.offer, 1)
    return workload.image_gb + min(download_gb, params_gb)


def record_usage(
    previous: Instance, instance: Instance, workload: WorkloadSettings, now: float
) -> tuple[Instance, list[LedgerEntry]]:
    """Bill the unrecorded time at the state of `previous`. Return `instance` with its new usage, and the entries."""
    usage = previous.usage
    if instance.provider_instance_id is None:
        return instance, []  # if the create request succeeded, this time is recorded once that is known
    if previous.destroyed_at is not None or now <= usage.until:
        return instance.with_changes(usage=replace(usage, until=max(now, usage.until))), []
    elapsed_s = now - usage.until
    totals = instance.heartbeat or usage
    busy_s, proofs = totals.busy_s, totals.proofs
    downloaded_gb = max(usage.downloaded_gb, estimate_downloaded_gb(instance, workload, now))
    traffic_gb = downloaded_gb - usage.downloaded_gb + compute_traffic_gb(proofs - usage.proofs, workload)
    gpu_cost = previous.gpu_dph * elapsed_s / HOUR if previous.is_billing_gpu else 0.0
    is_warm_up = not previous.has_reached_running or previous.state is InstanceState.STARTING
    is_warm_up |= previous.is_changing_kind
    proving_cost = 0.0 if is_warm_up else gpu_cost * min(1.0, (busy_s - usage.busy_s) / elapsed_s)
    entries = [
        LedgerEntry(
            hour=hour,
            launch_id=instance.launch_id,
            machine_id=instance.offer.machine_id,
            warm_up=fraction * gpu_cost if is_warm_up else 0.0,
            proving=fraction * proving_cost,
            idle=0.0 if is_warm_up else fraction * (gpu_cost - proving_cost),
            disk=fraction * previous.disk_dph * elapsed_s / HOUR,
            traffic=fraction * traffic_gb * instance.offer.down_cost,
            proofs=fraction * (proofs - usage.proofs),
        )
        for hour, fraction in split_by_hour(usage.until, now)
    ]
    dollars = usage.dollars + sum(entry.dollars for entry in entries)
    return instance.with_changes(usage=BilledUsage(now, dollars, busy_s, proofs, downloaded_gb)), entries
