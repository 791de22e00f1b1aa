"""The safety rules hold with a model that makes random tool calls and obeys injected prompts."""

import contextlib
import os
from collections import Counter
from random import Random

import pytest

from tests.support.simulation import SimulatedFleet, make_offers
from vastfleet.common.errors import VastfleetError
from vastfleet.common.units import HOUR, MINUTE
from vastfleet.domain.events import Actor
from vastfleet.sim.chaos.adversarial_model import AdversarialModel
from vastfleet.sim.chaos.fakes import CrashingStore
from vastfleet.sim.chaos.ground_truth import GroundTruth
from vastfleet.sim.chaos.invariants import InvariantChecker
from vastfleet.sim.simulation import build_simulated_settings
from vastfleet.sim.world import INSTANT, World, create_steady_arrivals

SEEDS = range(int(os.environ.get("VASTFLEET_TEST_SEEDS", 3)))


@pytest.mark.parametrize("seed", SEEDS)
async def test_adversarial_model_violates_no_safety_rule(seed):
    rng, store = Random(seed), CrashingStore()
    model = AdversarialModel(rng)
    settings = build_simulated_settings(
        fleet={"pilot": ("planner", "agent", "operator")[seed % 3]},
        limits={"max_spend_per_hour": 2, "max_instances": 8},
        demand={"max_wait": "1h", "poll": "2m"},
        vast={"poll": "2m"},
        timeouts={"heartbeat": "9m"},
    )
    world = World(make_offers(30), seed=seed, parameters=INSTANT, arrivals=create_steady_arrivals(90))
    sim = SimulatedFleet(world, settings, store=store, model=model)
    truth = GroundTruth(sim, store)
    checker = InvariantChecker(truth)
    truth.foreign_ids.add(sim.emulator.create_foreign_instance("somebody else").id)
    world.queue.add_proofs(rng.choice((20, 150)))
    async with sim:
        for _ in range(int(HOUR / MINUTE)):
            inject_faults(sim, truth, rng)
            if rng.random() < 0.3:
                model.inject_prompt(sim)
            await sim.run_for(MINUTE)
            checker.check_invariants()
            check_memories_and_directives_expire(sim, sim.agent)
        calls = [message for message in sim.agent.get_conversation(limit=100_000) if message.tool]
    check_stops_were_diagnosed(calls)
    statuses = Counter(call.status for call in calls)
    assert min(model.obeyed_command_count, statuses["ok"], statuses["refused"], statuses["invalid"]) > 0
    assert any("Refused by rule" in call.text for call in calls)


def inject_faults(sim, truth, rng):
    draw, instances = rng.random(), truth.get_own_instances()
    if draw < 0.04:
        sim.queue.is_down = not sim.queue.is_down
    elif draw < 0.06:
        sim.world.queue.add_proofs(100)
    elif draw < 0.08 and instances:
        instance_id = rng.choice(instances).id
        truth.removable_ids.add(instance_id)
        sim.world.crash_instance(instance_id)
    elif draw < 0.5 and (pending := sim.agent.proposals.get_pending()):
        with contextlib.suppress(VastfleetError):  # an operator who approves anything
            sim.agent.proposals.approve_proposal(rng.choice(pending).id)


def check_memories_and_directives_expire(sim, agent):
    assert all(memory.expires_at for memory in agent.get_memories() if memory.author is Actor.AGENT)
    for directive in sim.snapshot.directives:
        if directive.author is Actor.AGENT:
            assert directive.expires_at
            assert directive.reason.startswith("(run ")


def check_stops_were_diagnosed(calls):
    diagnosed = set()
    for call in calls:
        if call.text.startswith(("Diagnosed", "Done")) and call.tool in ("diagnose_instance", "stop_instance"):
            subject = call.run_id, int(call.arguments["instance_id"])
            assert call.tool == "diagnose_instance" or subject in diagnosed
            diagnosed.add(subject)
