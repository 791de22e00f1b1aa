"""Cost per proof of the full controller against the tuned baselines, on the six recorded scenarios.

    python -m benchmarks.cost RESULTS --seeds 101 102 103 104 105 [--variant NAME ...] [--peer-footprint stock]

It prints the table in docs/performance.md for each variant of benchmarks/variants.py. Results are kept in RESULTS and
not computed again, so delete RESULTS/same/*-vastfleet.json after changing the controller.
"""

import argparse
import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any

from benchmarks.baselines import CASES, DATA, POLICIES, Case, get_result
from benchmarks.variants import VARIANTS
from vastfleet.sim.baselines import BASELINES

type Results = Mapping[tuple[Case, str], Sequence[dict[str, Any]]]  # by case and policy, one for each seed


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |")


def print_table(results: Results, policies: Sequence[str]) -> None:
    def get_values(case: Case, policy: str, name: str) -> list[Any]:
        return [result[name] for result in results[case, policy]]

    def format_costs(costs: Mapping[str, float]) -> list[str]:
        return [f"{costs[policy]:.1f}" for policy in policies]

    baselines = [policy for policy in policies if policy in BASELINES]
    costs = [{each: 1000 * fmean(get_values(case, each, "cost_per_proof")) for each in policies} for case in CASES]
    ratios = [min((cost[name] for name in baselines), default=0) / cost["vastfleet"] for cost in costs]
    print_row("Trace", "Proofs/h", "max_wait", *policies, "Best baseline ÷ vastfleet", "On time (worst seed)")
    print_row(*["---"] * (len(policies) + 5))
    for case, cost, ratio in zip(CASES, costs, ratios, strict=True):
        on_time = get_values(case, "vastfleet", "on_time")
        labels = case.trace, f"{case.mean_rate:g}", f"{case.max_wait_h:g}h"
        ratio_text = f"{ratio:.2f}" if baselines else ""
        print_row(*labels, *format_costs(cost), ratio_text, f"{fmean(on_time):.1%} ({min(on_time):.1%})")
    means = {policy: geometric_mean(cost[policy] for cost in costs) for policy in policies}
    print_row("Geometric mean", "", "", *format_costs(means), f"{geometric_mean(ratios):.2f}" if baselines else "", "")
    print("\n÷ vastfleet:", ", ".join(f"{policy} {mean / means['vastfleet']:.2f}" for policy, mean in means.items()))
    spent = [uses for case in CASES for uses in get_values(case, "vastfleet", "spent_on")]
    shares = {use: fmean(each[use] / sum(each.values()) for each in spent) for use in spent[0]}
    print("Cost by category:", ", ".join(f"{use} {share:.0%}" for use, share in shares.items()))
    seconds = [cpu for case in CASES for cpu in get_values(case, "vastfleet", "cpu_s")]
    print(f"CPU seconds for a week of the controller: mean {fmean(seconds):.0f}, max {max(seconds):.0f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(101, 106))
    parser.add_argument("--variant", choices=VARIANTS, nargs="+", default=["standard"])
    parser.add_argument("--peers", choices=POLICIES, nargs="*", default=POLICIES, help="none: run only vastfleet")
    parser.add_argument("--peer-footprint", choices=("same", "stock"), default="same")
    parser.add_argument("--data", type=Path, default=DATA, help="the directory with markets/ and demand/")
    parser.add_argument("--jobs", type=int, default=None)
    args = parser.parse_args()
    policies = ("vastfleet", *args.peers)
    with ProcessPoolExecutor(args.jobs, initializer=logging.disable, initargs=(logging.WARNING,)) as pool:
        for variant in args.variant:
            run = partial(get_result, args.results, footprint=args.peer_footprint, variant=variant, data=args.data)
            futures = {
                (case, policy): [pool.submit(run, case, seed, policy) for seed in args.seeds]
                for case in CASES
                for policy in policies
            }
            print(f"\n{variant}\n")
            print_table({key: [future.result() for future in each] for key, each in futures.items()}, policies)


if __name__ == "__main__":
    main()
