"""Real `vastfleet` processes against the emulator on loopback, on the real clock."""

import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx2

from tests.support.asgi_server import serve_app
from tests.support.forkserver import ForkedProcess
from tests.support.simulation import TOKEN, make_offers
from vastfleet.common.system_clock import SystemClock
from vastfleet.sim.emulator import Emulator
from vastfleet.sim.emulator.transports import EmulatorApp
from vastfleet.sim.world import INSTANT, World

# Runs in the foreground, reports each proof, and finishes the current one on SIGTERM.
JOB_COMMAND = (
    "trap 'last=1' TERM; echo 'vastfleet: busy'; "
    "while [ -z \"$last\" ]; do sleep 0.2; echo 'vastfleet: done'; done; echo 'finished cleanly'"
)


# Below the range from which the kernel assigns ports, with one block for each pytest-xdist process. Otherwise a port
# could be taken by another socket before the process that it is meant for binds it.
_FIRST_PORT = 21_000 + 1000 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw10")[2:]) % 11)
_ports = itertools.cycle(range(_FIRST_PORT, _FIRST_PORT + 1000))


def find_free_port():
    for port in itertools.islice(_ports, 1000):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError(f"no port from {_FIRST_PORT} to {_FIRST_PORT + 999} is free")


def wait_until(condition, timeout_s=60):
    """Return the first truthy value of `condition`. Connection errors count as false."""
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline:
        with suppress(httpx2.TransportError):
            if value := condition():
                return value
        time.sleep(0.1)
    raise AssertionError(f"condition is still false after {timeout_s} s")


def format_toml_value(value):
    if not isinstance(value, dict):
        return json.dumps(value)
    return "{" + ", ".join(f"{json.dumps(key)} = {format_toml_value(item)}" for key, item in value.items()) + "}"


class Deployment:
    """A config directory, with settings that point at an emulator."""

    def __init__(self, directory, emulator, vast_url, stack, sections):
        self.directory, self.emulator, self.world, self._stack = directory, emulator, emulator.world, stack
        self.config_path, self._vast_url = directory / "vastfleet.toml", vast_url
        self.use_forkserver = "PYTEST_CURRENT_TEST" in os.environ  # benchmarks need a new interpreter
        operator_address, worker_address = f"127.0.0.1:{find_free_port()}", f"127.0.0.1:{find_free_port()}"
        self.sections = {
            "server": {
                "listen": operator_address,
                "worker_listen": worker_address,
                "public_url": f"http://{worker_address}",
            },
            "vast": {"url": vast_url, "poll": "1s"},
            "limits": {"max_spend_per_hour": 5},
            "demand": {"source": "fixed", "target_proofs_hr": 30, "poll": "1s"},
            "workload": {"mode": "custom", "image": "example/job:1", "benchmark": "echo 42", "run": JOB_COMMAND},
            "timeouts": {"heartbeat": "12s"},
        }
        self.update_settings(**sections)
        self.env = {**os.environ, "VAST_API_KEY": emulator.key, "VASTFLEET_TOKEN": TOKEN, "HOME": str(directory)}
        headers = {"Authorization": f"Bearer {TOKEN}"}
        self.http = stack.enter_context(
            httpx2.Client(base_url=f"http://{operator_address}", headers=headers, timeout=30)
        )

    def update_settings(self, **sections):
        for name, values in sections.items():
            self.sections[name] = {**self.sections.get(name, {}), **values}
        lines = []
        for name, values in self.sections.items():
            lines += [f"[{name}]", *(f"{key} = {format_toml_value(value)}" for key, value in values.items())]
        self.config_path.write_text("\n".join(lines))

    def build_command(self, *arguments):
        return [sys.executable, "-m", "vastfleet", *map(str, arguments), "--config", str(self.config_path)]

    def create_replica(self, name, **sections):
        """Create a deployment with its own ports and a copy of this fleet's identity, as on a second machine."""
        (directory := self.directory / name).mkdir()
        shutil.copy(self.directory / "prover.identity", directory)
        shared_sections = {name: values for name, values in self.sections.items() if name != "server"}
        replica = Deployment(directory, self.emulator, self._vast_url, self._stack, shared_sections)
        replica.update_settings(server={"public_url": self.sections["server"]["public_url"]})
        replica.update_settings(**sections)
        replica.use_forkserver = self.use_forkserver
        return replica

    def run_cli(self, *arguments):
        if self.use_forkserver:
            with tempfile.NamedTemporaryFile("r") as stdout, tempfile.NamedTemporaryFile("r") as stderr:
                process = self._fork_process(arguments, Path.cwd(), stdout.name, stderr.name)
                return subprocess.CompletedProcess(arguments, process.wait(120), stdout.read(), stderr.read())
        return subprocess.run(
            self.build_command(*arguments),
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def spawn_process(self, name, argv, env):
        """Run `argv` with output to `name`.log. Its process group is killed when the deployment closes."""
        with (self.directory / f"{name}.log").open("a") as log:
            process = subprocess.Popen(
                argv, env=env, stdout=log, stderr=log, cwd=self.directory, start_new_session=True
            )
        self._stack.callback(kill_process_group, process)
        return process

    def start_command(self, command, *arguments):
        """Like `spawn_process`, for a `vastfleet` command."""
        log = self.directory / f"{command}.log"
        if self.use_forkserver:
            return self._fork_process([command, *arguments], self.directory, log, log)
        return self.spawn_process(command, self.build_command(command, *arguments), self.env)

    def _fork_process(self, arguments, cwd, stdout, stderr):
        process = ForkedProcess(
            [*map(str, arguments), "--config", str(self.config_path)], self.env, cwd, stdout, stderr
        )
        self._stack.callback(kill_process_group, process)
        return process

    def start_manager(self):
        process = self.start_command("serve")
        wait_until(lambda: process.poll() is not None or self.http.get("/healthz").is_success)
        assert process.poll() is None, self.read_log()
        return process

    def start_container(self, instance_id, **extra_env):
        """Start an instance's container as vast.ai would, with the create request's command and environment."""
        container = self.emulator.containers[instance_id]
        home_directory = self.directory / f"instance-{instance_id}"
        home_directory.mkdir(exist_ok=True)
        path = f"{Path(sys.executable).parent}:{os.defpath}"
        env = {"PATH": path, "HOME": str(home_directory), **container.environment, **extra_env}
        return self.spawn_process(f"instance-{instance_id}", [container.onstart, *container.args], env)

    def read_log(self, name="serve"):
        return (self.directory / f"{name}.log").read_text()

    def get_alert_keys(self):
        return [alert["key"] for alert in self.http.get("/api/alerts").json()]

    def get_instances(self, state=None):
        instances = self.http.get("/api/dashboard").json()["instances"]
        return [instance for instance in instances if state in (None, instance["state"]) and instance["vast_id"]]


def kill_process_group(process):
    if process.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@contextmanager
def create_deployment(directory, offers=None, **sections):
    clock = SystemClock()
    emulator = Emulator(World(offers or make_offers(), parameters=INSTANT, start=clock.now()), clock, rate_limits=False)
    # The lambda looks up `handle_request` on each call, so that a test can intercept it.
    with serve_app(EmulatorApp(lambda request: emulator.handle_request(request))) as url, ExitStack() as stack:
        yield Deployment(directory, emulator, url, stack, sections)
