"""The activity report counts each removal once, under the actor that began it."""

from tests.agent.harness import DONE, FIRST, start_supervised_fleet
from tests.support.fake_llm import make_tool_call


async def test_drained_instance_is_not_reported_as_failed():
    async with start_supervised_fleet(3) as sim:
        sim.controller.commands.retire_instance(FIRST)
        sim.change_settings(target_proofs_hr=35)
        await sim.run_until(lambda: len(sim.snapshot.working_instances) == 1 and len(sim.snapshot.destroyed) >= 1)
        await sim.ask_agent("Look.", make_tool_call("get_report", topic="activity"), DONE)
        assert "3 instances launched, 1 removed by the planner" in sim.results[0]
        assert "failed or expired: 0" in sim.results[0]
