"""Loads recorded markets, and fills in the fields that a recording lacks."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from vastfleet.domain.provider import Offer
from vastfleet.sim.world.parameters import WorldParameters
from vastfleet.sim.world.random_draws import create_rng

type Row = Mapping[str, Any]  # an offer or instance in vast.ai's wire format
type _Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)] | None


class _RecordedOffer(BaseModel):
    """The fields that the world reads."""

    model_config = ConfigDict(strict=True)

    id: int
    gpu_name: str
    num_gpus: int = Field(ge=1)
    machine_id: int | None = None
    geolocation: str | None = None
    dph_base: _Amount = None
    dph_total: _Amount = None
    min_bid: _Amount = None
    gpu_ram: _Amount = None
    cpu_ram: _Amount = None
    cpu_cores_effective: _Amount = None
    disk_space: _Amount = None
    dlperf: _Amount = None
    inet_down: _Amount = None
    inet_down_cost: _Amount = None
    storage_cost: _Amount = None
    reliability: _Amount = None
    reliability2: _Amount = None
    duration: float | None = None


def load_market(path: Path | str) -> list[Row]:
    """Read a saved search reply, `{"offers": [...]}`, or a bare list of offers."""
    remediation = "save one with `vastai search offers --raw`"
    try:
        document = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise ValueError(f"cannot read the market {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the market {path} is not JSON ({error}); {remediation}") from error
    rows = document.get("offers") if isinstance(document, dict) else document
    if not isinstance(rows, list) or not rows:
        raise ValueError(f"the market {path} holds no list of offers; {remediation}")
    try:
        offers = TypeAdapter(list[_RecordedOffer]).validate_python(rows)
    except ValidationError as error:
        first = error.errors()[0]
        location = ", ".join(map(str, first["loc"]))
        raise ValueError(f"the market {path} has an invalid offer at index {location}: {first['msg']}") from error
    for offer in offers:
        if offer.dph_base is None and offer.dph_total is None:
            raise ValueError(f"offer {offer.id} in the market {path} has neither dph_base nor dph_total")
    return rows


def complete_rows(rows: Iterable[Row], seed: int, start: float, parameters: WorldParameters) -> dict[int, Row]:
    """Give each offer a machine id, every price, and a contract whose `duration` counts from `start`."""
    machine_ids: dict[tuple[object, ...], int] = {}
    completed: dict[int, Row] = {}
    for row in rows:
        known = {name: value for name, value in row.items() if value is not None}
        reliability = known.get("reliability2", known.get("reliability", 0.0))
        machine_key = (row["gpu_name"], row.get("geolocation"), row.get("inet_down"), reliability)
        machine_id = known.get("machine_id") or machine_ids.setdefault(machine_key, row["id"])
        defaults = {
            "ask_contract_id": row["id"],
            "machine_id": machine_id,
            "host_id": machine_id,
            "dph_base": row.get("dph_total"),
            "inet_up_cost": 0.0,
            "reliability": reliability,
            "reliability2": reliability,
            "verification": "verified",
            "duration": parameters.contract_s,
        }
        if not {"inet_down_cost", "storage_cost"} <= known.keys():
            defaults |= _draw_prices(seed, machine_id, parameters)
        full = {**row, **defaults, **known}
        completed[row["id"]] = full | {"start_date": start, "end_date": start + full["duration"]}
    return completed


def _draw_prices(seed: int, machine_id: int, parameters: WorldParameters) -> dict[str, float]:
    random = create_rng(seed, machine_id, "prices")
    down_cost = parameters.down_cost_median * random.lognormvariate(0, parameters.down_cost_sigma)
    storage_cost = parameters.storage_cost_median * random.lognormvariate(0, parameters.storage_cost_sigma)
    return {"inet_down_cost": min(down_cost, parameters.down_cost_max), "storage_cost": storage_cost}


def parse_offer(row: Row) -> Offer:
    """`row` must come from `complete_rows`."""
    return Offer(
        id=row["id"],
        machine_id=row["machine_id"],
        gpu_name=row["gpu_name"],
        num_gpus=row["num_gpus"],
        gpu_ram_mb=row.get("gpu_ram") or 0,
        ram_mb=row.get("cpu_ram") or 0,
        cores=row.get("cpu_cores_effective") or 0,
        disk_gb=row.get("disk_space") or 0,
        dlperf=row.get("dlperf"),
        down_mbps=row.get("inet_down") or 0,
        reliability=row["reliability2"],
        gpu_dph=row["dph_base"],
        storage_cost=row["storage_cost"],
        down_cost=row["inet_down_cost"],
        up_cost=row["inet_up_cost"],
        min_bid=row.get("min_bid"),
        host_id=row["host_id"],
        verified=row["verification"] == "verified",
        cuda=row.get("cuda_max_good"),
        location=row.get("geolocation") or "",
        ends_at=row["end_date"],
    )
