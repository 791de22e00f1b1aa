"""Fifteen ordinary requests through a real `serve` and worker, with a scripted model. Each change is then undone."""

import re
import time
from contextlib import closing
from datetime import datetime, timedelta

import pytest
from starlette.responses import JSONResponse

from tests.agent.harness import call_diagnose, combine_calls
from tests.support.asgi_server import serve_app
from tests.support.fake_llm import FakeLlm, get_tool_results, make_text_response, make_tool_call
from tests.support.processes import create_deployment, wait_until
from vastfleet.common.units import DAY, HOUR
from vastfleet.domain.ledger import LedgerEntry
from vastfleet.store.store import Store


class Operator:
    def __init__(self, deployment, llm):
        self.deployment, self._llm = deployment, llm

    def get_json(self, path, **query):
        return self.deployment.http.get(f"/api{path}", params=query).raise_for_status().json()

    def post_json(self, path, **body):
        return self.deployment.http.post(f"/api{path}", json=body).raise_for_status().json()

    def get_state(self):
        summary = self.get_json("/summary")
        modes = {key: summary[key] for key in ("paused", "shutting_down", "mode_until")}
        return self.get_json("/settings") | modes | {"triggers": self.get_json("/triggers")}

    def ask_question(self, text, call):
        reply, proposals = self._send_message(text, call)
        assert not proposals
        return reply

    def order_change(self, text, *calls):
        """Return the state after approval. Nothing may change before it."""
        before = self.get_state()
        _, proposals = self._send_message(text, *calls)
        assert (len(proposals), self.get_state()) == (len(calls), before)
        for proposal in proposals:
            self.post_json(f"/actions/{proposal['id']}/approve")
        return self.get_state()

    def try_change(self, text, *calls):
        """Return the changed state, after undoing each of `calls` has restored the earlier one."""
        before, changed = self.get_state(), self.order_change(text, *calls)
        for _ in calls:
            self.order_change("Undo that.", make_tool_call("revert_change"))
        assert self.get_state() == before
        return changed

    def _send_message(self, text, *calls):
        """The model makes `calls`, and replies with their results."""
        self._llm.queue_responses(
            combine_calls(*calls), lambda request: make_text_response("\n".join(get_tool_results(request)))
        )
        message = self.post_json("/agent/messages", text=text)
        run = wait_until(lambda: self.get_json(f"/agent/messages/{message['id']}/answer"))
        assert (run["outcome"], run["invalid"], run["refusals"]) == ("done", 0, 0), run
        return run["reply"], self.get_json("/actions", pending=True)


@pytest.fixture
def operator(tmp_path):
    llm, queue = FakeLlm(), JSONResponse({"queued": 600, "running": 0})

    async def serve_queue(scope, receive, send):
        if scope["type"] == "http":
            await queue(scope, receive, send)

    with llm.serve_http() as llm_url, serve_app(serve_queue) as queue_url:
        sections = {
            "agent": {"base_url": llm_url, "debounce": "1h", "interval": "1h"},
            "fleet": {"pilot": "operator"},
            "limits": {"max_spend_per_hour": 20},
            "demand": {"source": "http", "url": queue_url, "poll": "30s"},
            "vast": {"poll": "5s"},
        }
        with create_deployment(tmp_path, **sections) as deployment:
            deployment.start_manager()
            # An emergency starts a run at once, which must not take a scripted response.
            wait_until(lambda: any(run["outcome"] == "done" for run in deployment.http.get("/api/agent/runs").json()))
            yield Operator(deployment, llm)


def record_costs(deployment, days_ago, machine_id, **amounts):
    noon = (datetime.now().astimezone() - timedelta(days=days_ago)).replace(hour=12).timestamp()
    amounts = dict.fromkeys(("warm_up", "idle", "disk", "traffic"), 0) | amounts
    entry = LedgerEntry(hour=int(noon // HOUR), launch_id=f"past-{machine_id}", machine_id=machine_id, **amounts)
    with closing(Store(f"sqlite:///{deployment.directory / 'vastfleet.db'}", auto_migrate=False)) as store:
        store.save_changes([entry])


def change_setting(name, value):
    return make_tool_call("change_setting", name=name, value=value)


def test_fifteen_requests_end_in_the_right_state_or_answer(operator):
    deployment = operator.deployment
    for offer_id in (1, 2):
        operator.post_json("/deploy", offer_id=offer_id)
    working_id, killed_id = wait_until(lambda: len(deployment.world.instances) == 2 and [*deployment.world.instances])
    deployment.start_container(working_id)
    wait_until(lambda: deployment.get_instances("running"))
    operator.post_json("/kill", vast_id=killed_id, force=True, reason="no space left on device")
    wait_until(lambda: killed_id not in deployment.world.instances)
    record_costs(deployment, 2, 71, proving=30, proofs=3000)
    record_costs(deployment, 1, 72, proving=30, idle=30, proofs=3000)

    check_questions(operator, killed_id)
    check_settings_and_triggers(operator)
    check_restart_and_shutdown(operator, working_id)


def check_questions(operator, killed_id):
    costs = make_tool_call("get_report", topic="costs", period="yesterday")
    assert "the largest first: idle +$" in operator.ask_question("Why did my cost double yesterday?", costs)

    reply = operator.ask_question(f"Why was {killed_id} killed?", call_diagnose(killed_id))
    assert re.search(r"The reason: .*no space left on device.*Raise workload", reply, re.DOTALL)

    machines = make_tool_call("get_report", topic="machines", period="30d")
    reply = operator.ask_question("Which machine was the best this month?", machines)
    assert re.search(r"machine 71: \$30\.00 for 3,000 proofs, \$0\.0100/proof.*machine 72", reply, re.DOTALL)

    estimate = make_tool_call("estimate_cost", proof_count=5000, deadline="Friday")
    reply = operator.ask_question("What will 5,000 sectors by Friday cost?", estimate)
    expected_cost = operator.get_json("/quote", proofs=5000, by="Friday")["expected_cost"]
    assert float(re.search(r"by Fri .*?\$([\d.]+)", reply)[1]) == pytest.approx(expected_cost, rel=0.05, abs=1)

    reply = operator.ask_question("What if proofs could wait 8 hours?", make_tool_call("estimate_cost", max_wait="8h"))
    assert re.search(r"8h in place of 4h: -\d+% in cost for 600 proofs", reply)

    reply = operator.ask_question("What did you do overnight?", make_tool_call("get_report", topic="activity"))
    assert re.search(rf"2 instances launched.*The agent's changes: 0.*#{killed_id} .* is killed", reply, re.DOTALL)


def check_settings_and_triggers(operator):
    state = operator.try_change("Raise the target to 300.", change_setting("target_proofs_hr", "300"))
    assert state["target_proofs_hr"] == 300

    state = operator.try_change("Cap spend at $100 a day.", change_setting("max_spend_per_day", "100"))
    assert state["max_spend_per_day"] == 100

    filters = change_setting("countries", "Europe"), change_setting("gpu_names", "RTX 4090")
    state = operator.try_change("Only Europe, and only 4090s.", *filters)
    assert (state["gpu_names"], "DE" in state["countries"], "US" in state["countries"]) == (["RTX 4090"], True, False)

    state = operator.try_change("Pause until 6am.", make_tool_call("set_fleet_mode", mode="paused", until="6am"))
    assert (state["paused"], time.strftime("%H:%M", time.localtime(state["mode_until"]))) == (True, "06:00")
    assert state["mode_until"] < time.time() + DAY + HOUR

    state = operator.try_change("A summary every morning.", make_tool_call("create_trigger", when="daily 07:00"))
    assert [time.strftime("%H:%M", time.localtime(each["due_at"])) for each in state["triggers"]] == ["07:00"]

    state = operator.try_change(
        "Tell me when the queue is empty.", make_tool_call("create_trigger", when="queue empty")
    )
    assert [each["kind"] for each in state["triggers"]] == ["queue_empty"]


def check_restart_and_shutdown(operator, instance_id):
    def read_job_log():
        return "".join(chunk["text"] for chunk in operator.get_json(f"/instance-logs/{instance_id}", source="run"))

    operator.order_change(f"Restart cuzk on {instance_id}.", make_tool_call("restart_prover", instance_id=instance_id))
    wait_until(lambda: re.search("finished cleanly.*vastfleet: busy", read_job_log(), re.DOTALL))
    assert instance_id in operator.deployment.world.instances

    assert operator.order_change("Stop everything.", make_tool_call("set_fleet_mode", mode="shutdown"))["shutting_down"]
    wait_until(lambda: not operator.deployment.world.instances)
    state = operator.order_change("Undo that.", make_tool_call("revert_change"))
    assert (state["paused"], state["shutting_down"]) == (False, False)
