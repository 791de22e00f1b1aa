"""Runs vast.ai's CLI against the emulator. It exits with 0 on failure, so the tests check its output and the world."""

import json
import subprocess

import pytest

from tests.support.asgi_server import serve_app
from tests.support.requirements import ROOT, skip_missing_program
from vastfleet.sim.clock import SimClock
from vastfleet.sim.emulator import Emulator
from vastfleet.sim.world import INSTANT, Phase, World, make_offer

VASTAI = ROOT / ".venv-oracle/bin/vastai"


@pytest.fixture
def emulator():
    rows = [
        make_offer(1, dph_base=0.5),
        make_offer(2, gpu_name="RTX 3090", dph_base=0.3),
        make_offer(3, cpu_ram=64_000),
        make_offer(4, gpu_name="L40S"),
        make_offer(5, driver_version="525.60.13"),
        *(make_offer(number, num_gpus=2) for number in range(10, 40)),
    ]
    # The CLI retries a 429 sooner than vast.ai's documented limits allow.
    return Emulator(World(rows, parameters=INSTANT), SimClock(), rate_limits=False)


@pytest.fixture
def vastai(emulator, tmp_path):
    if not VASTAI.exists():
        skip_missing_program("the official CLI is missing; run make test")
    with serve_app(emulator.create_app()) as url:
        # Without VAST_URL the CLI calls the real service while it builds its argument parser.
        env = {
            "HOME": str(tmp_path),
            "VAST_URL": url,
            "VAST_API_KEY": emulator.key,
            "VASTAI_NO_UPDATE_CHECK": "1",
            "COLUMNS": "250",
        }

        def run_cli(words, *arguments):
            command = [VASTAI, *words.split(), *arguments]
            process = subprocess.run(
                command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60
            )
            assert process.returncode == 0, process.stderr
            return process.stdout

        yield run_cli


def test_official_cli_search_filters_and_orders_offers(vastai):
    query = (
        "gpu_name in [RTX_4090,RTX_3090] num_gpus=1 cpu_ram>=200 reliability>0.98 duration>2 "
        "cuda_vers>=12.2 driver_version>=535.86.05"
    )
    offers = json.loads(vastai("search offers --storage 360 -o dph_total --raw", query))
    assert [offer["id"] for offer in offers] == [2, 1]
    assert offers[0]["dph_total"] == pytest.approx(0.4)


def test_official_cli_manages_instance_from_create_to_destroy(vastai, emulator):
    create = "create instance 1 --image example/worker:1 --disk 300 --label a1 --bid_price 0.3 --raw --env"
    created = json.loads(vastai(create, "-e A=b -p 8080:8080", "--args", "worker", "--once"))
    instance = emulator.world.instances[created["new_contract"]]
    container = emulator.containers[instance.id]
    assert (instance.label, instance.disk_gb, instance.bid, instance.phase) == ("a1", 300, 0.3, Phase.RUNNING)
    assert (container.environment["A"], container.args) == ("b", ["worker", "--once"])

    assert "stopping" in vastai(f"stop instance {instance.id}")
    assert instance.phase is Phase.STOPPED
    assert "starting" in vastai(f"start instance {instance.id}")
    assert (instance.phase, instance.start_count) == (Phase.RUNNING, 2)

    assert "changed" in vastai(f"change bid {instance.id} --price 0.35")
    assert instance.bid == 0.35

    container.log += ["one", "two"]
    assert vastai(f"logs {instance.id} --tail 1").split()[-1] == "two"

    assert "destroying" in vastai(f"destroy instance {instance.id} -y")
    assert not emulator.world.instances


def test_official_cli_lists_all_pages_and_filters_by_label(vastai, emulator):
    instances = [emulator.create_foreign_instance(f"label-{number}") for number in range(27)]
    rows = json.loads(vastai("show instances --raw"))
    assert [(row["id"], row["actual_status"]) for row in rows] == [(instance.id, "running") for instance in instances]
    assert emulator.counts["list"] == 2

    table = vastai("show instances --label label-3")
    assert str(instances[3].id) in table
    assert str(instances[4].id) not in table
