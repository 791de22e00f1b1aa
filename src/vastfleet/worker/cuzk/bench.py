"""Proves a known input with cuzk-bench. It exits 0 even if every proof fails, so its output is parsed."""

from __future__ import annotations

import re
import time

from ..workload import POLL_INTERVAL_S, Attempt, StepFailedError
from .daemon import CuzkDaemon
from .diagnosis import FailureClassifier


def run_warm_up(attempt: Attempt, daemon: CuzkDaemon, c1_path: str) -> None:
    """The first proof loads the proving key and starts the build of the PCE."""
    output = _run_cuzk_bench(attempt, daemon, ["single", "--type", "porep", "--c1", c1_path])
    if _parse_field(output, "status") != "COMPLETED":
        daemon.classifier.handle_line(error_message := _parse_field(output, "error"))
        raise StepFailedError(
            f"the warm-up proof failed: {daemon.classifier.diagnosis or error_message or 'no result'}"
        )


def measure_rate(attempt: Attempt, daemon: CuzkDaemon, c1_path: str) -> float:
    """Return proofs per hour with a full pipeline. The manager enforces the timeout."""
    pipeline_depth = daemon.sizing.pipeline_depth
    batch_options = ["--count", str(2 * pipeline_depth), "--concurrency", str(pipeline_depth)]
    output = _run_cuzk_bench(attempt, daemon, ["batch", "--type", "porep", "--c1", c1_path, *batch_options])
    try:
        return parse_rate(output)
    except ValueError as error:
        raise StepFailedError(daemon.append_diagnosis(str(error))) from None


def parse_rate(output: str) -> float:
    failed_count = _parse_field(output, "failed")
    throughput_match = re.match(r"(\d+\.\d+) proofs/min", _parse_field(output, "throughput"))
    if failed_count not in ("", "0"):
        raise ValueError(f"{failed_count} of the benchmark's {_parse_field(output, 'count')} proofs failed")
    if not (failed_count and throughput_match):
        raise ValueError("cuzk-bench printed no summary")
    return float(throughput_match[1]) * 60


def _parse_field(output: str, name: str) -> str:
    match = re.search(rf"^{name}: +(.*)$", output, re.MULTILINE)
    return match[1].strip() if match else ""


def _run_cuzk_bench(attempt: Attempt, daemon: CuzkDaemon, arguments: list[str]) -> str:
    stdout_lines: list[str] = []
    classifier = FailureClassifier("cuzk-bench")
    argv = ["cuzk-bench", "--addr", f"http://{daemon.address}", *arguments]
    with attempt.start(argv, stdout_lines.append, classifier.handle_line, env={"NO_COLOR": "1"}) as process:
        while (exit_status := process.poll_exit_status()) is None and not attempt.is_ending:
            daemon.check_health()
            time.sleep(POLL_INTERVAL_S)
    attempt.raise_if_ending()
    if exit_status:
        daemon.check_health_after_failed_call(attempt)
        raise StepFailedError(classifier.describe_exit(exit_status))
    return "\n".join(stdout_lines)
