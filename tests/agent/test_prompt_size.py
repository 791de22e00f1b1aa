"""The prompt is bounded, and consecutive runs share most of it."""

import statistics
from dataclasses import replace

import pytest

from tests.agent.harness import DONE, FIRST, call_diagnose, start_supervised_fleet
from tests.support.fake_llm import make_text_response, make_tool_call
from tests.support.prompt_size import measure_prompts
from tests.support.simulation import make_offers
from vastfleet.agent.formatting import estimate_tokens
from vastfleet.agent.prompt.builder import PromptInput, build_prompt
from vastfleet.agent.runner import estimate_fixed_tokens
from vastfleet.domain.events import Actor
from vastfleet.store.repositories.agent import Memory

MAX_PROMPT_TOKENS = 4000
ANSWER = make_text_response("The fleet meets its target, and the planner is replacing what was lost.")


async def test_prompt_is_bounded_and_shares_its_prefix_while_instances_fail():
    async with start_supervised_fleet(20, offers=make_offers(30)) as sim:
        for machine_id in range(1, 5):
            sim.controller.notes.add_note(machine_id, "It lost its network twice in March.")
            await sim.order_change(make_tool_call("remember", text=f"Tell me whenever machine {machine_id} fails."))
        sim.llm.reset(default_response=DONE)
        for instance_id in range(FIRST + 1, FIRST + 20, 5):
            sim.controller.workers.record_failure(sim.get_instance(instance_id).launch_id, "CUDA error: bad address")
            sim.llm.queue_responses(call_diagnose(instance_id), ANSWER)
            await sim.run_for(sim.settings.agent.debounce + 1)
            await sim.ask_agent("How is the fleet?", ANSWER)
        token_counts, shares = measure_prompts(sim.llm.requests)
        assert len(token_counts) >= 8
        assert max(token_counts) < MAX_PROMPT_TOKENS
        assert statistics.median(shares) >= 0.7

        assert f"#{FIRST} RTX 4090 machine 1 US" in sim.prompt
        for machine_id in range(5, 30):
            sim.controller.notes.add_note(machine_id, "It was fast for 12 of the last 14 days.")
        await sim.ask_agent("And with more notes?", ANSWER)
        assert max(measure_prompts(sim.llm.requests)[0]) < MAX_PROMPT_TOKENS

        snapshot, instance = sim.snapshot, sim.get_instance(FIRST)
        copies = {f"{n}": replace(instance, launch_id=f"{n}", provider_instance_id=FIRST + n) for n in range(1000)}
        inputs = PromptInput(
            snapshot=replace(snapshot, now=snapshot.now + 1000, instances=copies),  # all are unresponsive
            plan=sim.controller.loop.plan,
            checkpoint=sim.agent.agent_state.checkpoint,
            inbox=[message for message in sim.agent.get_conversation() if message.run_id == 0],
            memories=sim.agent.get_memories(),
            alerts=[],
            decisions=sim.store.get_decisions(limit=6),
        )
        text, history_tokens = build_prompt(inputs)
        assert estimate_fixed_tokens() + estimate_tokens(text) + history_tokens < MAX_PROMPT_TOKENS


@pytest.mark.parametrize("sentence", ["Tell me when machine 1 fails. ", "Check 70000001, 70000002. "])
async def test_long_memories_notes_and_message_fit_and_omitted_memories_can_be_read(sentence):
    async with start_supervised_fleet(3) as sim:
        texts = [f"Wish {letter}. {sentence * 20}"[:299] + "." for letter in "ABCDEFGHIJKL"]
        for text in texts:
            memory = Memory(at=sim.clock.now(), text=text, author=Actor.OPERATOR, run_id=0)
            sim.agent.agent_state.add_memory(memory, Actor.OPERATOR)
            sim.controller.notes.add_note(1, text)
        await sim.ask_agent("How is the fleet?", ANSWER)
        message = ("Please look at every instance in turn, and compare it with the offers. " * 30)[:1999] + "."
        await sim.ask_agent(message, make_tool_call("get_report", topic="memories"), ANSWER)
        assert max(measure_prompts(sim.llm.requests)[0]) < MAX_PROMPT_TOKENS
        assert all(part in sim.sent_messages for part in (message, f"#{FIRST} RTX 4090", "get_report lists memories"))
        assert all(text in sim.results[0] for text in texts)
