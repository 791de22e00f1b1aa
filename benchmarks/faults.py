"""Run the seeded fault simulation over a range of seeds, and print each that breaks a rule.

python -m benchmarks.faults FIRST LAST [--hours H] [--jobs N] [--verbose]
"""

import argparse
import asyncio
import logging
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed

from vastfleet.common.units import HOUR, MINUTE
from vastfleet.sim.chaos.invariants import InvariantViolationError
from vastfleet.sim.chaos.runner import SeedResult, run_seed

PROGRESS_INTERVAL = 25  # seeds


class ErrorLogCollector(logging.Handler):
    """Collects the exceptions that the task runner logs instead of raising."""

    def __init__(self) -> None:
        super().__init__()
        self.tracebacks: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info:
            self.tracebacks.append(self.format(record))


def check_seed(seed: int, hours: float | None) -> SeedResult | str:
    """Return the result, or the reason that the seed failed."""
    logger, collector = logging.getLogger("vastfleet"), ErrorLogCollector()
    logger.addHandler(collector)
    try:
        result = asyncio.run(run_seed(seed, hours and hours * HOUR))
    except InvariantViolationError as violation:
        return str(violation)
    except Exception:
        return f"seed {seed}: {traceback.format_exc()}"
    finally:
        logger.removeHandler(collector)
    return f"seed {seed}: {collector.tracebacks[0]}" if collector.tracebacks else result


def measure_seed(seed: int, hours: float | None) -> tuple[SeedResult | str, float]:
    """Return the result of `check_seed`, and its CPU seconds."""
    started_at = time.process_time()
    return check_seed(seed, hours), time.process_time() - started_at


def print_summary(results: dict[int, SeedResult]) -> None:
    print("Seeds that passed, by kind of fault:")
    for kind, count in sorted(Counter(kind for result in results.values() for kind in result.fault_kinds).items()):
        print(f"{count:7} {kind}")
    seed = max(results, key=lambda seed: results[seed].largest_daily_excess)
    print(f"Largest bill above a daily limit: ${results[seed].largest_daily_excess:.2f} (seed {seed})")
    seed = max(results, key=lambda seed: results[seed].longest_replacement_s)
    minutes = results[seed].longest_replacement_s / MINUTE
    print(f"Longest replacement of a host that delivered nothing: {minutes:.1f} minutes (seed {seed})")


def enable_event_log() -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("vastfleet").setLevel(logging.INFO)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int)
    parser.add_argument("--hours", type=float, help="the duration of the faults; by default it depends on the seed")
    parser.add_argument("--jobs", type=int, default=None)
    parser.add_argument("--verbose", action="store_true", help="print the event log")
    args = parser.parse_args()
    if args.last < args.first:
        parser.error(f"last ({args.last}) is less than first ({args.first})")
    seeds, started_at, cpu_s = range(args.first, args.last + 1), time.monotonic(), 0.0
    results: dict[int, SeedResult] = {}
    with ProcessPoolExecutor(args.jobs, initializer=enable_event_log if args.verbose else None) as pool:
        futures = {pool.submit(measure_seed, seed, args.hours): seed for seed in seeds}
        for done_count, future in enumerate(as_completed(futures), start=1):
            result, seed_cpu_s = future.result()
            cpu_s += seed_cpu_s
            if isinstance(result, str):
                print(result, flush=True)
            else:
                results[futures[future]] = result
            if done_count % PROGRESS_INTERVAL == 0:
                print(f"{done_count} of {len(seeds)} seeds done, {cpu_s / done_count:.1f} CPU s each", file=sys.stderr)
    if results:
        print_summary(results)
    print(f"{len(results)} of {len(seeds)} seeds broke no rule, in {time.monotonic() - started_at:.0f} s")
    print(f"CPU time per seed: {cpu_s / len(seeds):.1f} s")
    sys.exit(len(results) < len(seeds))


if __name__ == "__main__":
    main()
