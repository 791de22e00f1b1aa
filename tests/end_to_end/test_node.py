"""Node mode with `serve` and the worker as real processes, and access to its secrets."""

import pytest

from tests.support.fake_cuzk import FakeCuzk
from tests.support.processes import create_deployment, find_free_port, kill_process_group, wait_until
from tests.support.simulation import simulate_fleet, start_running_fleet
from vastfleet.common.errors import InvalidInputError
from vastfleet.config.settings.parse import parse_settings
from vastfleet.config.settings.workload import WorkloadSettings
from vastfleet.control.provisioning.secrets import require_secrets
from vastfleet.domain.instance import InstanceState

PASSWORD = "correct-horse-battery"
NODE_WORKLOAD = {"mode": "node", "secrets": ["CURIO_DB_PASSWORD"]}


def test_node_runs_and_drains_without_storing_its_secret(tmp_path):
    cuzk = FakeCuzk(tmp_path / "cuzk", tasks=1)
    (directory := tmp_path / "deployment").mkdir()
    workload = cuzk.get_workload_settings(**NODE_WORKLOAD, cordon_wait="1s", curio_port=find_free_port() - 1)
    with create_deployment(directory, workload=workload) as deployment:
        deployment.env = {**deployment.env, "CURIO_DB_PASSWORD": PASSWORD}
        serve = deployment.start_manager()
        del deployment.env["CURIO_DB_PASSWORD"]  # no other command needs it
        (instance,) = wait_until(lambda: deployment.get_instances("loading"))
        instance_id = instance["vast_id"]
        container = deployment.emulator.containers[instance_id]
        deployment.start_container(instance_id, **cuzk.get_environment())
        wait_until(lambda: deployment.get_instances("running"))
        cuzk.set_options(proved=2)
        wait_until(lambda: [instance for instance in deployment.get_instances("running") if instance["proofs"] == 2])
        logs_route = f"/api/instance-logs/{instance['uuid']}"
        (curio,) = cuzk.read_events("curio")
        assert (curio["name"], curio["env"]["CURIO_DB_PASSWORD"]) == (f"vast-{instance_id}-1", PASSWORD)
        wait_until(lambda: "postgresql://curio:[secret]@db" in deployment.http.get(logs_route).text)

        kill_process_group(serve)
        shutdown = deployment.start_command("shutdown")
        wait_until(lambda: cuzk.read_events("cordon"))
        assert instance_id in deployment.world.instances
        cuzk.set_options(tasks=0)
        assert shutdown.wait(60) == 0
        assert not deployment.world.instances

    assert PASSWORD not in repr(container)
    paths = [path for path in directory.rglob("*") if path.is_file()]
    assert {"vastfleet.db", "worker.pyz", "serve.log"} <= {path.name for path in paths}
    assert not [path for path in paths if PASSWORD.encode() in path.read_bytes()]


def test_serve_fails_in_node_mode_without_workload_secrets(tmp_path):
    with create_deployment(tmp_path, workload=NODE_WORKLOAD | {"secrets": []}) as deployment:
        result = deployment.run_cli("serve")
        assert (result.returncode, deployment.emulator.counts["create"]) == (1, 0)
        assert "workload.secrets: required" in result.stderr
        assert "Traceback" not in result.stderr


def test_listed_secret_must_be_set_in_environment():
    with pytest.raises(InvalidInputError, match="CURIO_DB_PASSWORD must be set"):
        require_secrets(WorkloadSettings(**NODE_WORKLOAD), {"CURIO_DB_PASSWORD": ""})


@pytest.mark.parametrize("name", ["VAST_API_KEY", "VASTFLEET_TOKEN", f"CURIO_DB_PASSWORD={PASSWORD}"])
def test_workload_secrets_rejects_manager_secrets_and_inline_values(name):
    with pytest.raises(InvalidInputError, match=r"workload\.secrets") as rejection:
        parse_settings({"workload": NODE_WORKLOAD | {"secrets": [name]}})
    assert PASSWORD not in str(rejection.value)


async def request_secrets(sim, instance):
    async with sim.create_worker_client(instance.launch_id) as worker:
        return await worker.post("/secrets", json={"uuid": instance.launch_id})


async def test_only_qualified_instance_receives_secrets(monkeypatch):
    monkeypatch.setenv("CURIO_DB_PASSWORD", PASSWORD)
    async with simulate_fleet(target=10, workload=NODE_WORKLOAD) as sim:
        await sim.run_until(lambda: sim.snapshot.get_instances(InstanceState.REGISTERED))
        (instance,) = sim.snapshot.get_instances(InstanceState.REGISTERED)
        assert (await request_secrets(sim, instance)).status_code == 409
        await sim.run_until(lambda: sim.running)
        assert (await request_secrets(sim, instance)).json() == {"secrets": {"CURIO_DB_PASSWORD": PASSWORD}}
        sim.controller.workers.record_failure(instance.launch_id, "no GPU")
        assert (await request_secrets(sim, instance)).status_code in (403, 409)


async def test_instance_launched_in_relay_mode_receives_no_secrets_after_mode_change(monkeypatch):
    monkeypatch.setenv("CURIO_DB_PASSWORD", PASSWORD)
    async with start_running_fleet(1, workload=NODE_WORKLOAD | {"mode": "relay"}) as sim:
        (instance,) = sim.running
        assert (await request_secrets(sim, instance)).status_code == 409
        workload = sim.settings.workload.model_copy(update={"mode": "node"})
        sim.settings = sim.settings.model_copy(update={"workload": workload})
        await sim.restart_manager()
        assert sim.snapshot.settings.workload.mode == "node"
        assert (await request_secrets(sim, instance)).status_code == 409
