"""cuzk's memory and thread budget. By default, cuzk uses the machine's totals and ignores the container's limits."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from pathlib import Path

# The proving key, the pre-compiled circuit (PCE), and the 14 GiB that its build reserves.
MIN_BUDGET_GIB_BY_KIND = {"porep": 85, "snap": 65}

_RESIDENT_GIB = 70  # PoRep's proving key and PCE. Snap's are smaller.
_PARTITION_GIB = 14  # what cuzk reserves for a PoRep partition
_PARTITION_PEAK_GIB = 20  # what the partition really uses
_USABLE_RAM_FRACTION = 0.95
_PARTITIONS_PER_PROOF = 10
_MAX_PIPELINE_DEPTH = 8
_MAX_GPU_THREADS = 32  # as in cuzk's example configuration
# An evicted PCE is rebuilt by every job that arrives. cuzk silently parses any unit but "m" and "s" as 5 minutes.
_EVICTION_MIN_IDLE = "100000m"


@dataclass(frozen=True)
class CuzkSizing:
    budget_gib: int  # an integer, because cuzk silently parses "230.5GiB" as 50
    thread_count: int

    @classmethod
    def from_limits(cls, ram_gib: float, memory_share: float | None, thread_count: int) -> CuzkSizing:
        """Without a `memory_share`, the budget admits as many partitions as fit in `ram_gib` at their peak."""
        if memory_share is not None:
            return cls(int(ram_gib * memory_share), thread_count)
        partition_count = int((_USABLE_RAM_FRACTION * ram_gib - _RESIDENT_GIB) // _PARTITION_PEAK_GIB)
        return cls(max(0, _RESIDENT_GIB + 1 + _PARTITION_GIB * partition_count), thread_count)

    @property
    def pipeline_depth(self) -> int:
        """The number of proofs to hold: twice what the budget can synthesize at once, plus one being downloaded."""
        partition_count = max(1, (self.budget_gib - _RESIDENT_GIB) // _PARTITION_GIB)
        return min(_MAX_PIPELINE_DEPTH, math.ceil(2 * partition_count / _PARTITIONS_PER_PROOF) + 1)

    def render_config(self, address: str, status_address: str, params_path: Path) -> str:
        return (
            f'[daemon]\nlisten = "{address}"\nstatus_listen = "{status_address}"\n'
            f"[srs]\nparam_cache = {json.dumps(str(params_path), ensure_ascii=False)}\n"
            f'[memory]\ntotal_budget = "{self.budget_gib}GiB"\neviction_min_idle = "{_EVICTION_MIN_IDLE}"\n'
            f"[synthesis]\nthreads = {self.thread_count}\n"
            f"[gpus]\ngpu_threads = {min(self.thread_count, _MAX_GPU_THREADS)}\n"
        )
