"""The dialer and a worker's listener in one process, with a small application between them."""

import asyncio
import socket
from contextlib import ExitStack, asynccontextmanager
from types import SimpleNamespace

import pytest
from starlette.responses import JSONResponse

from tests.dialer.unauthenticated_clients import create_untrusted_contexts, read_unauthenticated
from tests.domain.factories import make_instance
from tests.support.processes import wait_until
from vastfleet.config.identity import FleetIdentity
from vastfleet.control.provisioning.create_request import build_listener_env
from vastfleet.dialer.pool import MAX_CONNECTIONS
from vastfleet.dialer.service import dial_instances
from vastfleet.domain.instance import InstanceState, ProviderStatus
from vastfleet.domain.provider import Endpoint
from vastfleet.worker.http_client import CallFailedError, HttpClient
from vastfleet.worker.listener import ManagerListener

IDENTITY = FleetIdentity("0123abcd", "a-fleet-secret")
LAUNCH_ID, OTHER_LAUNCH_ID = make_instance(1).launch_id, make_instance(2).launch_id


class Worker:
    def __init__(self, launch_id=LAUNCH_ID, host="127.0.0.1"):
        with socket.socket() as reservation:
            reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            reservation.bind((host, 0))
            self.endpoint, self._launch_id = Endpoint(*reservation.getsockname()), launch_id
            self.env = build_listener_env(IDENTITY, launch_id) | {"VASTFLEET_LISTEN": str(self.endpoint)}
            self._listener = ManagerListener(self.env)
            self._listener.start_accepting()
            wait_until(self._is_listening)

    async def send_request(self, path="/", token_owner=None, timeout_s=30):
        """Return the manager's port, which identifies the connection."""
        client = HttpClient(
            "https://manager.invalid", IDENTITY.create_token(token_owner or self._launch_id), self._listener
        )

        def read_response():
            with client.open_stream("POST", path, b"", {}, timeout_s) as response:
                return int(response.read())

        return await asyncio.to_thread(read_response)

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(self.endpoint) == 0


class Manager:
    def __init__(self, vast_url):
        settings = SimpleNamespace(vast=SimpleNamespace(url=vast_url))
        self.state = SimpleNamespace(identity=IDENTITY, settings=settings, instances={})
        self.paths, self.release_event = asyncio.Queue(), asyncio.Event()

    def list_instance(self, endpoint, state=InstanceState.RUNNING):
        status = ProviderStatus(status="running", endpoint=endpoint)
        self.state.instances[LAUNCH_ID] = make_instance(1, state, provider_status=status)

    async def handle_request(self, scope, receive, send):
        if scope["type"] == "http":
            self.paths.put_nowait(scope["path"])
            if scope["path"] == "/slow":
                await self.release_event.wait()
            status = 429 if scope["path"] == "/rate-limited" else 200
            await JSONResponse(scope["server"][1], status)(scope, receive, send)


@asynccontextmanager
async def run_manager(endpoint, vast_url="http://127.0.0.1:8000"):
    manager = Manager(vast_url)
    manager.list_instance(endpoint)
    async with asyncio.timeout(60), dial_instances(manager.handle_request, manager.state):
        yield manager


async def test_request_does_not_wait_for_slow_ones_and_connections_are_reused():
    worker = Worker()
    async with run_manager(worker.endpoint) as manager:
        assert len({await worker.send_request() for _ in range(10)}) <= 2
        slow_requests = asyncio.gather(*(worker.send_request("/slow") for _ in range(4)))
        assert [await manager.paths.get() for _ in range(14)].count("/slow") == 4

        heartbeat_port = await worker.send_request()

        manager.release_event.set()
        assert len({heartbeat_port, *await slow_requests}) == 5
    assert not any(name.startswith("VASTFLEET_TLS") for name in worker.env)


async def test_rate_limited_request_occupies_its_connection(monkeypatch):
    monkeypatch.setattr("vastfleet.dialer.pool.RATE_LIMITED_DELAY_S", 60)
    worker = Worker()
    async with run_manager(worker.endpoint):
        assert await worker.send_request()
        with pytest.raises(CallFailedError, match="timed out"):
            await worker.send_request("/rate-limited", timeout_s=0.3)
        assert await worker.send_request()


async def test_connection_rejects_valid_token_of_another_instance():
    worker = Worker()
    async with run_manager(worker.endpoint) as manager:
        with pytest.raises(CallFailedError, match="403"):
            await worker.send_request(token_owner=OTHER_LAUNCH_ID)
        assert manager.paths.empty()


@pytest.mark.parametrize(
    ("launch_id", "vast_url", "expected_log"),
    [
        (OTHER_LAUNCH_ID, "http://127.0.0.1:8000", "CERTIFICATE_VERIFY_FAILED"),
        (LAUNCH_ID, "https://vast.example.com", "'127.0.0.1' is not a public IP address"),
    ],
)
async def test_manager_serves_neither_wrong_certificate_nor_refused_address(
    launch_id, vast_url, expected_log, caplog, monkeypatch
):
    monkeypatch.setattr("vastfleet.dialer.pool.MAX_RETRY_DELAY_S", 0.5)
    caplog.set_level("INFO")
    worker = Worker(launch_id)
    async with run_manager(worker.endpoint, vast_url):
        await asyncio.to_thread(wait_until, lambda: expected_log in caplog.text)
        with pytest.raises(CallFailedError, match="did not connect"):
            await worker.send_request(timeout_s=0.3)


async def test_unauthenticated_clients_get_nothing_and_do_not_block_manager(tmp_path):
    worker = Worker()
    with ExitStack() as stack:
        stalled = [stack.enter_context(socket.create_connection(worker.endpoint, timeout=15)) for _ in range(300)]
        stalled[-1].sendall(b"\x16\x03\x01")  # the start of a TLS record
        request = asyncio.ensure_future(worker.send_request())
        for context in (None, *create_untrusted_contexts(IDENTITY, LAUNCH_ID, tmp_path)):
            assert await asyncio.to_thread(read_unauthenticated, worker.endpoint, context) == b""
        assert stalled[0].recv(1) == b""  # evicted, since the number of handshakes is limited

        async with run_manager(worker.endpoint):
            assert await request


async def test_manager_follows_restart_new_address_and_stop():
    worker, moved_worker = Worker(), Worker(host="127.0.0.2")
    async with run_manager(worker.endpoint):
        assert await worker.send_request()
    async with run_manager(worker.endpoint) as manager:
        assert await worker.send_request()

        manager.list_instance(moved_worker.endpoint)
        assert await moved_worker.send_request()
        with pytest.raises(CallFailedError, match="did not connect"):
            await worker.send_request(timeout_s=0.1)

        open_request = asyncio.ensure_future(moved_worker.send_request("/slow"))
        while await manager.paths.get() != "/slow":
            pass
        manager.list_instance(moved_worker.endpoint, InstanceState.STOPPED)
        with pytest.raises(CallFailedError):
            await open_request
        manager.release_event.set()
        manager.list_instance(moved_worker.endpoint, InstanceState.STARTING)
        assert await moved_worker.send_request()


async def test_instance_that_ends_every_connection_is_reconnected_at_limited_rate(monkeypatch):
    monkeypatch.setattr("vastfleet.dialer.pool.CONNECT_INTERVAL_S", 60)
    worker, statuses = Worker(), []
    async with run_manager(worker.endpoint):
        while len(statuses) <= MAX_CONNECTIONS:
            timeout_s = 30 if len(statuses) < MAX_CONNECTIONS else 0.3
            with pytest.raises(CallFailedError) as error:
                await worker.send_request(token_owner=OTHER_LAUNCH_ID, timeout_s=timeout_s)
            statuses.append(error.value.status)
    assert statuses == [403] * MAX_CONNECTIONS + [None]
