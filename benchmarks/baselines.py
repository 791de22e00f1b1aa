"""Tune every baseline on the six recorded scenarios, and print dollars for 1,000 proofs.

    python -m benchmarks.baselines RESULTS --seeds 101 102 103 104 105 [--variant NAME]

Each result is kept as RESULTS/FOOTPRINT/VARIANT-TRACE-SEED-POLICY.json and is not computed again, so empty the
directory after changing the world or a baseline. Several processes can share it.
"""

import argparse
import json
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple

from benchmarks.variants import CONTROLLER_VARIANTS, VARIANTS, WORLD_VARIANTS
from vastfleet.common.units import HOUR
from vastfleet.config.settings.workload import WorkloadSettings
from vastfleet.sim.baselines import BASELINES, tune_baseline
from vastfleet.sim.evaluation import evaluate_controller
from vastfleet.sim.footprint import PeerFootprint, apply_footprint, build_baseline_scenario
from vastfleet.sim.lower_bound import compute_lower_bound
from vastfleet.sim.scenario import Scenario
from vastfleet.sim.trace import load_trace
from vastfleet.sim.world import load_market

DATA = Path(__file__).parents[2] / "shared" / "data"
POLICIES = (*BASELINES, "hindsight")
_UNTUNED = {"hindsight": compute_lower_bound, "vastfleet": evaluate_controller}


class Case(NamedTuple):
    market: str
    trace: str
    mean_rate: float
    max_wait_h: float

    def build_scenario(
        self, seed: int, *, footprint: PeerFootprint = "same", variant: str = "standard", data: Path = DATA
    ) -> Scenario:
        scenario = Scenario(
            market=load_market(data / "markets" / f"{self.market}.json"),
            trace=load_trace(data / "demand" / f"{self.trace}.csv"),
            mean_rate=self.mean_rate,
            max_wait=self.max_wait_h * HOUR,
            seed=seed,
        )
        return build_baseline_scenario(apply_footprint(VARIANTS[variant](scenario), WorkloadSettings()), footprint)


CASES = (
    Case("2026-08-17-verified", "philly-steady", 500, 2),
    Case("2024-11-05-full", "alibaba-gpu-pods", 500, 2),
    Case("2026-08-17-verified", "genai-daily", 300, 4),
    Case("2024-11-05-full", "philly-all", 500, 6),
    Case("2026-08-17-verified", "philly-onoff", 150, 6),
    Case("2024-11-05-full", "philly-campaign", 200, 12),
)


def get_result(
    directory: Path,
    case: Case,
    seed: int,
    policy: str,
    *,
    footprint: PeerFootprint = "same",
    variant: str = "standard",
    data: Path = DATA,
) -> dict[str, Any]:
    footprint = "same" if policy == "vastfleet" else footprint
    variant = "standard" if policy != "vastfleet" and variant in CONTROLLER_VARIANTS else variant
    path = directory / footprint / f"{variant}-{case.trace}-{seed}-{policy}.json"
    if not path.exists():
        scenario = case.build_scenario(seed, footprint=footprint, variant=variant, data=data)
        started_at = time.process_time()
        outcome = _UNTUNED[policy](scenario) if policy in _UNTUNED else tune_baseline(policy, scenario)
        names = ("cost_per_proof", "on_time", "meets_goal", "dollars", "proofs", "spent_on", "setting")
        record = {name: getattr(outcome, name) for name in names} | {"cpu_s": time.process_time() - started_at}
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = path.with_suffix(".draft")
        temporary_path.write_text(json.dumps(record, indent=1))
        temporary_path.replace(path)
    loaded: dict[str, Any] = json.loads(path.read_text())
    return loaded


def print_table(results: dict[tuple[Case, int, str], dict[str, Any]], seeds: Sequence[int]) -> None:
    def print_row(label: str, cells: Sequence[str]) -> None:
        print(f"{label:<18}" + "".join(f"{cell:>13}" for cell in cells))

    def get_cost(case: Case, policy: str) -> float:
        return 1000 * fmean(results[case, seed, policy]["cost_per_proof"] for seed in seeds)

    def get_marker(case: Case, policy: str) -> str:
        return "" if all(results[case, seed, policy]["meets_goal"] for seed in seeds) else "*"

    print_row("", POLICIES)
    for case in CASES:
        print_row(case.trace, [f"{get_marker(case, policy)}{get_cost(case, policy):.1f}" for policy in POLICIES])
    means = [geometric_mean(get_cost(case, policy) for case in CASES) for policy in POLICIES]
    print_row("geometric mean", [f"{mean:.1f}" for mean in means])
    print_row("over hindsight", [f"{mean / means[-1]:.2f}" for mean in means])
    seconds = ([r["cpu_s"] for key, r in results.items() if key[2] == policy] for policy in POLICIES)
    print_row("CPU seconds", [f"{fmean(values):.0f}" for values in seconds])
    print("* On some seed, no setting was 95% on time.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(101, 106))
    parser.add_argument("--variant", choices=WORLD_VARIANTS, default="standard")
    parser.add_argument("--data", type=Path, default=DATA, help="the directory with markets/ and demand/")
    args = parser.parse_args()
    results = {
        (case, seed, policy): get_result(args.results, case, seed, policy, variant=args.variant, data=args.data)
        for seed in args.seeds
        for case in CASES
        for policy in POLICIES
    }
    print_table(results, args.seeds)


if __name__ == "__main__":
    main()
