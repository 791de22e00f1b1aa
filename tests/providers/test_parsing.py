import json
import math
import random
from dataclasses import asdict

import pytest

from tests.support.requirements import RECORDINGS_DIRECTORY, requires_recordings
from vastfleet.domain.provider import ContainerStatus, IntendedStatus, Offer
from vastfleet.providers.vast.parsing import parse_charge, parse_instance, parse_offer
from vastfleet.providers.vast.status import is_routine_status_text

ROW = {
    "id": 5,
    "machine_id": 6,
    "host_id": 7,
    "gpu_name": "RTX 4090",
    "num_gpus": 2,
    "gpu_frac": 0.5,
    "gpu_ram": 24564,
    "cpu_ram": 256000.5,
    "cpu_cores": 64,
    "cpu_cores_effective": 30,
    "disk_space": 360,
    "dlperf": 90,
    "inet_down": 800,
    "reliability2": 0.99,
    "dph_base": 0.5,
    "dph_total": 0.6,
    "storage_cost": 0.2,
    "inet_down_cost": 0,
    "inet_up_cost": 0.004,
    "min_bid": 0.3,
    "verification": "verified",
    "cuda_max_good": 12.4,
    "geolocation": "Oslo,\n\x1b[31mNO",
    "end_date": 1.8e9,
    "label": "fleet-a1",
    "actual_status": "exited",
    "intended_status": "stopped",
    "status_msg": "cannot run with TOKEN=worker-token",
    "extra_env": [["TOKEN", "worker-token"]],
    "is_bid": True,
    "start_date": 1.7e9,
    "image_uuid": "example/worker:1",
    "ssh_host": "ssh.example ",
    "ssh_port": "2222",
    "gpu_util": 99.5,
    "gpu_temp": 70,
}
INVALID_VALUES = [None, True, "", "12.5", "nan", "1e999", "\x1b[2J\ud800", "x" * 9999, -1, 0, 0.5, 10**400, 1e308]
INVALID_VALUES += [math.nan, math.inf, [], [[]], [[None], 1, {"type": []}], {}, {"label": 1}]


def test_offer_fields_are_parsed():
    assert parse_offer(ROW) == Offer(
        id=5,
        machine_id=6,
        host_id=7,
        gpu_name="RTX 4090",
        num_gpus=2,
        gpu_ram_mb=24564,
        ram_mb=256000.5,
        cores=30,
        disk_gb=360,
        dlperf=90,
        down_mbps=800,
        reliability=0.99,
        gpu_dph=0.5,
        storage_cost=0.2,
        down_cost=0,
        up_cost=0.004,
        min_bid=0.3,
        verified=True,
        cuda=12.4,
        location="Oslo, NO",
        ends_at=1.8e9,
    )


def test_instance_has_its_ram_share_and_no_secrets():
    instance = asdict(parse_instance(ROW))
    assert instance.pop("offer") == asdict(parse_offer(ROW)) | {"id": 0, "ram_mb": 128000.25}
    prices = {"gpu_dph": 0.5, "total_dph": ROW["dph_total"], "storage_cost": 0.2, "down_cost": 0, "up_cost": 0.004}
    assert instance.pop("prices") == prices | {"is_bid": True}
    assert instance == {
        "provider_instance_id": 5,
        "label": "fleet-a1",
        "container_status": ContainerStatus.DOWN,
        "intended_status": IntendedStatus.STOPPED,
        "is_billing_gpu": False,
        "status": "exited",
        "status_text": "cannot run with TOKEN=[hidden]",
        "is_bid": True,
        "started_at": 1.7e9,
        "image": "example/worker:1",
        "ssh_host": "ssh.example",
        "ssh_port": 2222,
        "gpu_util": 99.5,
        "gpu_temp": 70,
        "endpoints": {},
        "manager_url": None,
    }


@pytest.mark.parametrize("host", ["a.example; id", "$(id)", "a`id`", "a -oProxyCommand=id", "-a", "a\nid", "a|b", 5])
def test_ssh_host_that_is_not_a_host_name_is_dropped(host):
    assert parse_instance({"id": 1, "ssh_host": host, "ssh_port": 22}).ssh_host is None


@pytest.mark.parametrize(
    ("actual_status", "status_text", "expected_status", "is_billing_gpu"),
    [
        ("running", "", ContainerStatus.RUNNING, True),
        ("running", "OCI runtime create failed", ContainerStatus.RUNNING, True),
        ("frozen", "", ContainerStatus.DOWN, True),
        ("exited", "", ContainerStatus.DOWN, False),
        ("stopped", "", ContainerStatus.DOWN, False),
        ("offline", "", ContainerStatus.DOWN, False),
        ("unknown", "", ContainerStatus.DOWN, False),
        ("loading", "Pulling fs layer", ContainerStatus.PENDING, False),
        ("loading", "Error: OCI runtime create failed: runc", ContainerStatus.DOWN, False),
        (None, "failed to inject CDI devices", ContainerStatus.DOWN, False),
        (None, "", ContainerStatus.PENDING, False),
        ("migrating", "", ContainerStatus.PENDING, False),
    ],
)
def test_status_is_interpreted_and_kept_for_display(actual_status, status_text, expected_status, is_billing_gpu):
    instance = parse_instance({"id": 5, "actual_status": actual_status, "status_msg": status_text})
    assert (instance.container_status, instance.is_billing_gpu) == (expected_status, is_billing_gpu)
    assert (instance.status, instance.status_text) == (actual_status, status_text)


@pytest.mark.parametrize(
    ("status_text", "expected"),
    [
        ("success, running worker:1/ssh", True),
        ("success, running worker:1 and more text", False),
        ("success, running other:1", False),
    ],
)
def test_only_start_of_expected_image_is_routine(status_text, expected):
    assert is_routine_status_text(status_text, "worker:1") is expected


def test_missing_fields_get_defaults():
    offer = parse_offer({"id": "5", "dph_total": "0.6"})
    assert (offer.machine_id, offer.gpu_dph, offer.verified, offer.cuda) == (-5, 0.6, None, None)
    assert (offer.storage_cost, offer.down_cost, offer.up_cost) == (0.67, 0.039, 0.039)
    assert parse_offer(ROW | {"cpu_cores_effective": 0}).cores == 32
    assert parse_instance({"id": 5}).offer.gpu_dph == 0


@pytest.mark.parametrize("row", [None, [], {"id": 5}, {"id": 5, "dph_total": 0}, ROW | {"id": True}])
def test_offer_requires_id_and_price(row):
    assert parse_offer(row) is None


def test_invalid_fields_parse_to_bounded_values():
    rng = random.Random(1)
    names = [name for name in ROW if name not in ("id", "label")]
    for _ in range(2000):
        row = ROW | {name: rng.choice(INVALID_VALUES) for name in rng.sample(names, rng.randint(1, len(names)))}
        instance, offer = parse_instance(row), parse_offer(row)
        assert (instance.provider_instance_id, instance.label) == (5, "fleet-a1")
        assert (offer is None) == (instance.offer.gpu_dph == 0)
        for name, value in (asdict(instance) | asdict(instance.offer)).items():
            if isinstance(value, str):
                assert value.isprintable(), name
                assert len(value) <= 1024, name
            elif isinstance(value, int | float) and name != "machine_id":
                assert 0 <= value <= 1e12, name


def test_invalid_charge_fields_parse_to_finite_amounts():
    for value in INVALID_VALUES:
        charge = parse_charge({"source": "instance-7", "amount": value, "metadata": value, "items": value})
        assert (charge.provider_instance_id, math.isfinite(charge.gpu)) == (7, True)


@requires_recordings
def test_every_recorded_offer_parses():
    rows = [
        row for path in RECORDINGS_DIRECTORY.glob("markets/*.json") for row in json.loads(path.read_bytes())["offers"]
    ]
    assert rows
    for row in rows:
        offer = parse_offer(row)
        assert (offer.id, offer.gpu_dph) == (row["id"], row.get("dph_base", row["dph_total"]))


@requires_recordings
def test_every_recorded_instance_parses_to_stated_total_price():
    responses = [json.loads(path.read_bytes()) for path in RECORDINGS_DIRECTORY.glob("instances/*.json")]
    assert responses
    for row in (response.get("instances", response) for response in responses):
        offer = parse_instance(row).offer
        assert offer.gpu_dph + offer.compute_disk_dph(offer.disk_gb) == pytest.approx(row["dph_total"])
