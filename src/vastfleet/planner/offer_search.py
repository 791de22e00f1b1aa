"""Builds the offer search query, and decides how often a search may use the daily quota."""

from collections.abc import Sequence
from dataclasses import replace

from vastfleet.common.units import HOUR, MB_PER_GB
from vastfleet.config.settings import Settings
from vastfleet.domain.provider import ImageRequirements, Offer, OfferQuery
from vastfleet.planner.parameters import REFRESH

SECOND_PAGE_ROW_COUNT = 512
SECOND_PAGE_INTERVAL = 2 * HOUR
_FULL_PAGE_FRACTION = 0.5  # of the limit, since the filters that are applied locally remove rows from a full page

# For cli/image/Dockerfile: cuzk has native code for Volta to Ada, and `min_jit_cuda` is its CUDA_VERSION.
_CUZK_REQUIREMENTS = ImageRequirements(
    cpu_arch="amd64", requires_avx=True, min_compute_cap=700, min_jit_compute_cap=900, min_jit_cuda=12.6
)


def build_offer_query(settings: Settings) -> OfferQuery:
    workload = settings.workload
    return OfferQuery(
        disk_gb=workload.disk_gb,
        min_ram_mb=workload.required_ram_mb,
        min_gpu_ram_mb=workload.min_gpu_ram_gb * MB_PER_GB,
        min_cores=workload.min_cores,
        min_down_mbps=workload.min_down_mbps,
        min_reliability=workload.min_reliability,
        min_cuda=workload.min_cuda,
        min_duration=REFRESH.min_contract_s,
        verified_only=workload.verified_only,
        image_requirements=None if workload.mode == "custom" else _CUZK_REQUIREMENTS,
        gpu_names=workload.gpu_names,
        countries=workload.countries,
        min_direct_ports=0 if settings.server.public_url else 1 + workload.ssh,  # SSH takes a port of its own
    )


def build_second_page_query(query: OfferQuery, first_page: Sequence[Offer]) -> OfferQuery | None:
    """Return the query for the offers that cost more than `first_page`, or None if that holds the whole market."""
    if len(first_page) < _FULL_PAGE_FRACTION * query.limit:
        return None
    max_dph = max(offer.compute_dph(query.disk_gb) for offer in first_page)
    return replace(query, min_dph=max_dph, limit=SECOND_PAGE_ROW_COUNT)


def merge_pages(first_page: Sequence[Offer], offers: Sequence[Offer], query: OfferQuery) -> list[Offer]:
    """Add to `first_page` those of `offers` that are in the price range of the second page's `query`."""
    ids = {offer.id for offer in first_page}
    others = (offer for offer in offers if offer.id not in ids)
    return [*first_page, *(offer for offer in others if offer.compute_dph(query.disk_gb) >= query.min_dph)]


def compute_search_interval(settings: Settings, *, is_scaling_up: bool, row_counts: tuple[int, int]) -> float:
    """Return the seconds between searches of the first page. `row_counts` are those of the two pages.

    A search that returned few rows used little quota, so it repeats sooner. A full second page halves the idle rate.
    """
    if not is_scaling_up:
        return REFRESH.search_interval_s * (1 + row_counts[1] / SECOND_PAGE_ROW_COUNT)
    quota_fraction = min(1.0, row_counts[0] / REFRESH.full_search_row_count)
    return max(settings.vast.poll, REFRESH.scale_up_search_interval_s * quota_fraction)
