"""The first page's commands as written, from an installed wheel, against the emulator and a fake Curio."""

import ipaddress
import os
import re
import signal
import subprocess
import sys
import tomllib
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest
from psycopg.conninfo import conninfo_to_dict

from tests.demand.fake_curio import FakeCurioDatabase
from tests.dialer.unauthenticated_clients import create_untrusted_contexts, read_unauthenticated
from tests.docs.installation import install_wheel
from tests.docs.pages import ROOT, get_code_blocks, parse_command_lines
from tests.relay.harness import SNAP_KEY_NAME
from tests.support.fake_cuzk import FakeCuzk, compute_expected_proof, make_prove_request, parse_prove_result
from tests.support.groth16 import VERIFYING_KEY
from tests.support.processes import create_deployment, find_free_port, wait_until
from vastfleet.common.units import HOUR
from vastfleet.config.directory import generate_identity

PAGE = (ROOT / "docs/getting-started.md").read_text()
BEFORE, OTHER_STEPS, AFTER = re.split(r"## Five other steps|## Check", PAGE)
REQUEST = make_prove_request("porep-1000-1")
ROLE = "first_page"  # another test creates the role `vastfleet` on the same server


def get_shell_lines(text):
    return "".join(get_code_blocks(text, "sh")).replace("\\\n", " ").splitlines()


def test_page_has_five_commands_and_five_other_steps():
    commands = [command for command, *_ in parse_command_lines("\n".join(get_shell_lines(BEFORE + AFTER)))]

    assert commands == ["init", "rehearse", "doctor", "relay", "serve"]
    assert len(get_shell_lines(BEFORE + AFTER)) == len(commands)
    steps = re.findall(r"^\d+\. \*\*The (.*?)\.\*\*", PAGE, re.MULTILINE)
    assert steps == ["vast.ai key", "image", "grant", "layer", "proof parameters"]


class Terminal:
    """Runs the page's lines with the installed wheel, a fake `curio` and a fake `docker` on PATH."""

    def __init__(self, deployment, demand_url):
        self._deployment, directory = deployment, deployment.directory
        self.curio_directory, bin_directory = directory / "curio", install_wheel(directory / "venv")
        (self.curio_directory / "parameters").mkdir(parents=True)
        (self.curio_directory / "parameters" / SNAP_KEY_NAME).write_bytes(VERIFYING_KEY)
        (self.curio_directory / "request").write_bytes(REQUEST)
        programs = {
            "curio": f'exec "{sys.executable}" "{Path(__file__).with_name("fake_curio.py")}" "$@"',
            "docker": 'for last; do :; done; [ "$1" = push ] || [ -f "$last/Dockerfile" ]',
        }
        for name, command in programs.items():
            (bin_directory / name).write_text(f"#!/bin/sh\n{command}\n")
            (bin_directory / name).chmod(0o755)
        self._demand_url = demand_url
        self._env = {
            "PATH": f"{bin_directory}:{os.defpath}",
            "HOME": str(directory),
            "FAKE_CURIO_DIRECTORY": str(self.curio_directory),
            "FIL_PROOFS_PARAMETER_CACHE": str(directory / "parameters"),
        }

    def run_line(self, line):
        if line == "export VAST_API_KEY=...":
            self._env["VAST_API_KEY"] = self._deployment.emulator.key
            return ""
        argv = ["bash", "-o", "pipefail", "-c", re.sub(r"postgresql://\S+", self._demand_url, line)]
        options = {"cwd": self._deployment.directory, "env": self._env, "timeout": 120}
        result = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def start_line(self, name, line):
        return self._deployment.spawn_process(name, ["bash", "-c", f"exec env {line}"], self._env)


@pytest.fixture
def cluster(database_url):
    with FakeCurioDatabase(database_url) as cluster:
        yield cluster


def point_settings_at_fakes(deployment, cuzk):
    """Keep what `init` wrote, with free ports, the emulator, short intervals and the fake cuzk's small files."""
    server, vast = deployment.sections["server"], deployment.sections["vast"]
    workload = cuzk.get_workload_settings()
    del server["public_url"], workload["mode"], workload["image"]
    relay = {name: f"127.0.0.1:{find_free_port()}" for name in ("listen", "control")}
    deployment.sections = tomllib.loads(deployment.config_path.read_text())
    deployment.update_settings(server=server, vast=vast, relay=relay, workload=workload, demand={"poll": "1s"})
    return [*server.values(), *relay.values()]


def get_listening_hosts(pid):
    descriptors = set()
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            descriptors.add(str(path.readlink()))
    rows = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()]
    hosts = [row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in descriptors]
    # The kernel prints each 32-bit word of an address in host byte order.
    words = [[int(word, 16).to_bytes(4, sys.byteorder) for word in re.findall(".{8}", host)] for host in hosts]
    return [ipaddress.ip_address(b"".join(each)) for each in words]


def assert_instance_cannot_reach_manager(deployment, instance_id, processes, addresses):
    hosts = [host for process in processes for host in get_listening_hosts(process.pid)]
    assert [host.is_loopback for host in hosts] == [True] * len(addresses)
    container = deployment.emulator.containers[instance_id]
    (bundle,) = deployment.directory.glob(f"instance-{instance_id}/.vastfleet/*/worker.pyz")
    instance_data = f"{container.environment} {container.args} {zipfile.Path(bundle, 'job.json').read_text()}"
    assert not [address for address in addresses if address in instance_data]
    assert container.environment["VASTFLEET_URL"] == "https://manager.invalid"


def test_commands_lead_to_a_proof_that_survives_a_restart_of_serve(tmp_path, cluster, postgres):
    init, rehearse, *other_steps, doctor, relay, serve = get_shell_lines(PAGE)
    grant, _market_grant = get_code_blocks((ROOT / "docs/demand.md").read_text(), "sql")
    cuzk = FakeCuzk(tmp_path / "cuzk", delay_s=3600)
    with create_deployment(tmp_path) as deployment:
        terminal = Terminal(deployment, postgres.get_url(conninfo_to_dict(cluster.url)["dbname"], ROLE, "change-me"))
        deployment.config_path.unlink()

        terminal.run_line(init)
        assert "fake proof was delivered" in terminal.run_line(rehearse)
        addresses = point_settings_at_fakes(deployment, cuzk)
        cluster.execute_sql(grant.replace("vastfleet", ROLE))
        for line in other_steps:
            terminal.run_line(line)
        assert re.search(r"^ok +demand", terminal.run_line(doctor), re.MULTILINE)

        cluster.add_porep(seed_in=-4 * HOUR)  # due, so the planner does not wait for a larger batch
        relay_process, serve_process = terminal.start_line("relay", relay), terminal.start_line("serve", serve)
        (instance_id,) = wait_until(lambda: [*deployment.world.instances])
        deployment.start_container(instance_id, **cuzk.get_environment())
        wait_until(lambda: cuzk.read_events("proving"))

        assert_instance_cannot_reach_manager(deployment, instance_id, [relay_process, serve_process], addresses)
        endpoint = "127.0.0.1", *deployment.emulator.containers[instance_id].host_ports.values()
        contexts = [None, *create_untrusted_contexts(generate_identity(), "0a0a", tmp_path)]
        assert {read_unauthenticated(endpoint, context) for context in contexts} == {b""}

        serve_process.send_signal(signal.SIGINT)
        assert serve_process.wait(60) == 0
        cuzk.set_options(delay_s=0)
        wait_until(lambda: cuzk.read_events("proved"))
        terminal.start_line("serve", serve)

        deployment.http.headers["Authorization"] = f"Bearer {(tmp_path / 'prover.token').read_text().strip()}"
        proofs = wait_until(lambda: deployment.http.get("/api/proofs").json())
        response_path = terminal.curio_directory / "response"
        response = wait_until(lambda: response_path.exists() and response_path.read_bytes())
        assert parse_prove_result(response).proof == compute_expected_proof(REQUEST)
        assert [proof["outcome"] for proof in proofs] == ["delivered"]
        assert len(cuzk.read_events("proving")) == 1
