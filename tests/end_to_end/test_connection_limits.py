"""A real `serve` under a low limit of file descriptors."""

import contextlib
import resource
import socket

import httpx2

from tests.support.processes import create_deployment, wait_until
from vastfleet.config.settings.section import split_address


def test_serve_survives_idle_connections_and_exhausted_descriptors(tmp_path):
    with create_deployment(tmp_path, demand={"target_proofs_hr": 0}) as deployment, contextlib.ExitStack() as stack:
        serve, server = deployment.start_manager(), deployment.sections["server"]

        def open_connection(setting):
            return stack.enter_context(socket.create_connection(split_address(server[setting])))

        resource.prlimit(serve.pid, resource.RLIMIT_NOFILE, (3, 256))
        open_connection("worker_listen")
        wait_until(lambda: "Cannot accept connections" in deployment.read_log())
        resource.prlimit(serve.pid, resource.RLIMIT_NOFILE, (256, 256))

        for setting in ("worker_listen", "listen") * 150:
            open_connection(setting)
        for _ in range(20):
            open_connection("worker_listen").sendall(b"not HTTP\r\n\r\n")
        assert httpx2.post(f"{server['public_url']}/heartbeat", trust_env=False).status_code == 401
        assert deployment.http.patch("/api/settings", json={"target_proofs_hr": 30}).status_code == 200
        wait_until(deployment.get_instances)

        token = deployment.http.headers["Authorization"]
        incomplete = f"POST /api/deploy HTTP/1.1\r\nHost: a\r\nAuthorization: {token}\r\nContent-Length: 9\r\n\r\n"
        open_connection("listen").sendall(incomplete.encode())
        assert deployment.http.get("/healthz").is_success
        logged_length = len(deployment.read_log())
        serve.terminate()

        assert serve.wait(30) == 0
        log = deployment.read_log()
        assert "Traceback" not in log[logged_length:]
        assert (log.count("Cannot accept connections"), log.count("Invalid HTTP request")) == (1, 1)
