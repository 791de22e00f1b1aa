"""Each tool's effects and limits."""

from tests.agent.harness import (
    DONE,
    FIRST,
    call_change_setting,
    call_diagnose,
    call_launch,
    call_set_stance,
    call_stop,
    combine_calls,
    start_supervised_fleet,
)
from tests.support.fake_llm import make_tool_call


async def test_read_only_tools_return_offers_health_and_logs():
    async with start_supervised_fleet(1) as sim:
        sim.controller.notes.add_note(2, "Loud fans.")
        sim.controller.workers.append_log(sim.running[0].launch_id, "run", "one\ntwo\nXid 79\n")
        logs = make_tool_call("read_logs", instance_id=FIRST, lines=2)
        await sim.ask_agent(
            "Look.", combine_calls(make_tool_call("list_offers", limit=2), call_diagnose(FIRST), logs), DONE
        )
        offers, diagnosis, log = sim.results
        assert offers.count("/proof") == 2
        assert "Note on machine 2 [operator" in offers
        assert "benchmark 40.0" in diagnosis
        assert "Xid 79" in diagnosis
        assert "<host>\ntwo\nXid 79\n</host>" in log


async def test_repeated_launch_is_one_proposal_and_rejection_names_rule():
    async with start_supervised_fleet(1, limits={"max_instances": 2}) as sim:
        foreign_id = sim.emulator.create_foreign_instance("somebody else").id
        await sim.run_for(31)
        (decision,) = await sim.order_change(combine_calls(*[call_launch(5)] * 3))
        assert sim.get_instance(decision.launch_id).offer.id == 5
        await sim.ask_agent("Rent.", combine_calls(call_launch(6), call_diagnose(foreign_id)), DONE)
        over_limit, foreign = sim.results
        assert over_limit.startswith("Refused by rule 3 (spend): ")
        assert foreign.startswith("Refused by rule 1 (ownership): ")


async def test_invalid_arguments_change_nothing_and_name_the_error():
    async with start_supervised_fleet(1) as sim:
        invalid_calls = {
            "launch_priority: Field required": make_tool_call("launch_instance", offer_id=5, reason="x"),
            "offer_id: Input should be less than": call_launch(10**15),
            "offer 77 is not listed": call_launch(77),
            "instance_id: Input should be a valid integer": call_diagnose("97%"),
            "no instance 5": call_stop(5),
            "a machine id is not an instance id": call_set_stance(FIRST, "avoid"),
            "hours: Input should be less than": make_tool_call("set_capacity_floor", proofs_hr=1, hours=99, reason="x"),
            "the text is blank": make_tool_call("remember", text=" \x00"),
            "no memory 3": make_tool_call("forget", memory_id=3),
            "did you mean max_spend_per_day": call_change_setting("max_spend_day", 5),
            "max_instances: must be a whole number": call_change_setting("max_instances", "many"),
            "until: 'soon' is not": call_change_setting("max_instances", 5, until="soon"),
            "no such tool": make_tool_call("destroy_everything"),
        }
        version = sim.controller.state.version
        run = await sim.ask_agent("Go.", combine_calls(*invalid_calls.values()), DONE)
        for expected, result in zip(invalid_calls, sim.results, strict=True):
            assert expected in result
        assert (run.invalid_count, sim.controller.state.version) == (len(invalid_calls), version)
