"""Compare a baseline tuned on each seed with one whose single setting meets the on-time goal on every seed.

    python -m benchmarks.baseline_tuning RESULTS

Only the capacity parameter is tuned, for the two fastest baselines. RESULTS is as for baselines.py.
"""

import argparse
from bisect import bisect_left
from collections import defaultdict
from functools import cache, partial
from pathlib import Path
from statistics import fmean, geometric_mean

from benchmarks.baselines import CASES, get_result
from vastfleet.sim.baselines import run_baseline

SEEDS = range(101, 106)
OFFER_SETTINGS = {"hardware": "240GB", "min_mbps": 500, "order": "price"}


def list_settings(baseline, case):
    """Return the settings in order of increasing capacity."""
    if baseline == "static":
        return [{"boxes": instances} for instances in sorted({round(6 * 1.1**step) for step in range(26)})]
    targets = (round(case.max_wait_h * 70 / 1.15**step) for step in range(10))
    return [{"per_worker": target, "window_s": 3 * 3600, "cooldown_s": 300} for target in targets]


def compute_costs(baseline, case):
    """Return the mean cost with each seed's smallest passing setting, and with the largest of those."""
    settings, scenario = list_settings(baseline, case), cache(partial(case.build_scenario, footprint="stock"))
    get_outcome = cache(lambda seed, index: run_baseline(baseline, scenario(seed), OFFER_SETTINGS | settings[index]))
    indexes = range(len(settings) - 1)
    first_passing = {
        seed: bisect_left(indexes, True, key=lambda index, s=seed: get_outcome(s, index).meets_goal) for seed in SEEDS
    }
    return {
        f"{baseline}, tuned on each seed": fmean(
            get_outcome(seed, first_passing[seed]).cost_per_proof for seed in SEEDS
        ),
        f"{baseline}, one setting": fmean(
            get_outcome(seed, max(first_passing.values())).cost_per_proof for seed in SEEDS
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("results", type=Path)
    results, ratios = parser.parse_args().results, defaultdict(list)
    for case in CASES:
        lower_bound = fmean(
            get_result(results, case, seed, "hindsight", footprint="stock")["cost_per_proof"] for seed in SEEDS
        )
        for name, cost in (compute_costs("static", case) | compute_costs("keda", case)).items():
            ratios[name].append(cost / lower_bound)
    for name, values in ratios.items():
        print(f"{name}: {geometric_mean(values):.2f} times hindsight")


if __name__ == "__main__":
    main()
