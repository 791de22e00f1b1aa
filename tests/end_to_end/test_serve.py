"""`serve`, the CLI and the worker as real processes."""

import json
import stat

import pytest

from tests.support.processes import create_deployment, kill_process_group, wait_until
from vastfleet.sim.world import Phase


@pytest.fixture
def deployment(tmp_path):
    with create_deployment(tmp_path) as deployment:
        yield deployment


def start_running_instance(deployment):
    (instance,) = wait_until(lambda: deployment.get_instances("loading"))
    deployment.start_container(instance["vast_id"])
    wait_until(lambda: [instance for instance in deployment.get_instances("running") if instance["proofs"]])
    return instance["vast_id"]


def test_instance_is_created_run_drained_and_destroyed(deployment):
    deployment.update_settings(workload={"prepare": "echo fetching parameters"})
    deployment.start_manager()
    instance_id = start_running_instance(deployment)

    (reported,) = json.loads(deployment.run_cli("status", "--json").stdout)["instances"]
    assert (reported["vast_id"], reported["state"], reported["bench_rate"]) == (instance_id, "running", 42)
    assert "any" in deployment.run_cli("status").stdout.splitlines()[-1].split()  # its proof kind
    assert "Paused. 1 instance bills $0." in deployment.run_cli("pause").stdout

    assert deployment.run_cli("drain", instance_id).returncode == 0
    wait_until(lambda: deployment.world.instances[instance_id].phase is Phase.STOPPED)
    wait_until(lambda: "run: finished cleanly" in deployment.run_cli("logs", instance_id).stdout)
    assert deployment.run_cli("destroy", instance_id).returncode == 0
    wait_until(lambda: deployment.get_instances()[0]["destroyed_at"])

    assert not deployment.world.instances
    assert "prepare: fetching parameters" in deployment.run_cli("logs", instance_id).stdout
    states = [
        event["data"]["to"] for event in deployment.http.get("/api/events").json() if event["kind"] == "transition"
    ]
    assert states == ["loading", "registered", "params_done", "bench_done", "running", "draining", "stopped", "killed"]
    assert stat.S_IMODE((deployment.directory / "prover.identity").stat().st_mode) == 0o600


def test_running_instance_is_adopted_after_database_loss(deployment):
    deployment.update_settings(server={"public_url": ""})
    serve = deployment.start_manager()
    instance_id = start_running_instance(deployment)
    kill_process_group(serve)
    for path in deployment.directory.glob("vastfleet.db*"):
        path.unlink()

    deployment.update_settings(demand={"target_proofs_hr": 10})
    deployment.start_manager()

    running = wait_until(lambda: deployment.get_instances("running"))
    assert [instance["vast_id"] for instance in running] == [instance_id]
    assert deployment.emulator.counts["create"] == 1


def test_standalone_shutdown_destroys_only_own_instances(deployment):
    deployment.update_settings(server={"public_url": ""})
    foreign = deployment.emulator.create_foreign_instance("prover:0123456789ab:0a0a")
    serve = deployment.start_manager()
    start_running_instance(deployment)
    kill_process_group(serve)

    result = deployment.run_cli("shutdown")

    assert result.returncode == 0, result.stderr
    assert list(deployment.world.instances) == [foreign.id]
    deployment.start_manager()
    assert deployment.http.get("/api/summary").json()["paused"]
    assert "draining" in [event["data"].get("to") for event in deployment.http.get("/api/events").json()]
    assert "received command: drain" in deployment.read_log(f"instance-{max(deployment.world.all_instances)}")


def test_shutdown_fails_unless_provider_confirms_destroy(deployment):
    deployment.start_manager()
    wait_until(lambda: deployment.get_instances("loading"))
    deployment.emulator.faults.destroy_fails.fire_always()

    result = deployment.run_cli("shutdown", "--timeout", "2s")

    assert result.returncode == 1
    assert "not confirmed" in result.stderr
    deployment.emulator.faults.disable_all()
    assert deployment.run_cli("shutdown").returncode == 0
    assert not deployment.world.instances


def test_operator_commands_work_against_running_manager(deployment):
    deployment.update_settings(fleet={"pilot": "operator"})
    deployment.start_manager()
    wait_until(lambda: deployment.http.get("/api/plan").json()["actions"])

    assert "launch offer" in deployment.run_cli("plan").stdout
    note_result = deployment.run_cli("note", 3, "[red]noisy fans", "--stance", "avoid")
    assert note_result.stdout == "operator (avoid): [red]noisy fans\n"
    assert "avoids this machine: [red]noisy fans" in deployment.run_cli("offers").stdout
    assert "target_proofs_hr = 0.0  (the file says 30.0)" in deployment.run_cli("set", "target_proofs_hr=0").stdout
    assert "Accepted: launch offer 5" in deployment.run_cli("launch", 5).stdout
    assert wait_until(lambda: deployment.get_instances("loading"))[0]["machine_id"] == 5
    assert "target_proofs_hr = 0.0 overrides the settings file" in deployment.run_cli("status").stdout

    rejected = deployment.run_cli("launch", 5)
    assert (rejected.returncode, rejected.stdout) == (1, "")
    assert "rule 2" in rejected.stderr
    assert "already running" in deployment.run_cli("serve").stderr


@pytest.mark.parametrize(("key", "expected_text"), [("", "no vast.ai API key"), ("wrong", "rejected the API key")])
def test_serve_reports_missing_or_rejected_api_key(deployment, key, expected_text):
    deployment.env |= {"VAST_API_KEY": key, "XDG_CONFIG_HOME": str(deployment.directory)}

    result = deployment.run_cli("serve")

    assert result.returncode == 1
    assert expected_text in result.stderr
    assert "Traceback" not in result.stderr
    assert [path.name for path in deployment.directory.iterdir()] == ["vastfleet.toml"]


def test_serve_creates_no_new_identity_while_instances_bill(deployment):
    serve = deployment.start_manager()
    wait_until(lambda: deployment.get_instances("loading"))
    kill_process_group(serve)
    (deployment.directory / "prover.identity").unlink()

    assert "prover.identity is missing" in deployment.run_cli("serve").stderr


def test_shutdown_without_identity_reports_matching_names_and_destroys_nothing(deployment):
    deployment.emulator.create_foreign_instance("another:0123456789ab:0a0a")
    assert deployment.run_cli("shutdown").returncode == 0

    same_name_instances = [
        deployment.emulator.create_foreign_instance(f"{name}:0123456789ab:0b0b") for name in ("prover", "prover-trial")
    ]
    result = deployment.run_cli("shutdown")

    assert result.returncode == 1
    assert all(f"#{instance.id}" in result.stderr for instance in same_name_instances)
    assert len(deployment.world.instances) == 3
    assert not [*deployment.directory.glob("*.identity"), *deployment.directory.glob("*.db")]
