"""The offer search endpoint and its daily row quota."""

import math
from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from vastfleet.common.units import DAY
from vastfleet.domain.provider import Offer
from vastfleet.sim.emulator.faults import FaultSet
from vastfleet.sim.emulator.filters import Direction, Operator, matches_filters, sort_rows
from vastfleet.sim.emulator.wire import InvalidArgsError, Reply, Request, build_json_reply, parse_json
from vastfleet.sim.world import Row, World

MAX_DAILY_ROWS = 20_000
_MAX_ROWS = 512

# Documented filters that a recording may have no field for. Any other unknown name is rejected.
_OPTIONAL_FIELDS = {
    *("compute_cap", "cpu_arch", "cpu_cores", "cpu_ghz", "cuda_max_good", "datacenter", "direct_port_count"),
    *("disk_bw", "driver_version", "gpu_arch", "gpu_frac", "gpu_total_ram", "has_avx", "static_ip"),
}
# Those that `_build_row` sets.
_VARYING_FIELDS = {"dph_base", "dph_total", "duration", "is_bid", "rentable", "rented", "score", "storage_total_cost"}
_COMPUTED_FIELDS = {"dph_total", "external", "rentable", "rented", "score", "storage_total_cost", "verified"}


class _SearchQuery(BaseModel):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, dict[Operator, object]]

    type: Literal["on-demand", "bid", "reserved"] = "on-demand"
    order: list[tuple[str, Direction]] = [("score", "desc")]
    limit: int = Field(64, ge=1)
    allocated_storage: float = Field(8, ge=0, allow_inf_nan=False)


class SearchEndpoints:
    def __init__(self, world: World, faults: FaultSet) -> None:
        self._world, self._faults = world, faults
        self._fields = _OPTIONAL_FIELDS.union(_COMPUTED_FIELDS, *world.rows.values())
        self._day, self._rows_served = 0.0, 0
        self._last_match: tuple[object, list[Offer]] = None, []  # the filters and the rows, and their result

    @property
    def rows_today(self) -> int:
        return self._rows_served if self._day == self._world.now // DAY else 0

    def search_offers(self, request: Request) -> Reply:
        query = parse_json(_SearchQuery, request.body)
        filters = dict(query.model_extra or {})
        if unknown := filters.keys() - self._fields:
            raise InvalidArgsError(f"{min(unknown)} is not a field of an offer")
        if self._faults.quota_spent.should_fire("search") or self.rows_today >= MAX_DAILY_ROWS:
            return self._build_quota_error()
        varying_filters = {name: filters.pop(name) for name in list(filters) if name in _VARYING_FIELDS}
        rows = (self._build_row(offer, query) for offer in self._select_listed(self._match_fixed_fields(filters)))
        found = sort_rows((row for row in rows if matches_filters(row, varying_filters)), query.order)
        found = found[: min(query.limit, _MAX_ROWS, MAX_DAILY_ROWS - self.rows_today)]
        self._rows_served, self._day = self.rows_today + len(found), self._world.now // DAY
        if self._faults.offers_malformed.should_fire("search"):
            found[::2] = map(_corrupt_row, found[::2])
        return build_json_reply({"offers": found}, headers=self._build_quota_headers(MAX_DAILY_ROWS - self.rows_today))

    def list_gpu_names(self, _: Request) -> Reply:
        names = {offer.gpu_name for offer in self._world.offers.values()}
        return build_json_reply({"success": True, "gpu_names": sorted(names)})

    def _match_fixed_fields(self, filters: Mapping[str, Mapping[Operator, object]]) -> list[Offer]:
        """A fleet repeats the same filters, so the last result is cached."""
        rows, offers = self._world.rows, self._world.offers.values()
        if (filters, rows) != self._last_match[0]:
            matches = [offer for offer in offers if matches_filters(_build_filter_view(rows[offer.id]), filters)]
            self._last_match = (filters, dict(rows)), matches
        return self._last_match[1]

    def _select_listed(self, candidates: list[Offer]) -> list[Offer]:
        offers = self._world.get_free_offers(candidates)
        if self._faults.offer_stays_listed.should_fire("search"):
            held = {instance.offer.id: instance.offer for instance in self._world.instances.values()}
            offers += (held[offer.id] for offer in candidates if offer.id in held)
        return offers

    def _build_row(self, offer: Offer, query: _SearchQuery) -> Row:
        row = self._world.rows[offer.id]
        is_bid = query.type == "bid"
        gpu_dph = offer.min_bid if is_bid and offer.min_bid is not None else offer.gpu_dph
        disk_dph = offer.compute_disk_dph(query.allocated_storage)
        return {
            "score": (offer.dlperf or 0) / max(offer.gpu_dph, 0.001),
            **row,
            "dph_base": gpu_dph,
            "dph_total": gpu_dph + disk_dph,
            "storage_total_cost": disk_dph,
            "search": {"gpuCostPerHour": gpu_dph, "diskHour": disk_dph, "totalHour": gpu_dph + disk_dph},
            "duration": row["end_date"] - self._world.now,
            "is_bid": is_bid,
            "rentable": True,
            "rented": False,
        }

    def _build_quota_error(self) -> Reply:
        body = {
            "error": "search_quota_exceeded",
            "msg": "The daily search quota is spent. It resets at 00:00 UTC.",
            "retry_after": math.ceil(DAY - self._world.now % DAY),
            "limit": MAX_DAILY_ROWS,
            "remaining": 0,
        }
        return build_json_reply(body, 429, self._build_quota_headers(0))

    def _build_quota_headers(self, remaining: int) -> dict[str, str]:
        return {
            "x-ratelimit-limit": str(MAX_DAILY_ROWS),
            "x-ratelimit-remaining": str(remaining),
            "x-ratelimit-reset": str(int((self._world.now // DAY + 1) * DAY)),
        }


def _build_filter_view(row: Row) -> Row:
    """Some filters compare with a value other than the field of the same name."""
    view = {
        **row,
        "id": None,
        "verified": row["verification"] == "verified",
        "external": bool(row.get("external")),
        "geolocation": (row.get("geolocation") or "")[-2:],
    }
    if version := row.get("driver_version"):
        view["driver_version"] = float("".join(part.zfill(3) for part in f"{version}.0.0".split(".")[:3]))
    return view


def _corrupt_row(row: Row) -> Row:
    return {**row, "cpu_cores": None, "cpu_cores_effective": 0, "cpu_ram": (row.get("cpu_ram") or 0) + 0.5}
