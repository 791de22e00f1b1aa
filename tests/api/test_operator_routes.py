import re

import pytest

from tests.support.simulation import simulate_fleet, start_running_fleet
from vastfleet.common.units import HOUR, MINUTE

QUOTE_PATHS = ("/api/quote", "/api/campaign/preview")
ERROR_STATUSES = {"/api/campaign": 404, "/api/campaign/preview": 409}  # a fixed target allows no campaign
MODEL_PATHS = ("/api/agent/messages/{message_id}/answer", "/api/agent/conversation", "/api/agent/runs")


async def test_every_route_except_healthz_requires_token():
    async with start_running_fleet(1) as sim, sim.create_operator_client() as http:
        paths = (await http.get("/openapi.json")).json()["paths"]
        http.headers.pop("Authorization")
        statuses = {
            (method, path): (await http.request(method, re.sub("{.*?}", "1", path))).status_code
            for path, methods in paths.items()
            for method in methods
        }

    assert statuses.pop(("get", "/healthz")) == 200
    assert set(statuses.values()) == {401}
    assert {("post", "/api/deploy"), ("get", "/metrics"), ("patch", "/api/settings")} < set(statuses)


async def test_every_read_route_responds_without_secrets():
    async with start_running_fleet(2) as sim, sim.create_operator_client() as http:
        instance, host = sim.running[0], sim.controller.hosts.add_host("gpu1", 0)
        paths = (await http.get("/openapi.json")).json()["paths"]
        secrets = (
            *map(sim.identity.create_token, (instance.launch_id, host.id)),
            sim.identity.secret,
            sim.emulator.key,
        )
        for path in [path for path, methods in paths.items() if "get" in methods and "container-logs" not in path]:
            url = path.format(uuid=instance.provider_instance_id, message_id=1, name=host.name)
            response = await http.get(url, params={"proofs": 9, "by": "9h"} if path in QUOTE_PATHS else None)
            assert response.status_code == (409 if path in MODEL_PATHS else ERROR_STATUSES.get(path, 200)), path
            assert not any(secret in response.text for secret in secrets)
        assert 'vastfleet_instances{state="running"} 2.0' in (await http.get("/metrics")).text


async def test_settings_change_applies_immediately_and_persists_as_override():
    async with start_running_fleet(1) as sim:
        async with sim.create_operator_client() as http:
            await http.patch("/api/settings", json={"target_proofs_hr": 75})
        await sim.run_for(0.25)
        assert len(sim.snapshot.instances) == 2
        await sim.restart_manager()
        async with sim.create_operator_client() as http:
            assert (await http.get("/api/settings")).json()["overrides"] == {
                "target_proofs_hr": {"file": 35, "live": 75}
            }
            reset = (await http.patch("/api/settings", json={"target_proofs_hr": None})).json()

        assert (reset["target_proofs_hr"], reset["overrides"]) == (35, {})


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "expected_error"),
    [
        ("PATCH", "/api/settings", '{"target_proofs_hr": 5, "max_instances": -1}', 422, "max_instances"),
        ("PATCH", "/api/settings", '{"target_proof_hr": 5}', 422, "did you mean target_proofs_hr"),
        ("PATCH", "/api/settings", '{"max_spend_per_hour": NaN}', 422, "max_spend_per_hour"),
        ("PATCH", "/api/settings", '{"max_instances": true}', 422, "write a number"),
        ("PATCH", "/api/settings", '{"max_wait": 4}', 422, "a number and a unit"),
        ("POST", "/api/kill", '{"vast_id": "abc"}', 422, "vast_id"),
        ("POST", "/api/kill", '{"vast_id": 1e30}', 422, "vast_id"),
        ("POST", "/api/kill", '{"vast_id": 1, "froce": true}', 422, "froce"),
        ("POST", "/api/kill", '{"vast_id": 1}', 404, "no instance 1"),
        ("POST", "/api/deploy", "{", 422, "not valid JSON"),
        ("POST", "/api/machine-notes/3", '{"note": " "}', 422, "note"),
        ("POST", "/api/machine-notes/3", '{"note": "x", "stance": "hate"}', 422, "stance"),
        ("POST", "/api/directives", '{"kind": "floor"}', 422, "proofs_hr"),
    ],
)
async def test_invalid_input_names_field_and_changes_nothing(method, path, body, status, expected_error):
    async with simulate_fleet(target=0) as sim, sim.create_operator_client() as http:
        await sim.run_for(1)
        version = sim.controller.state.version
        response = await http.request(method, path, content=body)

        assert (response.status_code, sim.controller.state.version) == (status, version)
        assert expected_error in response.json()["error"]


async def test_operator_avoid_stance_lasts_until_changed():
    async with simulate_fleet(target=0, vast={"poll": "5m"}) as sim, sim.create_operator_client() as http:
        await http.post("/api/machine-notes/1", json={"note": "overheats", "stance": "avoid"})
        await sim.run_for(30 * HOUR)
        await http.patch("/api/settings", json={"target_proofs_hr": 30})
        await sim.run_for(MINUTE)
        assert [instance.offer.id for instance in sim.world.instances.values()] == [2]

        await http.post("/api/machine-notes/1", json={"note": "new fans", "stance": "neutral"})
        await http.patch("/api/settings", json={"target_proofs_hr": 75})
        await sim.run_for(MINUTE)
        assert [instance.offer.id for instance in sim.world.instances.values()] == [2, 1]
        assert [note["note"] for note in (await http.get("/api/machine-notes")).json()] == [
            "overheats",
            "new fans",
        ]


async def test_operator_mode_launches_nothing_before_approval():
    async with simulate_fleet(target=30, fleet={"pilot": "operator"}) as sim, sim.create_operator_client() as http:
        await sim.run_for(HOUR)
        summary = (await http.get("/api/summary")).json()
        assert (summary["plan_waiting"], "waits for your approval" in summary["status"]) == (True, True)
        assert not sim.world.instances
        assert (await http.post("/api/plan/apply", json={"id": "another plan"})).status_code == 409

        plan_id = (await http.get("/api/plan")).json()["id"]
        await sim.clock.run_until_complete(http.post("/api/plan/apply", json={"id": plan_id}))
        assert [instance.offer.id for instance in sim.world.instances.values()] == [1]


async def test_wrong_tokens_are_rate_limited():
    async with simulate_fleet(target=0) as sim, sim.create_operator_client() as http:
        guesses = [await http.get("/api/demand", headers={"Authorization": f"Bearer {n}"}) for n in range(300)]

        assert {guess.status_code for guess in guesses} == {401, 429}
        assert (await http.get("/healthz")).status_code == 200
