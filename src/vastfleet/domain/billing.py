"""What an instance was offered at, and how the provider's charges compare with it."""

from dataclasses import dataclass
from typing import NamedTuple


class Prices(NamedTuple):
    """An instance's offered or listed prices, in the units of `Offer`. A tuple for speed, like `ProviderStatus`."""

    gpu_dph: float  # 0 if unknown, as for an orphan that was found stopped
    storage_cost: float
    down_cost: float
    up_cost: float
    is_bid: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class ChargeBalance:
    """The provider's running total for an instance, compared with the most that its listed prices explain."""

    at: float  # when `charged` last changed
    charged: float = 0.0
    excess: float = 0.0  # dollars beyond the tolerance; negative while charges are late or below the estimate
    download_gb: float = 0.0  # the downloads that `excess` allows for
    surcharge_dph: float = 0.0  # the recent rate of charges above the listed prices


@dataclass(frozen=True, slots=True, kw_only=True)
class Overcharge:
    at: float
    reason: str
    dollars: float = 0.0  # charged beyond the listed prices, or the most that a listed rise may have cost so far
