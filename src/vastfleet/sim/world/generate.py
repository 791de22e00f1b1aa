"""Generates markets in vast.ai's wire format, for demos and tests."""

from random import Random
from typing import Any, NamedTuple

from vastfleet.common.units import BILLING_MONTH_HOURS, DAY
from vastfleet.sim.world.market import Row
from vastfleet.sim.world.random_draws import create_rng


class _GpuSpec(NamedTuple):
    name: str
    ram_mb: int
    dlperf: float
    compute_cap: int
    dph: float
    weight: int  # relative frequency


_GPU_SPECS = (
    _GpuSpec("RTX 3060", 12288, 12, 860, 0.06, 2),
    _GpuSpec("Tesla P40", 24576, 7, 610, 0.09, 1),
    _GpuSpec("RTX A4000", 16376, 20, 860, 0.11, 2),
    _GpuSpec("RTX 3090", 24576, 44, 860, 0.20, 5),
    _GpuSpec("RTX A5000", 24564, 36, 860, 0.22, 2),
    _GpuSpec("RTX 4090", 24564, 98, 890, 0.40, 7),
    _GpuSpec("RTX 5090", 32607, 165, 1200, 0.58, 4),
    _GpuSpec("L40S", 46068, 105, 890, 0.75, 1),
    _GpuSpec("A100 SXM4", 81920, 115, 800, 1.05, 1),
    _GpuSpec("H100 SXM", 81559, 340, 900, 2.10, 1),
)
_LOCATIONS = ("Texas, US", "Quebec, CA", "Sweden, SE", "Poland, PL", "Spain, ES", "Japan, JP", "Taiwan, TW")


def make_offer(offer_id: int, **fields: Any) -> Row:
    """Return a usable RTX 4090 offer whose machine id is `offer_id`. `fields` override any wire field."""
    row: dict[str, Any] = {
        "id": offer_id,
        "machine_id": offer_id,
        "gpu_name": "RTX 4090",
        "num_gpus": 1,
        "gpu_ram": 24564,
        "compute_cap": 890,
        "cuda_max_good": 13.0,
        "driver_version": "580.95.05",
        "dlperf": 98.0,
        "cpu_arch": "amd64",
        "cpu_cores": 64,
        "cpu_cores_effective": 32.0,
        "cpu_ram": 257_000,
        "disk_space": 1000.0,
        "inet_down": 1000.0,
        "inet_up": 800.0,
        "dph_base": 0.4,
        "min_bid": 0.25,
        "storage_cost": 0.2,
        "inet_down_cost": 0.003,
        "inet_up_cost": 0.003,
        "reliability2": 0.99,
        "verification": "verified",
        "geolocation": "Texas, US",
        "duration": 90 * DAY,
    } | fields
    return {"dph_total": row["dph_base"] + 5 * row["storage_cost"] / BILLING_MONTH_HOURS} | row


def generate_market(seed: int, size: int = 300) -> list[Row]:
    """Return `size` offers, of which about half are usable. Some machines are offered in several sizes."""
    random = create_rng(seed, "market")
    rows: list[Row] = []
    machine_id = 10_000
    while len(rows) < size:
        machine_id += random.randint(1, 40)
        rows += _generate_machine_offers(random, machine_id)
    return rows[:size]


def _generate_machine_offers(random: Random, machine_id: int) -> list[Row]:
    [gpu] = random.choices(_GPU_SPECS, [gpu.weight for gpu in _GPU_SPECS])
    sizes = random.choice([(1,), (1,), (1,), (2,), (1, 2), (1, 2, 4)])
    ram_mb = random.choice([32, 64, 64, 96, 128, 128, 192, 256]) * random.randint(985, 1008)
    cores = random.choice([6, 8, 12, 16, 16, 24, 32, 48])
    disk_gb = random.uniform(150, 1500)
    dph = gpu.dph * random.lognormvariate(0, 0.25) * (0.85 + ram_mb / 600_000)
    dlperf = gpu.dlperf * random.uniform(0.9, 1.1)
    bid_share = random.uniform(0.5, 0.95)
    traffic_cost = round(min(0.003 * random.lognormvariate(0, 1.3), 0.06), 5)
    shared = {
        "machine_id": machine_id,
        "host_id": 500 + machine_id // 60,
        "gpu_name": gpu.name,
        "gpu_ram": gpu.ram_mb,
        "compute_cap": gpu.compute_cap,
        "cuda_max_good": random.choice([12.4, 12.8, 13.0, 13.0, 13.1]),
        "cpu_cores": cores * sizes[-1],
        "inet_down": round(900 * random.lognormvariate(0, 0.9), 1),
        "inet_up": round(600 * random.lognormvariate(0, 0.9), 1),
        "inet_down_cost": traffic_cost,
        "inet_up_cost": traffic_cost,
        "storage_cost": round(0.22 * random.lognormvariate(0, 0.5), 3),
        "reliability2": round(random.betavariate(60, 1), 4),
        "verification": "verified" if random.random() < 0.85 else "unverified",
        "geolocation": random.choice(_LOCATIONS),
        "duration": round(random.uniform(10, 180) * DAY),
    }
    return [
        make_offer(
            machine_id * 1000 + gpus,
            num_gpus=gpus,
            gpu_frac=gpus / sizes[-1],
            cpu_ram=ram_mb * gpus,
            cpu_cores_effective=float(cores * gpus),
            disk_space=round(disk_gb * gpus, 1),
            dlperf=round(dlperf * gpus, 1),
            dph_base=round(dph * gpus, 4),
            min_bid=round(dph * gpus * bid_share, 4),
            **shared,
        )
        for gpus in sizes
    ]
