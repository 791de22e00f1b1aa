"""Sends HTTP requests over TLS connections that the manager opens to this instance.

start.sh also runs this module, to fetch the worker, so it imports only the standard library.
"""

from __future__ import annotations

import base64
import os
import select
import selectors
import socket
import ssl
import threading
import time
from collections import Counter, deque
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection, HTTPResponse
from typing import Iterator, MutableMapping
from urllib.request import Request

_HANDSHAKE_TIMEOUT_S = 20
_MAX_HANDSHAKES = 256
_MAX_IDLE_CONNECTIONS = 32
_MAX_IDLE_S = 60  # the manager closes a connection after 75 s, which must not coincide with a request
_TICK_INTERVAL_S = 1


class ManagerListener:
    """Replaces a urllib opener. The port is open to the internet, and only the manager's certificate is accepted."""

    def __init__(self, environment: MutableMapping[str, str]) -> None:
        """Remove the credentials from `environment`, so that no command inherits them."""
        host, _, port = environment["VASTFLEET_LISTEN"].rpartition(":")
        self._address = host, int(port)
        self._key, self._certificate, self._manager_certificate = (
            _pop_variable(environment, f"VASTFLEET_TLS_{name}_") for name in ("KEY", "CERT", "MANAGER")
        )
        self._idle: deque[tuple[ssl.SSLSocket, float]] = deque()  # each with the time at which it became idle
        self._idle_changed = threading.Condition()

    def start_accepting(self) -> None:
        threading.Thread(target=self._accept_forever, daemon=True).start()

    @contextmanager
    def open(self, request: Request, *, timeout: float) -> Iterator[HTTPResponse]:
        """Yield the response, whatever its status. Its connection is reused if the whole body is read."""
        client = HTTPConnection(request.host)
        client.sock = connection = self._acquire_connection(timeout)
        started_at, is_reusable = time.monotonic(), False
        try:
            connection.settimeout(timeout)
            client.request(request.get_method(), request.selector, request.data, dict(request.header_items()))
            with client.getresponse() as response:
                yield response
                is_reusable = response.length == 0 and not response.will_close
        except socket.timeout:
            self._close_idle_connections(idle_before=started_at)  # they took the same route, which may be gone
            raise
        finally:
            if is_reusable:
                self._add_idle_connection(connection, is_new=False)
            else:
                client.close()

    def _acquire_connection(self, timeout_s: float) -> ssl.SSLSocket:
        deadline = time.monotonic() + timeout_s
        with self._idle_changed:
            while self._idle_changed.wait_for(lambda: self._idle, deadline - time.monotonic()):
                connection, _ = self._idle.popleft()
                poller = select.poll()
                poller.register(connection, select.POLLIN)
                if not poller.poll(0):  # an idle connection is readable only if the manager has closed it
                    return connection
                connection.close()
        raise ConnectionError(f"the manager did not connect to port {self._address[1]} within {timeout_s:g} s")

    def _add_idle_connection(self, connection: ssl.SSLSocket, *, is_new: bool) -> None:
        """Connections are used in turn, so that none expires. A new one is first: older ones may have lost the peer."""
        with self._idle_changed:
            if len(self._idle) >= _MAX_IDLE_CONNECTIONS:
                self._idle.pop()[0].close()
            self._idle.insert(0 if is_new else len(self._idle), (connection, time.monotonic()))
            self._idle_changed.notify()

    def _close_idle_connections(self, idle_before: float) -> None:
        with self._idle_changed:
            for entry in [entry for entry in self._idle if entry[1] < idle_before]:
                self._idle.remove(entry)
                entry[0].close()

    def _accept_forever(self) -> None:
        while True:
            try:
                with socket.create_server(self._address, backlog=_MAX_HANDSHAKES) as server, ExitStack() as stack:
                    acceptor = _TlsAcceptor(server, self._create_context())
                    stack.callback(acceptor.close)
                    while True:
                        for connection in acceptor.poll_connections(_TICK_INTERVAL_S):
                            self._add_idle_connection(connection, is_new=True)
                        self._close_idle_connections(idle_before=time.monotonic() - _MAX_IDLE_S)
            except OSError as error:
                with suppress(OSError):
                    print(f"vastfleet: cannot listen on port {self._address[1]}: {error}", flush=True)
                time.sleep(5 * _TICK_INTERVAL_S)

    def _create_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version, context.verify_mode = ssl.TLSVersion.TLSv1_3, ssl.CERT_REQUIRED
        context.num_tickets = 0
        context.load_verify_locations(cadata=self._manager_certificate.decode())
        with _open_as_path(self._certificate) as certificate_path, _open_as_path(self._key) as key_path:
            context.load_cert_chain(certificate_path, key_path)
        return context


class _TlsAcceptor:
    """Runs all handshakes on one thread without blocking, so a stalled client delays no other."""

    def __init__(self, server: socket.socket, context: ssl.SSLContext) -> None:
        self._server, self._context = server, context
        self._pending: dict[ssl.SSLSocket, tuple[str, float]] = {}  # the peer's address and the deadline, oldest first
        self._selector = selectors.DefaultSelector()
        self._selector.register(server, selectors.EVENT_READ)
        server.setblocking(False)

    def poll_connections(self, timeout_s: float) -> list[ssl.SSLSocket]:
        """Return the connections whose peers have just been authenticated."""
        ready = {key.fileobj for key, _ in self._selector.select(timeout_s)}
        authenticated = [each for each in list(self._pending) if each in ready and self._continue_handshake(each)]
        for connection, (_, deadline) in list(self._pending.items()):
            if deadline < time.monotonic():
                self._remove_pending(connection).close()
        if self._server in ready:
            self._accept_connection()
        return authenticated

    def close(self) -> None:
        for connection in self._pending:
            connection.close()
        self._selector.close()

    def _accept_connection(self) -> None:
        if len(self._pending) >= _MAX_HANDSHAKES:  # a flood evicts only its own connections
            ((busiest_peer, _),) = Counter(peer for peer, _ in self._pending.values()).most_common(1)
            oldest = next(each for each, (peer, _) in self._pending.items() if peer == busiest_peer)
            self._remove_pending(oldest).close()
        with suppress(OSError):
            client, (peer, _) = self._server.accept()
            with client:  # `wrap_socket` takes over the descriptor
                client.setblocking(False)
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                connection = self._context.wrap_socket(client, server_side=True, do_handshake_on_connect=False)
            self._selector.register(connection, selectors.EVENT_READ)
            self._pending[connection] = peer, time.monotonic() + _HANDSHAKE_TIMEOUT_S

    def _continue_handshake(self, connection: ssl.SSLSocket) -> bool:
        """Return True once it has succeeded. Its few messages fit in the send buffer, so it waits only to read."""
        try:
            connection.do_handshake()
        except ssl.SSLWantReadError:
            return False
        except OSError:
            self._remove_pending(connection).close()
            return False
        self._remove_pending(connection)
        return True

    def _remove_pending(self, connection: ssl.SSLSocket) -> ssl.SSLSocket:
        self._selector.unregister(connection)
        del self._pending[connection]
        return connection


def _pop_variable(environment: MutableMapping[str, str], prefix: str) -> bytes:
    """Decode a value that is split over numbered variables."""
    return base64.b64decode("".join(environment.pop(name) for name in sorted(environment) if name.startswith(prefix)))


@contextmanager
def _open_as_path(data: bytes) -> Iterator[str]:
    """`ssl` loads a key only from a path. A pipe keeps it off the disk, which may also be full."""
    read_fd, write_fd = os.pipe()
    with os.fdopen(read_fd, "rb"):
        with os.fdopen(write_fd, "wb") as writer:
            writer.write(data)
        yield f"/dev/fd/{read_fd}"
