"""An instance that listens for its manager, and is reached only by unauthenticated clients."""

import socket
from contextlib import suppress

import pytest

from tests.dialer.unauthenticated_clients import create_untrusted_contexts, read_unauthenticated
from tests.support.processes import find_free_port, wait_until
from tests.worker.fakes import LAUNCH_ID
from vastfleet.config.identity import FleetIdentity
from vastfleet.control.provisioning.create_request import build_listener_env

IDENTITY = FleetIdentity("0123abcd", "a-fleet-secret")


@pytest.mark.parametrize("has_worker", [False, True], ids=["start script", "worker"])
def test_unauthenticated_clients_do_not_reset_abandonment_timer(container, manager, vast, tmp_path, has_worker):
    if has_worker:
        container.state_directory.mkdir(parents=True)
        (container.state_directory / "worker.pyz").write_bytes(manager.bundle)
    endpoint, contexts = ("127.0.0.1", find_free_port()), create_untrusted_contexts(IDENTITY, LAUNCH_ID, tmp_path)
    env = build_listener_env(IDENTITY, LAUNCH_ID) | {"VASTFLEET_LISTEN": f"127.0.0.1:{endpoint[1]}"}
    container.start_worker(**env, VASTFLEET_ABANDONED_S="2")
    received = []

    def connect_stalled_client():
        with suppress(ConnectionRefusedError):
            return socket.create_connection(endpoint)

    def connect_and_check_destroyed():
        with suppress(ConnectionError):
            received.extend(read_unauthenticated(endpoint, context) for context in contexts)
        return vast.is_destroyed

    with wait_until(connect_stalled_client):
        wait_until(connect_and_check_destroyed)
    assert set(received) == {b""}
