"""The limits that apply to a connection before its request is authenticated."""

import asyncio
import contextlib
import logging
import socket
from types import SimpleNamespace

import pytest
from starlette.responses import PlainTextResponse

from tests.support.processes import find_free_port
from vastfleet.server.ha.proxy import TcpProxy
from vastfleet.web import connections, http_protocol, listener
from vastfleet.web.auth import AuthMiddleware
from vastfleet.web.errors import UnauthorizedError
from vastfleet.web.listener import bind_socket, serve_app

ANONYMOUS = b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"
AUTHENTICATED = b"GET / HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer valid\r\n\r\n"
LONG_POLL = AUTHENTICATED.replace(b"GET /", b"GET /poll")
UPLOAD = b"POST / HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer valid\r\nContent-Length: 100000\r\n\r\n"


@contextlib.asynccontextmanager
async def open_server(*, is_proxied=False):
    server = SimpleNamespace(poll_started=asyncio.Event(), poll_finished=asyncio.Event(), writers=[])

    def authenticate(scope, token):
        if token != "valid" and scope["path"] != "/public":
            raise UnauthorizedError("send a token")
        return 1_000_000

    async def handle_request(scope, receive, send):
        if scope["type"] == "http":
            if scope["path"] == "/poll":
                server.poll_started.set()
                await server.poll_finished.wait()
            await PlainTextResponse("")(scope, receive, send)

    async def connect(data=b""):
        reader, writer = await asyncio.open_connection(*address)
        server.writers.append(writer)
        writer.write(data)
        return reader, writer

    server.connect = connect
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(lambda: [writer.close() for writer in server.writers])
        leader = bind_socket("the test", "127.0.0.1:0")
        address = leader.getsockname()
        await stack.enter_async_context(serve_app(AuthMiddleware(handle_request, authenticate, "/public"), leader))
        if is_proxied:
            follower = stack.enter_context(bind_socket("the test", "127.0.0.1:0"))
            proxy = TcpProxy(follower)
            proxy.set_leader(f"127.0.0.1:{address[1]}")
            stack.callback(await proxy.start_accepting())
            address = follower.getsockname()
        async with asyncio.timeout(20):
            yield server


async def read_status(reader):
    return int((await reader.readuntil(b"\r\n\r\n")).split()[1])


async def wait_until_closed(reader):
    with contextlib.suppress(ConnectionError):
        await reader.read()


def test_accepted_socket_has_tcp_nodelay():
    with (
        bind_socket("server.listen", f"127.0.0.1:{find_free_port()}") as server_socket,
        socket.create_connection(server_socket.getsockname()),
    ):
        accepted, _ = server_socket.accept()
        with accepted:
            assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


@pytest.mark.parametrize(
    ("request_bytes", "expected_status"),
    [
        (AUTHENTICATED[:-2] + b"X: " + b"a" * 30_000 + b"\r\n\r\n", 200),
        (AUTHENTICATED[:-2] + b"X: " + b"a" * 40_000 + b"\r\n\r\n", 431),
        (AUTHENTICATED[:-2] + b"X: a\r\n" * 7_000, 431),
        (b"GET /" + b"a" * 40_000, 431),
        (UPLOAD + bytes(100_000), 200),
        (ANONYMOUS * 100, 400),
    ],
    ids=["below the limit", "long value", "many headers", "long path", "large body", "deep pipeline"],
)
async def test_size_limits(request_bytes, expected_status):
    async with open_server() as server:
        reader, _ = await server.connect(request_bytes)

        assert await read_status(reader) == expected_status


@pytest.mark.parametrize("is_proxied", [False, True])
async def test_idle_and_slow_clients_time_out_but_long_poll_does_not(monkeypatch, is_proxied):
    monkeypatch.setattr(http_protocol, "REQUEST_TIMEOUT_S", 0.3)

    async def send_slowly(prefix, filler):
        reader, writer = await server.connect(prefix)
        closed = asyncio.create_task(wait_until_closed(reader))
        while not (await asyncio.wait([closed], timeout=0.05))[0]:
            writer.write(filler)

    async with open_server(is_proxied=is_proxied) as server:
        poll_reader, _ = await server.connect(LONG_POLL)
        await asyncio.gather(
            send_slowly(b"", b""),
            send_slowly(b"GET / HTTP/1.1\r\nX: ", b"a"),
            send_slowly(ANONYMOUS, b"\r\n"),
            send_slowly(UPLOAD, b"a"),
            send_slowly(UPLOAD.replace(b"valid", b"wrong").replace(b"100000", b"1000000000"), bytes(10_000)),
        )
        server.poll_finished.set()

        assert await read_status(poll_reader) == 200


async def test_body_that_keeps_arriving_extends_timeout(monkeypatch):
    monkeypatch.setattr(http_protocol, "REQUEST_TIMEOUT_S", 0.2)
    async with open_server() as server:
        reader, writer = await server.connect(UPLOAD + bytes(90_000))
        await asyncio.sleep(0.4)
        writer.write(bytes(10_000))

        assert await read_status(reader) == 200


@pytest.mark.parametrize(
    ("request_bytes", "is_proxied"),
    [(b"", False), (b"", True), (ANONYMOUS, False), (ANONYMOUS, True), (ANONYMOUS.replace(b"/", b"/public", 1), False)],
)
async def test_unauthenticated_connections_evict_only_each_other(monkeypatch, request_bytes, is_proxied):
    monkeypatch.setattr(connections, "get_connection_limit", lambda: 32)
    async with open_server(is_proxied=is_proxied) as server:
        idle_reader, idle_writer = await server.connect(AUTHENTICATED)
        assert await read_status(idle_reader) == 200
        poll_reader, _ = await server.connect(LONG_POLL)
        await server.poll_started.wait()

        flood_readers = []
        for _ in range(40):
            flood_readers.append((await server.connect(request_bytes))[0])
            if request_bytes:
                await read_status(flood_readers[-1])
        await wait_until_closed(flood_readers[0])

        new_reader, _ = await server.connect(AUTHENTICATED)
        idle_writer.write(AUTHENTICATED)
        server.poll_finished.set()
        assert [await read_status(reader) for reader in (new_reader, idle_reader, poll_reader)] == [200] * 3


async def test_idle_authenticated_connections_are_evicted_before_long_poll(monkeypatch):
    monkeypatch.setattr(connections, "get_connection_limit", lambda: 16)
    async with open_server() as server:
        poll_reader, _ = await server.connect(LONG_POLL)
        await server.poll_started.wait()
        readers = []
        for _ in range(20):
            readers.append((await server.connect(AUTHENTICATED))[0])
            assert await read_status(readers[-1]) == 200
        server.poll_finished.set()

        await wait_until_closed(readers[0])
        assert await read_status(poll_reader) == 200


async def test_shutdown_aborts_request_in_flight_without_logging(monkeypatch, caplog):
    monkeypatch.setattr(listener, "SHUTDOWN_TIMEOUT_S", 0.2)
    async with open_server() as server:
        reader, writer = await server.connect(LONG_POLL)
        server.writers.clear()
        await server.poll_started.wait()

    assert await reader.read() == b""
    assert [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING] == []
    writer.close()
