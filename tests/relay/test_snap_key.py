"""The sources of the Snap verifying key, and the self-check in the relay and in `doctor`."""

import asyncio
import hashlib

import pytest

from tests.relay.harness import SNAP_KEY_DIGEST, SNAP_KEY_NAME
from tests.relay.scheduler_harness import SchedulerHarness
from tests.support.fake_cuzk import SNAP, compute_expected_proof, make_prove_request
from tests.support.fake_gateway import FakeGateway
from tests.support.groth16 import VERIFYING_KEY
from vastfleet.cli.doctor.snap import check_verifier
from vastfleet.common.errors import UnavailableError
from vastfleet.common.system_clock import SystemClock
from vastfleet.config.directory import ConfigDirectory
from vastfleet.config.settings.parse import parse_settings
from vastfleet.relay.server import mainnet_snap
from vastfleet.relay.server.protobuf import parse_job
from vastfleet.relay.server.snap_key import KNOWN_PROOFS, MAX_KEY_BYTES, SelfCheckError, SnapKeySource
from vastfleet.relay.server.snap_verifier import SnapVerifier

MAINNET_VECTOR = (mainnet_snap.COMMITMENTS, mainnet_snap.PROOF)
REQUEST = make_prove_request("snap-1000-1", kind=SNAP)
SYNTHETIC_VECTOR = (parse_job(REQUEST).commitments, compute_expected_proof(REQUEST))


@pytest.fixture
def gateway(tmp_path, monkeypatch):
    for name in ("parameters", "prover.spool"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("FIL_PROOFS_PARAMETER_CACHE", str(tmp_path / "parameters"))
    with FakeGateway() as gateway:
        yield gateway


def create_config(gateway, directory, **changes):
    sections = {"limits": {"max_spend_per_hour": 1}, "demand": {"source": "relay"}}
    workload = gateway.get_workload_settings() | changes
    return ConfigDirectory(parse_settings(sections | {"workload": workload}), directory)


def create_source(gateway, directory, **changes):
    return SnapKeySource(create_config(gateway, directory, **changes).settings.workload, directory / "prover.spool")


def test_mainnet_proof_is_the_self_check_of_mainnet_key_only():
    assert dict(KNOWN_PROOFS) == {"3a6941983754737fde880d29c7094905": MAINNET_VECTOR}


@pytest.mark.parametrize(
    ("local_key", "request_count"), [(VERIFYING_KEY, 0), (b"corrupt", 1)], ids=["valid", "corrupt"]
)
async def test_key_is_downloaded_once_unless_curio_has_it(gateway, tmp_path, local_key, request_count):
    (tmp_path / "parameters" / SNAP_KEY_NAME).write_bytes(local_key)
    for _ in range(2):
        await create_source(gateway, tmp_path).load_key(update_cache=True)
    assert len(gateway.requests) == request_count


@pytest.mark.parametrize(("fault", "reason"), [("corrupt", "wrong digest"), (429, "HTTP 429"), ("drop", "Error")])
async def test_failed_download_is_not_used_or_cached(gateway, tmp_path, fault, reason):
    gateway.select_fault = lambda _: fault
    with pytest.raises(UnavailableError, match=f"{SNAP_KEY_NAME}.*{reason}"):
        await create_source(gateway, tmp_path).load_key(update_cache=True)
    assert not list((tmp_path / "prover.spool").iterdir())


@pytest.mark.parametrize(("size", "error"), [(100, SelfCheckError), (16 * MAX_KEY_BYTES, UnavailableError)])
async def test_file_with_expected_digest_must_be_small_and_a_key(gateway, tmp_path, size, error):
    gateway.files["snap.vk"] = bytes(size)
    files = gateway.get_workload_settings()["params_files"]
    files["snap.vk"]["digest"] = hashlib.blake2b(bytes(size)).hexdigest()[:32]
    with pytest.raises(error):
        await create_source(gateway, tmp_path, params_files=files).load_key(update_cache=False)


@pytest.mark.parametrize(
    ("vector", "fault", "status", "detail"),
    [
        (SYNTHETIC_VECTOR, None, "ok", "accepts a mainnet proof"),
        (MAINNET_VECTOR, None, "fail", "rejects a valid mainnet proof"),
        (None, None, "warn", "the self-check did not run"),
        (None, 404, "warn", "Snap calls wait"),
    ],
)
async def test_doctor_reports_self_check(gateway, tmp_path, monkeypatch, vector, fault, status, detail):
    if vector:
        monkeypatch.setitem(KNOWN_PROOFS, SNAP_KEY_DIGEST, vector)
    gateway.select_fault = lambda _: fault
    (result,) = await check_verifier(create_config(gateway, tmp_path))
    assert (result.status, detail in result.detail) == (status, True)
    assert not list((tmp_path / "prover.spool").iterdir())


async def wait_until(condition):
    async with asyncio.timeout(60):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


def get_alert_keys(verifier):
    return [condition.key for condition in verifier.get_alert_conditions()]


async def test_failed_self_check_alerts_and_falls_back_on_trusted_machines(gateway, tmp_path, monkeypatch):
    monkeypatch.setitem(KNOWN_PROOFS, SNAP_KEY_DIGEST, MAINNET_VECTOR)
    harness = SchedulerHarness(has_key=False, b={"is_trusted": True})
    verifier = SnapVerifier(harness.scheduler, create_source(gateway, tmp_path), SystemClock())
    harness.open_call("snap-1-1")
    async with verifier.run_in_background():
        await wait_until(lambda: harness.reading.queued)
        assert harness.acquire_lease("a") is None
        harness.submit_result(harness.acquire_lease("b"))
    assert (harness.get_outcomes(), get_alert_keys(verifier)) == ([("b", "delivered")], ["snap_self_check"])


async def test_download_is_retried_and_invalid_proofs_from_two_machines_alert(gateway, tmp_path):
    gateway.select_fault = lambda _: 503 if len(gateway.requests) == 1 else None
    harness = SchedulerHarness(has_key=False)
    verifier = SnapVerifier(harness.scheduler, create_source(gateway, tmp_path), SystemClock())
    call = harness.open_call("snap-1-1")
    async with verifier.run_in_background():
        await wait_until(lambda: harness.reading.queued)
        harness.now = SystemClock().now()
        for name in "ab":
            assert get_alert_keys(verifier) == []
            harness.submit_result(harness.acquire_lease(name), proof=b"\1")
            await wait_until(lambda: harness.reading.queued)
    assert (harness.responses[call], get_alert_keys(verifier)) == ([], ["snap_invalid"])
