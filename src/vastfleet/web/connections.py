"""Accepts TCP connections within the process's file descriptor limit. A new connection evicts an old one."""

import asyncio
import contextlib
import logging
import resource
import socket
from collections.abc import Callable, Coroutine, Iterator

log = logging.getLogger(__name__)

PREFERRED_DESCRIPTOR_LIMIT = 65_536
RESERVED_DESCRIPTORS = 128  # for the store, vast.ai, notifications and imports
MIN_CONNECTIONS = 16
MAX_UNAUTHENTICATED_CONNECTIONS = 2048  # bounds the memory of partial requests
MAX_ACCEPT_BATCH = 64
ACCEPT_RETRY_INTERVAL_S = 0.1

# Ordered sets, oldest first. All listeners share them, as they share the descriptors.
_unauthenticated: dict[Connection, None] = {}
_authenticated: dict[Connection, None] = {}
_handler_tasks: set[asyncio.Task[object]] = set()


class Connection(socket.socket):
    """An accepted socket, counted until its transport closes it. Its handler replaces `abort` and `is_idle`."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(fileno=descriptor)
        self.abort: Callable[[], None] = self._shut_down
        self.is_idle: Callable[[], bool] = _return_false
        _unauthenticated[self] = None

    def set_authenticated(self, is_authenticated: bool) -> None:
        if self._remove_from_pools():
            (_authenticated if is_authenticated else _unauthenticated)[self] = None

    def abort_transport(self) -> None:
        self._remove_from_pools()
        self.abort()

    def close(self) -> None:
        self._remove_from_pools()
        self.abort = self.is_idle = _return_false  # type: ignore[assignment]  # breaks the reference cycles
        super().close()

    def _remove_from_pools(self) -> bool:
        """Return False if the connection is already closed or evicted."""
        for connections in (_unauthenticated, _authenticated):
            if self in connections:
                del connections[self]
                return True
        return False

    def _shut_down(self) -> None:
        with contextlib.suppress(OSError):
            self.shutdown(socket.SHUT_RDWR)


def _return_false() -> bool:
    return False


def raise_descriptor_limit() -> None:
    """A shell's soft limit is often 1,024 or 256, far below its hard limit."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft_limit < (limit := min(hard_limit, PREFERRED_DESCRIPTOR_LIMIT)):
        with contextlib.suppress(ValueError):  # macOS has a further limit, kern.maxfilesperproc
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard_limit))


def get_connection_limit() -> int:
    """A connection may need a second descriptor: to the leader, to the relay, or for a spooled request."""
    soft_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return max(MIN_CONNECTIONS, (soft_limit - RESERVED_DESCRIPTORS) // 2)


@contextlib.contextmanager
def accept_connections(
    listener: socket.socket, handle_connection: Callable[[Connection], Coroutine[None, None, object]]
) -> Iterator[None]:
    """Run `handle_connection` for each connection. On exit, `listener` and the accepted connections stay open.

    asyncio's servers accept the whole backlog before any protocol sees it, so they cannot enforce a limit.
    """
    loop = asyncio.get_running_loop()
    retry_timer: asyncio.TimerHandle | None = None

    def accept_batch() -> None:
        nonlocal retry_timer
        limit = get_connection_limit()
        try:
            # A small batch, so that a request is authenticated before later connections can evict its own.
            for _ in range(min(MAX_ACCEPT_BATCH, max(1, limit // 32))):
                descriptor = listener.accept()[0].detach()
                _evict_excess_connections(limit)
                _handler_tasks.add(task := loop.create_task(handle_connection(Connection(descriptor))))
                task.add_done_callback(_handler_tasks.discard)
        except BlockingIOError, ConnectionAbortedError:
            pass
        except OSError as error:
            log.warning("Cannot accept connections: %s", error)
            for connection in list(_unauthenticated)[:MAX_ACCEPT_BATCH]:
                connection.abort_transport()
            loop.remove_reader(listener)
            retry_timer = loop.call_later(ACCEPT_RETRY_INTERVAL_S, loop.add_reader, listener, accept_batch)

    listener.setblocking(False)
    loop.add_reader(listener, accept_batch)
    try:
        yield
    finally:
        loop.remove_reader(listener)
        if retry_timer:
            retry_timer.cancel()


def _evict_excess_connections(limit: int) -> None:
    """Leave room for one connection. A quarter of `limit` is kept for those that have yet to authenticate."""
    if len(_unauthenticated) >= MAX_UNAUTHENTICATED_CONNECTIONS:
        next(iter(_unauthenticated)).abort_transport()
    while len(_unauthenticated) + len(_authenticated) >= limit:
        if len(_unauthenticated) >= limit // 4:
            next(iter(_unauthenticated)).abort_transport()
        else:
            idle_connections = (connection for connection in _authenticated if connection.is_idle())
            next(idle_connections, next(iter(_authenticated))).abort_transport()
