"""Applies faults, authentication and rate limits to each request, and routes it to its endpoint."""

import re
from collections import Counter, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import quote, urlencode

from vastfleet.common.clock import Clock
from vastfleet.sim.emulator.account import AccountEndpoints, LogEndpoints
from vastfleet.sim.emulator.containers import ContainerTable
from vastfleet.sim.emulator.faults import FaultSet
from vastfleet.sim.emulator.instances import InstanceEndpoints
from vastfleet.sim.emulator.limits import RateLimiter
from vastfleet.sim.emulator.listing import ListingEndpoints
from vastfleet.sim.emulator.rows import InstanceRowBuilder
from vastfleet.sim.emulator.scheduled_jobs import ScheduleEndpoints
from vastfleet.sim.emulator.search import SearchEndpoints
from vastfleet.sim.emulator.transports import EmulatorApp, EmulatorTransport
from vastfleet.sim.emulator.wire import (
    ApiError,
    ConnectionDroppedError,
    NoResponseError,
    Reply,
    Request,
    build_text_reply,
)
from vastfleet.sim.world import SimInstance, World

DEFAULT_KEY = "emulator-key"

_MAX_RECORDED_CALLS = 1000
_PUBLIC_ENDPOINTS = {"gpu_names", "log_file"}
_INSTANCE_KEY_ENDPOINTS = {"manage", "destroy"}
_FOREIGN_DISK_GB = 10


class _Route(NamedTuple):
    endpoint: str
    method: str
    path: str  # `{id}` matches a number
    handler: Callable[..., Reply]  # takes the request, then the path's id if it has one


@dataclass(slots=True)
class RecordedCall:
    at: float
    endpoint: str
    request: Request
    status: int | None = None  # None if no reply was sent


class Emulator:
    def __init__(self, world: World, clock: Clock, key: str = DEFAULT_KEY, *, rate_limits: bool = True) -> None:
        self.world, self.key, self.rate_limits = world, key, rate_limits
        self.faults = FaultSet(world.seed)
        self.containers = ContainerTable(world, key)
        self.search = SearchEndpoints(world, self.faults)
        self.schedule = ScheduleEndpoints(world, self.faults)
        self.calls: deque[RecordedCall] = deque(maxlen=_MAX_RECORDED_CALLS)
        self.counts: Counter[str] = Counter()  # requests by endpoint, including rejected ones
        self._clock = clock
        self._limiter = RateLimiter()
        self._routes = [(re.compile(route.path.format(id=r"(\d{1,18})")), route) for route in self._build_routes()]

    def create_transport(self) -> EmulatorTransport:
        return EmulatorTransport(self.handle_request, self._clock)

    def create_app(self) -> EmulatorApp:
        return EmulatorApp(self.handle_request)

    def create_foreign_instance(
        self, label: str | None, offer_id: int | None = None, env: Mapping[str, str] | None = None
    ) -> SimInstance:
        """Create an instance outside the fleet. It is billed to the account, and computes no proofs."""
        self.world.advance_to(self._clock.now())
        if offer_id is None:
            offer_id = min(reversed(self.world.get_free_offers()), key=self.world.parameters.is_usable).id
        instance = self.world.create_instance(offer_id, _FOREIGN_DISK_GB, label=label, image="example/other:1", env=env)
        instance.is_accepting = False
        return instance

    def lose_container(self, instance_id: int) -> None:
        """Simulate a host that loses the container and GPU: the instance exits, cannot start, and bills for disk."""
        self.world.advance_to(self._clock.now())
        self.world.stop_instance(instance_id)
        self.world.override_machine(self.world.instances[instance_id].offer.machine_id, taken=True)
        self.containers[instance_id].is_lost = True

    def handle_request(self, request: Request) -> Reply:
        """Raise NoResponseError or ConnectionDroppedError if no reply is sent."""
        self.world.advance_to(self._clock.now())
        route, ids = self._match_route(request)
        call = RecordedCall(self.world.now, route.endpoint, request)
        self.calls.append(call)
        self.counts[route.endpoint] += 1
        reply = self._inject_request_fault(route.endpoint)
        if reply is None:
            try:
                reply = self._call_route(route, request, ids)
            except ApiError as error:
                reply = error.reply
            reply = self._inject_reply_fault(route.endpoint) or reply
        call.status = reply.status
        return reply

    def _match_route(self, request: Request) -> tuple[_Route, list[int]]:
        for pattern, route in self._routes:
            if route.method == request.method and (match := pattern.fullmatch(request.path)):
                return route, [int(number) for number in match.groups()]
        return _UNKNOWN_ROUTE, []

    def _call_route(self, route: _Route, request: Request, ids: list[int]) -> Reply:
        if route is not _UNKNOWN_ROUTE and route.endpoint not in _PUBLIC_ENDPOINTS:
            key = self._authorize_request(request, route.endpoint, ids)
            if self.rate_limits and not self._limiter.try_acquire(key, route.endpoint, self.world.now):
                return _TOO_FREQUENT
        return route.handler(request, *ids)

    def _authorize_request(self, request: Request, endpoint: str, ids: list[int]) -> str:
        if not request.authorization:
            raise ApiError(403, "auth_error", "This action requires login.")
        scheme, _, key = request.authorization.partition(" ")
        if scheme == "Bearer" and key == self.key:
            return key
        instance_id = self.containers.find_instance_id(key) if scheme == "Bearer" else None
        if instance_id is None:
            raise ApiError(404, "auth_error", "Invalid user key")
        if endpoint not in _INSTANCE_KEY_ENDPOINTS or ids != [instance_id]:
            raise ApiError(401, "auth_error", "This key may only manage its own instance.")
        return key

    def _inject_request_fault(self, endpoint: str) -> Reply | None:
        if self.faults.hang.should_fire(endpoint):
            raise NoResponseError
        if self.faults.outage.should_fire(endpoint):
            return _build_gateway_error(503)
        return _TOO_FREQUENT if self.faults.throttled.should_fire(endpoint) else None

    def _inject_reply_fault(self, endpoint: str) -> Reply | None:
        if self.faults.reply_hangs.should_fire(endpoint):
            raise NoResponseError
        if self.faults.reply_dropped.should_fire(endpoint):
            raise ConnectionDroppedError
        if self.faults.reply_502.should_fire(endpoint):
            return _build_gateway_error(502)
        return _build_gateway_error(504) if self.faults.reply_504.should_fire(endpoint) else None

    def _build_routes(self) -> list[_Route]:
        world, containers, faults = self.world, self.containers, self.faults
        listing = ListingEndpoints(world, InstanceRowBuilder(world, containers, faults), faults)
        instances = InstanceEndpoints(world, containers, faults)
        account, logs = AccountEndpoints(world, self.key, faults), LogEndpoints(world, containers)
        return [
            _Route("list", "GET", "/api/v1/instances/", listing.list_instances),
            _Route("search", "POST", "/api/v0/bundles/", self.search.search_offers),
            _Route("create", "PUT", "/api/v0/asks/{id}/", instances.create_instance),
            _Route("show", "GET", "/api/v0/instances/{id}/", listing.show_instance),
            _Route("manage", "PUT", "/api/v0/instances/{id}/", instances.update_instance),
            _Route("destroy", "DELETE", "/api/v0/instances/{id}/", instances.destroy_instance),
            _Route("bid", "PUT", "/api/v0/instances/bid_price/{id}/", instances.change_bid),
            _Route("user", "GET", "/api/v0/users/current/", account.get_user),
            _Route("charges", "GET", "/api/v0/charges/", account.list_charges),
            _Route("schedule", "POST", "/api/v0/commands/schedule_job/", self.schedule.create_job),
            _Route("schedule", "GET", "/api/v0/commands/schedule_job/", self.schedule.list_jobs),
            _Route("schedule", "PUT", "/api/v0/commands/schedule_job/{id}/", self.schedule.update_job),
            _Route("schedule", "DELETE", "/api/v0/commands/schedule_job/{id}/", self.schedule.delete_job),
            _Route("logs", "PUT", "/api/v0/instances/request_logs/{id}/", logs.request_log),
            _Route("log_file", "GET", "/logs/{id}.log", logs.download_log),
            _Route("gpu_names", "GET", "/api/v0/gpu_names/unique/", self.search.list_gpu_names),
            _Route("filters", "GET", "/api/v0/instances/filters/", listing.list_filter_choices),
            _Route("old_list", "GET", "/api/v0/instances/", listing.reject_deprecated),
        ]


def _handle_unknown_path(request: Request) -> Reply:
    if request.path.endswith("/"):
        raise ApiError(404, "not_found", "No such page.")
    query = f"?{urlencode(request.query)}" if request.query else ""
    return Reply(308, b"", {"location": f"{request.origin}{quote(request.path)}/{query}"})


def _build_gateway_error(status: int) -> Reply:
    page = f"<html><body><h1>{status}</h1>The upstream server did not answer.</body></html>"
    return Reply(status, page.encode(), {"content-type": "text/html"})


_UNKNOWN_ROUTE = _Route("unknown", "", "", _handle_unknown_path)
_TOO_FREQUENT = build_text_reply("API requests too frequent", 429)
