"""The parameter download: from a gateway in relay mode, and with `curio fetch-params` in node mode."""

import errno
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tests.support.fake_gateway import PARAMS_BYTES, FakeGateway
from tests.support.processes import wait_until
from tests.worker.fakes import is_alive
from vastfleet.config.parameter_files import get_parameter_file
from vastfleet.config.settings.workload import WorkloadSettings
from vastfleet.control.provisioning.release import build_job
from vastfleet.worker.cuzk.download_monitor import DownloadProgress, check_speed
from vastfleet.worker.cuzk.gateway import parse_retry_after_s
from vastfleet.worker.cuzk.params import ParamsCache
from vastfleet.worker.logs import LogShipper
from vastfleet.worker.step_policy import RegistrationConfig
from vastfleet.worker.workload import Attempt, PermanentStepError, StepFailedError, WorkloadContext

HALF_OFFSET = 128 << 10  # a segment boundary near the middle of a fake .params file


@pytest.fixture
def gateway():
    with FakeGateway() as gateway:
        yield gateway


@pytest.fixture
def create_cache(gateway, tmp_path):
    """Each call stands for a worker start on the same disk."""

    def create_cache(**settings):
        job = build_job(WorkloadSettings(**gateway.get_workload_settings() | settings))
        return ParamsCache(WorkloadContext(job, "", tmp_path, manager_http=None, logs=LogShipper(None, "")))

    return create_cache


def create_attempt(timeout_s=600, env=None, lock_fd=-1):
    config = RegistrationConfig(1, False, heartbeat_interval_s=0.01, drain_timeout_s=60, params_timeout_s=timeout_s)
    return Attempt("prepare", config, LogShipper(None, ""), env or {}, lock_fd)


def get_file_name(key):
    return get_parameter_file(key, WorkloadSettings()).name


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def get_expected_files(gateway, *kinds):
    return {get_file_name(key): content for key, content in gateway.files.items() if key.startswith(kinds)}


def list_body_requests(gateway):
    """Omit the one-byte request for the size."""
    return [request for request in gateway.requests if request.key == "porep.params" and len(request.byte_range) > 1]


def inject_faults(gateway, *faults):
    """Apply `faults` in order to the requests for the body of porep.params."""
    remaining_faults = iter(faults)
    gateway.select_fault = lambda request: next(remaining_faults, None) if len(request.byte_range) > 5000 else None


def stall_second_half(request):
    return "stall" if request.byte_range.start >= HALF_OFFSET else None


def set_free_disk_gb(monkeypatch, get_free_gb):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=get_free_gb() * 1e9))


@pytest.mark.parametrize("kind", ["porep", "snap"])
def test_only_files_of_kind_are_downloaded(create_cache, gateway, kind):
    cache = create_cache()
    cache.download_files(create_attempt(), kind)
    assert read_directory(cache.path) == get_expected_files(gateway, kind)
    assert {request.key for request in gateway.requests} == {f"{kind}.params", f"{kind}.vk"}


def test_killed_worker_resumes_without_downloading_complete_segments(container, manager, cuzk, gateway, tmp_path):
    directory = tmp_path / 'deep/par"ams'
    gateway.select_fault = stall_second_half
    container.start_with_cuzk(cuzk, params_dir=str(directory), **gateway.get_workload_settings())
    wait_until(lambda: manager.get_heartbeat_field("progress") == pytest.approx(0.53, abs=0.01))
    wait_until(lambda: sum(request.byte_range.start >= HALF_OFFSET for request in gateway.requests) == 2)  # at once
    wait_until(lambda: len(next(directory.glob("*.segments")).read_text().split()) == 2)
    container.kill_workers()
    assert not (directory / get_file_name("porep.params")).exists()

    gateway.requests.clear()
    gateway.resume_responses()
    container.start_with_cuzk(cuzk, params_dir=str(directory), **gateway.get_workload_settings())
    wait_until(lambda: manager.state in ("params_done", "bench_done", "running"))

    assert sum(len(request.byte_range) for request in list_body_requests(gateway)) == PARAMS_BYTES - HALF_OFFSET
    assert (directory / get_file_name("porep.params")).read_bytes() == gateway.files["porep.params"]
    assert not cuzk.read_events("fetch")


def test_complete_file_is_neither_downloaded_nor_hashed_again(create_cache, gateway):
    create_cache().download_files(create_attempt())
    gateway.requests.clear()
    cache = create_cache()
    (cache.path / get_file_name("porep.params")).write_bytes(b"hashing would reject this")
    cache.download_files(create_attempt())
    assert not gateway.requests


def test_preinstalled_file_is_kept_only_if_its_digest_matches(create_cache, gateway):
    cache = create_cache()
    cache.path.mkdir()
    (cache.path / get_file_name("porep.params")).write_bytes(gateway.files["porep.params"])
    (cache.path / get_file_name("porep.vk")).write_bytes(b"truncated")
    cache.download_files(create_attempt())
    assert read_directory(cache.path) == get_expected_files(gateway, "porep")
    assert {request.key for request in gateway.requests} == {"porep.vk"}


def test_dropped_connections_resume_at_last_received_byte(create_cache, gateway):
    gateway.select_fault = lambda request: "drop" if len(request.byte_range) > 1000 else None  # 7 times per segment
    cache = create_cache()
    cache.download_files(create_attempt())
    assert read_directory(cache.path) == get_expected_files(gateway, "porep")


@pytest.mark.parametrize(("sends_length", "faults"), [(True, [None, "drop", 503]), (False, [])])
def test_gateway_without_range_support_is_read_on_one_connection(create_cache, gateway, sends_length, faults):
    gateway.supports_ranges, gateway.sends_length = False, sends_length
    inject_faults(gateway, *faults)
    cache = create_cache()
    cache.download_files(create_attempt())
    assert read_directory(cache.path) == get_expected_files(gateway, "porep")
    assert len(list_body_requests(gateway)) == (4 if faults else 2)


def test_redirect_keeps_requested_range(create_cache, gateway):
    cache = create_cache(params_mirror=gateway.url.replace("/ipfs/", "/redirect/"))
    cache.download_files(create_attempt())
    assert read_directory(cache.path) == get_expected_files(gateway, "porep")
    assert sum(len(request.byte_range) for request in list_body_requests(gateway)) == PARAMS_BYTES


def test_response_that_ignores_range_is_not_written_into_segment(create_cache, gateway):
    def disable_ranges_after_size_request(request):
        gateway.supports_ranges = request.key == "porep.vk"

    gateway.select_fault = disable_ranges_after_size_request
    cache = create_cache()
    with pytest.raises(StepFailedError, match="not the requested range"):
        cache.download_files(create_attempt())
    cache.download_files(create_attempt())
    assert read_directory(cache.path) == get_expected_files(gateway, "porep")


@pytest.mark.parametrize("supports_ranges", [True, False])
def test_corrupt_download_is_deleted_and_fetched_again_on_retry(create_cache, gateway, supports_ranges):
    gateway.supports_ranges = supports_ranges
    inject_faults(gateway, "corrupt", "corrupt")
    cache = create_cache()
    with pytest.raises(StepFailedError, match="a parameter file was corrupt") as failure:
        cache.download_files(create_attempt())
    assert failure.type is StepFailedError
    assert set(read_directory(cache.path)) == {get_file_name("porep.vk")}
    cache.download_files(create_attempt())
    assert read_directory(cache.path) == get_expected_files(gateway, "porep")


def test_mirror_without_file_fails_with_status_and_cid(create_cache):
    with pytest.raises(StepFailedError, match=r"status 404 for Qmf93EMr.*params_mirror"):
        create_cache(params_files={}).download_files(create_attempt())


def test_throttled_requests_do_not_count_as_failures(create_cache, gateway):
    inject_faults(gateway, *[429] * 20)
    cache = create_cache()
    cache.download_files(create_attempt())
    assert read_directory(cache.path) == get_expected_files(gateway, "porep")


def test_retry_after_is_honoured_and_timeout_names_throttling(create_cache, gateway):
    gateway.retry_after, gateway.select_fault = "3600", lambda _: 429
    with pytest.raises(PermanentStepError, match=r"^the parameter gateway is throttling .*workload\.params_mirror"):
        create_cache().download_files(create_attempt(timeout_s=10))
    assert len(gateway.requests) == 1


@pytest.mark.parametrize(
    ("header", "expected_s"),
    [("120", 120), ("Thu, 01 Jan 1970 00:02:00 GMT", 20), ("", 0), ("-5", 0), ("soon", 0), ("9" * 400, 86400)],
)
def test_retry_after_is_seconds_or_date(header, expected_s):
    assert parse_retry_after_s(header, now=100) == expected_s


def test_stalled_download_fails_as_too_slow(create_cache, gateway):
    gateway.select_fault = lambda _: "stall"
    with pytest.raises(PermanentStepError, match=r"^the download is too slow: 47\.3 GB remaining at 0 Mbit/s"):
        create_cache().download_files(create_attempt(timeout_s=2))


@pytest.mark.parametrize(
    ("mbit_s", "seconds", "is_too_slow"),
    [(1000, 300, False), (200, 300, False), (150, 300, True), (0, 299, False)],
)
def test_download_speed_is_checked_only_after_sampling_period(mbit_s, seconds, is_too_slow):
    gb = mbit_s * seconds / 8000
    assert bool(check_speed(DownloadProgress(gb, seconds), 145 - gb, 5400 - seconds, 5400)) == is_too_slow


def test_later_download_has_its_own_timeout(create_cache, gateway, monkeypatch):
    cache = create_cache()
    cache.download_files(create_attempt())
    (cache.path / get_file_name("porep.params")).unlink()
    gateway.select_fault = lambda _: "stall"
    monkeypatch.setattr(time, "monotonic", lambda read_clock=time.monotonic: read_clock() + 7200)
    monkeypatch.setattr("vastfleet.worker.cuzk.download_monitor._MAX_SAMPLING_PERIOD_S", 0)
    with pytest.raises(PermanentStepError, match="with 10 minutes left"):
        cache.download_files(create_attempt(timeout_s=600))


@pytest.mark.parametrize("flag", ["is_stopped", "is_draining"])
def test_ending_attempt_returns_while_gateway_stalls(create_cache, gateway, flag):
    gateway.select_fault = stall_second_half
    cache, attempt = create_cache(), create_attempt()
    with ThreadPoolExecutor() as pool:
        future = pool.submit(cache.download_files, attempt)
        wait_until(lambda: cache.progress)
        setattr(attempt, flag, True)
        future.result(timeout=20)
    assert cache.progress is None
    assert not (cache.path / get_file_name("porep.params")).exists()


def test_file_larger_than_free_disk_is_not_downloaded(create_cache, gateway, monkeypatch):
    set_free_disk_gb(monkeypatch, lambda: PARAMS_BYTES / 2e9)
    with pytest.raises(PermanentStepError, match=r"the disk is full: .*workload\.disk_gb"):
        create_cache().download_files(create_attempt())
    assert not list_body_requests(gateway)


def test_disk_that_fills_during_download_is_named(create_cache, monkeypatch):
    def raise_no_space(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", raise_no_space)
    with pytest.raises(PermanentStepError, match=r"the disk is full at .*workload\.disk_gb"):
        create_cache().download_files(create_attempt())


@pytest.mark.parametrize(
    ("disk_gb", "expected_kinds", "keeps_circuit_cache"),
    [(90, ["snap"], False), (110, ["porep", "snap"], False), (140, ["porep", "snap"], True)],
)
def test_kind_change_deletes_files_only_if_disk_requires_it(
    create_cache, gateway, monkeypatch, disk_gb, expected_kinds, keeps_circuit_cache
):
    cache = create_cache()
    cache.download_files(create_attempt(), "porep")
    (cache.path / "pce-porep-32g.bin").touch()
    sizes_gb = {get_file_name("porep.params"): 47.3, "pce-porep-32g.bin": 27.6}
    set_free_disk_gb(monkeypatch, lambda: disk_gb - sum(sizes_gb.get(name, 0) for name in read_directory(cache.path)))

    cache.download_files(create_attempt(), "snap")

    circuit_cache = {"pce-porep-32g.bin": b""} if keeps_circuit_cache else {}
    assert read_directory(cache.path) == get_expected_files(gateway, *expected_kinds) | circuit_cache


@pytest.fixture
def curio_attempt(cuzk, tmp_path):
    with (tmp_path / "lock").open("w") as lock:
        yield lambda timeout_s=600: create_attempt(timeout_s, cuzk.get_environment(), lock.fileno())


def test_node_mode_runs_curio_with_mirror_and_reports_progress(create_cache, gateway, cuzk, curio_attempt):
    cuzk.set_options(fetch="stalls")
    cache = create_cache(mode="node", download_gb=0.001, params_mirror=gateway.url.rstrip("/"))
    with ThreadPoolExecutor() as pool:
        future = pool.submit(cache.download_files, curio_attempt())
        try:
            wait_until(lambda: cache.progress == pytest.approx(0.5, abs=0.05))
        finally:
            cuzk.set_options(fetch=None)
        future.result()
    assert [event["gateway"] for event in cuzk.read_events("fetch")] == [gateway.url]
    assert not gateway.requests


@pytest.mark.parametrize(
    ("fault", "timeout_s", "reason"),
    [
        ("interrupted", 600, "exited before the parameters were complete"),
        ("corrupt", 600, "status 1: a parameter file was corrupt"),
        ("stalls", 8, "the download is too slow"),
    ],
)
def test_node_mode_names_failure_and_ends_curio(create_cache, cuzk, curio_attempt, fault, timeout_s, reason):
    cuzk.set_options(fetch=fault)
    with pytest.raises(StepFailedError, match=reason) as failure:
        create_cache(mode="node").download_files(curio_attempt(timeout_s))
    assert (failure.type is PermanentStepError) == (fault == "stalls")
    assert not any(is_alive(event["pid"]) for event in cuzk.read_events("fetch"))
