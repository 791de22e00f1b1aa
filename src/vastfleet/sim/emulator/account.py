"""Endpoints for credit, charges and container logs."""

import itertools
from collections import defaultdict, deque
from typing import Any

from pydantic import BaseModel, Field, Json
from pydantic_core import to_json

from vastfleet.common.units import DAY
from vastfleet.sim.emulator.containers import ContainerTable
from vastfleet.sim.emulator.faults import FaultSet
from vastfleet.sim.emulator.instances import require_instance
from vastfleet.sim.emulator.wire import Reply, Request, build_json_reply, build_text_reply, parse_json
from vastfleet.sim.world import Phase, SimInstance, World

_ITEM_TYPES = {"gpu": "gpu", "disk": "disk", "traffic": "bwd"}
_MAX_STORED_LOGS = 100


class _TimeRange(BaseModel):
    gte: float
    lte: float


class _ChargeFilters(BaseModel):
    day: _TimeRange


class _ChargesQuery(BaseModel):
    select_filters: Json[_ChargeFilters]
    latest_first: bool = False
    limit: int = Field(100, ge=1, le=500)
    after_token: int = Field(0, ge=0)


class _LogRequest(BaseModel):
    tail: int = Field(1000, ge=1)
    filter: str = ""


class AccountEndpoints:
    def __init__(self, world: World, key: str, faults: FaultSet) -> None:
        self._world, self._key, self._faults = world, key, faults
        self._charge_rows: defaultdict[int, deque[tuple[float, dict[str, Any]]]] = defaultdict(deque)

    def get_user(self, _: Request) -> Reply:
        # The real reply includes the key too, so a client that logs the reply also leaks the key here.
        return build_json_reply({"id": 1, "credit": self._world.account.credit, "balance": 0, "api_key": self._key})

    def list_charges(self, request: Request) -> Reply:
        """Return a row per instance billed on any day of the range. A row covers the instance's whole lifetime."""
        query = parse_json(_ChargesQuery, to_json(request.query))
        first_day, last_day = query.select_filters.day.gte // DAY, query.select_filters.day.lte // DAY
        rented = (instance for instance in self._world.all_instances.values() if instance.rented_at // DAY <= last_day)
        instances = [instance for instance in rented if self._get_billing_end(instance) // DAY >= first_day]
        if query.latest_first:
            instances.reverse()
        end = query.after_token + query.limit
        rows = [row for instance in instances[query.after_token : end] if (row := self._get_reported_row(instance))]
        next_token = str(end) if end < len(instances) else None
        return build_json_reply(
            {"success": True, "count": len(rows), "total": len(instances), "next_token": next_token, "results": rows}
        )

    def _get_reported_row(self, instance: SimInstance) -> dict[str, Any] | None:
        """Rows are sampled at each request. Return the latest that is at least `charge_lag_s` old."""
        samples, cutoff = self._charge_rows[instance.id], self._world.now - self._faults.charge_lag_s
        samples.append((self._world.now, self._build_charge_row(instance)))
        while len(samples) > 1 and samples[1][0] <= cutoff:
            samples.popleft()
        return samples[0][1] if samples[0][0] <= cutoff else None

    def _get_billing_end(self, instance: SimInstance) -> float:
        return instance.phase_since if instance.phase is Phase.DESTROYED else self._world.now

    def _build_charge_row(self, instance: SimInstance) -> dict[str, Any]:
        bill = self._world.account.sum_by_kind(instance.id)
        return {
            "type": "instance",
            "source": f"instance-{instance.id}",
            "start": int(instance.rented_at),
            "end": int(self._get_billing_end(instance)),
            "amount": round(sum(bill.values()), 3),
            "metadata": {"label": instance.label},
            "items": [{"type": _ITEM_TYPES[kind], "amount": round(cost, 3)} for kind, cost in bill.items()],
        }


class LogEndpoints:
    """vast.ai uploads a log to a storage service, so the download takes no API key, and fails at first."""

    def __init__(self, world: World, containers: ContainerTable) -> None:
        self._world, self._containers = world, containers
        self._log_ids = itertools.count(1)
        self._uploading: dict[int, str] = {}
        self._uploaded: dict[int, str] = {}

    def request_log(self, request: Request, instance_id: int) -> Reply:
        query = parse_json(_LogRequest, request.body or b"{}")
        require_instance(self._world, instance_id)
        lines = [line for line in self._containers[instance_id].log if query.filter in line][-query.tail :]
        log_id = next(self._log_ids)
        self._uploading[log_id] = "".join(f"{line}\n" for line in lines)
        for logs in (self._uploading, self._uploaded):
            logs.pop(log_id - _MAX_STORED_LOGS, None)
        return build_json_reply({"success": True, "result_url": f"{request.origin}/logs/{log_id}.log"})

    def download_log(self, request: Request, log_id: int) -> Reply:
        if request.authorization:
            return build_text_reply("Unsupported Authorization Type", 400)
        if log_id in self._uploaded:
            return build_text_reply(self._uploaded[log_id])
        if log_id in self._uploading:
            self._uploaded[log_id] = self._uploading.pop(log_id)
        return build_text_reply("Access Denied", 403)
