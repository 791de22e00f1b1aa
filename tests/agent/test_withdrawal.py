"""The operator's messages while the model is down."""

import pytest

from tests.agent.harness import DONE, start_supervised_fleet
from tests.support.fake_llm import make_error_response, make_tool_call
from vastfleet.agent.chat_history import read_chat_history
from vastfleet.common.errors import ConflictError
from vastfleet.common.units import HOUR

DOWN = make_error_response(400, "the model is not loaded")


def summarize_chat(sim):
    entries = reversed(read_chat_history(sim.agent.agent_state, None, 10))
    return [(entry.message.text, entry.is_pending, entry.run and entry.run.reply.splitlines()[0]) for entry in entries]


async def test_withdrawn_message_never_reaches_the_model_even_after_a_restart():
    async with start_supervised_fleet() as sim:
        sim.llm.reset(default_response=DOWN)
        withdrawn = sim.agent.send_message("Destroy everything")
        await sim.run_for(1)
        sim.agent.send_message("How are we doing?")
        await sim.run_for(HOUR / 4)
        assert len(sim.runs) > 3
        assert summarize_chat(sim) == [("Destroy everything", True, None), ("How are we doing?", True, None)]

        sim.agent.agent_state.withdraw_message(withdrawn.id)
        sim.llm.reset(default_response=DONE)
        await sim.restart_manager()
        await sim.run_until(lambda: sim.runs[-1].outcome == "done")

        assert "How are we doing?" in sim.sent_messages
        assert "Destroy everything" not in sim.sent_messages
        assert summarize_chat(sim) == [("Destroy everything", False, None), ("How are we doing?", False, "Done.")]
        with pytest.raises(ConflictError, match="was withdrawn"):
            sim.agent.get_answer(withdrawn.id)


async def test_message_withdrawn_during_a_request_causes_no_tool_call_and_no_failure():
    async with start_supervised_fleet() as sim:
        message = sim.agent.send_message("Note that machine 12 is slow")

        def withdraw_then_respond(_):
            sim.agent.agent_state.withdraw_message(message.id)
            return make_tool_call("add_note", machine_id=12, note="slow")

        sim.llm.reset(withdraw_then_respond, default_response=DONE)
        await sim.run_for(1)

        assert (sim.runs[-1].outcome, sim.runs[-1].tool_call_count) == ("withdrawn", 0)
        assert not sim.agent.is_unavailable(sim.snapshot)
