"""CPU time for one plan over 2,000 offers and 1,000 instances, with nothing cached from the last one.

python -m benchmarks.plan
"""

import time
from random import Random
from statistics import median

from tests.planner.snapshots import (
    DEFAULT_RATE,
    build_demand,
    build_instance,
    build_measured_machine,
    build_offer,
    build_snapshot,
)
from vastfleet.common.units import HOUR
from vastfleet.planner.plan import build_plan

OFFER_COUNT, INSTANCE_COUNT, RUN_COUNT = 2000, 1000, 5
LOADS = {"growing": 2.0, "steady": 1.0, "shrinking": 0.2}  # demand, as a multiple of the fleet's capacity


def build_large_snapshot(load, seed):
    random = Random(seed)

    def draw_offer_fields():
        price = random.uniform(0.3, 1.2) / min(1, load)  # so that a shrinking fleet finds no cheaper offer
        hardware = {"ram_mb": random.uniform(128_000, 512_000), "cores": random.randint(16, 96)}
        return {"gpu_dph": price, "min_bid": price * random.uniform(0.3, 1), **hardware}

    instances = [build_instance(number, gpu_dph=random.uniform(0.1, 0.2)) for number in range(1, INSTANCE_COUNT + 1)]
    rate = load * DEFAULT_RATE * INSTANCE_COUNT
    return build_snapshot(
        instances,
        [build_offer(INSTANCE_COUNT + 1 + number, **draw_offer_fields()) for number in range(OFFER_COUNT)],
        demand_state=build_demand(
            int(3 * rate), waited_s=3 * HOUR, hourly_rates=[rate * random.uniform(0.5, 1.5) for _ in range(168)]
        ),
        machines=[build_measured_machine(each.offer, DEFAULT_RATE * random.uniform(0.7, 1.3)) for each in instances],
        limits={"max_instances": 2 * INSTANCE_COUNT},
    )


def main():
    for name, load in LOADS.items():
        times = []
        for seed in range(RUN_COUNT):
            snapshot = build_large_snapshot(load, seed)
            started_at = time.process_time()
            result = build_plan(snapshot)
            times.append(1000 * (time.process_time() - started_at))
        print(f"{name:<10} median {median(times):4.0f} ms, max {max(times):4.0f} ms: {result.summary}")


if __name__ == "__main__":
    main()
