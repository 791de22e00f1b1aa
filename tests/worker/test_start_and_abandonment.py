"""The start script, and the destruction of an instance that the manager no longer accepts."""

import shutil

import pytest

from tests.support.processes import wait_until
from tests.worker.fakes import LAUNCH_ID
from vastfleet.control.provisioning.bundle import START_SCRIPT


def test_start_script_fits_in_create_request():
    assert len(START_SCRIPT.encode()) < 4000


def test_bundle_with_wrong_hash_is_never_executed(container, manager):
    tampered_bundle = b"open('ran', 'w').write('yes')"
    valid_bundle, manager.bundle = manager.bundle, tampered_bundle
    container.state_directory.mkdir(parents=True)
    (container.state_directory / "worker.pyz").write_bytes(tampered_bundle)
    container.start_worker()
    wait_until(lambda: container.read_lines(container.state_directory / "unaccepted_s"))
    manager.bundle = valid_bundle
    wait_until(lambda: manager.state == "running")
    assert container.read_lines("ran") == []


@pytest.mark.parametrize(("home", "expected_root"), [("home", "home/.vastfleet"), ("file", "tmp/vastfleet")])
def test_state_directory_is_under_home_or_falls_back_to_tmpdir(container, manager, home, expected_root):
    container.touch_file("file")
    container.start_worker(
        VASTFLEET_HOME="", HOME=str(container.directory / home), TMPDIR=str(container.directory / "tmp")
    )
    wait_until(lambda: manager.heartbeats)
    assert (container.directory / expected_root / LAUNCH_ID / "worker.pyz").exists()


def test_token_is_not_sent_to_redirect_target(container, manager, vast):
    container.start_worker()
    wait_until(lambda: manager.heartbeats)
    manager.forced_response = 302, b"", [("Location", f"{vast.url}/elsewhere")]
    manager.wait_for_requests(4)
    container.kill_workers()
    (container.state_directory / "worker.pyz").unlink()
    container.start_worker()
    assert wait_until(lambda: vast.requests) == [("GET", "/elsewhere", None)]


def test_start_script_destroys_instance_if_bundle_cannot_be_fetched(container, manager, vast):
    manager.forced_response = 503, b""
    vast.error_responses = [(200, {"success": False})]
    container.state_directory.mkdir(parents=True)
    (container.state_directory / "unaccepted_s").write_text("7199")
    container.start_worker()
    wait_until(lambda: vast.is_destroyed)
    assert [method for method, _, _ in vast.requests] == ["DELETE"] * 2


@pytest.mark.parametrize("client", ["curl", "wget"])
def test_start_script_destroys_instance_if_image_has_no_python(container, vast, client):
    if not shutil.which(client):
        pytest.skip(f"{client} is not installed")
    (container.directory / "bin/python3").unlink()
    for tool in ("mkdir", "cat", "date", "sleep", "grep", client):
        (container.directory / "bin" / tool).symlink_to(shutil.which(tool))
    container.start_worker(PATH=str(container.directory / "bin"), VASTFLEET_ABANDONED_S="0")
    assert wait_until(lambda: vast.is_destroyed)


@pytest.mark.parametrize(
    "manager_overrides",
    [{"forced_response": ()}, {"forced_response": (401, {"error": "unknown token"})}, {"command": "stop"}],
    ids=["unreachable", "invalid token", "stop command"],
)
def test_watchdog_destroys_instance_that_manager_no_longer_accepts(container, manager, vast, manager_overrides):
    container.start_worker(VASTFLEET_ABANDONED_S="0.5")
    wait_until(lambda: manager.heartbeats)
    vars(manager).update(manager_overrides)
    assert wait_until(lambda: vast.is_destroyed)


def test_watchdog_retries_destroy_until_vast_confirms(container, manager, vast):
    manager.command = "stop"
    vast.error_responses = [(404, b"<html>no such page</html>")]
    container.start_worker(VASTFLEET_ABANDONED_S="0.1")
    wait_until(lambda: vast.is_destroyed)
    assert len(vast.requests) == 2


def test_unaccepted_time_persists_across_restarts_and_resets_on_acceptance(container, manager, vast):
    counter_path = container.state_directory / "unaccepted_s"
    container.state_directory.mkdir(parents=True)
    counter_path.write_text("7000")
    manager.command = "stop"
    container.start_worker()
    wait_until(lambda: int(counter_path.read_text()) > 7000)
    manager.command = "run"
    wait_until(lambda: counter_path.read_text() == "0")
    assert vast.requests == []


def test_worker_logs_error_and_destroys_instance_if_job_setup_fails(container, manager, vast):
    container.set_job(mode="unknown-mode").start_worker(VASTFLEET_ABANDONED_S="0.1")
    wait_until(lambda: vast.is_destroyed)
    assert wait_until(lambda: "KeyError: 'unknown-mode'" in manager.logs["worker"])
