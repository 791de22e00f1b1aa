"""The job, and the hardware that it needs. The sizes default to a 32 GiB Filecoin prover's."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from vastfleet.common.units import MB_PER_GB, MINUTE
from vastfleet.config.settings.offer_filters import Countries, GpuNames
from vastfleet.config.settings.section import Amount, Count, Duration, Keyword, Section, Url


def _validate_variable_name(name: str) -> str:
    if not (name.isascii() and name.isidentifier()):
        # The message omits `name`, which may be a secret's value written here by mistake.
        raise ValueError('write the name of an environment variable, such as "CURIO_DB_PASSWORD"')
    if name.startswith(("VAST_", "VASTFLEET_")):
        raise ValueError("variables that start with VAST_ or VASTFLEET_ are the manager's, and go to no host")
    return name


VariableName = Annotated[str, AfterValidator(_validate_variable_name)]


ParameterFileKey = Literal["porep.params", "porep.vk", "snap.params", "snap.vk"]

POREP_DOWNLOAD_GB = 47.3  # 44 GiB
SNAP_DOWNLOAD_GB = 35.5  # 33 GiB
# The disk holds the PoRep parameters, the 27.6 GB circuit cache that cuzk writes beside them, and the image.
RELAY_DEFAULTS = {"disk_gb": 90.0, "download_gb": POREP_DOWNLOAD_GB, "mb_per_proof": 8.0}
# As in worker/cuzk/sizing.py: cuzk's budget for one PoRep, and the RAM at which the default formula reaches it.
MIN_CUZK_BUDGET_GIB = 85
MIN_CUZK_RAM_GIB = 95


class ParameterFileOverride(Section):
    cid: str = Field(pattern=r"^[A-Za-z0-9]+$")
    digest: str = Field(pattern=r"^[0-9a-f]{32}$")


class WorkloadSettings(Section):
    mode: Annotated[Literal["relay", "node", "custom"], Keyword] = "relay"
    """How work reaches an instance."""
    image: str = Field("", max_length=1024)
    """The container image, which must have `python3`. `serve` requires it."""
    prepare: str = ""
    """`custom`: the shell command that fetches what the job needs."""
    benchmark: str = ""
    """`custom`: a shell command whose last line is proofs per hour."""
    run: str = ""
    """`custom`: the shell command that does the work."""
    params_dir: str = ""
    """`relay`, `node`: where an instance stores the proof parameters. By default, in the worker's directory."""
    params_mirror: Url = ""
    """`relay`, `node`: an IPFS gateway to fetch the parameters from, instead of Curio's own."""
    params_files: dict[ParameterFileKey, ParameterFileOverride] = Field(default_factory=dict)
    """`relay`: other parameter files than mainnet's, such as `{"snap.vk" = {cid = "Qm...", digest = "3a69..."}}`."""
    benchmark_input: str = "/usr/share/cuzk/c1.json"
    """`relay`, `node`: the PoRep phase-1 output in the image, for the warm-up and the benchmark."""
    cuzk_port: Count = Field(9820, le=65535)
    """`relay`, `node`: cuzk's loopback port on an instance; 0 picks a free one. A node's layer must name it."""
    cuzk_memory_share: Amount | None = Field(None, gt=0, le=1)
    """`relay`, `node`: the fraction of an instance's RAM that cuzk may budget. By default, the most that is safe."""
    cuzk_stall_timeout: Duration = Field(10 * MINUTE, gt=0)
    """`relay`, `node`: how long cuzk may hold a proof without progress before it counts as hung."""
    secrets: tuple[VariableName, ...] = ()
    """`node`: the variables of `serve`'s environment that every rented host will be able to read."""
    env: dict[VariableName, str] = Field(default_factory=dict)
    """`node`: more variables for the tunnel and Curio. They are stored unencrypted, so put no secrets here."""
    tunnel: str = ""
    """`node`: the shell command that connects an instance to the cluster, and stays in the foreground."""
    layers: tuple[str, ...] = Field(("vast-prover",), min_length=1)
    """`node`: the Curio layers that an instance runs."""
    curio_port: Count = Field(20000, ge=1, le=65535)
    """`node`: Curio listens on this port plus the instance's runner id."""
    cordon_wait: Duration = 60
    """`node`: how long Curio may take to detect a cordon. It checks every 30 seconds."""
    ssh: bool = False
    """Allow the account's SSH keys to log in to each instance."""
    disk_gb: Amount = Field(250, ge=8)
    """The disk size to rent. In `relay` mode the default is 90."""
    image_gb: Amount = 8
    """The image's size, for pricing traffic."""
    download_gb: Amount = 145
    """What the prepare step downloads, for pricing traffic. In `relay` mode the default is 47.3, or 35.5 for Snap."""
    mb_per_proof: Amount = 50
    """What each proof downloads, for pricing traffic. In `relay` mode the default is 8."""
    min_ram_gb: Amount = 120
    """The minimum RAM. Except in `custom` mode, it is raised to what cuzk needs with `cuzk_memory_share`."""
    min_gpu_ram_gb: Amount = 15
    """The minimum memory on each GPU."""
    min_cores: Amount = 8
    """The minimum number of CPU threads."""
    min_down_mbps: Amount = 100
    """The minimum listed download speed."""
    min_reliability: Amount = Field(0.9, le=1)
    """The minimum reliability, as vast.ai scores it."""
    min_cuda: Amount = 12.0
    """The minimum CUDA version that the driver supports."""
    verified_only: bool = False
    """Rent only machines that vast.ai has verified."""
    gpu_names: GpuNames = ()
    """If given, rent only these GPUs, such as `["RTX 4090"]`. Running instances stay."""
    countries: Countries = ()
    """If given, rent only in these countries, such as `["DE", "PL"]`. Running instances stay."""

    @property
    def required_ram_mb(self) -> float:
        """In vast.ai's unit, which is the MiB."""
        share = self.cuzk_memory_share
        cuzk_ram_gib = MIN_CUZK_BUDGET_GIB / share if share else MIN_CUZK_RAM_GIB
        cuzk_ram_mb = 0 if self.mode == "custom" else int(cuzk_ram_gib * 1024) + 1
        return max(self.min_ram_gb * MB_PER_GB, cuzk_ram_mb)

    def get_download_gb(self, proof_kind: str | None) -> float:
        """Return what an instance that proves `proof_kind` downloads. An explicit `download_gb` applies to any kind."""
        is_default = self.mode == "relay" and "download_gb" not in self.model_fields_set
        return SNAP_DOWNLOAD_GB if is_default and proof_kind == "snap" else self.download_gb

    @model_validator(mode="after")
    def _apply_relay_defaults(self) -> Self:
        if self.mode == "relay":  # written directly, so that `model_fields_set` still lists only the explicit keys
            vars(self).update({key: size for key, size in RELAY_DEFAULTS.items() if key not in self.model_fields_set})
        return self

    @model_validator(mode="after")
    def _validate_disk_size(self) -> Self:
        download_gb = min(self.download_gb, POREP_DOWNLOAD_GB) if self.mode == "relay" else self.download_gb
        if self.mode != "custom" and self.disk_gb < download_gb:
            raise ValueError(f"disk_gb is {self.disk_gb:g}, which cannot hold the download of {download_gb:g} GB")
        return self

    @model_validator(mode="after")
    def _validate_custom_commands(self) -> Self:
        missing = [key for key, command in (("benchmark", self.benchmark), ("run", self.run)) if not command.strip()]
        if self.mode == "custom" and missing:
            raise ValueError(f'mode "custom" needs a shell command for {" and ".join(missing)}')
        return self
