"""The real agent on a small simulated fleet, with a scripted model endpoint."""

import json
from contextlib import asynccontextmanager

from tests.support.fake_llm import (
    FakeLlm,
    get_prompt,
    get_tool_results,
    make_raw_tool_calls,
    make_text_response,
    make_tool_call,
)
from tests.support.simulation import RATE, SimulatedFleet, make_offers
from vastfleet.agent.llm.remote_model import RemoteModel
from vastfleet.domain.events import Actor
from vastfleet.sim.simulation import build_simulated_settings
from vastfleet.sim.world import INSTANT, NO_ARRIVALS, World, create_endless_backlog

FIRST, SECOND, THIRD, FOURTH = range(70_000_001, 70_000_005)  # provider instance ids
DONE = make_text_response("Done.")


def call_launch(offer_id, priority="normal"):
    return make_tool_call("launch_instance", offer_id=offer_id, launch_priority=priority, reason="needed")


def call_diagnose(instance_id):
    return make_tool_call("diagnose_instance", instance_id=instance_id)


def call_stop(instance_id):
    return make_tool_call("stop_instance", instance_id=instance_id, reason="asked for")


def call_set_floor(proofs_hr):
    return make_tool_call("set_capacity_floor", proofs_hr=proofs_hr, hours=6, reason="a batch")


def call_set_stance(machine_id, stance):
    return make_tool_call("set_machine_stance", machine_id=machine_id, stance=stance, hours=24, reason="asked for")


def call_change_setting(name, value, **options):
    return make_tool_call("change_setting", name=name, value=value, **options)


def combine_calls(*responses):
    """Return one response that contains the tool calls of all `responses`."""
    calls = (each["function"] for _, body in responses for each in body["choices"][0]["message"]["tool_calls"])
    return make_raw_tool_calls(*((each["name"], each["arguments"]) for each in calls))


class AgentHarness(SimulatedFleet):
    llm: FakeLlm

    @property
    def runs(self):
        """Oldest first."""
        return self.agent.get_runs(limit=1000)[::-1]

    @property
    def prompt(self):
        return get_prompt(self.llm.requests[-1])

    @property
    def results(self):
        """The tool results in the latest request."""
        return get_tool_results(self.llm.requests[-1])

    @property
    def sent_messages(self):
        return json.dumps(self.llm.requests[-1]["messages"], ensure_ascii=False)

    async def ask_agent(self, text, *responses):
        self.llm.queue_responses(*responses)
        message = self.agent.send_message(text)
        await self.run_for(1)
        return self.agent.get_answer(message.id)

    async def trigger_run(self, *responses):
        """Trigger a run with an event instead of an operator message."""
        self.llm.queue_responses(*responses)
        self.controller.notes.add_note(12, "Nothing new.")
        await self.run_for(self.settings.agent.debounce + 1)
        return self.runs[-1]

    @property
    def proposals(self):
        return self.agent.proposals.get_pending()

    async def order_change(self, *responses):
        """Ask for the calls in `responses`, approve every proposal, and return the approved decisions."""
        await self.ask_agent("Do it.", *responses, DONE)
        return [self.agent.proposals.approve_proposal(proposal.id) for proposal in self.proposals]

    def change_settings(self, **settings):
        self.controller.commands.change_settings(settings)


IN_PROCESS_URL = "http://127.0.0.1/v1"


@asynccontextmanager
async def start_supervised_fleet(
    instance_count=3,
    *,
    follows_queue=False,
    control_mode="planner",
    llm=None,
    api_key=None,
    offers=None,
    rate=RATE,
    **sections,
):
    """The instances are running before the agent starts, so its inbox is empty. Offer N is on machine N."""
    arrivals = NO_ARRIVALS if follows_queue else create_endless_backlog()
    world = World(offers or make_offers(), parameters=INSTANT, arrivals=arrivals)
    for offer in world.offers.values():
        world.override_machine(offer.machine_id, rate=rate)
    fixed = {} if follows_queue else {"source": "fixed", "target_proofs_hr": max(0, instance_count * rate - 5)}
    sections["demand"] = fixed | sections.get("demand", {})
    sections["agent"] = {"base_url": IN_PROCESS_URL} | sections.get("agent", {})
    settings = build_simulated_settings(fleet={"pilot": "operator"}, **sections)
    sim = AgentHarness(world, settings)
    sim.llm = llm or FakeLlm()
    transport = sim.llm.create_transport() if settings.agent.base_url == IN_PROCESS_URL else None
    async with sim:
        await sim.run_until(lambda: sim.snapshot.account.offers, step_s=5)
        for offer_id in range(1, instance_count + 1):
            await sim.clock.run_until_complete(sim.controller.commands.launch_instance(offer_id, actor=Actor.PLANNER))
        await sim.run_until(lambda: len(sim.running) == instance_count)
        await sim.run_for(sim.settings.timeouts.heartbeat + 60)  # until the launches count as successful
        sim.change_settings(pilot=control_mode)
        await sim.restart_with_model(RemoteModel(settings.agent, api_key, transport))
        await sim.run_for(31)
        yield sim
