"""A command states its consequences beforehand, and afterwards reports what vast.ai really did."""

import asyncio
from contextlib import asynccontextmanager
from unittest.mock import patch

import pytest
from typer.testing import CliRunner

from tests.agent.harness import DONE, start_supervised_fleet
from tests.support.fake_llm import make_tool_call
from tests.support.simulation import start_running_fleet
from vastfleet.cli.client import ApiClient
from vastfleet.cli.commands.actions import app
from vastfleet.common.errors import VastfleetError
from vastfleet.common.units import MINUTE
from vastfleet.domain.instance import InstanceState
from vastfleet.sim.world import NoCreditError


@asynccontextmanager
async def start_fleet(instance_count=1):
    async with start_running_fleet(instance_count) as sim, sim.create_operator_client() as http:
        sim.controller.commands.change_settings({"pilot": "operator"})
        yield sim, http


async def get_last_action(http, verb):
    return next(each for each in (await http.get("/api/actions")).json() if each["action"].startswith(verb))


@pytest.mark.parametrize(
    ("fault", "expected_status", "expected_cause"),
    [
        ("throttled", 409, "rejected the create request"),
        ("create_refused_with_contract", 409, "could not start it"),
        ("outage", 200, "the create left no instance"),  # the result is unknown until several listings lack it
    ],
)
async def test_launch_that_vast_refuses_is_recorded_as_failed(fault, expected_status, expected_cause):
    async with start_fleet() as (sim, http):
        getattr(sim.emulator.faults, fault).fire_always("create")
        response = await sim.clock.run_until_complete(http.post("/api/deploy", json={"offer_id": 9, "wait_s": 30}))
        assert response.status_code == expected_status
        assert (expected_cause if expected_status == 409 else "has not confirmed it yet") in response.text
        await sim.run_for(1)
        await sim.restart_manager()
        await sim.run_for(6 * MINUTE)

        action = await get_last_action(sim.create_operator_client(), "launch offer 9")
        assert (action["outcome"], expected_cause in action["detail"]) == ("failed", True)


async def test_approved_plan_fails_if_vast_refuses_its_launch():
    async with start_supervised_fleet(0, control_mode="operator") as sim, sim.create_operator_client() as http:
        sim.change_settings(target_proofs_hr=10)
        await sim.ask_agent("Apply the plan", make_tool_call("apply_plan"), DONE)
        sim.emulator.faults.create_refused_with_contract.fire_always("create")
        response = await sim.clock.run_until_complete(http.post(f"/api/actions/{sim.proposals[0].id}/approve"))
        assert (response.status_code, "could not start it" in response.text) == (409, True)


@pytest.mark.parametrize("expected_cause", ["its GPU is in use", "missing_billing"])
async def test_start_that_vast_refuses_fails_and_keeps_the_disk(expected_cause):
    async with start_fleet() as (sim, http):
        body = {"vast_id": sim.running[0].provider_instance_id}
        await http.post("/api/drain", json=body | {"force": True})
        await sim.run_for(MINUTE)
        error = NoCreditError if expected_cause == "missing_billing" else None
        with patch.object(sim.world, "start_instance", return_value=False, side_effect=error):
            refused = await sim.clock.run_until_complete(http.post("/api/start", json=body))
            await sim.run_for(5 * MINUTE)
        assert (refused.status_code, expected_cause in refused.json()["error"]) == (409, True)
        assert (await get_last_action(http, "start"))["outcome"] == "failed"
        assert sim.get_instance(body["vast_id"]).state is InstanceState.STOPPED

        started = await sim.clock.run_until_complete(http.post("/api/start", json=body))
        assert (started.json()["outcome"], started.json()["detail"]) == ("done", "")
        assert (await get_last_action(http, "stop"))["outcome"] == "done"


async def test_set_states_what_it_destroys_and_asks_at_a_terminal(tmp_path):
    config_path = tmp_path / "vastfleet.toml"
    config_path.write_text("[demand]\nsource = 'relay'\n[limits]\nmax_spend_per_hour = 5")
    loop = asyncio.get_running_loop()

    def send_request(_client, method, path, body=None):
        response = asyncio.run_coroutine_threadsafe(http.request(method, path, json=body), loop).result()
        if response.is_error:
            raise VastfleetError(response.json()["error"])
        return response.json()

    async def run_set(change, answer=None):
        with (
            patch.object(ApiClient, "send_request", send_request),
            patch("typer.testing._NamedTextIOWrapper.isatty", return_value=answer is not None),
        ):
            return await asyncio.to_thread(CliRunner().invoke, app, ["set", change, "-c", config_path], answer)

    async with start_fleet(2) as (sim, http):
        assert "max_wait = 90m" in (await run_set("max_wait=5400s", "n")).stdout
        assert "max_spend_per_day: must be a number" in str((await run_set("max_spend_per_day=lots")).exception)
        declined = await run_set("max_spend_per_day=0.01", "n")
        assert (declined.exit_code, "Destroys 2 instances" in declined.stderr) == (1, True)
        assert sim.snapshot.settings.limits.max_spend_per_day is None

        scripted = await run_set("max_spend_per_day=0.01")
        assert (scripted.exit_code, "Destroys 2 instances" in scripted.stderr) == (0, True)
        assert sim.get_events("settings")[-1].message.endswith("max_spend_per_day from no limit to 0.01")


async def test_settings_response_states_the_consequences():
    async with start_fleet(2) as (sim, http):
        changes = {"pilot": "planner", "target_proofs_hr": 110}
        preview = (await http.post("/api/preview", json={"command": "set", "settings": changes})).json()
        assert "Rents offer 3" in preview["consequences"][1]
        for command in ("plan", "resume", "shutdown"):
            preview = (await http.post("/api/preview", json={"command": command})).json()
            assert len(preview["destroys"]) == (2 if command == "shutdown" else 0)
        response = await http.patch("/api/settings", json={"max_instances": 1})
        assert response.json()["consequences"][0].startswith(f"Destroys 1 instance ({sim.running[1].name})")
