"""Endpoints that read instances: the paged list, and one instance by id."""

from collections import Counter
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, Field, Json
from pydantic_core import to_json

from vastfleet.sim.emulator.faults import FaultSet
from vastfleet.sim.emulator.filters import Direction, Operator, matches_filters, sort_rows
from vastfleet.sim.emulator.rows import InstanceRowBuilder, corrupt_row
from vastfleet.sim.emulator.wire import ApiError, InvalidArgsError, Reply, Request, build_json_reply, parse_json
from vastfleet.sim.world import Row, World

_MAX_PAGE_ROWS = 25
_FILTERABLE_FIELDS = {"id", "label", "machine_id", "actual_status", "gpu_name", "verification"}


class _Ordering(BaseModel):
    col: str
    dir: Direction = "asc"


class _ListQuery(BaseModel):
    select_filters: Json[dict[str, dict[Operator, Any]]] = Field(default_factory=dict)
    order_by: Json[list[_Ordering]] = Field(default_factory=list)
    select_cols: Json[list[str]] = ["*"]
    limit: int = Field(_MAX_PAGE_ROWS, ge=1)
    after_token: str | None = Field(None, pattern=r"^after-\d{1,18}$")


@lru_cache(maxsize=64)
def _parse_list_query(query: tuple[tuple[str, str], ...]) -> _ListQuery:
    return parse_json(_ListQuery, to_json(dict(query)))


class ListingEndpoints:
    def __init__(self, world: World, rows: InstanceRowBuilder, faults: FaultSet) -> None:
        self._world, self._rows, self._faults = world, rows, faults

    def list_instances(self, request: Request) -> Reply:
        query = _parse_list_query(tuple(request.query.items()))
        if unknown := query.select_filters.keys() - _FILTERABLE_FIELDS:
            raise InvalidArgsError(f"cannot filter instances by {min(unknown)}")
        if self._faults.list_gone.should_fire("list"):
            return self.reject_deprecated(request)
        if self._faults.list_without_instances.should_fire("list"):
            return build_json_reply({"success": False, "msg": "Please try again."})
        rows = [] if self._faults.list_empty.should_fire("list") else self._select_rows(query)
        remaining = self._skip_to_token(rows, query.after_token)
        page = remaining[: min(query.limit, _MAX_PAGE_ROWS)]
        next_token = f"after-{page[-1]['id']}" if len(remaining) > len(page) else None
        if not next_token and self._faults.list_last_page_fails.should_fire("list"):
            raise ApiError(500, "server_error", "Something went wrong.")
        if self._faults.list_partial.should_fire("list"):
            rows, page = [row for row in rows if row not in page[::2]], page[1::2]
        if self._faults.list_malformed.should_fire("list"):
            page = [*map(corrupt_row, page), {"id": None}]
        if "*" not in query.select_cols:
            page = [dict(zip(query.select_cols, map(row.get, query.select_cols), strict=True)) for row in page]
        label_counts = Counter(row["label"] or "" for row in rows)
        counts = {"instances_found": len(page), "total_instances": len(rows), "label_counts": label_counts}
        return build_json_reply({"success": True, "instances": page, **counts, "next_token": next_token})

    def reject_deprecated(self, _: Request) -> Reply:
        raise ApiError(410, "deprecated_endpoint", "This endpoint has been retired.")

    def show_instance(self, _: Request, instance_id: int) -> Reply:
        instance = self._world.instances.get(instance_id)
        return build_json_reply({"instances": self._rows.build_row(instance, "show") if instance else None})

    def list_filter_choices(self, _: Request) -> Reply:
        names = ("actual_status", "verification", "gpu_name")
        choices = dict.fromkeys(tuple(row[name] for name in names) for row in self._build_rows("filters"))
        return build_json_reply({"filters": [dict(zip(names, choice, strict=True)) for choice in choices]})

    def _build_rows(self, endpoint: str) -> list[Row]:
        return [self._rows.build_row(instance, endpoint) for instance in self._world.instances.values()]

    def _select_rows(self, query: _ListQuery) -> list[Row]:
        rows = self._build_rows("list")
        if query.select_filters:
            rows = [row for row in rows if matches_filters(row, query.select_filters)]
        return sort_rows(rows, [(ordering.col, ordering.dir) for ordering in query.order_by])

    def _skip_to_token(self, rows: list[Row], token: str | None) -> list[Row]:
        if token is None:
            return rows
        last_id = int(token.removeprefix("after-"))
        if last_id not in self._world.all_instances:
            raise InvalidArgsError("after_token is not valid")
        ids = [row["id"] for row in rows]
        if last_id in ids:
            return rows[ids.index(last_id) + 1 :]
        return [row for row in rows if row["id"] > last_id]  # destroyed between two pages
