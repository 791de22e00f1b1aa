"""Publishes the worker bundle that new instances run."""

import hashlib
from collections.abc import Mapping

from vastfleet.config.parameter_files import get_gateway_url, get_parameter_file
from vastfleet.config.settings.workload import POREP_DOWNLOAD_GB, ParameterFileKey, WorkloadSettings
from vastfleet.control.provisioning.bundle import build_bundle
from vastfleet.domain.proof import ProofKind
from vastfleet.domain.release import Release
from vastfleet.store.store import Store

# A job holds only its own mode's settings, so changing those of another mode replaces no instance.
_CUZK_SETTINGS = ("params_dir", "params_mirror", "benchmark_input", "cuzk_port", "cuzk_memory_share")
_SETTINGS_BY_MODE = {
    "custom": ("prepare", "benchmark", "run"),
    "relay": _CUZK_SETTINGS,
    "node": (*_CUZK_SETTINGS, "secrets", "env", "tunnel", "layers", "curio_port"),
}
_FILE_KEYS_BY_KIND: dict[ProofKind, tuple[ParameterFileKey, ...]] = {
    "porep": ("porep.vk", "porep.params"),  # cuzk checks each PoRep against the verifying key
    "snap": ("snap.vk", "snap.params"),
}


def publish_release(workload: WorkloadSettings, store: Store, job_options: Mapping[str, object] = {}) -> Release:
    """Store the bundle. Earlier ones are kept, so each instance can download the one that it was launched with."""
    bundle = build_bundle({**build_job(workload), **job_options})
    sha256 = hashlib.sha256(bundle).hexdigest()
    store.save_bundle(sha256, bundle)
    return Release(workload.image, sha256)


def build_job(workload: WorkloadSettings) -> dict[str, object]:
    def get_required_size(name: str) -> float:
        """The default sizes are for a prover, so a custom job gets 0 unless setting `name` is explicit."""
        is_required = workload.mode != "custom" or name in workload.model_fields_set
        return float(getattr(workload, name)) if is_required else 0.0

    min_disk_gb = get_required_size("download_gb")
    if workload.mode == "relay":  # an explicit `download_gb` may still count files that this mode does not download
        min_disk_gb = min(min_disk_gb, POREP_DOWNLOAD_GB)
    return {
        **workload.model_dump(mode="json", include={"mode", *_SETTINGS_BY_MODE[workload.mode]}),
        **({"cuzk_stall_timeout_s": workload.cuzk_stall_timeout} if workload.mode != "custom" else {}),
        **({"cordon_wait_s": workload.cordon_wait} if workload.mode == "node" else {}),
        **(_describe_parameters(workload) if workload.mode == "relay" else {}),
        "min_ram_gb": get_required_size("min_ram_gb"),
        "min_disk_gb": min_disk_gb,
    }


def _describe_parameters(workload: WorkloadSettings) -> dict[str, object]:
    def describe_file(key: ParameterFileKey) -> dict[str, object]:
        file = get_parameter_file(key, workload)
        return {"name": file.name, "cid": file.cid, "digest": file.digest, "size_gb": file.size_gb}

    files = {kind: [describe_file(key) for key in keys] for kind, keys in _FILE_KEYS_BY_KIND.items()}
    return {"params_gateway": get_gateway_url(workload), "params_files": files}
