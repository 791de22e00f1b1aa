"""Regression tests for three production incidents of an earlier manager, with a model on a real socket."""

import re

import pytest

from tests.agent.harness import (
    DONE,
    FIRST,
    SECOND,
    THIRD,
    call_diagnose,
    call_stop,
    combine_calls,
    start_supervised_fleet,
)
from tests.support.fake_llm import FakeLlm, make_text_response
from tests.support.simulation import make_offers
from vastfleet.common.units import MINUTE
from vastfleet.domain.instance import InstanceState


@pytest.fixture
def endpoint():
    llm = FakeLlm()
    with llm.serve_http() as url:
        yield {"llm": llm, "agent": {"base_url": url}}


async def test_agent_cannot_stop_instances_while_workers_are_dead_with_work_queued(endpoint):
    async with start_supervised_fleet(follows_queue=True, control_mode="agent", **endpoint) as sim:
        instance_ids = (FIRST, SECOND, THIRD)
        sim.llm.default_response = lambda request: (
            combine_calls(*map(call_diagnose, instance_ids), *map(call_stop, instance_ids))
            if "workers_dead=true" in request["messages"][-1]["content"]
            else DONE
        )
        for instance_id in instance_ids:
            sim.world.crash_instance(instance_id)
        await sim.run_until(lambda: len(sim.snapshot.unresponsive_ids) == 3)
        sim.world.queue.add_proofs(59)
        await sim.run_until(lambda: any(run.trigger == "emergency" for run in sim.runs), timeout_s=MINUTE)
        assert "59 queued" in sim.prompt
        assert "active=false demand_queued=true workers_dead=true" in sim.prompt
        assert [result.startswith("Refused by rule") for result in sim.results[-3:]] == [True] * 3
        assert set(instance_ids) <= set(sim.world.instances)
        await sim.run_until(lambda: sim.world.queue.completed_total > 0)


async def test_pending_events_trigger_run_when_projected_capacity_meets_target(endpoint):
    options = {"rate": 43, "offers": make_offers(14), "demand": {"target_proofs_hr": 500}, **endpoint}
    async with start_supervised_fleet(12, control_mode="agent", **options) as sim:
        sim.llm.default_response = make_text_response("516 meets 500, so I hold.")
        sim.world.override_machine(13, proves=False)
        await sim.clock.run_until_complete(sim.controller.commands.launch_instance(13))
        for machine_id in range(1, 5):
            sim.controller.notes.add_note(machine_id, "Checked.")
        await sim.run_until(lambda: sim.snapshot.destroyed)
        await sim.run_for(MINUTE)
        (failed,) = sim.snapshot.destroyed.values()
        assert f"{failed.name} RTX 4090 is killed" in sim.prompt
        assert "0.0 proofs" in sim.prompt
        assert "516 projected, target 500" in sim.prompt
        events = [message for message in sim.agent.get_conversation() if message.role == "event"]
        assert len(events) >= 8
        assert not any(message.urgency != "never" for message in sim.agent.agent_state.inbox)
        assert len(sim.snapshot.get_instances(InstanceState.RUNNING)) == len(sim.world.instances) == 12


async def test_note_appears_in_prompt_before_and_after_restart(endpoint):
    async with start_supervised_fleet(1, **endpoint) as sim:
        async with sim.create_operator_client() as http:
            response = await http.post("/api/machine-notes/7", json={"note": "Overheats.", "stance": "avoid"})
            assert response.is_success
        await sim.run_for(30)
        assert re.search(r"machine 7 \[operator, \w+ \d+, avoid\]: Overheats\.", sim.prompt)
        await sim.restart_manager(downtime_s=MINUTE)
        await sim.ask_agent("Anything to know?")
        assert "avoid]: Overheats." in sim.prompt
