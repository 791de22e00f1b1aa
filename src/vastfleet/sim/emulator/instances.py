"""Endpoints that change instances: create, stop, start, relabel, bid and destroy."""

from typing import Literal

from pydantic import BaseModel, Field

from vastfleet.sim.emulator.containers import ContainerTable
from vastfleet.sim.emulator.faults import FaultSet
from vastfleet.sim.emulator.wire import (
    SUCCESS,
    ApiError,
    InvalidArgsError,
    Reply,
    Request,
    build_json_reply,
    parse_json,
)
from vastfleet.sim.world import NoCreditError, Phase, SimInstance, UnavailableError, World, WorldRejectedError

_MAX_COMMAND_BYTES = 4096  # the strictest of the published limits
_MAX_ENV_BYTES = 32_768
_MIN_PRICE, _MAX_PRICE, _MAX_PRICE_PER_GPU = 0.001, 128, 32
_NO_CREDIT = "Your account lacks credit."


class _CreateBody(BaseModel):
    image: str = Field(min_length=1, max_length=1024)
    disk: float = Field(10, ge=8, allow_inf_nan=False)
    label: str | None = Field(None, max_length=256)
    env: dict[str, str] | None = None
    price: float | None = None
    runtype: str = "ssh"
    onstart: str | None = None
    args: list[str] | None = None
    cancel_unavail: bool | None = None


class _UpdateBody(BaseModel):
    state: Literal["running", "stopped"] | None = None
    label: str | None = Field(None, max_length=1024)


class _BidBody(BaseModel):
    price: float


class InstanceEndpoints:
    def __init__(self, world: World, containers: ContainerTable, faults: FaultSet) -> None:
        self._world, self._containers, self._faults = world, containers, faults

    def create_instance(self, request: Request, offer_id: int) -> Reply:
        body = _parse_create_body(request)
        if body.price is not None and self._faults.bid_billed_on_demand.should_fire("create"):
            body.price = None
        offer = self._world.offers.get(offer_id)
        if offer is None:
            raise ApiError(404, "invalid_args", f"error 404/3603: no_such_ask  No offer has id {offer_id}.")
        if self._faults.create_refused.should_fire("create"):
            return build_json_reply({"success": False})
        is_rented = any(instance.offer.id == offer_id for instance in self._world.instances.values())
        sold_twice = is_rented and self._faults.offer_stays_listed.should_fire("create")
        cancels = body.price is None if body.cancel_unavail is None else body.cancel_unavail
        left_stopped = not (cancels or sold_twice or self._world.get_free_offers([offer]))
        instance = self._rent_offer(offer_id, body, oversell=sold_twice or left_stopped)
        container = self._containers[instance.id]
        container.runtype, container.onstart, container.args = body.runtype, body.onstart, body.args
        container.map_ports()
        if self._faults.create_refused_without_contract.should_fire("create"):
            self._world.stop_instance(instance.id)
            return build_json_reply({"success": False})
        if left_stopped or self._faults.create_refused_with_contract.should_fire("create"):
            self._world.stop_instance(instance.id)
        success = instance.phase not in (Phase.STOPPED, Phase.OUTBID)
        return build_json_reply(
            {"success": success, "new_contract": instance.id, "instance_api_key": container.api_key}
        )

    def update_instance(self, request: Request, instance_id: int) -> Reply:
        change = parse_json(_UpdateBody, request.body)
        instance = require_instance(self._world, instance_id)
        if change.state is None and change.label is None:
            raise InvalidArgsError("give a state or a label")
        if change.label is not None:
            instance.label = change.label
        if change.state == "running":
            return self._start_instance(instance_id)
        if change.state == "stopped":
            self._containers[instance_id].is_lost = False
            self._world.stop_instance(instance_id)
        return SUCCESS

    def change_bid(self, request: Request, instance_id: int) -> Reply:
        price = parse_json(_BidBody, request.body).price
        _check_price(price, _MAX_PRICE_PER_GPU * require_instance(self._world, instance_id).offer.num_gpus)
        try:
            self._world.change_bid(instance_id, price)
        except WorldRejectedError as error:
            raise InvalidArgsError(str(error)) from error
        return SUCCESS

    def destroy_instance(self, _: Request, instance_id: int) -> Reply:
        require_instance(self._world, instance_id)
        if self._faults.destroy_fails.should_fire("destroy"):
            raise ApiError(500, "server_error", "Something went wrong.")
        if self._faults.destroy_refused.should_fire("destroy"):
            return build_json_reply({"success": False, "msg": "Please try again."})
        self._world.destroy_instance(instance_id)
        return SUCCESS

    def _rent_offer(self, offer_id: int, body: _CreateBody, *, oversell: bool) -> SimInstance:
        try:
            return self._world.create_instance(
                offer_id, body.disk, body.price, body.label, body.image, body.env, oversell=oversell
            )
        except UnavailableError as error:
            raise ApiError(410, "no_such_ask", f"error 410/3907: no_such_ask  {error}") from error
        except NoCreditError as error:
            raise ApiError(400, "insufficient_credit", _NO_CREDIT) from error
        except WorldRejectedError as error:
            raise InvalidArgsError(str(error)) from error

    def _start_instance(self, instance_id: int) -> Reply:
        try:
            started = self._world.start_instance(instance_id)
        except NoCreditError as error:
            raise ApiError(400, "missing_billing", _NO_CREDIT) from error
        except UnavailableError as error:
            raise InvalidArgsError(str(error)) from error
        if not started:
            message = "Required resources are currently unavailable, state change queued."
            raise ApiError(200, "resources_unavailable", message)
        return SUCCESS


def require_instance(world: World, instance_id: int) -> SimInstance:
    if instance_id not in world.instances:
        raise ApiError(404, "no_such_instance", f"Instance {instance_id} not found.")
    return world.instances[instance_id]


def _parse_create_body(request: Request) -> _CreateBody:
    body = parse_json(_CreateBody, request.body)
    if len("".join([body.onstart or "", *(body.args or [])]).encode()) > _MAX_COMMAND_BYTES:
        raise InvalidArgsError(f"error 400/3471: onstart and args exceed {_MAX_COMMAND_BYTES} bytes")
    if sum(len(f"{name}{value}".encode()) for name, value in (body.env or {}).items()) > _MAX_ENV_BYTES:
        raise InvalidArgsError(f"error 400/3471: env exceeds {_MAX_ENV_BYTES} bytes")
    if body.price is not None:
        _check_price(body.price, _MAX_PRICE)
    return body


def _check_price(price: float, max_price: float) -> None:
    if not _MIN_PRICE <= price <= max_price:
        raise ApiError(400, "invalid_price", f"The price must be between {_MIN_PRICE} and {max_price}.")
