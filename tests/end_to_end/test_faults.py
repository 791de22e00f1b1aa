"""Faults injected into real processes, with the outcome checked against the emulator."""

import resource
import sqlite3
import stat
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from benchmarks import crash_recovery
from tests.support.fake_workers import (
    AcknowledgementRecorder,
    is_create_request,
    make_fixed_size_settings,
    run_fake_workers,
)
from tests.support.processes import create_deployment, kill_process_group, wait_until

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit another process")


@pytest.fixture
def deployment(tmp_path):
    with create_deployment(tmp_path, **make_fixed_size_settings(1)) as deployment:
        deployment.recorder = AcknowledgementRecorder(deployment.emulator, 1)
        yield deployment


@contextmanager
def start_running_instance(deployment):
    serve = deployment.start_manager()
    with run_fake_workers(deployment.world, deployment) as running_ids:
        wait_until(lambda: running_ids)
        assert deployment.recorder.write_note(deployment).is_success
        yield serve


@contextmanager
def simulate_full_disk(deployment, serve):
    """Make the kernel reject every file write of `serve`."""
    _, hard_limit = original_limits = resource.prlimit(serve.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(serve.pid, resource.RLIMIT_FSIZE, (0, hard_limit))
    yield
    resource.prlimit(serve.pid, resource.RLIMIT_FSIZE, original_limits)


@contextmanager
def lock_database(deployment, _):
    with closing(sqlite3.connect(deployment.directory / "vastfleet.db", timeout=60)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


def test_repeated_kills_lose_no_acknowledged_change(tmp_path):
    """`run_kills` contains the assertions."""
    kill_points = ["after a create", "after a destroy", "at random", "after a create"]
    crash_recovery.run_kills(tmp_path, kill_points, seed=1, instance_count=1)


@pytest.mark.parametrize("fault", [pytest.param(simulate_full_disk, marks=requires_linux), lock_database])
def test_shutdown_works_while_database_fails_and_is_recorded_on_recovery(deployment, fault):
    deployment.update_settings(timeouts={"drain": "1s"})
    with start_running_instance(deployment) as serve:
        with fault(deployment, serve):
            rejected = deployment.recorder.write_note(deployment)
            wait_until(lambda: "store_unavailable" in deployment.get_alert_keys())
            status, shutdown = deployment.run_cli("status"), deployment.run_cli("shutdown")
            assert not deployment.world.instances

        assert (rejected.status_code, shutdown.returncode) == (503, 0)
        assert "the database failed" in rejected.json()["error"]
        assert "The database is unavailable" in status.stdout
        wait_until(lambda: "store_unavailable" not in deployment.get_alert_keys())
        assert deployment.recorder.write_note(deployment).is_success
        kill_process_group(serve)
        deployment.start_manager()
        assert deployment.http.get("/api/summary").json()["shutting_down"]
        assert "destroyed" in [event["kind"] for event in deployment.http.get("/api/events").json()]
        assert len(deployment.world.all_instances) == 1


def test_database_deleted_while_serving_is_recreated_and_keeps_pause(deployment):
    with start_running_instance(deployment) as serve:
        deployment.http.post("/api/pause").raise_for_status()
        for path in deployment.directory.glob("vastfleet.db*"):
            path.unlink()
        deployment.recorder.acknowledged_notes.clear()

        wait_until(lambda: deployment.recorder.write_note(deployment).is_success)
        wait_until(lambda: "database_lost" in deployment.get_alert_keys())
        kill_process_group(serve)
        deployment.start_manager()

        assert deployment.http.get("/api/summary").json()["paused"]
        deployment.recorder.assert_consistent(deployment)
        assert len(deployment.world.all_instances) == 1


def test_corrupt_database_is_reported_and_left_unchanged(deployment):
    (path := deployment.directory / "vastfleet.db").write_text("not a database " * 100)

    result = deployment.run_cli("serve")

    assert result.returncode == 1
    assert f"move {path}* elsewhere" in result.stderr
    assert path.read_text() == "not a database " * 100


def test_hanging_provider_blocks_no_worker_or_operator_request(deployment):
    def hang_after_create(request, forward):
        if is_create_request(request):
            deployment.emulator.faults.reply_hangs.fire_always()
        return forward(request)

    deployment.recorder.interceptor = hang_after_create
    serve = deployment.start_manager()
    with run_fake_workers(deployment.world, deployment) as running_ids:
        wait_until(lambda: running_ids and deployment.emulator.faults.reply_hangs.fire_count > 1)
        assert deployment.recorder.write_note(deployment).is_success
        assert deployment.http.get("/healthz").is_success
        serve.terminate()
        assert serve.wait(25) == 0  # sooner than the calls time out

        deployment.emulator.faults.disable_all()
        deployment.start_manager()
        deployment.recorder.assert_consistent(deployment)
        assert len(deployment.world.all_instances) == 1


def test_second_serve_and_shutdown_without_access_to_manager_are_rejected(deployment):
    deployment.start_manager()
    wait_until(lambda: deployment.world.instances)
    replica = deployment.create_replica("replica", fleet={"database": f"sqlite:///{deployment.directory}/vastfleet.db"})
    ports = {name: replica.sections["server"][name] for name in ("listen", "worker_listen")}

    deployment.env["VASTFLEET_TOKEN"] = "wrong"
    rejections = {"rejected the token": deployment.run_cli("shutdown")}
    rejections["already running on"] = replica.run_cli("serve")
    rejections["Stop it, then run this again"] = replica.run_cli("shutdown")
    deployment.update_settings(server=ports, fleet={"database": "sqlite:///other.db"})
    rejections["prover.identity"] = deployment.run_cli("serve")

    for expected_text, result in rejections.items():
        assert (result.returncode, result.stdout) == (1, "")
        assert expected_text in result.stderr
    assert len(deployment.world.instances) == len(deployment.world.all_instances) == 1


@requires_linux
def test_shutdown_succeeds_on_full_disk(deployment):
    serve = deployment.start_manager()
    wait_until(lambda: deployment.world.instances)
    kill_process_group(serve)

    def limit_file_size(request, forward):
        """By its first request to vast.ai, the process has opened the database."""
        deployment.recorder.interceptor = None
        # Large enough for stdout, which is a file too, but not for the database's journal.
        resource.prlimit(wait_until(lambda: processes)[0].pid, resource.RLIMIT_FSIZE, (2048, 2048))
        return forward(request)

    processes, deployment.recorder.interceptor = [], limit_file_size
    processes.append(deployment.start_command("shutdown"))

    assert processes[0].wait(120) == 0
    assert not deployment.world.instances
    assert "Launches stay paused" in deployment.read_log("shutdown")


def test_backup_of_running_fleet_restores_to_sqlite_and_postgresql(deployment, database_url):
    with start_running_instance(deployment) as serve:
        backup_result = deployment.run_cli("backup")
        backup = Path(backup_result.stdout.strip())
        assert stat.S_IMODE(backup.stat().st_mode) == 0o600
        assert "prover.identity too" in backup_result.stderr
        assert "exists" in deployment.run_cli("backup", backup).stderr
        assert "stop it first" in deployment.run_cli("restore", backup).stderr
        kill_process_group(serve)
        assert "not empty" in deployment.run_cli("restore", backup).stderr
        assert "not a vastfleet backup" in deployment.run_cli("restore", deployment.config_path).stderr

        for path in deployment.directory.glob("vastfleet.db*"):
            path.unlink()
        assert "with 1 instance" in deployment.run_cli("restore", backup).stdout
        serve = deployment.start_manager()
        assert deployment.recorder.write_note(deployment).is_success
        kill_process_group(serve)

        deployment.update_settings(fleet={"database": database_url})
        assert "with 1 instance" in deployment.run_cli("restore", deployment.directory / "vastfleet.db").stdout
        deployment.start_manager()
        assert deployment.recorder.write_note(deployment).is_success
        deployment.recorder.assert_consistent(deployment)
        assert len(deployment.world.all_instances) == 1
        assert "with 1 instance" in deployment.run_cli("backup", deployment.directory / "second").stderr
