"""The effect of a crash every 6 hours on cost and deadlines: three days of genai-daily at 150 proofs/h.

    python -m benchmarks.restarts DATA --seeds 1 2 3 4 5 6

DATA holds `markets/` and `demand/`. Two runs diverge after any small difference, so compare the means.
"""

import argparse
import asyncio
import logging
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from benchmarks.baselines import Case
from vastfleet.common.units import DAY, HOUR
from vastfleet.sim.evaluation import FaultFreeSimulation, build_scenario_settings
from vastfleet.sim.scenario import ResultRecorder, Scenario, ScenarioResult

RESTART_INTERVAL_S = 6 * HOUR


async def simulate_scenario(scenario: Scenario, *, restart: bool) -> ScenarioResult:
    world = scenario.create_world()
    recorder, end = ResultRecorder(scenario, world), world.now + scenario.duration
    async with FaultFreeSimulation(world, build_scenario_settings(scenario)) as simulation:
        while world.now < end:
            await simulation.run_for(min(RESTART_INTERVAL_S, end - world.now))
            if restart:
                await simulation.crash_manager()
                simulation.start()
    return recorder.build_result()


def run_case(data: Path, max_wait_h: float, seed: int, *, restart: bool) -> ScenarioResult:
    scenario = Case("2026-08-17-verified", "genai-daily", 150, max_wait_h).build_scenario(seed, data=data)
    trace = replace(scenario.trace, counts=scenario.trace.counts[: round(3 * DAY / scenario.trace.period_s)])
    return asyncio.run(simulate_scenario(replace(scenario, trace=trace), restart=restart))


def print_comparison(label: str, steady: list[ScenarioResult], restarted: list[ScenarioResult]) -> None:
    costs = [fmean(result.cost_per_proof for result in results) for results in (steady, restarted)]
    on_time = [fmean(result.on_time for result in results) for results in (steady, restarted)]
    print(f"{label}: cost {costs[1] / costs[0] - 1:+.1%}, on time {on_time[0]:.1%} to {on_time[1]:.1%}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(1, 7))
    parser.add_argument("--max-wait-hours", type=float, nargs="+", default=[1, 4])
    parser.add_argument("--jobs", type=int, default=None)
    args = parser.parse_args()
    with ProcessPoolExecutor(args.jobs, initializer=logging.disable, initargs=(logging.WARNING,)) as pool:
        for max_wait_h in args.max_wait_hours:
            steady, restarted = [], []
            futures = [
                [pool.submit(run_case, args.data, max_wait_h, seed, restart=restart) for restart in (False, True)]
                for seed in args.seeds
            ]
            for seed, (steady_future, restarted_future) in zip(args.seeds, futures, strict=True):
                steady.append(steady_future.result())
                restarted.append(restarted_future.result())
                print_comparison(f"max_wait {max_wait_h:g}h, seed {seed}", steady[-1:], restarted[-1:])
            print_comparison(f"max_wait {max_wait_h:g}h, mean", steady, restarted)


if __name__ == "__main__":
    main()
