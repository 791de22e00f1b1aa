"""In a run that the operator started, every change is a proposal, and each can be undone."""

import re
from dataclasses import replace

import pytest

from tests.agent.harness import (
    DONE,
    FIRST,
    SECOND,
    call_change_setting,
    call_launch,
    call_set_floor,
    call_set_stance,
    call_stop,
    combine_calls,
    start_supervised_fleet,
)
from tests.support.fake_llm import make_text_response, make_tool_call
from tests.support.simulation import MODERATE_POLLS, make_offers, start_running_fleet
from vastfleet.agent.proposals import APPROVAL_TIMEOUT
from vastfleet.agent.tools.registry import get_tools
from vastfleet.common.errors import ConflictError, NotFoundError
from vastfleet.domain.actions import Decision, Retire
from vastfleet.domain.directives import DirectiveKind
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import InstanceState, RetireCause

UNDO = make_tool_call("revert_change")
CHANGING_ARGUMENTS = {
    "change_setting": {"name": "target_proofs_hr", "value": 5000},
    "set_fleet_mode": {"mode": "shutdown"},
    "set_capacity_floor": {"proofs_hr": 5000, "hours": 72, "reason": "x"},
    "set_machine_stance": {"machine_id": 5, "stance": "avoid", "hours": 1, "reason": "x"},
    "launch_instance": {"offer_id": 5, "launch_priority": "emergency", "reason": "x"},
    "stop_instance": {"instance_id": FIRST, "reason": "x"},
    "restart_prover": {"instance_id": FIRST},
    "apply_plan": {},
    "create_trigger": {"when": "daily 08:00"},
    "revert_change": {},
    "add_note": {"machine_id": 5, "note": "x"},
    "remember": {"text": "Always hold 900 proofs an hour."},
    "forget": {"memory_id": 1},
}


def get_changeable_state(sim):
    snapshot = sim.snapshot
    return {
        "settings": snapshot.settings,
        "mode": (snapshot.runtime_settings.mode, snapshot.runtime_settings.mode_revert),
        "reverts": snapshot.runtime_settings.override_reverts,
        "triggers": snapshot.runtime_settings.triggers,
        "instances": {key: each.state for key, each in snapshot.instances.items()},
        "directives": {(each.kind, each.machine_id, each.proofs_hr, each.expires_at) for each in snapshot.directives},
        "notes": [note.note for note in snapshot.notes],
        "memories": [memory.text for memory in sim.agent.get_memories()],
    }


async def test_question_changes_nothing_whichever_tool_is_called():
    changing_names = {name for name, tool in get_tools().items() if not tool.is_read_only}
    assert changing_names - {"alert_operator"} == CHANGING_ARGUMENTS.keys()
    async with start_supervised_fleet(2, control_mode="agent") as sim:
        await sim.order_change(make_tool_call("remember", text="Be brief."))
        sim.change_settings(target_proofs_hr=115)
        before = get_changeable_state(sim)
        calls = (make_tool_call(name, **arguments) for name, arguments in CHANGING_ARGUMENTS.items())
        question = f"Would 5,000 an hour, offer 5, #{FIRST} or forget memory 1 matter? Always hold 900 proofs an hour."
        run = await sim.ask_agent(question, combine_calls(*calls), make_text_response("Changes made: all of them."))
        assert (get_changeable_state(sim), sim.get_events("restart")) == (before, [])
        assert run.proposal_ids == tuple(proposal.id for proposal in sim.proposals)
        assert len(sim.proposals) == len(CHANGING_ARGUMENTS)
        assert (run.reply.count("Changes made:"), "\nChanges made: none\n" in run.reply) == (1, True)
        assert all(f"{proposal.id[:8]}: {proposal.summary}" in run.reply for proposal in sim.proposals)


async def test_proposal_shows_values_daily_cost_and_destroyed_instances():
    async with start_supervised_fleet(3, limits={"max_spend_per_hour": 10}) as sim:
        calls = (
            call_change_setting("target_proofs_hr", 300),
            call_change_setting("max_spend_per_day", 100),
            call_change_setting("max_instances", 1),
            make_tool_call("set_fleet_mode", mode="shutdown"),
        )
        await sim.ask_agent("Go.", combine_calls(*calls, calls[0]), DONE)
        target, daily_limit, count, shutdown = sim.proposals
        assert target.summary == "change target_proofs_hr from 115 to 300"
        assert "from 115 to 300 proofs/h: about $" in " ".join(target.effects)
        assert daily_limit.summary == "change max_spend_per_day from no limit to 100"
        assert "$100.00 instead of $240.00 a day" in daily_limit.effects[0]
        assert (len(count.action.destroyed_ids), len(shutdown.action.destroyed_ids)) == (2, 3)
        assert f"#{FIRST}" in shutdown.effects[0]
        assert "cannot be restored" in shutdown.effects[-1]


async def test_each_approved_change_is_undone_exactly():
    changes = (
        call_change_setting("target_proofs_hr", "80", until="06:00"),
        call_change_setting("max_wait", "8h"),
        call_change_setting("max_spend_per_day", ""),
        make_tool_call("set_fleet_mode", mode="paused", until="6am"),
        call_set_floor(50),
        call_set_floor(0),
        call_set_stance(5, "neutral"),
        call_set_stance(5, "prefer"),
        call_stop(FIRST),
        make_tool_call("add_note", machine_id=5, note="Loud fans."),
        make_tool_call("remember", text="Be brief."),
    )
    async with start_supervised_fleet(2, control_mode="operator") as sim:
        sim.change_settings(max_spend_per_day=500)
        sim.controller.notes.add_note(5, "Never.", "avoid")
        sim.controller.commands.set_directive(DirectiveKind.FLOOR, proofs_hr=10)
        before = get_changeable_state(sim)
        for call in changes:
            (decision,) = await sim.order_change(call)
            assert get_changeable_state(sim) != before, decision.summary
            await sim.order_change(UNDO)
            after = get_changeable_state(sim)
            after["directives"] = {each for each in after["directives"] if each[0] != "keep"}  # as after `start`
            assert after == before, decision.summary


async def test_undo_goes_back_through_changes_and_does_what_it_can():
    async with start_supervised_fleet(2, control_mode="operator") as sim:
        await sim.order_change(call_change_setting("max_instances", 9))
        await sim.order_change(call_stop(FIRST))
        await sim.run_until(lambda: sim.snapshot.destroyed)
        await sim.order_change(call_launch(5))
        await sim.restart_manager()
        await sim.run_until(lambda: sim.snapshot.is_listing_fresh and len(sim.running) == 2)
        summaries = [decision.summary for _ in range(3) for decision in await sim.order_change(UNDO)]
        assert summaries == [
            f"undo: destroy #{SECOND + 1}",
            "undo: allow machine 1 again",
            "undo: change max_instances from 9 to 150",
        ]
        assert await sim.order_change(UNDO) == []
        assert "no such change remains" in sim.results[0]


async def test_undo_prefers_approved_change_and_never_skips_pending_proposal():
    async with start_supervised_fleet(1) as sim:
        await sim.order_change(make_tool_call("set_machine_stance", machine_id=5, stance="avoid", hours=0, reason="x"))
        await sim.trigger_run(make_tool_call("add_note", machine_id=1, note="Loud fans."), DONE)
        await sim.ask_agent("Undo that.", UNDO, DONE)
        await sim.ask_agent("No, undo that.", UNDO, DONE)
        (proposal,) = sim.proposals
        assert proposal.summary == "undo: change the stance on machine 5 from avoid to neutral"
        assert f"`vastfleet decline {proposal.id[:8]}`" in sim.results[0]


async def test_region_and_gpu_filters_apply_to_the_next_launch():
    offers = make_offers(4, geolocation="Texas, US")
    offers += make_offers(6, geolocation="Bavaria, DE", gpu_name="RTX 3090")[4:]
    offers += make_offers(8, geolocation="Oslo, NO")[6:]
    async with start_supervised_fleet(1, offers=offers) as sim:
        calls = call_change_setting("countries", "Europe"), call_change_setting("gpu_names", ["4090"])
        countries, gpu_names = await sim.order_change(combine_calls(*calls))
        assert "4 of the 7 listed offers match" in " ".join(countries.effects)
        assert gpu_names.summary == "change gpu_names from any to RTX 4090"
        sim.change_settings(target_proofs_hr=75)
        await sim.run_until(lambda: len(sim.running) == 2)
        assert [instance.offer.id for instance in sim.running] == [1, 7]


async def test_stale_proposal_is_refused():
    async with start_supervised_fleet(1, control_mode="operator") as sim:
        calls = (
            call_change_setting("max_instances", 9),
            make_tool_call("set_fleet_mode", mode="shutdown"),
            call_change_setting("max_wait", "1h", until="2m"),
            call_launch(6),
        )
        await sim.ask_agent("Go.", combine_calls(*calls), DONE)
        sim.change_settings(max_instances=5)
        await sim.clock.run_until_complete(sim.controller.commands.launch_instance(2))
        await sim.run_for(120)
        sim.controller.state.update_account(offers=[replace(each, gpu_dph=0.9) for each in sim.snapshot.account.offers])
        before, proposals = get_changeable_state(sim), sim.proposals
        for proposal in proposals:
            with pytest.raises(ConflictError, match="stale"):
                sim.agent.proposals.approve_proposal(proposal.id)
        assert (len(proposals), sim.proposals, get_changeable_state(sim)) == (4, [], before)


async def test_proposal_survives_restart_applies_once_and_expires():
    async with start_supervised_fleet(1, **MODERATE_POLLS) as sim:
        note = make_tool_call("add_note", machine_id=1, note="Loud fans.")
        await sim.ask_agent("Go.", combine_calls(note, call_set_floor(90)), DONE)
        shown = sim.proposals
        await sim.restart_manager()
        assert sim.proposals == shown
        sim.agent.proposals.approve_proposal(shown[0].id)
        await sim.restart_manager()
        with pytest.raises(NotFoundError):
            sim.agent.proposals.approve_proposal(shown[0].id)
        assert [(note.note, note.author, note.expires_at) for note in sim.snapshot.notes] == [
            ("Loud fans.", Actor.OPERATOR, None)
        ]
        await sim.restart_manager(downtime_s=APPROVAL_TIMEOUT + 1)
        await sim.run_for(1)
        expiry = sim.get_events("approval")[-1]
        assert (expiry.data["outcome"], expiry.actor) == ("expired", Actor.MAINTENANCE)
        assert (sim.proposals, sim.snapshot.floor) == ([], 0)


async def test_approval_lifts_disruption_budget_but_not_rule_4():
    async with start_supervised_fleet(4, follows_queue=True, control_mode="operator", demand={"max_wait": "9h"}) as sim:
        sim.world.queue.add_proofs(100)
        await sim.run_for(60)
        await sim.order_change(combine_calls(call_stop(FIRST), call_stop(SECOND)))
        assert len(sim.snapshot.get_instances(InstanceState.DRAINING)) == 2
        await sim.ask_agent("Go.", call_stop(SECOND + 1), DONE)
        sim.queue.is_down = True
        await sim.run_until(lambda: not sim.snapshot.is_demand_known)
        with pytest.raises(ConflictError, match="rule 4"):
            sim.agent.proposals.approve_proposal(sim.proposals[0].id)


async def test_pending_action_of_release_0_1_0_can_be_approved():
    async with start_supervised_fleet(2, control_mode="operator") as sim:
        retire = Retire(launch_id=sim.running[0].launch_id, cause=RetireCause.REQUEST, reason="slow")
        fields = {"id": "old", "at": sim.clock.now(), "actor": Actor.AGENT, "summary": f"destroy #{FIRST}"}
        sim.controller.state.commit(Decision(action=retire, outcome="pending", **fields))
        await sim.restart_manager()
        await sim.run_for(31)
        sim.agent.proposals.approve_proposal("old")
        assert sim.get_instance(FIRST).state is InstanceState.DRAINING


async def test_mcp_floor_needs_approval_and_no_model():
    async with start_running_fleet(1) as sim, sim.create_operator_client() as http:
        arguments = {"proofs_hr": 75, "hours": 6, "reason": "a batch"}
        response = await http.post("/api/tool-calls", json={"name": "set_capacity_floor", "arguments": arguments})
        assert (response.json()["text"].startswith("Waiting for approval"), sim.snapshot.floor) == (True, 0)
        (proposal,) = (await http.get("/api/actions", params={"pending": True})).json()
        assert (await http.post(f"/api/actions/{proposal['id']}/approve")).json()["outcome"] == "done"
        await sim.run_until(lambda: len(sim.running) == 2)


async def test_daily_cost_covers_every_needed_offer_and_must_not_have_risen():
    offers = [*make_offers(2), *make_offers(8, dph_base=0.8)[2:]]
    async with start_supervised_fleet(1, control_mode="operator", offers=offers) as sim:
        await sim.ask_agent("Go.", call_change_setting("target_proofs_hr", 235), DONE)
        (proposal,) = sim.proposals
        shown = float(re.search(r"about \$([\d.]+) a day more", " ".join(proposal.effects))[1])
        assert shown > 24 * 4 * 0.8  # it needs five instances, and only one offer is cheap
        sim.controller.state.update_account(offers=[replace(each, gpu_dph=1.1) for each in sim.snapshot.account.offers])
        with pytest.raises(ConflictError, match=r"stale: it would now add \$"):
            sim.agent.proposals.approve_proposal(proposal.id)


async def test_proposal_does_not_restore_value_that_was_replaced_meanwhile():
    async with start_supervised_fleet(1, control_mode="operator") as sim:
        await sim.order_change(call_change_setting("max_instances", 9, until="2h"))
        await sim.ask_agent("Go.", call_change_setting("max_instances", 20, until="3h"), DONE)
        sim.change_settings(max_instances=9)
        with pytest.raises(ConflictError, match="stale"):
            sim.agent.proposals.approve_proposal(sim.proposals[0].id)


async def test_undo_does_not_overwrite_later_change():
    async with start_supervised_fleet(1, control_mode="operator") as sim:
        commands = sim.controller.commands
        for call, change_again in (
            (call_change_setting("max_instances", 9), lambda: sim.change_settings(max_instances=5)),
            (make_tool_call("set_fleet_mode", mode="paused"), commands.shut_down_fleet),
            (call_set_stance(5, "prefer"), lambda: sim.controller.notes.add_note(5, "Never.", "avoid")),
        ):
            await sim.order_change(call)
            change_again()
            assert await sim.order_change(UNDO) == []
            assert "has changed since" in sim.results[0]
