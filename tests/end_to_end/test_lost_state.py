"""A lost identity file, a corrupt database and a second `serve`, on real processes."""

import re
import shlex
import sqlite3
from contextlib import closing

import pytest

from tests.support.fake_workers import make_fixed_size_settings, run_fake_workers
from tests.support.processes import create_deployment, kill_process_group, wait_until


@pytest.fixture
def deployment(tmp_path):
    """A fleet of one running instance, with its manager as `process`."""
    timeouts = {"drain": "2s"}  # a fake worker stays busy, so its drain always times out
    with create_deployment(tmp_path, **make_fixed_size_settings(1, timeouts=timeouts)) as deployment:
        deployment.process = deployment.start_manager()
        with run_fake_workers(deployment.world, deployment) as running_ids:
            wait_until(lambda: running_ids)
            yield deployment


def test_shutdown_without_identity_uses_fleet_id_in_database(deployment):
    kill_process_group(deployment.process)
    (deployment.directory / "prover.identity").unlink()

    result = deployment.run_cli("shutdown")

    assert (result.returncode, deployment.world.instances) == (0, {}), result.stderr
    deployment.start_manager()
    assert deployment.http.get("/api/summary").json()["paused"]


def test_shutdown_without_any_state_names_command_that_destroys_instance(deployment):
    kill_process_group(deployment.process)
    (instance_id,) = deployment.world.instances
    foreign = deployment.emulator.create_foreign_instance(
        "another:0123456789ab:0a0a", env={"VASTFLEET_WORKER_TOKEN": "x"}
    )
    for path in [*deployment.directory.glob("prover.*"), *deployment.directory.glob("vastfleet.db*")]:
        path.unlink()

    refused = deployment.run_cli("shutdown")
    assert (refused.returncode, refused.stdout) == (1, "")
    (command,) = re.findall("`vastfleet (.*)`", refused.stderr)
    result = deployment.run_cli(*shlex.split(command))

    assert result.returncode == 0, result.stderr
    assert f"To destroy: #{instance_id}" in result.stderr
    assert list(deployment.world.instances) == [foreign.id]


def test_shutdown_with_corrupt_record_destroys_instance_and_keeps_pause(deployment):
    kill_process_group(deployment.process)
    with closing(sqlite3.connect(deployment.directory / "vastfleet.db")) as connection, connection:
        connection.execute("INSERT INTO agent_anchor VALUES ('agent', '{')")
        connection.execute("UPDATE instances SET body = '{'")

    result = deployment.run_cli("shutdown")

    assert (result.returncode, deployment.world.instances) == (0, {}), result.stderr
    assert "Launches stay paused" in result.stdout


def test_second_serve_with_copy_of_identity_leaves_instance_alone_and_alerts(deployment):
    second = deployment.create_replica("second", demand={"target_proofs_hr": 0}, limits={"max_spend_per_hour": 0.01})
    second.start_manager()

    wait_until(lambda: {"second_manager", "takeover"} <= set(second.get_alert_keys()))

    assert [instance["state"] for instance in second.get_instances()] == ["loading"]
    assert list(deployment.world.instances) == [deployment.get_instances("running")[0]["vast_id"]]
    assert "second_manager" not in deployment.get_alert_keys()
