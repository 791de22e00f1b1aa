"""Builds instance rows as vast.ai reports them. They hold no hidden value: a crashed instance appears idle."""

from typing import Any

from vastfleet.sim.emulator.containers import Container, ContainerTable
from vastfleet.sim.emulator.faults import FaultSet
from vastfleet.sim.world import Phase, Row, SimInstance, World
from vastfleet.sim.world.phase import HOLDS_GPU

_OFFER_FIELDS = (
    *("machine_id", "host_id", "gpu_name", "num_gpus", "gpu_ram", "gpu_frac", "compute_cap", "cuda_max_good"),
    *("driver_version", "dlperf", "cpu_name", "cpu_cores", "cpu_cores_effective", "inet_down", "inet_up"),
    *("min_bid", "reliability2", "verification", "geolocation", "end_date", "cpu_arch", "has_avx"),
)
_REPORTED_AS_RUNNING = HOLDS_GPU - {Phase.BOOTING, Phase.RESTARTING}


class InstanceRowBuilder:
    def __init__(self, world: World, containers: ContainerTable, faults: FaultSet) -> None:
        self._world, self._containers, self._faults = world, containers, faults
        self._fixed: dict[int, Row] = {}

    def build_row(self, instance: SimInstance, endpoint: str) -> Row:
        container = self._containers[instance.id]
        if instance.id not in self._fixed:
            self._fixed[instance.id] = self._build_fixed_fields(container)
        fixed = self._fixed[instance.id]
        holds_gpu = instance.phase in HOLDS_GPU
        intended = "running" if holds_gpu or instance.phase is Phase.QUEUED or container.is_lost else "stopped"
        status = "offline" if self._faults.status_offline.should_fire(endpoint) else self._get_status(instance)
        return {
            **fixed,
            "label": instance.label,
            "actual_status": status,
            "intended_status": intended,
            "next_state": intended,
            "public_ipaddr": container.public_address,
            "ports": _build_ports(container) if status == "running" and container.host_ports else None,
            "cur_state": "running" if holds_gpu else "stopped",
            "status_msg": f"success, running {instance.image}" if instance.start_count else "Pulling the image",
            "dph_base": instance.gpu_dph,
            "dph_total": instance.gpu_dph + instance.disk_dph,
            "storage_cost": instance.offer.storage_cost,
            "storage_total_cost": instance.disk_dph,
            "inet_down_cost": instance.offer.down_cost,
            "inet_up_cost": instance.offer.up_cost,
            "duration": fixed["end_date"] - self._world.now,
            "gpu_util": (95.0 if instance.is_busy else 0.0) if status == "running" else None,
            "gpu_temp": (68.0 if instance.is_busy else 35.0) if status == "running" else None,
        }

    def _get_status(self, instance: SimInstance) -> str:
        is_stale = self._world.now - instance.phase_since < self._faults.status_lag_s
        phase = instance.previous_phase if is_stale else instance.phase
        if phase in _REPORTED_AS_RUNNING:
            return "running"
        return "loading" if phase is Phase.BOOTING or not instance.start_count else "exited"

    def _build_fixed_fields(self, container: Container) -> Row:
        instance, offer = container.instance, container.instance.offer
        listed = self._world.rows[offer.id]
        has_ssh = container.runtype != "args"
        return {
            "id": instance.id,
            **{name: listed.get(name) for name in _OFFER_FIELDS},
            "cpu_ram": round(offer.ram_mb / (listed.get("gpu_frac") or 1)),  # the whole machine's, unlike in an offer
            "gpu_totalram": offer.gpu_ram_mb * offer.num_gpus,
            "disk_space": instance.disk_gb,
            "is_bid": instance.bid is not None,
            "start_date": instance.rented_at,
            "image_uuid": instance.image,
            "image_runtype": container.runtype,
            "image_args": container.args,
            "onstart": container.onstart,
            "extra_env": list(instance.env.items()),
            "ssh_host": "ssh.example.com" if has_ssh else None,
            "ssh_port": 10_000 + instance.id % 30_000 if has_ssh else None,
        }


def _build_ports(container: Container) -> Row:
    return {
        f"{port}/tcp": [{"HostIp": address, "HostPort": str(host_port)} for address in ("0.0.0.0", "::")]
        for port, host_port in container.host_ports.items()
    }


def corrupt_row(row: Row) -> dict[str, Any]:
    """The id and label stay intact."""
    nulls = dict.fromkeys(("start_date", "cpu_cores", "dlperf", "geolocation", "status_msg", "extra_env"))
    return {**row, **nulls, "cpu_ram": row["cpu_ram"] + 0.5, "cpu_cores_effective": 0, "gpu_util": "n/a"}
