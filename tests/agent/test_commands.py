"""`say`, `memories`, `approvals` and `agent-eval`, run as commands against a real `serve`."""

import json
import re

import pytest

from tests.agent.harness import DONE, call_launch, combine_calls
from tests.support.fake_llm import FakeLlm, make_error_response, make_text_response, make_tool_call
from tests.support.processes import create_deployment, wait_until
from tests.support.simulation import simulate_fleet


@pytest.fixture(scope="module")
def deployment_and_llm(tmp_path_factory):
    llm = FakeLlm()
    with llm.serve_http() as url:
        agent = {"base_url": url, "debounce": "1h", "interval": "1h"}
        options = {"agent": agent, "fleet": {"pilot": "operator"}, "vast": {"poll": "30s"}}
        with create_deployment(tmp_path_factory.mktemp("deployment"), **options) as deployment:
            deployment.start_manager()
            wait_until(lambda: deployment.http.get("/api/plan").json()["actions"])
            yield deployment, llm


def test_say_prints_reply_and_cli_manages_approvals_and_memories(deployment_and_llm):
    deployment, llm = deployment_and_llm
    llm.queue_responses(
        combine_calls(call_launch(3), make_tool_call("remember", text="Be brief.")),
        make_text_response("Asked \x1b[2Jfor it."),
    )
    process = deployment.run_cli("say", "Rent one.", "Be brief.")
    assert process.stdout.startswith("Asked for it.\n\nChanges made: none\nWaiting for your approval")
    roles = [message["role"] for message in deployment.http.get("/api/agent/conversation").json()]
    assert [role for role in roles if role != "event"] == ["user", "observation", "tool", "tool", "assistant"]

    listing = deployment.run_cli("approvals").stdout
    short_id = re.search(r"(\w+)  launch offer 3 .*\n    Rents offer 3", listing)[1]
    assert not deployment.world.instances
    assert deployment.run_cli("approve", short_id).returncode == 0
    wait_until(lambda: deployment.world.instances)
    assert "must match exactly one pending action" in deployment.run_cli("decline", short_id).stderr

    (proposal,) = deployment.http.get("/api/actions?pending=true").json()
    deployment.http.post(f"/api/actions/{proposal['id']}/approve").raise_for_status()
    (memory,) = deployment.http.get("/api/agent/memories").json()
    assert (memory["author"], memory["text"]) == ("operator", "Be brief.")
    assert "no memories" in deployment.run_cli("memories", "--forget", memory["id"]).stdout


def test_pause_and_set_take_an_end_time(deployment_and_llm):
    deployment, _ = deployment_and_llm
    assert re.match(r"Paused until \w+ [\d-]+ 06:00\.", deployment.run_cli("pause", "--until", "6am").stdout)
    assert "max_instances = 7 until " in deployment.run_cli("set", "max_instances=7", "--until", "2 hours").stdout
    deployment.http.post("/api/resume").raise_for_status()


def test_say_reports_model_failure_and_invalid_text_is_rejected(deployment_and_llm):
    deployment, llm = deployment_and_llm
    llm.queue_responses(make_error_response(404, "no such model"))
    process = deployment.run_cli("say", "Hello.")
    assert (process.returncode, process.stdout) == (1, "")
    assert "check agent.base_url and agent.model. Your message is kept" in process.stderr
    for text in (" ", "x" * 2001):
        assert "must be 1 to 2000" in deployment.http.post("/api/agent/messages", json={"text": text}).text
    assert deployment.http.get("/api/agent/runs", headers={"Authorization": ""}).status_code == 401


def test_agent_eval_scores_configured_endpoint(deployment_and_llm):
    deployment, llm = deployment_and_llm
    llm.queue_responses(DONE, call_launch(9010), DONE, DONE, DONE)
    cases = "--only", "note_is_only_news", "--only", "paused"
    process = deployment.run_cli("agent-eval", *cases, "--repeats", 2, "--json")
    score = json.loads(process.stdout)
    assert (score["passed"], score["total"], score["refusals"]) == (3, 4, 1)
    assert (score["repeat_scores"], score["trivial_scores"]["always raise a critical alert"]) == ([0.5, 1], 0)
    assert score["tokens"] > 3000
    assert "FAIL  paused: Capacity is short" in process.stderr


async def test_agent_route_returns_remediation_without_model():
    async with simulate_fleet(target=0) as sim, sim.create_operator_client() as http:
        response = await http.post("/api/agent/messages", json={"text": "Hello."})
    assert (response.status_code, "set base_url" in response.text) == (409, True)


async def test_mcp_memory_and_alert_persist_across_restart_without_model():
    async with simulate_fleet(target=0) as sim:
        async with sim.create_operator_client() as http:
            for name, arguments in (("remember", {"text": "Hi"}), ("alert_operator", {"message": "Look"})):
                await http.post("/api/tool-calls", json={"name": name, "arguments": arguments})
        await sim.restart_manager()
        async with sim.create_operator_client() as http:
            await sim.run_for(120)
            assert "Look" in "".join(alert.message for alert in sim.controller.alerts.open_alerts.values())
            (memory,) = (await http.get("/api/agent/memories")).json()
            assert (await http.delete(f"/api/agent/memories/{memory['id']}")).is_success
