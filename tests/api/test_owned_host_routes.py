"""The routes that add and remove owned hosts, and the routes that their workers call."""

import shlex
from dataclasses import replace

import pytest

from tests.relay.test_proof_service import create_proof_service
from tests.support.simulation import simulate_fleet
from vastfleet.common.units import MINUTE
from vastfleet.domain.proof import Proof

LAN_LISTENER = {"worker_listen": "10.0.0.5:1235"}


async def add_host(sim, name="gpu1", **fields):
    async with sim.create_operator_client() as client:
        return await client.post("/api/hosts", json={"name": name, **fields})


def parse_variables(host):
    return dict(word.split("=", 1) for word in shlex.split(host["command"])[1:-3])


async def report_ready(worker, host_id):
    for path in ("/register", "/param-done", "/bench-done", "/heartbeat"):
        body = {"uuid": host_id, "rate": 40, "busy": False, "completed": 0, "proof_kind": "porep"}
        (await worker.post(f"/host{path}", json=body)).raise_for_status()


@pytest.mark.parametrize(
    ("server", "url", "expected_url", "expected_warnings"),
    [
        ({}, "", "https://fleet.example.com", []),
        ({"public_url": ""}, "", "http://127.0.0.1:1235", ["only on the manager's machine"]),
        ({"public_url": "", **LAN_LISTENER}, "", "http://10.0.0.5:1235", ["no TLS"]),
        ({}, "http://manager.lan:1235/", "http://manager.lan:1235", ["no TLS", "is on loopback"]),
        ({}, "https://manager.lan/a'b $(c);d", "https://manager.lan/a'b $(c);d", []),
    ],
)
async def test_command_has_quoted_url_and_warnings(server, url, expected_url, expected_warnings):
    async with simulate_fleet(target=0, server=server) as sim:
        host = (await add_host(sim, url=url)).json()
    assert parse_variables(host)["VASTFLEET_URL"] == f"{expected_url}/host"
    assert all(text in warning for text, warning in zip(expected_warnings, host["warnings"], strict=True))


@pytest.mark.parametrize(
    ("fields", "expected_status", "expected_text"),
    [
        ({"name": "gpu1"}, 409, "already exists"),
        ({"name": "../gpu 2"}, 422, "name"),
        ({"name": "gpu2", "cost_per_hour": -1}, 422, "cost_per_hour"),
        ({"name": "gpu2", "url": "manager.lan"}, 422, "url"),
    ],
)
async def test_invalid_host_is_rejected(fields, expected_status, expected_text):
    async with simulate_fleet(target=0) as sim:
        await add_host(sim)
        response = await add_host(sim, **fields)
        assert (response.status_code, len(sim.snapshot.owned_hosts)) == (expected_status, 1)
        assert expected_text in response.json()["error"]


async def test_host_requires_relay_mode():
    async with simulate_fleet(target=0, workload={"mode": "custom", "benchmark": "b", "run": "r"}) as sim:
        assert 'workload.mode must be "relay"' in (await add_host(sim)).json()["error"]


async def test_token_is_not_stored_and_is_valid_only_for_host_routes_until_removal():
    async with simulate_fleet(target=0) as sim:
        host = (await add_host(sim)).json()
        variables, stored_text = parse_variables(host), repr((sim.store.get_owned_hosts(), sim.store.get_events()))
        assert variables["VASTFLEET_WORKER_TOKEN"].partition(".")[2] not in stored_text
        assert variables["VASTFLEET_SIGNING_KEY"] not in stored_text
        async with sim.create_worker_client(host["uuid"]) as worker, sim.create_worker_client("0123") as rented:
            assert (await worker.get("/host/worker")).status_code == 200
            assert (await worker.post("/register", json={})).status_code == 401
            assert (await rented.get("/host/worker")).status_code == 401

        sim.controller.hosts.remove_host("gpu1")
        await add_host(sim)
        await sim.restart_manager()
        async with sim.create_worker_client(host["uuid"]) as worker:
            assert (await worker.get("/host/worker")).status_code == 403


@pytest.mark.parametrize("fault", ["worker failure", "rejected proofs"])
async def test_failing_host_alerts_and_is_replaced_but_keeps_its_token(fault):
    async with simulate_fleet(target=30) as sim:
        host = (await add_host(sim)).json()
        async with sim.create_worker_client(host["uuid"]) as worker:
            await report_ready(worker, host["uuid"])
            await sim.run_for(MINUTE)
            assert not sim.world.all_instances

            if fault == "worker failure":
                await worker.post("/host/failed", json={"uuid": host["uuid"], "reason": "no GPU"})
            else:
                source = {"launch_id": host["uuid"], "machine_id": host["machine_id"], "at": sim.snapshot.now}
                job = {"request_id": "porep-1-1", "kind": "porep", "market": False, "miner": 1, "sector": 1}
                proof = Proof(id="first", seconds=90, outcome="rejected", **source, **job)
                create_proof_service(sim)[0].record_proofs([proof, replace(proof, id="second")])
            await report_ready(worker, host["uuid"])
            await sim.run_for(MINUTE)
        assert "gpu1 has failed" in sim.alerts["host_lost:gpu1"].message
        assert len(sim.world.instances) == 1
