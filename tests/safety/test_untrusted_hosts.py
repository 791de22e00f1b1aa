"""Rule 11 and the worker routes."""

import hashlib
import json

import pytest

from tests.support.simulation import TOKEN, simulate_fleet, start_running_fleet
from vastfleet.common.units import MINUTE
from vastfleet.domain.instance import InstanceState
from vastfleet.sim.simulation import build_simulated_settings
from vastfleet.sim.world import NO_ARRIVALS


@pytest.fixture
async def sim():
    """Two loading instances, whose worker requests the test sends."""
    async with simulate_fleet(target=75) as sim:
        await sim.run_for(20)
        sim.first_id, sim.second_id = sim.snapshot.instances
        yield sim


async def test_worker_protocol_is_idempotent_from_register_to_drain(sim):
    body = {"uuid": sim.first_id}
    async with sim.create_worker_client(sim.first_id) as http:
        first, repeated = [
            (await http.post("/register", json={"label": "C.1", "min_rate": 0})).json() for _ in range(2)
        ]
        assert first == repeated
        assert (first["uuid"], first["runner_id"], first["next"]) == (sim.first_id, 1, "prepare")
        assert first["min_rate"] == pytest.approx((0.4 + 250 * 0.2 / 720) / 0.05)
        assert (await http.get("/runner-id", params=body)).json() == {"runner_id": 1}
        for path, extra_fields, response in [
            ("/param-done", {}, {"ok": True}),
            ("/bench-done", {"rate": 45}, {"ok": True, "passed": True}),
            ("/running", {}, {"ok": True}),
            ("/heartbeat", {"busy": True, "completed": 2}, {"command": "run", "proof_kind": "porep"}),
        ]:
            assert [(await http.post(path, json=body | extra_fields)).json() for _ in range(2)] == [response, response]
        assert (await http.post("/register", json={"label": "C.1"})).json()["next"] == "run"
        sim.controller.commands.retire_instance(sim.first_id)
        heartbeat = await http.post("/heartbeat", json=body | {"busy": True, "completed": 2})

        assert heartbeat.json() == {"command": "drain", "proof_kind": "porep"}
        assert sim.get_instance(sim.first_id).heartbeat.proofs == 2


async def test_runner_ids_increase_across_restarts(sim):
    sim.controller.workers.register_worker(sim.first_id)
    sim.controller.commands.retire_instance(sim.first_id, force=True)
    await sim.restart_manager()

    assert sim.controller.workers.register_worker(sim.second_id).runner_id == 2


async def test_out_of_order_steps_are_rejected(sim):
    body = {"uuid": sim.first_id, "rate": 45}
    async with sim.create_worker_client(sim.first_id) as http:
        assert (await http.post("/param-done", json=body)).status_code == 409
        await http.post("/register", json={})
        await http.post("/param-done", json=body)
        assert (await http.post("/running", json=body)).status_code == 409
        sim.controller.commands.retire_instance(sim.first_id)
        assert (await http.post("/bench-done", json=body)).status_code == 409
        await sim.run_for(10)
        heartbeat = await http.post("/heartbeat", json=body | {"busy": False, "completed": 0})

        assert heartbeat.json() == {"command": "stop", "proof_kind": "porep"}
        assert (await http.post("/api/log-push", content="late")).status_code == 403
        instance = sim.get_instance(sim.first_id)
        assert (instance.state, instance.bench_rate) == (InstanceState.KILLED, None)


async def test_worker_token_is_rejected_for_another_instance(sim):
    other_instance = sim.controller.workers.register_worker(sim.second_id)
    sim.controller.workers.record_prepared(sim.second_id)
    body = {"uuid": sim.second_id, "rate": 0, "reason": "no", "busy": False, "completed": 0}
    async with sim.create_worker_client(sim.first_id) as http:
        registered = await http.post("/register", json={"label": f"C.{other_instance.provider_instance_id}"})
        responses = [
            await http.post(path, json=body)
            for path in ("/param-done", "/bench-done", "/running", "/failed", "/heartbeat")
        ]
        responses.append(await http.get("/runner-id", params={"uuid": sim.second_id}))
        responses.append(await http.post("/api/log-push", content="x", headers={"X-Instance-UUID": sim.second_id}))

    assert registered.json()["uuid"] == sim.first_id
    assert {response.status_code for response in responses} == {403}
    assert sim.get_instance(sim.second_id).state is InstanceState.PARAMS_DONE


async def test_worker_port_and_token_cannot_access_operator_routes(sim):
    kill_request = {"vast_id": sim.get_instance(sim.second_id).provider_instance_id, "force": True}
    worker_headers = {"Authorization": f"Bearer {sim.identity.create_token(sim.first_id)}"}
    async with sim.create_worker_client(sim.first_id) as worker_client, sim.create_operator_client() as operator_client:
        assert (await worker_client.post("/api/kill", json=kill_request)).status_code == 404
        assert (await worker_client.post("/api/deploy", json={"offer_id": 5})).status_code == 404
        assert (await operator_client.post("/api/kill", json=kill_request, headers=worker_headers)).status_code == 401
        for token in ("", TOKEN, f"{sim.first_id}.{'0' * 64}"):
            response = await worker_client.post("/register", json={}, headers={"Authorization": f"Bearer {token}"})
            assert response.status_code == 401


async def test_logs_of_unknown_instance_are_not_stored(sim):
    async with sim.create_worker_client("0a0a") as http:
        assert (await http.post("/api/log-push", content="hello")).status_code == 503
    assert not sim.store.logs.read_chunks("0a0a")


async def test_worker_input_is_sanitized_and_limited_in_size_and_rate(sim):
    heartbeat = {"uuid": sim.first_id, "busy": False, "completed": 0}
    async with sim.create_worker_client(sim.first_id) as http:
        await http.post("/api/log-push", content=b"\x1b[2Jred\x00\xff\n", headers={"X-Log-Source": "run"})
        assert [(chunk.source, chunk.text) for chunk in sim.store.logs.read_chunks(sim.first_id)] == [
            ("run", "red\ufffd\n")
        ]
        assert (await http.post("/api/log-push", content="x" * (256 * 1024 + 1))).status_code == 413
        assert (await http.post("/heartbeat", json=heartbeat | {"engine": {"x": "y" * 70_000}})).status_code == 413
        for engine in ("[" * 50 + "]" * 50, "[" * 20_000 + "]" * 20_000, "NaN", '"\\ud800"'):
            response = await http.post(
                "/heartbeat", content=json.dumps(heartbeat)[:-1] + f', "engine": {{"x": {engine}}}}}'
            )
            assert response.status_code == (400 if len(engine) > 1000 else 200)
            assert not getattr(sim.get_instance(sim.first_id).heartbeat, "engine", None)
        assert (await http.post("/heartbeat", json=heartbeat | {"progress": 1.01})).status_code == 200
        assert 429 in [(await http.post("/api/log-push", content="x" * 250_000)).status_code for _ in range(20)]
        assert 429 in [(await http.post("/heartbeat", json=heartbeat)).status_code for _ in range(1000)]
    async with sim.create_worker_client(sim.second_id) as other_client:
        assert (await other_client.post("/register", json={})).status_code == 200


async def test_inflated_proof_count_does_not_consume_budget():
    async with start_running_fleet(2, limits={"max_spend_per_day": 100}) as sim:
        instance = sim.running[0]
        sim.controller.workers.record_heartbeat(instance.launch_id, busy=True, completed=10**12)
        await sim.run_for(600)

        assert sim.snapshot.budget.spent_day < 5


async def test_create_request_contains_no_secret_except_own_worker_token(sim):
    creates = [call.request.body.decode() for call in sim.emulator.calls if call.endpoint == "create"]

    assert [sim.identity.create_token(sim.first_id) in body for body in creates] == [True, False]
    assert not any(secret in body for body in creates for secret in (sim.emulator.key, sim.identity.secret))


async def test_instance_downloads_its_original_worker_bundle_after_upgrade(sim):
    instance_id = sim.get_instance(sim.first_id).provider_instance_id
    expected_hash = sim.world.instances[instance_id].env["VASTFLEET_WORKER_SHA256"]
    sim.settings = build_simulated_settings(workload={"mode": "custom", "benchmark": "echo 1", "run": "true"})
    await sim.restart_manager()
    async with sim.create_worker_client(sim.first_id) as http:
        response = await http.get(f"/worker/{expected_hash}")

    assert hashlib.sha256(response.content).hexdigest() == expected_hash != sim.snapshot.release.worker_sha256


async def test_inflated_benchmark_rates_are_capped(sim):
    workers = sim.controller.workers
    for launch_id in (sim.first_id, sim.second_id):
        workers.register_worker(launch_id)
        workers.record_prepared(launch_id)
        workers.record_benchmark(launch_id, 1e6)
    first, second = sim.get_instance(sim.first_id), sim.get_instance(sim.second_id)

    assert first.rate <= 3 * first.expected_rate
    assert second.rate <= 3 * first.rate


async def test_two_hosts_that_alternate_late_reports_do_not_block_scale_down():
    async with start_running_fleet(4, arrivals=NO_ARRIVALS) as sim:
        late_ids = list(sim.world.instances)[:2]
        sim.workers.disconnected_ids.update(late_ids)
        await sim.run_for(5 * MINUTE)
        sim.controller.commands.change_settings({"target_proofs_hr": 0})
        for index in range(10):
            if (instance_id := late_ids[index % 2]) in sim.world.instances:
                sim.workers.get_worker(instance_id).send_report(sim.controller, sim.clock.now())
            await sim.run_for(5 * MINUTE)

        assert not sim.running


async def test_staggered_late_reports_do_not_block_scale_down():
    async with start_running_fleet(4, arrivals=NO_ARRIVALS, vast={"poll": "2m"}) as sim:
        late_ids = list(sim.world.instances)[:3]
        sim.workers.disconnected_ids.update(late_ids)
        for index in range(15):
            if index == len(late_ids):
                sim.controller.commands.change_settings({"target_proofs_hr": 0})
            if (instance_id := late_ids[index % len(late_ids)]) in sim.world.instances:
                sim.workers.get_worker(instance_id).send_report(sim.controller, sim.clock.now())
            await sim.run_for(4 * MINUTE)

        assert not sim.running
