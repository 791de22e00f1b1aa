"""Measures what is rented beside one owned host of 40 proofs/h, on generated markets with the usual faults.

python -m benchmarks.owned_hosts [--seeds 3]
"""

import argparse
import asyncio
import logging
from itertools import product

from vastfleet.common.units import HOUR
from vastfleet.sim.owned_workers import connect_owned_hosts
from vastfleet.sim.simulation import Simulation, build_simulated_settings
from vastfleet.sim.world import Phase, World, create_steady_arrivals, generate_market

OWNED_RATE = 40
SETTLING_H = 8
MEASURED_H = 24


def count_proofs(world):
    return sum(instance.completed for instance in world.all_instances.values()), world.owned_hosts[0].completed


async def measure_rates(source, demand_rate, seed):
    arrivals = create_steady_arrivals(demand_rate)
    world = World(generate_market(seed), seed=seed, arrivals=arrivals, owned_rates=[OWNED_RATE])
    demand = {"source": source, "target_proofs_hr": demand_rate if source == "fixed" else 0}
    async with Simulation(world, build_simulated_settings(demand=demand)) as simulation:
        with connect_owned_hosts(simulation):
            await simulation.run_for(SETTLING_H * HOUR)
            initial_counts, capacity = count_proofs(world), 0.0
            for _ in range(MEASURED_H):
                await simulation.run_for(HOUR)
                running = (each for each in world.instances.values() if each.phase is Phase.RUNNING)
                capacity += sum(world.get_true_rate(each.offer) for each in running) / MEASURED_H
            rented, owned = (
                (end - start) / MEASURED_H for start, end in zip(initial_counts, count_proofs(world), strict=True)
            )
    late_count = sum(wait > simulation.settings.demand.max_wait for wait in world.queue.waits)
    print(
        f"{source:5} demand {demand_rate:3} seed {seed}: {len(world.all_instances)} launches, rented capacity "
        f"{capacity:.0f}/h, rented proofs {rented:.0f}/h, owned proofs {owned:.0f}/h, {late_count} late"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=int, default=3)
    logging.disable(logging.WARNING)
    for case in product(("fixed", "http"), (30, 100), range(1, parser.parse_args().seeds + 1)):
        asyncio.run(measure_rates(*case))
