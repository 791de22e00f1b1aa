"""A replica's main loop: it leads when elected, and otherwise proxies to the leader."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Awaitable, Callable
from typing import NamedTuple, NoReturn

from starlette.types import ASGIApp, Receive, Scope, Send

from vastfleet.common.errors import InvalidInputError, UnavailableError
from vastfleet.config.directory import ConfigDirectory
from vastfleet.control.controller import Controller
from vastfleet.server.ha.election import POLL_INTERVAL_S, Election, LeaderTerm, open_sqlite_term
from vastfleet.server.ha.locks import lock_files
from vastfleet.server.ha.peers import MARKER_PATH, STEP_DOWN_PATH, PeerChannel
from vastfleet.server.ha.proxy import TcpProxy
from vastfleet.store.database import SchemaTooNewError
from vastfleet.store.engines import StoreUnavailableError, resolve_database_url
from vastfleet.store.lease import LeaseCandidate, LeaseHolder
from vastfleet.store.marker import Marker, MarkerFile
from vastfleet.web.errors import build_error_response

log = logging.getLogger(__name__)

RETRY_INTERVAL_S = 2.0
MARKER_INTERVAL_S = 1.0

type RunTerm = Callable[[LeaderTerm], Awaitable[str]]  # runs the fleet, and returns why the term ended


class Listeners(NamedTuple):
    """Bound for the life of the process, so that connections queue instead of failing during a role change."""

    operators: socket.socket
    workers: socket.socket


def require_valid_term(app: ASGIApp, term: LeaderTerm) -> ASGIApp:
    """A leader that was suspended past its lease must not respond from stale state."""

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and not term.is_valid():
            response = build_error_response(UnavailableError("this replica may no longer lead; try again"))
            response.headers["Connection"] = "close"
            await response(scope, receive, send)
        else:
            await app(scope, receive, send)

    return handle_request


def add_replica_routes(app: ASGIApp, term: LeaderTerm, controller: Controller) -> ASGIApp:
    def exchange_markers(body: bytes) -> bytes:
        recovery = controller.recovery
        assert recovery, "a leader always has a marker"
        recovery.apply_marker(Marker.model_validate_json(body))
        return recovery.build_marker().model_dump_json().encode()

    def step_down(term_name: bytes) -> bytes:
        if term_name.decode() == term.name:
            term.mark_ended("another replica has taken over")
        return b""

    peers = PeerChannel(term.identity)
    return peers.add_route(peers.add_route(app, MARKER_PATH, exchange_markers), STEP_DOWN_PATH, step_down)


async def run_replica(
    config: ConfigDirectory, token: str, bind: Callable[[], Listeners], run_term: RunTerm
) -> NoReturn:
    url, file = resolve_database_url(config.settings.fleet.database, config.path)
    while file:
        with open_sqlite_term(config, url, file) as term:
            log.error("Restarting, as %s. Working instances will be adopted.", await run_term(term))
    with (
        lock_files(config.identity_file, shared=True, required=False),
        contextlib.closing(Election(config, url, token)) as election,
    ):
        follower = _Follower(election, bind(), MarkerFile(config.marker_file))
        while True:
            name = await follower.wait_until_elected()
            try:
                async with election.open_term(name) as term:
                    log.info("This replica leads")
                    log.warning("This replica no longer leads: %s", await run_term(term))
            except SchemaTooNewError:
                raise
            except StoreUnavailableError as error:
                log.error("This replica cannot lead: %s", error)
                await asyncio.sleep(RETRY_INTERVAL_S)


class _Follower:
    def __init__(self, election: Election, listeners: Listeners, markers: MarkerFile) -> None:
        self._election = election
        self._markers = markers
        self._leader: LeaseHolder | LeaseCandidate | None = None
        self._operator_proxy, self._worker_proxy = map(TcpProxy, listeners)
        self._last_message = ""
        self._has_served = False  # once True, a mismatch of secrets is the newer replica's fault, and is not fatal

    async def wait_until_elected(self) -> str:
        self._set_leader(None)
        with contextlib.ExitStack() as stack:
            stack.callback(await self._operator_proxy.start_accepting())
            stack.callback(await self._worker_proxy.start_accepting())
            stack.callback(asyncio.create_task(self._exchange_markers_forever()).cancel)
            while True:
                try:
                    result = await self._election.claim_lease()
                except StoreUnavailableError as error:
                    self._log_once(logging.ERROR, f"Cannot read the lease, so the proxy keeps its target: {error}")
                else:
                    if isinstance(result, str):
                        break
                    self._follow_leader(result)
                await asyncio.sleep(2 * POLL_INTERVAL_S)
        self._set_leader(self._election.candidate)  # for connections that were accepted while no replica led
        self._last_message, self._has_served = "", True
        return result

    async def _exchange_markers_forever(self) -> None:
        """Every replica then has the operator's latest decisions, even those that the database never received."""
        peers = PeerChannel(self._election.identity)
        while True:
            await asyncio.sleep(MARKER_INTERVAL_S)
            if leader := self._leader:
                marker = self._markers.load_marker() or Marker()
                body = marker.model_dump_json().encode()
                response = await peers.send_request(f"http://{leader.operator_address}", MARKER_PATH, body)
                if response and response != body:
                    self._markers.save_marker(Marker.model_validate_json(response))

    def _follow_leader(self, leader: LeaseHolder) -> None:
        candidate, address = self._election.candidate, leader.operator_address
        if address == candidate.operator_address or leader.worker_address == candidate.worker_address:
            self._set_leader(None)  # the proxy would connect to itself
            self._log_once(
                logging.WARNING,
                f"The lease is held at this replica's own address, {candidate.operator_address}. After a crash it "
                "expires in seconds. If not, each replica must listen on an address that the others can reach.",
            )
            return
        self._set_leader(leader)
        if leader.secrets_digest in (candidate.secrets_digest, ""):
            self._has_served = True
            self._log_once(logging.INFO, f"Following the leader at {address}")
            return
        mismatch = (
            f"the leader, at {address}, has another operator token or identity secret. "
            "Give every replica the same VASTFLEET_TOKEN and .identity file."
        )
        if not self._has_served:
            raise InvalidInputError(mismatch)
        self._log_once(logging.ERROR, f"Following, though {mismatch}")

    def _set_leader(self, leader: LeaseHolder | LeaseCandidate | None) -> None:
        self._leader = leader
        self._operator_proxy.set_leader(leader.operator_address if leader else None)
        self._worker_proxy.set_leader(leader.worker_address if leader else None)

    def _log_once(self, level: int, message: str) -> None:
        if message != self._last_message:
            self._last_message = message
            log.log(level, "%s", message)
