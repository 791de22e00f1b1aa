"""Request bodies for search and create calls."""

import itertools
from typing import Any

from vastfleet.domain.provider import CreateRequest, ImageRequirements, Offer, OfferQuery
from vastfleet.providers.vast.fields import parse_number
from vastfleet.providers.vast.parsing import Row, format_port_request, parse_offer

MAX_SEARCH_ROWS = 512  # vast.ai's limit for one search


def compute_row_limit(query: OfferQuery) -> int:
    return 1 if query.offer_id is not None else max(1, min(query.limit, MAX_SEARCH_ROWS))


def build_search_body(query: OfferQuery, limit: int) -> Row:
    body: Row = {name: {"gte": minimum} for name, minimum in _build_minimums(query).items()}
    body |= {
        "external": {"eq": False},
        "rentable": {"eq": True},
        "rented": {"eq": False},
        "type": "on-demand",  # these rows carry min_bid too
        "allocated_storage": query.disk_gb,
        "order": [["dph_total", "asc"]],
        "limit": limit,
    }
    if query.verified_only:
        body["verified"] = {"eq": True}
    if query.image_requirements:
        body["cpu_arch"] = {"eq": query.image_requirements.cpu_arch}
    if query.gpu_names:
        body["gpu_name"] = {"in": [*_list_spellings(name) for name in query.gpu_names]}
    if query.countries:
        body["geolocation"] = {"in": list(query.countries)}
    if query.offer_id is not None:
        body["ask_contract_id"] = {"eq": query.offer_id}  # a filter on `id` matches nothing
    return body


def parse_matching_offers(rows: list[Any], query: OfferQuery) -> list[Offer]:
    """Parse `rows` and apply the filters of `query` again. A missing field passes, except the country."""
    minimums = _build_minimums(query)

    def is_match(row: Row, offer: Offer) -> bool:
        values = {"reliability": row.get("reliability2"), **row}
        return (
            query.offer_id in (None, offer.id)
            and offer.matches_filters(query.gpu_names if row.get("gpu_name") else (), query.countries)
            and not (query.verified_only and offer.verified is False)
            and not (row.get("rentable") is False or row.get("rented") is True or row.get("external") is True)
            and (query.image_requirements is None or _can_run_image(row, offer, query.image_requirements))
            and all(
                (value := parse_number(values.get(name))) is None or value >= minimum
                for name, minimum in minimums.items()
            )
        )

    return [offer for row in rows if (offer := parse_offer(row)) and is_match(row, offer)]


def build_create_body(request: CreateRequest) -> Row:
    body = {
        "client_id": "me",
        "image": request.image,
        "image_login": request.image_login,
        "env": {**request.env, **{format_port_request(port): "1" for port in request.mapped_ports}},
        "price": request.bid,
        "disk": request.disk_gb,
        "label": request.label,
        "cancel_unavail": True,  # otherwise an occupied GPU yields a stopped instance that bills for its disk
    }
    if request.ssh:
        return body | {"runtype": "ssh_direc ssh_proxy", "onstart": request.script}  # the CLI's spelling
    return body | {"runtype": "args", "onstart": "sh", "args": ["-c", request.script]}


def get_secrets(request: CreateRequest) -> list[str]:
    return [request.script, *request.env.values(), *(request.image_login or "").split()]


def _build_minimums(query: OfferQuery) -> dict[str, float]:
    minimums = {
        "disk_space": query.disk_gb,
        "cpu_ram": query.min_ram_mb,
        "gpu_ram": query.min_gpu_ram_mb,
        "cpu_cores_effective": query.min_cores,
        "inet_down": query.min_down_mbps,
        "reliability": query.min_reliability,
        "cuda_max_good": query.min_cuda,
        # A filter on the CUDA version without one on this field has hidden valid offers.
        "compute_cap": query.image_requirements.min_compute_cap if query.image_requirements else min(1, query.min_cuda),
        "duration": query.min_duration,
        "direct_port_count": query.min_direct_ports,
        "dph_total": query.min_dph,
    }
    # A minimum of zero is omitted, because the server would still exclude rows that hold null.
    return {name: minimum for name, minimum in minimums.items() if minimum > 0}


def _can_run_image(row: Row, offer: Offer, requirements: ImageRequirements) -> bool:
    """The search omits two of these filters: it has no conditional ones, and the type of `has_avx` is unconfirmed."""
    needs_jit = (parse_number(row.get("compute_cap")) or 0) >= requirements.min_jit_compute_cap
    return (
        row.get("cpu_arch") in (None, requirements.cpu_arch)
        and not (requirements.requires_avx and row.get("has_avx") == 0)
        and not (needs_jit and offer.cuda is not None and offer.cuda < requirements.min_jit_cuda)
    )


def _list_spellings(gpu_name: str) -> list[str]:
    """vast.ai's filter is case-sensitive, and its names mix cases, as in "RTX 4070 Ti"."""
    cases = (dict.fromkeys((word.upper(), word.title())) if word.islower() else [word] for word in gpu_name.split())
    return [" ".join(words) for words in itertools.product(*cases)]
