"""Filters and ranks the offers that a baseline may rent, using only their listed fields."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import median_low

from vastfleet.domain.provider import Offer
from vastfleet.sim.scenario import Setting
from vastfleet.sim.world import World, WorldParameters

# (minimum RAM in MB, exclusive minimum of cores)
HARDWARE_FILTERS = {"240GB": (240_000, 25), "180GB": (180_000, 20), "any": (0, 0)}
OFFER_ORDERS = ("price", "price/speed")

_CATALOG_CORES = 32


def select_offers(world: World, setting: Setting) -> list[Offer]:
    """Return the offers that pass the filters of `setting`, best first."""
    parameters, min_mbps = world.parameters, float(setting["min_mbps"])
    ram_mb, cores = HARDWARE_FILTERS[str(setting["hardware"])]
    usable = filter(parameters.is_usable, world.offers.values())
    offers = [each for each in usable if each.ram_mb >= ram_mb and each.cores > cores and each.down_mbps >= min_mbps]
    offers.sort(key=lambda offer: compute_hourly_price(offer, parameters))
    if setting.get("order") == "price/speed":
        rates = compute_nominal_rates(offers, parameters)
        offers.sort(key=lambda offer: compute_hourly_price(offer, parameters) / rates[offer.id])
    return _sort_by_catalog(offers, world) if setting.get("order") == "catalog" else offers


def compute_hourly_price(offer: Offer, parameters: WorldParameters) -> float:
    return offer.gpu_dph + offer.compute_disk_dph(parameters.disk_gb)


def get_gpu_class(offer: Offer) -> tuple[str, int]:
    return offer.gpu_name, offer.num_gpus


def compute_nominal_rates(offers: Iterable[Offer], parameters: WorldParameters) -> dict[int, float]:
    """Return each offer's proofs per hour if only its GPUs limited it."""
    by_gpu = replace(parameters, gpu_bound=True)
    return {offer.id: by_gpu.compute_typical_rate(offer) for offer in offers}


def _sort_by_catalog(cheapest_first: Sequence[Offer], world: World) -> list[Offer]:
    """SkyPilot's order: the GPU class with the lowest median price, then vast.ai's score if it was recorded."""
    offers = [offer for offer in cheapest_first if offer.cores >= _CATALOG_CORES]
    prices = defaultdict(list)
    for offer in offers:
        prices[get_gpu_class(offer)].append(compute_hourly_price(offer, world.parameters))

    def get_sort_key(offer: Offer) -> tuple[float, float]:
        listed = prices[get_gpu_class(offer)]
        # The catalog needs two offers at or under the median. Other classes are a last resort.
        price = median_low(listed) if len(listed) > 2 else math.inf
        score = world.rows[offer.id].get("score")
        return price, -score if isinstance(score, int | float) else 0

    return sorted(offers, key=get_sort_key)
