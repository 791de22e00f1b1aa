"""The container's resource limits, which can be lower than the offer stated."""

from __future__ import annotations

import math
import os
import shutil
from pathlib import Path
from typing import Iterator

_BYTES_PER_GB = 1e9


def read_ram_gb(root: Path = Path("/")) -> float:
    """Return the lowest of the machine's memory, the hard limits and the soft limit, which is vast.ai's allocation."""
    meminfo = dict(line.split(":") for line in (root / "proc/meminfo").read_text().splitlines())
    machine_bytes = int(meminfo["MemTotal"].split()[0]) * 1024
    hard_limits = _read_cgroup_values(root, "memory", "memory.max", "memory.limit_in_bytes")
    # Only the innermost soft limit applies: an ancestor's `memory.low` protects memory, and allocates none.
    soft_limit = next(_read_cgroup_values(root, "memory", "memory.low", "memory.soft_limit_in_bytes"), "max")
    limits = [int(limit) for limit in (*hard_limits, soft_limit) if limit not in ("0", "max")]
    return min([machine_bytes, *limits]) / _BYTES_PER_GB


def read_thread_count(root: Path = Path("/")) -> int:
    """Return the lowest cgroup CPU quota, or the number of CPUs in the affinity mask if that is lower."""
    quotas = map(str.split, _read_cgroup_values(root, "cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"))
    cpu_counts = [math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdecimal()]
    return min([len(os.sched_getaffinity(0)), *cpu_counts])


def read_free_disk_gb(directory: Path) -> float:
    return shutil.disk_usage(directory).free / _BYTES_PER_GB


def _read_cgroup_values(root: Path, controller: str, v2_file: str, *v1_files: str) -> Iterator[str]:
    """Read this process's cgroup and its ancestors. In most containers, only the mount point itself is visible."""
    membership_file, mount_point = root / "proc/self/cgroup", root / "sys/fs/cgroup"
    for line in membership_file.read_text().splitlines() if membership_file.exists() else ():
        _, controllers, cgroup_name = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        hierarchy, filenames = (mount_point / controller, v1_files) if controllers else (mount_point, (v2_file,))
        cgroup = Path(cgroup_name.lstrip("/"))
        for level in (cgroup, *cgroup.parents):
            if (hierarchy / level / filenames[0]).exists():
                yield " ".join((hierarchy / level / filename).read_text().strip() for filename in filenames)


def check_capacity(resource: str, available_gb: float, required_gb: float) -> str | None:
    """Return an error message if `available_gb` is below `required_gb`."""
    if available_gb >= required_gb:
        return None
    return f"insufficient {resource}: the instance has {available_gb:.1f} GB and the job requires {required_gb:g} GB"
