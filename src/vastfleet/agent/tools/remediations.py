"""The remediation of each known error. Text from a host only selects one; code wrote them all."""

import re
from collections.abc import Iterable

MAX_REMEDIATIONS = 2

# Each pattern matches the raw log line, and the cause that the worker or maintenance reports for it.
_REMEDIATIONS = {
    r"\bXid\b|off the bus|illegal memory access|uncorrectable ECC|faulty (GPU|hardware)|GPU .*(panicked|failed)"
    r"|self-check failed|failed to validate|rejected a proof": (
        "a faulty GPU or driver. A restart rarely helps: replace the instance, and avoid its machine."
    ),
    r"CUDA.*out of memory|\"out of memory|GPU ran out of memory": (
        "the GPU has too little memory. Raise workload.min_gpu_ram_gb."
    ),
    r"memory allocation of|bad_alloc|cudaHostAlloc\(|out of memory \(RAM\)|oom-kill|total budget|memory budget": (
        "too little RAM. Raise workload.min_ram_gb, or change workload.cuzk_memory_share."
    ),
    r"no space left on device|disk is full": "the disk is full. Raise workload.disk_gb, and replace the instance.",
    r"driver version is insufficient|unsupported toolchain|driver is too old": (
        "the machine's driver is too old for the image. Raise workload.min_cuda."
    ),
    r"no kernel image|no code for this GPU": "the image lacks code for this GPU. Exclude it with gpu_names.",
    r"libcuda\.so|No CUDA devices|finds no GPU|no NVIDIA driver|OCI runtime|CDI devices|CPU lacks": (
        "the machine cannot run the container or its GPU. Avoid the machine."
    ),
    r"pull access denied|manifest unknown|the image lacks": (
        "the image is missing or incomplete. Check workload.image with `vastfleet doctor`."
    ),
    r"re-checking file|SRS (param )?file|parameter file|self-check error|verifying key": (
        "a parameter file is missing or corrupt. Replace the instance; if others fail too, check the download source."
    ),
    r"cuzk Prove RPC|cannot reach cuzk|no proof from cuzk|consecutive proofs failed|second hang": (
        "cuzk has crashed or hung. Restart the prover once; if it recurs, replace the instance."
    ),
    r"Cannot keepalive|cannot reach (its database|the storage)|generate vanilla proof": (
        "the instance cannot reach the cluster. Check the tunnel and the cluster with `vastfleet doctor`."
    ),
    r"synthesis.* (failed|panicked)|(parse|SRS load) failed|synthesize a proof": (
        "a proof's input is invalid, which is not the machine's fault. Check the sector in Curio."
    ),
    r"did not register|never started": (
        "the container did not start or connect. If it recurs on other machines, run `vastfleet doctor`."
    ),
    r"did not fetch its parameters": "a slow download. If it recurs on other machines, raise timeouts.params.",
    r"minimum rate|too few proofs": "too slow for its price. If many are, raise max_cost_per_proof.",
    r"unresponsive": "the machine or its network went down. If several did at once, check the manager's uplink.",
}


def find_remediations(texts: Iterable[str]) -> list[str]:
    lines = [line[:500] for text in texts for line in text.splitlines()]
    matching = (
        f"Known error: {remediation}"
        for pattern, remediation in _REMEDIATIONS.items()
        if any(re.search(pattern, line, re.IGNORECASE) for line in lines)
    )
    return list(matching)[:MAX_REMEDIATIONS]
