"""The provider protocol, with its request, response and error types."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple, Protocol

from vastfleet.common.units import BILLING_MONTH_HOURS
from vastfleet.domain.scheduled_job import ScheduledJob

STATUS_GONE = "gone"  # recorded as the status of an instance that the provider no longer has
WORKER_PORTS = range(20_000, 27_000)  # below the ports that the kernel assigns to outgoing connections


def derive_worker_port(launch_id: str) -> int:
    """Return the container's port for the manager's connections. Running instances depend on this derivation.

    It varies by launch, so that containers that share a network namespace, as under an emulator, do not conflict.
    """
    return WORKER_PORTS[zlib.crc32(launch_id.encode()) % len(WORKER_PORTS)]


class Endpoint(NamedTuple):
    """The address and port that the provider maps to a port of a container."""

    host: str  # reported by the instance's host, so untrusted
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Offer:
    """A share of a machine, and its prices."""

    id: int
    machine_id: int
    gpu_name: str
    num_gpus: int
    gpu_ram_mb: float  # for each GPU
    ram_mb: float
    cores: float
    disk_gb: float
    dlperf: float | None
    down_mbps: float
    reliability: float
    gpu_dph: float  # dollars per hour on demand, without disk or traffic
    storage_cost: float  # dollars per GB-month
    down_cost: float  # dollars per GB
    up_cost: float = 0.0
    min_bid: float | None = None
    host_id: int | None = None
    verified: bool | None = None
    cuda: float | None = None
    location: str = ""
    ends_at: float | None = None

    def compute_disk_dph(self, disk_gb: float) -> float:
        return disk_gb * self.storage_cost / BILLING_MONTH_HOURS

    def compute_dph(self, disk_gb: float) -> float:
        """Return the price of the GPUs and `disk_gb` of disk, without traffic."""
        return self.gpu_dph + self.compute_disk_dph(disk_gb)

    def matches_filters(self, gpu_names: Sequence[str], countries: Sequence[str]) -> bool:
        """An empty filter matches every offer. `location` has the form "Quebec, CA", and may be unknown."""
        if countries and self.location.rpartition(",")[2].strip() not in countries:
            return False
        return not gpu_names or self.gpu_name.casefold() in map(str.casefold, gpu_names)


class ContainerStatus(StrEnum):
    """The provider's report on an instance, as its adapter interprets it."""

    PENDING = "pending"  # not started yet, or a status that the adapter does not know
    RUNNING = "running"
    DOWN = "down"


class IntendedStatus(StrEnum):
    """The status that the provider is moving an instance to. The values are stored."""

    RUNNING = "running"
    STOPPED = "stopped"


@dataclass(frozen=True, slots=True, kw_only=True)
class ListedPrices:
    """An instance's prices, in the units of `Offer`. Each is None if it is missing or invalid."""

    gpu_dph: float | None = None
    total_dph: float | None = None  # of the GPUs and the disk
    storage_cost: float | None = None
    down_cost: float | None = None
    up_cost: float | None = None
    is_bid: bool | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class ProviderInstance:
    """One row of the provider's instance list, without its secrets."""

    provider_instance_id: int
    label: str
    container_status: ContainerStatus
    intended_status: IntendedStatus | None
    is_billing_gpu: bool
    status: str | None  # the provider's own term, for display only
    status_text: str  # written by the host
    offer: Offer  # `id` is 0, and `disk_gb` and `gpu_dph` are as rented
    prices: ListedPrices = ListedPrices()
    is_bid: bool = False
    started_at: float | None = None
    image: str = ""
    ssh_host: str | None = None
    ssh_port: int | None = None
    endpoints: Mapping[int, Endpoint] = field(default_factory=dict)  # by container port
    manager_url: str | None = None  # to which its worker connects
    gpu_util: float | None = None
    gpu_temp: float | None = None

    @property
    def is_down(self) -> bool:
        return self.container_status is ContainerStatus.DOWN or self.intended_status is IntendedStatus.STOPPED


@dataclass(frozen=True, slots=True)
class InstanceListing:
    provider_instances: Sequence[ProviderInstance]
    unreadable_count: int = 0  # rows without an id


@dataclass(frozen=True, slots=True, kw_only=True)
class ImageRequirements:
    """The hardware that an image's programs were compiled for. A compute capability of 8.6 is written as 860."""

    cpu_arch: str
    requires_avx: bool
    min_compute_cap: int
    min_jit_compute_cap: int  # from this capability, the driver compiles the image's PTX
    min_jit_cuda: float  # the CUDA version that such a driver must support


@dataclass(frozen=True, slots=True, kw_only=True)
class OfferQuery:
    disk_gb: float
    min_ram_mb: float
    min_gpu_ram_mb: float
    min_cores: float
    min_down_mbps: float
    min_reliability: float
    min_cuda: float
    min_duration: float
    verified_only: bool
    image_requirements: ImageRequirements | None = None
    gpu_names: tuple[str, ...] = ()
    countries: tuple[str, ...] = ()
    min_direct_ports: int = 0
    min_dph: float = 0.0  # with the disk; the provider has no paging, so a further search starts at a price
    offer_id: int | None = None
    limit: int = 256  # ordered by hourly price

    def matches_offer(self, offer: Offer) -> bool:
        """Apply the filters for which a stored offer has the fields. An unknown CUDA version or verification passes."""
        pairs = (
            (offer.disk_gb, self.disk_gb),
            (offer.ram_mb, self.min_ram_mb),
            (offer.gpu_ram_mb, self.min_gpu_ram_mb),
            (offer.cores, self.min_cores),
            (offer.down_mbps, self.min_down_mbps),
            (offer.reliability, self.min_reliability),
            (offer.cuda or self.min_cuda, self.min_cuda),
        )
        return (
            all(value >= minimum for value, minimum in pairs)
            and offer.matches_filters(self.gpu_names, self.countries)
            and not (self.verified_only and offer.verified is False)
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class CreateRequest:
    offer_id: int
    label: str
    image: str
    disk_gb: float
    script: str = field(repr=False)  # run by sh at every start of the container
    env: Mapping[str, str] = field(repr=False)
    bid: float | None = None
    ssh: bool = False
    mapped_ports: tuple[int, ...] = ()
    image_login: str | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class CreateResult:
    provider_instance_id: int
    is_started: bool  # False if the provider reported a failure, but created an instance that bills


@dataclass(frozen=True, slots=True)
class Charge:
    """The provider's total for one instance, in dollars."""

    provider_instance_id: int
    label: str
    gpu: float
    disk: float
    traffic: float
    started_at: float | None = None
    ended_at: float | None = None

    @property
    def total(self) -> float:
        return self.gpu + self.disk + self.traffic


class ProviderError(Exception):
    """The call failed, and may or may not have taken effect."""


class ProviderRejectedError(ProviderError):
    """The call certainly had no effect."""


class InvalidRequestError(ProviderRejectedError):
    """The provider rejected the request as malformed."""


class KeyRejectedError(ProviderRejectedError):
    pass


class OfferUnavailableError(ProviderRejectedError):
    pass


class ProviderUnreachableError(ProviderRejectedError):
    """No connection was made, so the request was not sent."""


class RateLimitedError(ProviderRejectedError):
    pass


class QuotaExceededError(ProviderRejectedError):
    """The search would exceed the daily quota of rows."""


class ScheduleRefusedError(ProviderRejectedError):
    """The provider does not accept this scheduled job, so a retry would fail too."""


class StartQueuedError(ProviderError):
    """The GPU is in use. The provider will start and bill the instance once it is free, unless it is stopped."""


class Provider(Protocol):
    """Every call is rate-limited, has a timeout, is sent once, and raises only ProviderError."""

    async def search_offers(self, query: OfferQuery, *, urgent: bool = False) -> Sequence[Offer]:
        """Only an urgent search may use the quota's reserve."""

    async def create_instance(self, request: CreateRequest) -> CreateResult: ...

    async def list_instances(self) -> InstanceListing:
        """Return every page, or raise an error."""

    async def get_instance(self, provider_instance_id: int) -> ProviderInstance | None:
        """Return None only if the provider reports that the instance does not exist."""

    async def start_instance(self, provider_instance_id: int) -> None: ...

    async def stop_instance(self, provider_instance_id: int) -> None: ...

    async def destroy_instance(self, provider_instance_id: int) -> None:
        """Return only once the provider confirms that the instance is destroyed or already gone."""

    async def save_scheduled_job(self, provider_instance_id: int, job: ScheduledJob) -> int | None:
        """Create the instance's job, or replace its existing one. Return the job's id, if the provider reports it."""

    async def delete_scheduled_job(self, provider_instance_id: int, provider_job_id: int | None) -> None: ...

    async def get_container_log(self, provider_instance_id: int, lines: int) -> str: ...

    async def get_credit(self) -> float: ...

    async def get_charges(self, since: float, until: float) -> Sequence[Charge]: ...
