"""Builds the world and the settings of one seed."""

from functools import partial
from random import Random
from typing import Any

from vastfleet.control.tasks.dispatch import RelayAdapter
from vastfleet.sim.chaos.adversarial_model import AdversarialModel
from vastfleet.sim.chaos.fakes import CrashingStore, FaultyCounterSource, InMemoryMarkerStore, SkewedClock
from vastfleet.sim.chaos.faulty_worker import FaultyWorker
from vastfleet.sim.chaos.ground_truth import GroundTruth
from vastfleet.sim.chaos.relay.curio import SimCurio
from vastfleet.sim.chaos.relay.process import SimRelay
from vastfleet.sim.chaos.relay_worker import RelayWorker
from vastfleet.sim.simulation import Simulation, build_simulated_settings
from vastfleet.sim.world import World, create_endless_backlog, create_steady_arrivals, make_offer, split_arrivals

DEFAULT_POLL_SEED_INTERVAL = 50  # the other seeds poll less often, since polls and heartbeats dominate the run time
SNAP_SEED_INTERVAL = 3  # the other seeds, and those with a fixed target, have only PoReps
SNAP_FRACTION = 0.2
AGENT_SEED_INTERVAL = 100  # the other seeds submit random actions without an agent, which is faster
DEMAND_SOURCES = ("fixed", "http", "relay", "http", "fixed")  # a relay seed takes three times as long


def build_scenario(seed: int, rng: Random, *, daily_limit_probability: float) -> GroundTruth:
    """The simulation has not started yet."""
    source = DEMAND_SOURCES[seed % len(DEMAND_SOURCES)]
    rate = rng.choice((30, 60) if source == "relay" else (30, 60, 100))
    prices = {offer_id: rng.uniform(0.25, 0.6) for offer_id in range(1, 61)}
    offers = [make_offer(offer_id, dph_base=dph, min_bid=dph * rng.uniform(0.3, 1)) for offer_id, dph in prices.items()]
    arrivals = create_endless_backlog() if source == "fixed" else create_steady_arrivals(rate)
    has_snaps = source != "fixed" and seed % SNAP_SEED_INTERVAL == 2
    poreps, snaps = split_arrivals(arrivals, SNAP_FRACTION if has_snaps else 0, seed)
    limits = {"max_spend_per_hour": rate / 15 + 1, "max_instances": 12}
    if rng.random() < daily_limit_probability:
        limits["max_spend_per_day"] = rng.uniform(0.3, 1.0) * rate
    poll, heartbeat = ("30s", "3m") if seed % DEFAULT_POLL_SEED_INTERVAL == 0 else ("3m", "9m")
    demand: dict[str, Any] = {"target_proofs_hr": rate} if source == "fixed" else {"max_wait": rng.choice(("2h", "4h"))}
    settings = build_simulated_settings(
        limits=limits,
        demand={**demand, "source": source, "poll": poll},
        workload={"mode": "node" if source == "fixed" else "relay"},
        planner={"bids": True},
        vast={"poll": poll},
        timeouts={"heartbeat": heartbeat},
    )
    # With the relay, Curio holds the queue.
    world = (
        World(offers, seed=seed)
        if source == "relay"
        else World(offers, seed=seed, arrivals=poreps, snap_arrivals=snaps)
    )
    store, model = CrashingStore(), AdversarialModel(Random(seed)) if seed % AGENT_SEED_INTERVAL == 1 else None
    sim = Simulation(world, settings, store=store, model=model, markers=InMemoryMarkerStore(store))
    truth = GroundTruth(sim, store)
    sim.wall_clock = SkewedClock(sim.clock, lambda: truth.clock_skew_s)
    sim.workers.create_worker = partial(FaultyWorker, truth)
    if source == "http":
        sim.demand = sim.queue = FaultyCounterSource(world, sim.clock)
    elif source == "relay":
        sim.demand = relay = SimRelay(settings, sim.clock)
        sim.optional_adapters["relay"] = RelayAdapter(relay, sync_interval_s=relay.sync_interval_s)
        sim.workers.create_worker = partial(RelayWorker, truth, relay)
        truth.curio = SimCurio(relay, {"porep": poreps, "snap": snaps}, settings, sim.clock)
    return truth
