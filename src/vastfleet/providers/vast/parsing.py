"""Parsers for vast.ai's rows. An invalid field gets a default; only an invalid id or price drops a row."""

import re
from collections.abc import Iterable
from typing import Any

from vastfleet.common.redact import MIN_DISTINCTIVE_LENGTH, REDACTED
from vastfleet.domain.provider import Charge, ListedPrices, Offer, ProviderInstance
from vastfleet.providers.vast.addresses import has_listener, parse_endpoints, parse_manager_url, parse_ssh_host
from vastfleet.providers.vast.fields import parse_number, parse_positive_int, parse_signed_number, parse_text
from vastfleet.providers.vast.status import GPU_BILLING_STATUSES, INTENDED_STATUSES, parse_container_status

type Row = dict[str, Any]

# About the 90th percentile of hosts' prices, so that a missing price never makes an offer look cheap.
DEFAULT_TRAFFIC_COST = 0.039
DEFAULT_STORAGE_COST = 0.67

_MAX_PRICE = 10_000.0
_MAX_ROUNDING_ERROR = 0.01
_MAX_LABEL_LENGTH = 1024
_VERIFIED = {"verified": True, "unverified": False, "deverified": False}
_CHARGE_CATEGORIES = {"disk": "disk", "bwd": "traffic", "bwu": "traffic"}
INSTANCE_COLUMNS = (
    *("id", "label", "actual_status", "intended_status", "status_msg", "extra_env", "is_bid", "start_date"),
    *("image_uuid", "ssh_host", "ssh_port", "gpu_util", "gpu_temp", "machine_id", "host_id", "gpu_name"),
    *("num_gpus", "gpu_ram", "gpu_frac", "cpu_ram", "cpu_cores", "cpu_cores_effective", "disk_space"),
    *("dlperf", "inet_down", "reliability2", "dph_base", "dph_total", "storage_cost", "inet_down_cost"),
    *("inet_up_cost", "min_bid", "verification", "cuda_max_good", "geolocation", "end_date", "public_ipaddr", "ports"),
)
# Every full row has these and decisions depend on them, but the official CLI never selects them by name.
_NON_NULL_COLUMNS = ("intended_status", "is_bid", "dph_base", "storage_cost")


def parse_offer(row: object) -> Offer | None:
    """Return None if `row` has no valid id or price."""
    if not isinstance(row, dict):
        return None
    offer_id = parse_positive_int(row.get("id"))
    if not offer_id or not _parse_gpu_dph(row):
        return None
    return _build_offer(row, offer_id, row_id=offer_id, ram_fraction=1.0)


def parse_instance(row: object) -> ProviderInstance | None:
    """Return None only if `row` has no id: an instance with other invalid fields may still be billing."""
    if not isinstance(row, dict) or not (instance_id := parse_positive_int(row.get("id"))):
        return None
    get = row.get
    status, status_text = parse_text(get("actual_status")), _parse_status_text(row)
    return ProviderInstance(
        provider_instance_id=instance_id,
        label=parse_text(get("label"), _MAX_LABEL_LENGTH),
        container_status=parse_container_status(status, status_text),
        intended_status=INTENDED_STATUSES.get(parse_text(get("intended_status"))),
        is_billing_gpu=status in GPU_BILLING_STATUSES,
        status=status or None,
        status_text=status_text,
        # An instance reports the whole machine's RAM, whereas an offer reports our share.
        offer=_build_offer(row, 0, row_id=instance_id, ram_fraction=_parse_gpu_fraction(row) or 1.0),
        prices=_parse_listed_prices(row),
        is_bid=get("is_bid") in (True, "true"),
        started_at=parse_number(get("start_date")),
        image=parse_text(get("image_uuid"), 1024),
        ssh_host=parse_ssh_host(get("ssh_host")),
        ssh_port=parse_positive_int(get("ssh_port"), 65535),
        endpoints=parse_endpoints(row),
        manager_url=parse_manager_url(row),
        gpu_util=parse_number(get("gpu_util"), 0.0, 100.0),
        gpu_temp=parse_number(get("gpu_temp"), 0.0, 200.0),
    )


def has_null_column(rows: Iterable[object]) -> bool:
    """vast.ai returns null, not an error, for a column that it does not allow in `select_cols`."""
    instances = [row for row in rows if isinstance(row, dict) and row.get("id")]
    mapped = [row for row in instances if row.get("actual_status") == "running" and has_listener(row)]
    return _is_any_column_null(instances, _NON_NULL_COLUMNS) or _is_any_column_null(mapped, ("public_ipaddr", "ports"))


def format_port_request(port: int) -> str:
    """Return the key in a create request's `env` that maps `port`."""
    return f"-p {port}:{port}"


class InstanceParser:
    """Caches parsed rows. Most are unchanged between listings, and comparing is much faster than parsing."""

    def __init__(self) -> None:
        self._cache: dict[int, tuple[list[object], ProviderInstance | None]] = {}

    def parse_rows(self, rows: Iterable[object]) -> list[ProviderInstance | None]:
        previous, self._cache, instances = self._cache, {}, []
        for row in rows:
            values: list[object] = list(map(row.get, INSTANCE_COLUMNS)) if isinstance(row, dict) else [None]
            instance_id = parse_positive_int(values[0]) or 0
            entry = previous.get(instance_id)
            if entry is None or entry[0] != values:
                entry = values, parse_instance(dict(zip(INSTANCE_COLUMNS, values, strict=False)))
            self._cache[instance_id] = entry
            instances.append(entry[1])
        return instances


def parse_charge(row: object) -> Charge | None:
    """Return None if `row` is not for an instance, but for example for a volume."""
    if not isinstance(row, dict):
        return None
    kind, _, suffix = parse_text(row.get("source")).partition("-")
    if kind != "instance" or not (instance_id := parse_positive_int(suffix)):
        return None
    metadata, items = row.get("metadata"), row.get("items")
    parts = [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
    totals = {"gpu": 0.0, "disk": 0.0, "traffic": 0.0}
    for part in parts or [row]:
        # An amount that is not itemised, or has an unknown type, was still charged.
        category = _CHARGE_CATEGORIES.get(parse_text(part.get("type")), "gpu")
        totals[category] += parse_signed_number(part.get("amount")) or 0.0
    unitemized = (parse_number(row.get("amount")) or 0.0) - sum(totals.values())
    if unitemized > _MAX_ROUNDING_ERROR:  # an item's amount is missing or invalid
        totals["gpu"] += unitemized
    return Charge(
        provider_instance_id=instance_id,
        label=parse_text(metadata.get("label"), _MAX_LABEL_LENGTH) if isinstance(metadata, dict) else "",
        started_at=parse_number(row.get("start")),
        ended_at=parse_number(row.get("end")),
        **totals,
    )


def _build_offer(row: Row, offer_id: int, *, row_id: int, ram_fraction: float) -> Offer:
    get = row.get
    core_share = (parse_number(get("cpu_cores")) or 0.0) * _parse_gpu_fraction(row)
    return Offer(
        id=offer_id,
        machine_id=parse_positive_int(get("machine_id")) or -row_id,
        host_id=parse_positive_int(get("host_id")),
        gpu_name=_parse_gpu_name(get("gpu_name")),
        num_gpus=parse_positive_int(get("num_gpus"), 1024) or 1,
        gpu_ram_mb=parse_number(get("gpu_ram")) or 0.0,
        ram_mb=(parse_number(get("cpu_ram")) or 0.0) * ram_fraction,
        cores=parse_number(get("cpu_cores_effective")) or core_share,
        disk_gb=parse_number(get("disk_space")) or 0.0,
        dlperf=parse_number(get("dlperf")) or None,
        down_mbps=parse_number(get("inet_down")) or 0.0,
        reliability=parse_number(get("reliability2"), 0.0, 1.0) or parse_number(get("reliability"), 0.0, 1.0) or 0.0,
        gpu_dph=_parse_gpu_dph(row),
        storage_cost=_parse_price(get("storage_cost"), DEFAULT_STORAGE_COST),
        down_cost=_parse_price(get("inet_down_cost"), DEFAULT_TRAFFIC_COST),
        up_cost=_parse_price(get("inet_up_cost"), DEFAULT_TRAFFIC_COST),
        min_bid=parse_number(get("min_bid"), 0.0, _MAX_PRICE) or None,
        verified=_VERIFIED.get(parse_text(get("verification"))),
        cuda=parse_number(get("cuda_max_good")) or None,
        location=parse_text(get("geolocation")),
        ends_at=parse_number(get("end_date")) or None,
    )


def _is_any_column_null(rows: list[Row], names: Iterable[str]) -> bool:
    return bool(rows) and any(all(row.get(name, "") is None for row in rows) for name in names)


def _parse_listed_prices(row: Row) -> ListedPrices:
    """Unlike an offer's, a price has no upper bound here: however absurd, it may be billed."""
    get, is_bid = row.get, row.get("is_bid")
    return ListedPrices(
        gpu_dph=parse_number(get("dph_base")),
        total_dph=parse_number(get("dph_total")),
        storage_cost=parse_number(get("storage_cost")),
        down_cost=parse_number(get("inet_down_cost")),
        up_cost=parse_number(get("inet_up_cost")),
        is_bid=is_bid in (True, "true") if is_bid in (True, False, "true", "false") else None,
    )


def _parse_gpu_dph(row: Row) -> float:
    return _parse_price(row.get("dph_base"), 0.0) or _parse_price(row.get("dph_total"), 0.0)


def _parse_price(value: object, default: float) -> float:
    price = parse_number(value, 0.0, _MAX_PRICE)
    return default if price is None else price


def _parse_gpu_fraction(row: Row) -> float:
    return parse_number(row.get("gpu_frac"), 0.0, 1.0) or 0.0


def _parse_status_text(row: Row) -> str:
    """Docker's errors can quote the container's environment, which holds the worker's token."""
    message, env = row.get("status_msg"), row.get("extra_env")
    if message and isinstance(message, str) and isinstance(env, list):
        for pair in env:
            value = pair[-1] if pair and isinstance(pair, list) else None
            if isinstance(value, str) and len(value) >= MIN_DISTINCTIVE_LENGTH:
                message = message.replace(value, REDACTED)
    return parse_text(message, 500)


def _parse_gpu_name(value: object) -> str:
    """The host controls this text and it reaches events and prompts, so its length and characters are limited."""
    return re.sub(r"[^\w .-]", "", parse_text(value))[:24] or "unknown"
