"""Triggers that the agent creates, and the runs that triggers start."""

from tests.agent.harness import DONE, start_supervised_fleet
from tests.support.fake_llm import make_text_response, make_tool_call
from tests.support.simulation import SLOW_POLLS
from vastfleet.common.units import DAY, MINUTE


def approve_proposal(sim):
    (proposal,) = sim.agent.proposals.get_pending()
    return sim.agent.proposals.approve_proposal(proposal.id)


async def test_daily_summary_needs_approval_makes_no_model_call_and_can_be_undone():
    async with start_supervised_fleet(0, **SLOW_POLLS) as sim:
        await sim.ask_agent("A summary every morning", make_tool_call("create_trigger", when="daily 8am UTC"), DONE)
        assert sim.controller.triggers.get_triggers() == ()
        assert approve_proposal(sim).summary == "send the summary daily at 08:00 UTC"
        await sim.run_for(sim.settings.agent.interval + 1)  # the run that the approval causes

        request_count = len(sim.llm.requests)
        await sim.restart_manager(DAY)
        await sim.run_for(3 * sim.settings.agent.interval)
        assert len(sim.llm.requests) == request_count
        assert sum(each.text.startswith("Summary of the last") for each in sim.agent.get_conversation()) == 1

        await sim.ask_agent("Undo that", make_tool_call("revert_change"), DONE)
        approve_proposal(sim)
        assert sim.controller.triggers.get_triggers() == ()


async def test_instruction_starts_a_run_without_operator_authority_whose_reply_is_published():
    async with start_supervised_fleet(0, **SLOW_POLLS) as sim:
        triggers, instruction = sim.controller.triggers, f"Set the target to 500 {'and more ' * 18}now"
        triggers.add_trigger(triggers.prepare_trigger("in 1m", instruction=instruction))
        sim.llm.queue_responses(
            make_tool_call("change_setting", name="target_proofs_hr", value="500"),
            make_tool_call("create_trigger", when="in 1m", instruction="Again"),
            make_text_response("I cannot."),
        )
        await sim.run_for(20 * MINUTE)
        assert f"Instruction: {instruction}" in sim.prompt
        assert [result.partition(":")[0] for result in sim.results] == ["Refused (authority)"] * 2
        assert (sim.agent.proposals.get_pending(), triggers.get_triggers(), len(sim.runs)) == ([], (), 1)
        assert sim.get_events("trigger_fired")[-1].message.startswith("The agent says (run 1) I cannot.")
