"""The gRPC service that implements cuzk's Prove call for Curio."""

import asyncio
import contextlib
import logging
import math
from collections.abc import AsyncIterator

import grpc

from vastfleet.common.clock import Clock
from vastfleet.common.errors import InvalidInputError
from vastfleet.relay.server import protobuf
from vastfleet.relay.server.calls import Call
from vastfleet.relay.server.demand_monitor import DemandMonitor
from vastfleet.relay.server.scheduler import ProofScheduler
from vastfleet.relay.server.spool import Spool
from vastfleet.web.connections import get_connection_limit
from vastfleet.web.http_protocol import MAX_HEADER_BYTES

log = logging.getLogger(__name__)

SERVICE = "cuzk.v1.ProvingEngine"
MAX_CONCURRENT_READS = 2  # requests in memory at once; gRPC holds three copies of each while it reads
READ_TIMEOUT_S = 120
OPTIONS = (
    ("grpc.max_receive_message_length", 256 * 1024 * 1024),  # the limit of Curio's client
    ("grpc.so_reuseport", 0),  # otherwise a second relay would silently take half the calls
    # By default gRPC enlarges each stream's window until all unread requests are buffered in memory.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 64 * 1024),
    ("grpc.http2.max_frame_size", 1024 * 1024),
    ("grpc.server.max_pending_requests", 100_000),
    ("grpc.server.max_pending_requests_hard_limit", 100_000),
    ("grpc.absolute_max_metadata_size", MAX_HEADER_BYTES),
    ("grpc.server_handshake_timeout_ms", 5_000),
    ("grpc.max_connection_idle_ms", 30_000),  # without an open call; a client reconnects for its next one
)

type Context = grpc.aio.ServicerContext[bytes, bytes]


class ProveService:
    def __init__(
        self,
        scheduler: ProofScheduler,
        spool: Spool,
        monitor: DemandMonitor,
        clock: Clock,
        required_request_id: str | None = None,
    ) -> None:
        """With `required_request_id`, every other request is rejected."""
        self._scheduler = scheduler
        self._spool = spool
        self._monitor = monitor
        self._clock = clock
        self._required_request_id = required_request_id
        self._read_semaphore = asyncio.Semaphore(MAX_CONCURRENT_READS)

    @contextlib.asynccontextmanager
    async def run_server(self, address: str, grace_s: float | None = None) -> AsyncIterator[int]:
        """Yield the port that is bound. On exit, open calls are cancelled after `grace_s`, or else at once."""
        # A unary call has the same encoding as a stream of one message. Serving it as a stream lets HTTP/2 flow
        # control keep the request at the client until `context.read` is called.
        prove: grpc.RpcMethodHandler[bytes, bytes] = grpc.stream_stream_rpc_method_handler(self._handle_prove)
        handler = grpc.method_handlers_generic_handler(SERVICE, {"Prove": prove})
        connection_limit = ("grpc.max_allowed_incoming_connections", get_connection_limit() // 2)
        server = grpc.aio.server(handlers=[handler], options=(*OPTIONS, connection_limit))
        try:
            port = server.add_insecure_port(address)
        except RuntimeError:
            raise InvalidInputError(f"relay.listen: cannot listen on {address}; free it or choose another") from None
        await server.start()
        try:
            yield port
        finally:
            await server.stop(grace=grace_s)

    async def _handle_prove(self, _: object, context: Context) -> None:
        now, remaining = self._clock.now(), context.time_remaining()
        responses: asyncio.Queue[bytes] = asyncio.Queue()
        call = Call(
            id=self._scheduler.generate_id(),
            opened_at=now,
            expires_at=math.inf if remaining is None else now + remaining,
            send_response=responses.put_nowait,
        )
        self._scheduler.open_call(call)
        self._monitor.record_open(call)
        was_received = False
        try:
            async with self._read_semaphore:
                job = await self._spool_request(call, context)
            self._scheduler.enqueue_call(call, job, self._clock.now())
            response = await responses.get()
            self._scheduler.record_delivery(call)
            await context.write(response)
            was_received = True
        except InvalidInputError as error:
            log.warning("A call was rejected: %s", error)
            is_post = isinstance(error, protobuf.UnsupportedProofError)
            context.set_code(grpc.StatusCode.FAILED_PRECONDITION if is_post else grpc.StatusCode.INVALID_ARGUMENT)
            context.set_details(str(error))
        finally:
            self._monitor.record_close(call, self._clock.now())
            self._scheduler.close_call(call, self._clock.now(), was_received=was_received)
            self._spool.delete_request(call.id)

    async def _spool_request(self, call: Call, context: Context) -> protobuf.Job:
        """A separate function, so that the request is freed when it returns."""
        try:
            async with asyncio.timeout(READ_TIMEOUT_S):
                request = await context.read()
        except TimeoutError:
            raise InvalidInputError(f"the request did not arrive within {READ_TIMEOUT_S} s") from None
        if not isinstance(request, bytes):
            raise InvalidInputError("the call carried no request")
        job = await asyncio.to_thread(protobuf.parse_job, request)
        if self._required_request_id not in (None, job.request_id):
            raise InvalidInputError("this relay belongs to a trial or a rehearsal, and accepts only its own request")
        await self._spool.store_request(call.id, request)
        return job
