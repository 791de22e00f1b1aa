"""A real worker in node mode, with a fake manager, cuzk and Curio."""

import os
import re
import signal

import pytest

from tests.support.processes import find_free_port, wait_until
from tests.worker.fakes import TOKEN, is_alive

PASSWORD = "correct-horse"
KEY = "-----BEGIN KEY-----\nb3BlbnNzaC1rZXk\n-----END KEY-----"
TUNNEL = 'echo $$ >> tunnels; echo "$TUNNEL_KEY"; exec sleep 600'


@pytest.fixture
def start_node(container, manager, cuzk):
    manager.skip_benchmark = True
    manager.secrets = {"CURIO_DB_PASSWORD": PASSWORD, "TUNNEL_KEY": KEY}
    settings = {"mode": "node", "secrets": list(manager.secrets), "tunnel": TUNNEL, "cordon_wait": "0.3s"}
    return lambda **overrides: container.start_with_cuzk(cuzk, **settings | overrides, curio_port=find_free_port() - 7)


def list_cordon_events(cuzk):
    return [event["kind"] for event in cuzk.read_events("cordon", "uncordon")]


def test_drain_cordons_curio_until_idle_and_resume_uncordons_it(start_node, container, manager, cuzk):
    cuzk.set_options(tasks=2, proved=3)
    start_node(layers=["base-gpu", "prover"], env={"CURIO_DB_PORT": "15433"})
    wait_until(
        lambda: (
            manager.state == "running"
            and manager.get_heartbeat_field("busy")
            and manager.get_heartbeat_field("completed") == 3
        )
    )
    (curio,) = cuzk.read_events("curio")
    assert (curio["name"], curio["layers"]) == ("vast-77-7", ["base-gpu", "prover"])
    assert (curio["env"]["CURIO_DB_PASSWORD"], curio["env"]["CURIO_DB_PORT"]) == (PASSWORD, "15433")
    assert curio["env"]["CURIO_DB_LOAD_BALANCE"] == "false"
    assert TOKEN not in curio["env"].values()

    cuzk.set_options(cli_fails=True, tasks=0)
    manager.command = "drain"
    wait_until(lambda: manager.logs["worker"].count("curio cli cordon exited") >= 2)
    assert is_alive(curio["pid"])
    cuzk.set_options(cli_fails=False, tasks=1)
    wait_until(lambda: list_cordon_events(cuzk) == ["uncordon", "cordon"])
    manager.wait_for_requests(20)
    assert is_alive(curio["pid"])
    assert manager.get_heartbeat_field("busy")

    cuzk.set_options(tasks=0, proved=5)
    wait_until(lambda: (manager.get_heartbeat_field("busy"), manager.get_heartbeat_field("completed")) == (False, 5))
    assert not any(map(is_alive, [curio["pid"], *container.read_lines("tunnels")]))

    cuzk.set_options(proved=1)
    manager.command = "run"
    wait_until(
        lambda: (
            list_cordon_events(cuzk) == ["uncordon", "cordon", "uncordon"]
            and manager.get_heartbeat_field("completed") == 6
        )
    )
    assert cuzk.read_events("curio")[1]["listen"] == curio["listen"]
    assert "postgresql://curio:[secret]@db" in manager.logs["curio"]
    assert set(manager.logs["tunnel"].split()) == {"[secret]"}


def test_tunnel_and_curio_restart_without_cuzk_restart_and_curio_stops_if_cuzk_exits(
    start_node, container, manager, cuzk
):
    start_node()
    wait_until(lambda: manager.state == "running")
    os.kill(int(container.read_lines("tunnels")[0]), signal.SIGKILL)
    os.kill(cuzk.read_events("curio")[0]["pid"], signal.SIGKILL)
    wait_until(lambda: len(container.read_lines("tunnels")) == 2 and list_cordon_events(cuzk) == ["uncordon"] * 2)

    cuzk.set_options(curio_says="Cannot keepalive dial tcp: connection refused")
    wait_until(lambda: len(cuzk.read_events("curio")) >= 3)
    assert not is_alive(cuzk.read_events("curio")[1]["pid"])
    assert len(cuzk.read_events("cuzk")) == 1

    cuzk.set_options(curio_says=None, no_gpu=True)
    os.kill(cuzk.read_events("cuzk")[0]["pid"], signal.SIGKILL)
    wait_until(lambda: "cuzk finds no GPU" in manager.logs["worker"])
    assert not any(is_alive(curio["pid"]) for curio in cuzk.read_events("curio"))


@pytest.mark.parametrize(
    ("options", "settings", "reason"),
    [
        (
            {},
            {"tunnel": "echo denied $CURIO_DB_PASSWORD; exit 255"},
            "tunnel exited with status 255: denied [secret]",
        ),
        (
            {"curio_says": "cuzk Prove RPC: rpc error: code = Unavailable desc = x"},
            {},
            "Curio cannot reach cuzk",
        ),
        ({"cli_fails": True}, {}, "curio cli uncordon exited with status 1"),
    ],
)
def test_run_fails_with_diagnosis_if_node_cannot_work(start_node, manager, cuzk, options, settings, reason):
    cuzk.set_options(**options)
    start_node(**settings)
    assert reason in wait_until(lambda: re.search(".*; trying again", manager.logs["worker"]))[0]


def test_curio_stops_if_cuzk_makes_no_progress_on_its_tasks(start_node, manager, cuzk):
    cuzk.set_options(tasks=1)
    start_node(cuzk_stall_timeout="3s")
    wait_until(lambda: "cuzk has made no progress for 3 s; trying again" in manager.logs["worker"])
    assert not is_alive(cuzk.read_events("curio")[0]["pid"])


def test_secrets_are_not_requested_if_warm_up_fails(start_node, manager, cuzk):
    cuzk.set_options(no_gpu=True)
    start_node()
    wait_until(lambda: "cuzk finds no GPU" in manager.logs["worker"])
    assert "/secrets" not in [path for _, path, _ in manager.requests]
