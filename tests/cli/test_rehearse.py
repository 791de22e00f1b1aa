"""`vastfleet rehearse` as a process, and the guards that keep its fake proof from any real request."""

import json
import select
import signal
import socket
from contextlib import suppress
from pathlib import Path

import grpc
import pytest

from tests.support.fake_cuzk import FAILED, PROVE_METHOD, make_prove_request, parse_prove_result
from tests.support.processes import create_deployment, wait_until
from vastfleet.config.settings.parse import parse_settings
from vastfleet.server.private_relay import open_private_relay
from vastfleet.sim.rehearsal.fake_cuzk import build_response
from vastfleet.sim.rehearsal.result import STEPS

SECRET = "a-secret-of-the-operator"


@pytest.fixture
def deployment(tmp_path):
    """Afterwards the rehearsal must have left no file or process, and sent nothing to the settings' vast.ai."""
    (temporary_directory := tmp_path / "tmp").mkdir()
    workload = {"mode": "relay", "image": ""}
    with create_deployment(
        tmp_path, workload=workload, server={"public_url": ""}, timeouts={"heartbeat": "3m"}
    ) as each:
        each.env |= {"TMPDIR": str(temporary_directory), "VASTFLEET_TOKEN": SECRET, "CURIO_DB_PASSWORD": SECRET}
        yield each
        assert not each.emulator.calls
    assert not read_container_environments(tmp_path)
    assert not [*temporary_directory.glob("vastfleet-*")]
    assert {path.name for path in tmp_path.iterdir()} <= {"tmp", "vastfleet.toml", "rehearse.log"}


def read_container_environments(directory):
    environments = []
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (path / "cwd").readlink().is_relative_to(directory / "tmp"):
                environments.append((path / "environ").read_text())
    return environments


def run_rehearsal(deployment, expected_status):
    result = deployment.run_cli("rehearse", "--json")
    assert result.returncode == expected_status, result.stdout + result.stderr
    assert "Traceback" not in result.stderr
    return json.loads(result.stdout)


def test_proof_is_delivered_without_using_any_address_or_command_of_the_settings(deployment):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        deployment.env |= {"http_proxy": f"http://{address}", "HTTP_PROXY": f"http://{address}"}
        deployment.update_settings(
            fleet={"pilot": "operator", "database": f"postgresql://{address}/fleet"},
            server={"listen": address, "public_url": f"http://{address}"},
            demand={"source": "curio", "url": f"postgresql://user:{SECRET}@{address}/curio", "target_proofs_hr": 0},
            relay={"listen": address, "command": f"touch {deployment.directory}/curio-ran"},
            workload={"params_mirror": f"http://{address}", "ssh": True, "countries": ["DE"], "gpu_names": ["L40"]},
            agent={"base_url": f"http://{address}/v1"},
            alerts={"notify": [f"json://{address}"]},
        )

        report = run_rehearsal(deployment, 0)

        assert select.select([listener], [], [], 0)[0] == []
    details = {step["step"]: step["detail"] for step in report["steps"] if step["status"] == "ok"}
    assert tuple(details) == STEPS
    assert details["rent"].startswith("L40 at")
    assert details["boot"] == "the worker connected to the manager"
    assert "plan --apply" in details["plan"]
    assert {"relay.command", "demand.url", "alerts.notify", "agent.base_url"} <= set(report["replaced_settings"])
    assert not {"workload.countries", "fleet.pilot", "timeouts.heartbeat"} & set(report["replaced_settings"])
    assert SECRET not in str(report)


@pytest.mark.parametrize("mode", ["custom", "node"])
def test_commands_of_other_modes_are_not_run(deployment, mode):
    commands = dict.fromkeys(("prepare", "benchmark", "run", "tunnel"), f"touch {deployment.directory}/command-ran")
    deployment.update_settings(workload={"mode": mode, "secrets": ["UNSET_PASSWORD"], **commands})

    report = run_rehearsal(deployment, 0)

    assert "a fake job ran instead" in report["not_rehearsed"]
    assert {f"workload.{name}" for name in commands} <= set(report["replaced_settings"])


@pytest.mark.parametrize(
    ("sections", "expected_step", "expected_reason"),
    [
        ({"workload": {"image": "two words"}}, "settings", "workload.image"),
        ({"workload": {"min_ram_gb": 9000}}, "offers", "no offer passes"),
        ({"workload": {"gpu_names": ["RTX 9999"]}}, "offers", "no offer passes"),
        ({"limits": {"max_spend_per_hour": 0.01}, "demand": {"source": "relay"}}, "plan", "max_spend_per_hour"),
        ({"demand": {"target_proofs_hr": 0}}, "plan", "target_proofs_hr is 0"),
    ],
)
def test_settings_that_rent_nothing_fail_with_the_cause(deployment, sections, expected_step, expected_reason):
    deployment.update_settings(**sections)

    report = run_rehearsal(deployment, 1)

    assert (report["passed"], report["failed_step"]) == (False, expected_step)
    assert expected_reason in report["reason"]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_ends_container_that_has_no_secret(deployment, signal_number):
    process = deployment.start_command("rehearse")
    environments = wait_until(lambda: read_container_environments(deployment.directory))

    process.send_signal(signal_number)

    assert process.wait(60) == 1
    assert "interrupted" in deployment.read_log("rehearse")
    assert SECRET not in "".join(environments)


async def test_private_relay_rejects_another_request():
    settings = parse_settings({"limits": {"max_spend_per_hour": 1}, "demand": {"source": "relay"}})
    async with (
        open_private_relay(settings) as relay,
        grpc.aio.insecure_channel(relay.address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        with pytest.raises(grpc.aio.AioRpcError, match="accepts only its own request"):
            await channel.unary_unary(PROVE_METHOD)(make_prove_request("porep-1000-1"), timeout=30)


def test_fake_prover_rejects_another_request():
    result = parse_prove_result(build_response(make_prove_request("porep-1000-1"), "vastfleet-0123"))

    assert (result.status, result.proof) == (FAILED, b"")
