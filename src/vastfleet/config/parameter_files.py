"""The 32 GiB proof parameter files, as Lotus 1.36.2 lists them in build/proof-params/parameters.json."""

from dataclasses import dataclass, replace

from vastfleet.config.settings.workload import POREP_DOWNLOAD_GB, SNAP_DOWNLOAD_GB, ParameterFileKey, WorkloadSettings

DEFAULT_GATEWAY = "https://pub-08ae819c828244bdbe5f615fd8c5e144.r2.dev/ipfs/"  # Curio's

_POREP_STEM = (
    "v28-stacked-proof-of-replication-merkletree-poseidon_hasher-8-8-0-sha256_hasher-"
    "82a357d2f2ca81dc61bb45f4a762807aedee1b0a53fd6c4e77b46a01bfef7820"
)
_SNAP_STEM = (
    "v28-empty-sector-update-merkletree-poseidon_hasher-8-8-0-"
    "3b7f44a9362e3985369454947bc94022e118211e49fd672d52bec1cbfd599d18"
)


@dataclass(frozen=True, slots=True)
class ParameterFile:
    name: str
    cid: str
    digest: str  # the first 16 bytes of BLAKE2b-512, in hex
    size_gb: float = 0.0  # approximate


_FILES: dict[ParameterFileKey, ParameterFile] = {
    "porep.params": ParameterFile(
        f"{_POREP_STEM}.params",
        "QmengpM684XLQfG8754ToonszgEg2bQeAGUan5uXTHUQzJ",
        "6a388072a518cf46ebd661f5cc46900a",
        POREP_DOWNLOAD_GB,
    ),
    "porep.vk": ParameterFile(
        f"{_POREP_STEM}.vk", "Qmf93EMrADXAK6CyiSfE8xx45fkMfR3uzKEPCvZC1n2kzb", "0c7b4aac1c40fdb7eb82bc355b41addf"
    ),
    "snap.params": ParameterFile(
        f"{_SNAP_STEM}.params",
        "QmNPc75iEfcahCwNKdqnWLtxnjspUGGR4iscjiz3wP3RtS",
        "1b3cfd761a961543f9eb273e435a06a2",
        SNAP_DOWNLOAD_GB,
    ),
    "snap.vk": ParameterFile(
        f"{_SNAP_STEM}.vk", "QmdFFUe1gcz9MMHc6YW8aoV48w4ckvcERjt7PkydQAMfCN", "3a6941983754737fde880d29c7094905"
    ),
}


def get_parameter_file(key: ParameterFileKey, workload: WorkloadSettings) -> ParameterFile:
    override = workload.params_files.get(key)
    return replace(_FILES[key], cid=override.cid, digest=override.digest) if override else _FILES[key]


def get_gateway_url(workload: WorkloadSettings) -> str:
    """Return the prefix to which a CID is appended."""
    return workload.params_mirror.rstrip("/") + "/" if workload.params_mirror else DEFAULT_GATEWAY
