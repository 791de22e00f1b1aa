"""A fake manager, vast.ai and container for real worker processes, all on loopback."""

import contextlib
import hashlib
import json
import os
import queue
import shlex
import signal
import subprocess
import sys
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support.fake_cuzk import make_prove_request, parse_prove_result
from tests.support.processes import wait_until
from vastfleet.config.settings.workload import WorkloadSettings
from vastfleet.control.provisioning.bundle import START_SCRIPT, build_bundle
from vastfleet.control.provisioning.release import build_job

LAUNCH_ID = "0b9f3c1e-5d52-4c0a-9d55-1f6f1a2b3c4d"
TOKEN = f"{LAUNCH_ID}.5ecre7"
CONTAINER_KEY = "container-key"
PYTHON = os.environ.get("VASTFLEET_TEST_WORKER_PYTHON", sys.executable)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


class FakeServer:
    """`handle_request` returns (status, body), (status, body, headers), or DISCONNECT to send no response."""

    DISCONNECT = ()

    def __init__(self):
        self.requests = []
        server = self

        class Handler(BaseHTTPRequestHandler):
            def dispatch_request(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                server.requests.append((self.command, self.path, self.headers.get("Authorization")))
                if response := server.handle_request(self.path, self.headers, body):
                    self.write_response(*response)

            def write_response(self, status, body, headers=()):
                with contextlib.suppress(ConnectionError):
                    self.send_response(status)
                    for header in headers:
                        self.send_header(*header)
                    self.end_headers()
                    self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

            def log_message(self, *_):
                pass

            do_GET = do_POST = do_DELETE = dispatch_request  # noqa: N815

        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.03,), daemon=True).start()

    def close(self):
        self._http.shutdown()
        self._http.server_close()

    def wait_for_requests(self, count):
        """Wait until `count` more requests have arrived."""
        expected_count = len(self.requests) + count
        wait_until(lambda: len(self.requests) >= expected_count)


class FakeVast(FakeServer):
    def __init__(self):
        self.error_responses = []
        self.is_destroyed = False
        super().__init__()

    def handle_request(self, path, headers, body):
        if (path, headers["Authorization"]) != ("/api/v0/instances/77/", f"Bearer {CONTAINER_KEY}"):
            return 401, {"success": False}
        if (headers["Content-Type"], body) != ("application/json", b"{}"):  # as the official CLI sends it
            return 400, {"success": False}
        if self.error_responses:
            return self.error_responses.pop(0)
        self.is_destroyed = True
        return 200, {"success": True}


class FakeWorkRoutes:
    """The manager's /work routes."""

    def __init__(self):
        self.pending_leases = queue.Queue()
        self.results, self.failures, self.renewed_ids = {}, {}, []
        self.cancelled_ids = set()
        self.result_error_responses = []  # returned in order for the next submitted results

    def enqueue_lease(self, lease_id, request=None, timeout_s=600, content_length=None):
        request = request or make_prove_request(lease_id)
        headers = {"X-Lease": lease_id, "X-Timeout-S": timeout_s, "Content-Length": content_length or len(request)}
        self.pending_leases.put((200, request, headers.items()))
        return request

    def handle_request(self, path, body):
        if path == "/work/lease":
            with contextlib.suppress(queue.Empty):
                return self.pending_leases.get(timeout=0.1)
            return 204, b""
        if path == "/work/renew":
            self.renewed_ids = json.loads(body)["leases"]
            return 200, {"cancelled": list(self.cancelled_ids.intersection(self.renewed_ids))}
        _, _, lease_id, action = path.split("/")
        if action == "fail":
            self.failures[lease_id] = json.loads(body)["reason"]
        elif self.result_error_responses:
            return self.result_error_responses.pop(0)
        else:
            self.results[lease_id] = parse_prove_result(body)
        return 200, {"ok": True}


class FakeManager(FakeServer):
    def __init__(self):
        self.bundle = b""
        self.state = "loading"
        self.command = "run"
        self.skip_benchmark = False
        self.min_rate = 10
        self.ram_mb = 1 << 20
        self.proof_kind = None
        self.heartbeat_s, self.drain_s, self.params_s = 0.05, 60, 600
        self.forced_response = None  # if set, returned for every request
        self.rate = self.failure = None
        self.steps, self.heartbeats = [], []
        self.logs = defaultdict(str)
        self.work = FakeWorkRoutes()
        self.secrets = {}
        super().__init__()

    @property
    def next_step(self):
        if self.state == "params_done" and not self.skip_benchmark:
            return "benchmark"
        return "prepare" if self.state in ("loading", "registered") else "run"

    def get_heartbeat_field(self, field):
        return self.heartbeats[-1].get(field) if self.heartbeats else None

    def handle_request(self, path, headers, body):
        if self.forced_response is not None:
            return self.forced_response
        if headers["Authorization"] != f"Bearer {TOKEN}":
            return 401, {"error": "unknown token"}
        if path.startswith("/worker/"):
            return 200, self.bundle
        if path == "/api/log-push":
            assert headers["X-Instance-UUID"] == LAUNCH_ID
            assert len(body) <= 256_000
            self.logs[headers["X-Log-Source"]] += body.decode()
            return 204, b""
        if path.startswith("/work/"):
            return self.work.handle_request(path, body)
        fields = json.loads(body)
        if path == "/register":
            return 200, self._handle_registration()
        assert fields["uuid"] == LAUNCH_ID
        if path == "/heartbeat":
            self.heartbeats.append(fields)
            assignment = {"proof_kind": self.proof_kind} if self.proof_kind else {}
            return 200, {"command": self.command, "next": self.next_step, **assignment}
        if path == "/secrets":
            return 200, {"secrets": self.secrets}
        if path == "/failed":
            self.command, self.failure = "stop", fields["reason"]
            return 200, {"ok": True}
        return self._handle_step_report(path, fields)

    def _handle_registration(self):
        if self.state == "loading":
            self.state = "registered"
        return {
            "uuid": LAUNCH_ID,
            "runner_id": 7,
            "next": self.next_step,
            "min_rate": self.min_rate,
            "skip_benchmark": self.skip_benchmark,
            "heartbeat_s": self.heartbeat_s,
            "drain_s": self.drain_s,
            "params_s": self.params_s,
            "ram_mb": self.ram_mb,
        }

    def _handle_step_report(self, path, fields):
        step, state = {
            "/param-done": ("prepare", "params_done"),
            "/bench-done": ("benchmark", "bench_done"),
            "/running": ("run", "running"),
        }[path]
        if self.state != state:
            if step != self.next_step or self.state == "loading":
                return 409, {"error": "out of order"}
            self.steps.append(path)
            self.state = state
        if step != "benchmark":
            return 200, {"ok": True}
        self.rate = fields["rate"]
        return 200, {"ok": True, "passed": self.rate >= self.min_rate}


class FakeContainer:
    """Commands run in `directory`, where they leave files for the test to read."""

    def __init__(self, directory, manager, vast):
        self.directory = directory
        self.state_directory = directory / "state" / LAUNCH_ID
        self._manager = manager
        self._processes = []
        (directory / "bin").mkdir()
        (directory / "bin/python3").write_text(f'#!/bin/sh\nexec {shlex.quote(PYTHON)} "$@"\n')
        (directory / "bin/python3").chmod(0o755)
        self.env = {
            "PATH": f"{directory}/bin:{os.defpath}",
            "VASTFLEET_HOME": str(directory / "state"),
            "VASTFLEET_URL": manager.url,
            "VASTFLEET_WORKER_TOKEN": TOKEN,
            "VASTFLEET_VAST_URL": vast.url,
            "VASTFLEET_ABANDONED_S": "7200.0",
            "CONTAINER_ID": "77",
            "CONTAINER_API_KEY": CONTAINER_KEY,
            "VAST_CONTAINERLABEL": "C.77",
        }
        self.set_job()

    def set_job(self, **job):
        defaults = {"mode": "custom", "prepare": "", "benchmark": "echo 50", "run": "sleep 600"}
        self._manager.bundle = build_bundle({**defaults, "min_ram_gb": 0, "min_disk_gb": 0, **job})
        self.env["VASTFLEET_WORKER_SHA256"] = hashlib.sha256(self._manager.bundle).hexdigest()
        return self

    def start_with_cuzk(self, cuzk, **settings):
        """Start a worker with the fake cuzk programs and the job that the manager would publish for `settings`."""
        self.set_job(**build_job(WorkloadSettings(**cuzk.get_workload_settings(**settings))))
        env = cuzk.get_environment()
        return self.start_worker(**env | {"PATH": f"{self.directory}/bin:{env['PATH']}"})

    def start_worker(self, **env):
        process = subprocess.Popen(
            ["/bin/sh", "-c", START_SCRIPT], env=self.env | env, cwd=self.directory, start_new_session=True
        )
        self._processes.append(process)
        return process

    def kill_workers(self):
        while self._processes:
            process = self._processes.pop()
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def read_lines(self, name):
        path = self.directory / name
        return path.read_text().splitlines() if path.exists() else []

    def touch_file(self, name):
        (self.directory / name).touch()
