"""The parameters of the simulated world, and the formulas that depend only on an offer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from vastfleet.common.units import DAY, HOUR, MB_PER_GB, MINUTE
from vastfleet.config.settings.workload import WorkloadSettings
from vastfleet.domain.provider import Offer


@dataclass(frozen=True, slots=True, kw_only=True)
class WorldParameters:
    # Hardware required to compute proofs
    min_ram_mb: float = 120_000
    min_gpu_ram_mb: float = 15_000
    disk_gb: float = 250
    min_cores: float = 8
    min_reliability: float = 0.9
    min_down_mbps: float = 100
    unusable_gpu_prefix: str = "Tesla P"

    # Defaults for fields that a recording lacks
    down_cost_median: float = 0.0026
    down_cost_sigma: float = 1.5
    down_cost_max: float = 0.06
    storage_cost_median: float = 0.22
    storage_cost_sigma: float = 0.5
    contract_s: float = 365 * DAY

    # Other renters
    occupancy_period_s: float = 12 * HOUR
    free_share: float = 0.5

    # Typical rate, in proofs per hour
    gpu_bound: bool = False  # True: memory and cores never limit a usable offer
    reference_dlperf: float = 60
    min_gpu_speed: float = 0.4
    max_gpu_speed: float = 1.6
    gpu_rate: float = 96
    extra_gpu_gain: float = 0.8
    usable_ram_share: float = 0.9
    base_ram_gb: float = 70
    slot_ram_gb: float = 20
    max_slots: float = 18
    slot_rate: float = 13
    slot_exponent: float = 0.85
    core_rate: float = 1.8
    efficiency: float = 0.7
    snap_duration_factor: float = 1.6  # relative to a PoRep, by their partition counts

    # Random variation and faults, hidden from policies
    limit_sigma: float = 0.25
    model_sigma: float = 0.15
    machine_sigma: float = 0.25
    cannot_prove_share: float = 0.08
    slow_share: float = 0.08
    slow_factor: float = 0.4
    never_boots_share: float = 0.08
    benchmark_noise: float = 0.05
    min_link_share: float = 0.4
    max_link_share: float = 0.9
    max_down_mbps: float = 3000
    crashes_per_hour: float = 0.005

    # Instance lifecycle
    boot_s: float = 2 * MINUTE
    image_gb: float = 8
    params_gb: float = 145
    snap_params_gb: float = 145
    warm_up_s: float = 6 * MINUTE
    benchmark_proofs: int = 10
    max_benchmark_s: float = 39 * MINUTE
    proof_gb: float = 0.05
    restart_s: float = 5 * MINUTE

    # Bids
    bid_markup: float = 1.05
    bid_fails_share: float = 0.35
    outbids_per_hour: float = 0.3
    outbid_s: float = 2 * HOUR

    def with_workload_sizes(self, workload: WorkloadSettings) -> Self:
        return replace(
            self,
            disk_gb=workload.disk_gb,
            image_gb=workload.image_gb,
            params_gb=workload.get_download_gb("porep"),
            snap_params_gb=workload.get_download_gb("snap"),
            proof_gb=workload.mb_per_proof / MB_PER_GB,
        )

    def is_usable(self, offer: Offer) -> bool:
        return (
            offer.ram_mb >= self.min_ram_mb
            and offer.gpu_ram_mb >= self.min_gpu_ram_mb
            and offer.disk_gb >= self.disk_gb
            and offer.cores >= self.min_cores
            and offer.reliability >= self.min_reliability
            and offer.down_mbps >= self.min_down_mbps
            and bool(offer.dlperf)
            and not offer.gpu_name.startswith(self.unusable_gpu_prefix)
        )

    def compute_typical_rate(self, offer: Offer, factors: Sequence[float] = (1, 1, 1)) -> float:
        """Return proofs per hour before per-machine variation. `factors` scale the memory, core and GPU limits."""
        if not offer.dlperf or not self.is_usable(offer):
            return 0.0
        speed = math.sqrt(offer.dlperf / offer.num_gpus / self.reference_dlperf)
        speed = min(max(speed, self.min_gpu_speed), self.max_gpu_speed)
        spare_ram_gb = self.usable_ram_share * offer.ram_mb / 1024 - self.base_ram_gb
        slots = min(max(spare_ram_gb / self.slot_ram_gb, 0), self.max_slots)
        by_ram: float = factors[0] * self.slot_rate * slots**self.slot_exponent
        by_cores = factors[1] * self.core_rate * offer.cores
        by_gpu = factors[2] * self.gpu_rate * speed * (1 + self.extra_gpu_gain * (offer.num_gpus - 1))
        return self.efficiency * (by_gpu if self.gpu_bound else min(by_ram, by_cores, by_gpu))

    def compute_winning_bid(self, offer: Offer) -> float:
        """Return the lowest bid that runs. A higher bid does not lower the probability of being outbid."""
        return offer.gpu_dph if offer.min_bid is None else min(self.bid_markup * offer.min_bid, offer.gpu_dph)


# Every machine is free, boots, proves at its typical rate and never crashes.
FAULT_FREE = WorldParameters(
    down_cost_sigma=0,
    storage_cost_sigma=0,
    occupancy_period_s=math.inf,
    free_share=1,
    limit_sigma=0,
    model_sigma=0,
    machine_sigma=0,
    cannot_prove_share=0,
    slow_share=0,
    never_boots_share=0,
    benchmark_noise=0,
    min_link_share=0.9,
    crashes_per_hour=0,
    bid_fails_share=0,
    outbids_per_hour=0,
)

# For runs on a real clock: an instance is ready as soon as it is created or started.
INSTANT = replace(
    FAULT_FREE, boot_s=0, image_gb=0, params_gb=0, snap_params_gb=0, warm_up_s=0, max_benchmark_s=0, restart_s=0
)
