"""A relay for a trial or a rehearsal. It has no Curio, listens on loopback, and accepts only its own call."""

import asyncio
import contextlib
import secrets
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

import grpc

from vastfleet.common.errors import VastfleetError
from vastfleet.common.steady_clock import SteadyClock
from vastfleet.config.settings import Settings
from vastfleet.relay.client import RelayClient
from vastfleet.relay.curio_layer import compute_prove_timeout
from vastfleet.relay.server import protobuf
from vastfleet.relay.server.demand_monitor import DemandMonitor
from vastfleet.relay.server.grpc_service import SERVICE, ProveService
from vastfleet.relay.server.routes import create_relay_app
from vastfleet.relay.server.scheduler import ProofScheduler
from vastfleet.relay.server.spool import Spool
from vastfleet.web.listener import bind_socket, serve_app

FREE_LOOPBACK_ADDRESS = "127.0.0.1:0"
MAX_SPOOL_BYTES = 256 << 20
POLL_INTERVAL_S = 0.2
STOP_GRACE_S = 1  # after an immediate stop, gRPC's client writes a message to stderr


class ProofFailedError(VastfleetError):
    """The call ended without a proof."""


class PrivateRelay:
    def __init__(self, address: str, request_id: str, client: RelayClient, scheduler: ProofScheduler) -> None:
        self.address = address
        self.request_id = request_id  # random, and the only one that the relay accepts
        self.client = client
        self._scheduler = scheduler

    async def request_proof(self, porep_input: bytes, timeout_s: float) -> bytes:
        """Call Prove as Curio does, and return the proof. Raise ProofFailedError as soon as one attempt fails."""
        request = protobuf.encode_porep_request(self.request_id, porep_input)
        async with grpc.aio.insecure_channel(self.address, [("grpc.enable_http_proxy", 0)]) as channel:
            prove: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(f"/{SERVICE}/Prove")
            call = prove(request, timeout=timeout_s)
            while not call.done():
                if failures := [failure for each in self._scheduler.calls.values() for failure in each.failures]:
                    raise ProofFailedError(f"the proof failed: {failures[0].reason}")
                await asyncio.sleep(POLL_INTERVAL_S)
            try:
                response = await call
            except grpc.aio.AioRpcError as error:
                raise ProofFailedError(f"the Prove call ended with {error.code().name}: {error.details()}") from None
        if reason := protobuf.find_response_error(response, protobuf.parse_job(request)):
            raise ProofFailedError(f"the proof failed: {reason}")
        return protobuf.parse_proof(response)


@contextlib.asynccontextmanager
async def open_private_relay(settings: Settings) -> AsyncIterator[PrivateRelay]:
    clock, token, request_id = SteadyClock(), secrets.token_urlsafe(32), f"vastfleet-{secrets.token_hex(16)}"
    scheduler = ProofScheduler(lambda: secrets.token_hex(16))
    monitor = DemandMonitor(scheduler, (), compute_prove_timeout(settings))
    async with contextlib.AsyncExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="vastfleet-spool-")))
        spool = Spool(directory, MAX_SPOOL_BYTES, max_reserve_bytes=0)
        service = ProveService(scheduler, spool, monitor, clock, required_request_id=request_id)
        port = await stack.enter_async_context(service.run_server(FREE_LOOPBACK_ADDRESS, STOP_GRACE_S))
        listener = stack.enter_context(bind_socket("the private relay", FREE_LOOPBACK_ADDRESS))
        client = RelayClient(f"http://127.0.0.1:{listener.getsockname()[1]}", token)
        app = create_relay_app(scheduler, spool, monitor, list, clock, token)
        await stack.enter_async_context(serve_app(app, listener))
        stack.push_async_callback(client.aclose)
        yield PrivateRelay(f"127.0.0.1:{port}", request_id, client, scheduler)
