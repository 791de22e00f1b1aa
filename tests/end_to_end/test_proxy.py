import asyncio
import socket
from contextlib import aclosing

import httpx2
import pytest

from vastfleet.server.ha import proxy


@pytest.fixture
async def follower():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        tcp_proxy = proxy.TcpProxy(listener)
        stop = await tcp_proxy.start_accepting()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        async with aclosing(httpx2.AsyncClient(base_url=url, trust_env=False, timeout=60)) as http:
            yield tcp_proxy, http
        stop()


async def start_fake_leader(requests, response):
    async def handle_connection(reader, writer):
        requests.put_nowait(await reader.readuntil(b"\r\n\r\n"))
        writer.write(response)
        await reader.read()
        writer.close()

    server = await asyncio.start_server(handle_connection, "127.0.0.1", 0)
    return server, f"127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def test_request_waits_until_leader_is_known(follower):
    tcp_proxy, http = follower
    server, address = await start_fake_leader(asyncio.Queue(), b"HTTP/1.1 204 No Content\r\n\r\n")
    request_task = asyncio.create_task(http.get("/"))
    assert not (await asyncio.wait([request_task], timeout=0.3))[0]

    tcp_proxy.set_leader(address)

    assert (await request_task).status_code == 204
    server.close()


async def test_request_gets_503_when_wait_for_leader_times_out(follower, monkeypatch):
    monkeypatch.setattr(proxy, "LEADER_TIMEOUT_S", 0.1)

    response = await follower[1].post("/", content=bytes(200_000))

    assert response.status_code == 503
    assert "no replica leads" in response.json()["error"]


async def test_request_to_previous_leader_is_aborted_and_not_resent(follower):
    tcp_proxy, http = follower
    old_requests, new_requests = asyncio.Queue(), asyncio.Queue()
    old_leader, old_address = await start_fake_leader(old_requests, b"")
    new_leader, new_address = await start_fake_leader(new_requests, b"")
    tcp_proxy.set_leader(old_address)
    request_task = asyncio.create_task(http.post("/api/deploy"))
    await old_requests.get()

    tcp_proxy.set_leader(new_address)

    with pytest.raises(httpx2.RemoteProtocolError):
        await request_task
    assert new_requests.empty()
    old_leader.close()
    new_leader.close()


@pytest.mark.parametrize("iteration_count", range(1, 5))
async def test_connection_that_arrives_as_proxy_stops_accepting_is_not_dropped(monkeypatch, iteration_count):
    monkeypatch.setattr(proxy, "LEADER_TIMEOUT_S", 0.01)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        tcp_proxy = proxy.TcpProxy(listener)
        stop = await tcp_proxy.start_accepting()
        client = socket.create_connection(listener.getsockname())
        for _ in range(iteration_count):
            await asyncio.sleep(0)
        stop()

        stop_successor = await tcp_proxy.start_accepting()
        reader, writer = await asyncio.open_connection(sock=client)
        assert (await asyncio.wait_for(reader.readline(), 5)).startswith(b"HTTP/1.1 503")
        writer.close()
        stop_successor()
