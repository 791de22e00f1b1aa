"""Compares quotes with the outcomes of simulated campaigns, in which every proof is ready at the start.

    python -m benchmarks.quotes --seeds 101 120

Each seed selects a recorded market, and two campaigns: one for a new fleet, and then one for a fleet with the first
one's measurements. The budget never binds, so that the outcome does not depend on the quote.
"""

import argparse
import asyncio
import json
import logging
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from random import Random
from statistics import median

from benchmarks.baselines import DATA
from vastfleet.common.units import HOUR
from vastfleet.sim.simulation import Simulation, build_simulated_settings
from vastfleet.sim.world import NO_ARRIVALS, World, WorldParameters, load_market

MARKETS = ("2026-08-17-verified", "2024-11-05-full")
WORKLOAD = {"disk_gb": 90, "download_gb": 47.3, "mb_per_proof": 8}
SLOW_POLLS = {"vast": {"poll": "2m"}, "demand": {"poll": "2m"}, "timeouts": {"heartbeat": "9m"}}


async def run_campaign(simulation: Simulation, rng: Random) -> dict[str, float]:
    duration_h = rng.choice((6, 12, 24, 48, 96))
    proof_count = duration_h * rng.choice((50, 100, 200, 400))
    world, controller = simulation.world, simulation.controller
    initial_cost, initial_count = world.account.total, world.queue.completed_total
    deadline = simulation.clock.now() + duration_h * HOUR
    quote, _ = await controller.campaigns.prepare_campaign(proof_count, deadline, None)
    await controller.campaigns.start_campaign(proof_count, deadline, budget=1e6)
    world.queue.add_proofs(proof_count)
    while world.queue.completed_total < initial_count + proof_count:
        await simulation.run_for(HOUR / 6)
    overrun_h = max(0.0, simulation.clock.now() - deadline) / HOUR
    controller.commands.shut_down_fleet()
    await simulation.run_for(HOUR)
    controller.commands.resume_launches()
    costs = {"expected": quote.expected_cost, "low": quote.cost_low, "high": quote.cost_high}
    cost = world.account.total - initial_cost
    return {"proofs": proof_count, "hours": duration_h, "overrun_h": overrun_h, "cost": cost, **costs}


async def run_campaigns(seed: int, count: int) -> list[dict[str, float]]:
    rng, settings = Random(seed), build_simulated_settings(workload=WORKLOAD, **SLOW_POLLS)
    world = World(
        load_market(DATA / "markets" / f"{rng.choice(MARKETS)}.json"),
        seed=seed,
        parameters=WorldParameters().with_workload_sizes(settings.workload),
        arrivals=NO_ARRIVALS,
        credit=1e9,
    )
    async with Simulation(world, settings) as simulation:
        await simulation.run_for(30)  # the first offer search
        return [{"seed": seed, **await run_campaign(simulation, rng)} for _ in range(count)]


def run_seed(seed: int, count: int) -> list[dict[str, float]]:
    logging.disable(logging.WARNING)
    return asyncio.run(run_campaigns(seed, count))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs=2, default=(101, 120), metavar=("FIRST", "LAST"))
    parser.add_argument("--campaigns", type=int, default=2, help="for each seed")
    parser.add_argument("--jobs", type=int, default=None)
    args, results = parser.parse_args(), []
    with ProcessPoolExecutor(args.jobs) as pool:
        for runs in pool.map(run_seed, range(args.seeds[0], args.seeds[1] + 1), repeat(args.campaigns)):
            for run in runs:
                print(json.dumps({name: round(value, 3) for name, value in run.items()}), flush=True)
            results.append(runs)
    for number, runs in enumerate(zip(*results, strict=True), start=1):
        errors = [run["expected"] / run["cost"] - 1 for run in runs]
        within_count = sum(run["low"] <= run["cost"] <= run["high"] for run in runs)
        print(
            f"Campaign {number}: median error {median(map(abs, errors)):.1%}, bias {median(errors):+.1%}, "
            f"{within_count} of {len(runs)} within the range, {sum(run['cost'] > run['high'] for run in runs)} above it"
        )


if __name__ == "__main__":
    main()
