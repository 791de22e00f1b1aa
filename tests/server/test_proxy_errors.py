import socket

import httpx2

from vastfleet.server.ha import proxy


async def test_no_leader_response_has_error_code(monkeypatch):
    monkeypatch.setattr(proxy, "LEADER_TIMEOUT_S", 0)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        stop_accepting = await proxy.TcpProxy(listener).start_accepting()
        async with httpx2.AsyncClient(trust_env=False, timeout=60) as client:
            response = await client.get(f"http://127.0.0.1:{listener.getsockname()[1]}/")
        stop_accepting()

    assert (response.status_code, response.json()["code"]) == (503, "unavailable")
