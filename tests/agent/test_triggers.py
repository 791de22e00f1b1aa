"""The triggers of a run, and the delivery of events and messages across failures."""

from tests.agent.harness import (
    DONE,
    call_set_floor,
    call_set_stance,
    combine_calls,
    start_supervised_fleet,
)
from tests.support.fake_llm import make_error_response, make_tool_call
from vastfleet.common.units import HOUR, MINUTE
from vastfleet.domain.actions import Retire
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import RetireCause


def make_delayed_response(sim, delay_s):
    async def respond(_):
        await sim.clock.sleep(delay_s)
        return DONE

    return respond


async def test_stable_fleet_triggers_no_run_and_event_burst_is_debounced():
    async with start_supervised_fleet(1) as sim:
        await sim.run_for(20 * MINUTE)
        assert not sim.llm.requests
        started_at = sim.clock.now()
        sim.change_settings(max_instances=9)
        for machine_id in (1, 2, 3):
            await sim.run_for(5)
            sim.controller.notes.add_note(machine_id, "Checked.")
        await sim.run_for(6 * MINUTE)
        (run,) = sim.runs
        assert (run.trigger, run.event_summary, round(run.at - started_at)) == ("events", "3 note, 1 settings", 20)


async def test_message_and_emergency_trigger_immediate_runs():
    async with start_supervised_fleet(0, follows_queue=True, control_mode="operator") as sim:
        started_at = sim.clock.now()
        assert (await sim.ask_agent("Hello.")).at - started_at < 0.1
        sim.world.queue.add_proofs(59)
        await sim.run_until(lambda: sim.snapshot.are_workers_dead, step_s=1)
        await sim.run_for(0.1)
        assert [run.trigger for run in sim.runs] == ["message", "emergency"]
        assert "EMERGENCY: workers_dead" in sim.prompt


async def test_work_deferred_by_planner_is_not_an_emergency():
    async with start_supervised_fleet(1, follows_queue=True, control_mode="operator") as sim:
        stop = Retire(launch_id=sim.running[0].launch_id, cause=RetireCause.SURPLUS, keep_disk=True, reason="no work")
        sim.controller.actions.submit_action(stop, Actor.PLANNER)
        await sim.run_for(6 * MINUTE)
        previous_runs = sim.runs
        sim.world.queue.add_proofs(1)
        await sim.run_for(10 * MINUTE)
        assert (sim.snapshot.are_workers_dead, sim.snapshot.is_work_at_risk, sim.runs) == (True, True, previous_runs)
        await sim.ask_agent("Hello.", DONE)
        assert "EMERGENCY:" not in sim.prompt


async def test_startup_and_kill_transitions_trigger_runs():
    async with start_supervised_fleet(1, control_mode="operator") as sim:
        await sim.clock.run_until_complete(sim.controller.commands.launch_instance(2))
        await sim.run_until(lambda: len(sim.running) == 2)
        sim.controller.commands.retire_instance(sim.running[1].launch_id, force=True)
        await sim.run_for(MINUTE)
        urgencies = {message.topic: message.urgency for message in sim.agent.get_conversation() if message.topic}
        steps = ("registered", "params_done", "bench_done", "running", "killed")
        assert [urgencies[step] for step in steps] == ["soon"] * 5
        assert all(any(step in run.event_summary for run in sim.runs) for step in steps)


async def test_routine_stop_is_reported_in_next_timer_run():
    async with start_supervised_fleet(1, follows_queue=True, control_mode="operator") as sim:
        stop = Retire(launch_id=sim.running[0].launch_id, cause=RetireCause.SURPLUS, keep_disk=True, reason="no work")
        sim.controller.actions.submit_action(stop, Actor.PLANNER)
        await sim.run_for(MINUTE)
        assert not sim.runs
        await sim.run_for(5 * MINUTE)
        assert [(run.trigger, run.event_summary) for run in sim.runs] == [("timer", "1 stopped")]


async def test_input_during_run_goes_to_next_run_without_overlap():
    async with start_supervised_fleet(0) as sim:
        await sim.ask_agent("First.", make_delayed_response(sim, 30))
        sim.controller.notes.add_note(1, "Mid-run.")
        await sim.ask_agent("Second.")
        assert len(sim.llm.requests) == 1
        await sim.run_for(MINUTE)
        assert [(run.operator_text, run.event_summary) for run in sim.runs] == [("First.", ""), ("Second.", "1 note")]
        assert sim.runs[1].at >= sim.runs[0].at + 30


async def test_inbox_survives_failed_run_and_crash_and_is_handled_once():
    async with start_supervised_fleet(0) as sim:
        await sim.trigger_run(make_error_response(503, "loading"))
        await sim.ask_agent("Still there?", make_delayed_response(sim, HOUR))
        await sim.restart_manager()
        await sim.run_for(MINUTE)
        await sim.restart_manager()
        await sim.run_for(6 * MINUTE)
        assert [run.outcome for run in sim.runs] == ["unreachable", "interrupted", "done"]
        assert (sim.runs[-1].operator_text, "1 note" in sim.runs[-1].event_summary) == ("Still there?", True)


async def test_agent_actions_trigger_no_run():
    async with start_supervised_fleet(1) as sim:
        sim.llm.default_response = lambda request: (
            DONE
            if request["messages"][-1]["role"] == "tool"
            else combine_calls(
                make_tool_call("add_note", machine_id=3, note="Seen."),
                make_tool_call("remember", text=f"Request {len(sim.llm.requests)}."),
                make_tool_call("alert_operator", message="Look!", severity="critical"),
                call_set_stance(4, "avoid"),
                call_set_floor(10),
            )
        )
        assert (await sim.trigger_run()).tool_call_count == 5
        await sim.run_for(35 * MINUTE)  # a critical alert is repeated after 30
        assert len(sim.runs) == 1
