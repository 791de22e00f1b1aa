"""Derives the rehearsal's settings from the user's. A setting that is not allowlisted never carries over."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vastfleet.common.units import MB_PER_GB
from vastfleet.config.settings import Settings
from vastfleet.config.settings.parse import parse_settings
from vastfleet.sim.rehearsal.container import INPUT_FILENAME

type Document = dict[str, dict[str, Any]]

PARAMETER_FILE_CONTENT = b"fake proof parameters"
POLL_INTERVAL = "0.5s"

# None of these holds an address, a path, a command or a secret.
_ALLOWED_SECTIONS = ("limits", "timeouts", "planner")
_ALLOWED_KEYS = {
    "fleet": {"name", "pilot"},
    "demand": {"target_proofs_hr", "max_wait"},
    "relay": {"confirmation_delay"},
    "workload": {
        *("disk_gb", "image_gb", "download_gb", "mb_per_proof", "cuzk_memory_share", "cuzk_stall_timeout", "ssh"),
        *("min_ram_gb", "min_gpu_ram_gb", "min_cores", "min_down_mbps", "min_reliability", "min_cuda"),
        *("verified_only", "gpu_names", "countries"),
    },
}


def derive_settings(settings: Settings, directory: Path, fakes_url: str, worker_url: str) -> Settings:
    """`fakes_url` serves the emulator and the parameter gateway. `worker_url` applies only with a public URL."""
    document: Document = {
        name: {key: value for key, value in values.items() if name in _ALLOWED_SECTIONS or _is_allowed(name, key)}
        for name, values in settings.model_dump(exclude_unset=True).items()
    }
    is_relay_mode = settings.workload.mode == "relay"
    workload = _build_relay_workload(directory, fakes_url) if is_relay_mode else _build_custom_workload(settings)
    replacements: Document = {
        "server": {"public_url": worker_url} if settings.server.public_url else {},
        "vast": {"url": fakes_url, "poll": POLL_INTERVAL},
        "demand": {"poll": POLL_INTERVAL, **_build_demand(settings)},
        "workload": {"image": "rehearsal.invalid/prover:1", **workload},
    }
    for name, values in replacements.items():
        document.setdefault(name, {}).update(values)
    return parse_settings(document)


def list_replaced_keys(original: Settings, derived: Settings) -> list[str]:
    """Return the keys whose value differs, and the addresses that the rehearsal replaces with free ports."""
    original_values, derived_values = _flatten_settings(original), _flatten_settings(derived)
    addresses = {"server.listen", "server.worker_listen", "relay.listen", "relay.control", "fleet.database"}
    return [key for key, value in original_values.items() if value != derived_values[key] or key in addresses]


def _is_allowed(section: str, key: str) -> bool:
    return key in _ALLOWED_KEYS.get(section, ())


def _flatten_settings(settings: Settings) -> Mapping[str, object]:
    return {f"{name}.{key}": value for name, values in settings.model_dump().items() for key, value in values.items()}


def _build_demand(settings: Settings) -> dict[str, Any]:
    if settings.demand.source == "fixed":
        return {"source": "fixed"}
    if settings.workload.mode == "relay":
        return {"source": "relay"}
    return {"source": "fixed", "target_proofs_hr": settings.demand.target_proofs_hr or 1}


def _build_relay_workload(directory: Path, fakes_url: str) -> dict[str, Any]:
    file = {"cid": "QmRehearsal", "digest": hashlib.blake2b(PARAMETER_FILE_CONTENT).hexdigest()[:32]}
    return {
        "benchmark_input": str(directory / INPUT_FILENAME),
        "cuzk_port": 0,
        "params_mirror": f"{fakes_url}/ipfs/",
        "params_files": {"porep.params": file, "porep.vk": file},
    }


def _build_custom_workload(settings: Settings) -> dict[str, Any]:
    """Node mode runs as a custom job too, with the RAM filter that cuzk implies."""
    workload = settings.workload
    filters = {"min_ram_gb": workload.required_ram_mb / MB_PER_GB} if workload.mode == "node" else {}
    return {"mode": "custom", "benchmark": "fake-benchmark", "run": "fake-job", **filters}
