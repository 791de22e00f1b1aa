"""Corrects the ledger from the provider's charges."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from vastfleet.common.units import HOUR, MINUTE
from vastfleet.config.settings.workload import WorkloadSettings
from vastfleet.domain.budget import compute_total_download_gb, compute_traffic_dph
from vastfleet.domain.instance import Instance, InstanceState
from vastfleet.domain.ledger import LedgerEntry, compute_traffic_gb, split_by_hour
from vastfleet.domain.provider import Charge

MAX_CHARGE_LAG = 10 * MINUTE  # a minute is usual
MAX_ROUNDING_ERROR = 0.0005  # of each item, which is rounded to a tenth of a cent
MIN_SHORTFALL = 0.02  # dollars; a smaller one waits for the full audit
UNKNOWN_MACHINE_ID = 0


@dataclass(frozen=True, slots=True)
class LedgerTotal:
    """One instance's recorded cost, in dollars."""

    gpu: float = 0.0
    disk: float = 0.0
    traffic: float = 0.0

    @property
    def dollars(self) -> float:
        return self.gpu + self.disk + self.traffic


@dataclass(frozen=True, slots=True)
class AuditResult:
    at: float
    charged: float  # dollars, for the instances that both the provider and the ledger know in full
    recorded: float  # before correction


def apply_corrections(instance: Instance, entries: Sequence[LedgerEntry], workload: WorkloadSettings) -> Instance:
    """Add `entries` to the usage. Added traffic counts as the pending download, or its estimate would repeat it."""
    usage, down_cost = instance.usage, instance.offer.down_cost
    added_gb = sum(entry.traffic for entry in entries) / down_cost if down_cost else 0.0
    pending_gb = compute_total_download_gb(instance, workload) - usage.downloaded_gb
    downloaded_gb = usage.downloaded_gb + max(0.0, min(added_gb, pending_gb))
    dollars = usage.dollars + sum(entry.dollars for entry in entries)
    return replace(instance, usage=replace(usage, dollars=dollars, downloaded_gb=downloaded_gb))


def compute_shortfall_entries(
    instance: Instance, charge: Charge, workload: WorkloadSettings, since: float, now: float
) -> list[LedgerEntry]:
    """Return entries for what `charge` exceeds all estimates by, including those that are not recorded yet."""
    usage, offer = instance.usage, instance.offer
    download_gb, unrecorded_cost = usage.downloaded_gb, 0.0
    if instance.destroyed_at is None:
        download_gb = max(download_gb, compute_total_download_gb(instance, workload))
        dph = (
            instance.disk_dph if instance.is_off else instance.dph + compute_traffic_dph(offer, instance.rate, workload)
        )
        unrecorded_cost = dph * (now - usage.until) / HOUR + (download_gb - usage.downloaded_gb) * offer.down_cost
    shortfall = charge.total - usage.dollars - unrecorded_cost
    if shortfall < MIN_SHORTFALL:
        return []
    # The full audit corrects this split between the categories.
    traffic_cost = (download_gb + compute_traffic_gb(usage.proofs, workload)) * offer.down_cost
    traffic = min(shortfall, max(0.0, charge.traffic - traffic_cost))
    recorded = LedgerTotal(charge.gpu - shortfall + traffic, charge.disk, charge.traffic - traffic)
    return compute_corrections(instance.launch_id, charge, recorded, instance, since, now)


def compute_corrections(
    launch_id: str, charge: Charge, recorded: LedgerTotal, instance: Instance | None, last_audit_at: float, now: float
) -> list[LedgerEntry]:
    """Return the entries that bring `recorded` to `charge`. If `instance` is None, they rebuild its ledger."""
    differences = [charge.gpu - recorded.gpu, charge.disk - recorded.disk, charge.traffic - recorded.traffic]
    if instance and (instance.destroyed_at is None or now - instance.destroyed_at <= MAX_CHARGE_LAG):
        # A charge that is below the ledger by less than this is only late.
        reported_at = min(charge.ended_at or now, instance.charges.at if instance.charges else now)
        lag_cost = instance.dph * MAX_CHARGE_LAG / HOUR if now - reported_at <= MAX_CHARGE_LAG else math.inf
        differences = [min(0.0, each + lag_cost) if each < 0 else each for each in differences]
    # A charge of zero is a missing figure, unless the instance ended before it booted.
    has_never_booted = instance and instance.destroyed_at and InstanceState.REGISTERED not in instance.entered_at
    is_missing = charge.total < 0 or (charge.total == 0 and not has_never_booted)
    if is_missing or max(map(abs, differences)) <= MAX_ROUNDING_ERROR:
        return []
    gpu, disk, traffic = differences
    end = min(now, charge.ended_at or now, (instance.destroyed_at if instance else None) or now)
    start = charge.started_at or (instance.created_at if instance else end - HOUR)
    has_worked = instance is None or instance.has_reached_running
    return [
        LedgerEntry(
            hour=hour,
            launch_id=launch_id,
            machine_id=instance.offer.machine_id if instance else UNKNOWN_MACHINE_ID,
            warm_up=0.0 if has_worked else fraction * gpu,
            proving=fraction * gpu if has_worked else 0.0,
            idle=0.0,
            disk=fraction * disk,
            traffic=fraction * traffic,
            proofs=0.0,
        )
        for hour, fraction in split_by_hour(min(max(start, last_audit_at), end - 1), end)
    ]
