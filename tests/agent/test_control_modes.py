"""The control modes, and the fallback to the planner when the model fails."""

import pytest

from tests.agent.harness import (
    DONE,
    FIRST,
    call_diagnose,
    call_launch,
    call_set_floor,
    call_stop,
    combine_calls,
    start_supervised_fleet,
)
from tests.support.fake_llm import make_error_response, make_text_response, make_tool_call
from vastfleet.common.units import HOUR, MINUTE

SLOW_POLLING = {"vast": {"poll": "5m"}, "timeouts": {"heartbeat": "15m"}}  # makes a simulated hour fast


async def test_planner_mode_applies_plan_without_model_request():
    async with start_supervised_fleet(1) as sim:
        sim.change_settings(target_proofs_hr=75)
        await sim.run_for(5)
        assert (len(sim.snapshot.instances), sim.llm.requests) == (2, [])


async def test_agent_mode_alerts_when_plan_stays_unapplied():
    async with start_supervised_fleet(1, control_mode="agent", **SLOW_POLLING) as sim:
        sim.change_settings(target_proofs_hr=75)
        await sim.run_for(HOUR + 5 * MINUTE)
        assert len(sim.snapshot.instances) == 1
        assert "You are in control" in sim.prompt
        assert "left the plan unapplied" in sim.alerts["agent_plan"].message
        await sim.trigger_run(make_tool_call("apply_plan"), DONE)
        assert (len(sim.snapshot.instances), "agent_plan" in sim.alerts) == (2, False)


async def test_planner_takes_over_unhandled_emergency():
    async with start_supervised_fleet(0, follows_queue=True, control_mode="agent") as sim:
        sim.world.queue.add_proofs(59)
        await sim.run_until(lambda: sim.snapshot.instances, timeout_s=3 * MINUTE, step_s=5)
        first = next(iter(sim.snapshot.instances.values()))
        assert (first.launched_by, sim.runs[0].trigger) == ("planner", "emergency")
        assert sim.runs[0].at <= first.created_at


FAILURES = {
    "down": make_error_response(503, "loading"),
    "unusable response": make_text_response("<tool_call>"),
    "no final reply": make_tool_call("list_offers", limit=1),
}


@pytest.mark.parametrize("failure", FAILURES.values(), ids=FAILURES)
async def test_failing_model_falls_back_to_planner_and_raises_one_alert(failure):
    async with start_supervised_fleet(1, control_mode="agent", agent={"max_requests": 3}, **SLOW_POLLING) as sim:
        sim.llm.default_response = failure
        sim.change_settings(target_proofs_hr=75)
        await sim.run_for(10 * MINUTE)
        assert len(sim.snapshot.instances) == 2
        assert (await sim.ask_agent("Better?", DONE)).outcome == "done"
        await sim.trigger_run()  # it fails again
        sim.llm.default_response = DONE
        await sim.run_for(25 * MINUTE)
        assert [event.data["key"] for event in sim.get_events("alert")] == ["agent_model"]
        assert not sim.alerts
        assert not sim.controller.loop.is_planner_in_control(sim.snapshot)


async def test_message_queued_behind_others_reports_model_failure():
    async with start_supervised_fleet(0) as sim:
        sim.llm.default_response = make_error_response(503, "loading")
        await sim.ask_agent("x" * 2000)
        assert (await sim.ask_agent("Hello?")).outcome == "unreachable"


async def test_operator_mode_requires_approval_of_plan_and_agent_actions():
    async with start_supervised_fleet(2, control_mode="operator", **SLOW_POLLING) as sim:
        proposals = combine_calls(
            call_launch(5), call_launch(6), call_set_floor(90), call_diagnose(FIRST), call_stop(FIRST)
        )
        await sim.ask_agent("Go.", proposals, DONE)
        await sim.ask_agent("Again.", call_launch(5), DONE)
        assert sim.results[0].startswith("Waiting for approval: launch offer 5")
        await sim.restart_manager()
        await sim.run_for(31)
        assert (len(sim.running), len(sim.world.instances), sim.snapshot.floor) == (2, 2, 0)
        async with sim.create_operator_client() as http:
            pending = (await http.get("/api/actions", params={"pending": True})).json()
            assert len(pending) == 4

            async def resolve_action(action, verb):
                (found,) = (each for each in pending if each["action"].startswith(action))
                return await sim.clock.run_until_complete(http.post(f"/api/actions/{found['id']}/{verb}"))

            assert (await resolve_action("launch offer 5", "approve")).is_success
            assert (await resolve_action("destroy", "decline")).is_success
            assert (await resolve_action("destroy", "approve")).status_code == 404
            sim.change_settings(max_instances=3)
            assert "rule 3" in (await resolve_action("launch offer 6", "approve")).text
            assert sorted(instance.offer.id for instance in sim.snapshot.instances.values()) == [1, 2, 5]
            sim.change_settings(max_instances=9, target_proofs_hr=155)
            await sim.trigger_run(make_tool_call("apply_plan"), DONE)
            assert "Waiting for approval" in sim.results[0]
            assert len(sim.snapshot.instances) == 3
            await sim.restart_manager(downtime_s=HOUR + 1)
            await sim.run_for(1)
            assert (sim.proposals, sim.snapshot.floor) == ([], 0)
