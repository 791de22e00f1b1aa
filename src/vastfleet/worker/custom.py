"""The custom mode: each step runs one of the operator's shell commands."""

from __future__ import annotations

import math
import threading
from dataclasses import replace
from functools import partial

from .workload import Attempt, StepFailedError, WorkloadContext, WorkloadStatus

_MAX_EXCERPT_CHARS = 200


class CustomWorkload:
    def __init__(self, context: WorkloadContext) -> None:
        self._job = context.job
        self._status = WorkloadStatus(is_busy=True, proof_count=0)
        self._status_lock = threading.Lock()

    def prepare_instance(self, attempt: Attempt) -> None:
        if self._job["prepare"].strip():
            self._run_command(attempt)

    def run_benchmark(self, attempt: Attempt) -> float:
        return parse_rate(self._run_command(attempt))

    def run_job(self, attempt: Attempt) -> None:
        self._run_command(attempt)

    def get_status(self) -> WorkloadStatus:
        return self._status

    def _run_command(self, attempt: Attempt) -> str:
        """Run the command for `attempt.step`, and return the last non-empty line of its standard output."""
        self._status = WorkloadStatus(is_busy=True, proof_count=self._status.proof_count)
        last_lines = {"stdout": "", "stderr": ""}

        def handle_line(stream: str, line: str) -> None:
            last_lines[stream] = line.strip() or last_lines[stream]
            with self._status_lock:
                self._status = apply_status_line(self._status, attempt.step, line)

        argv = ["sh", "-c", self._job[attempt.step]]
        with attempt.start(argv, partial(handle_line, "stdout"), partial(handle_line, "stderr")) as process:
            exit_status = attempt.wait_for_exit(process)
        self._status = replace(self._status, progress=None)
        if exit_status:
            excerpt = (last_lines["stderr"] or last_lines["stdout"] or "no output")[:_MAX_EXCERPT_CHARS]
            raise StepFailedError(f"{attempt.step} exited with status {exit_status}: {excerpt}")
        return last_lines["stdout"]


def parse_rate(last_line: str) -> float:
    rate = _parse_float_or_nan(last_line)
    if not 0 <= rate < math.inf:
        actual = repr(last_line[:_MAX_EXCERPT_CHARS]) if last_line else "no output"
        raise StepFailedError(f"the benchmark's last line must be a number of proofs per hour, got {actual}")
    return rate


def apply_status_line(status: WorkloadStatus, step: str, line: str) -> WorkloadStatus:
    """Return `status` updated by a `vastfleet: ...` line. Any other line leaves it unchanged."""
    prefix, _, message = line.strip().partition(" ")
    if prefix != "vastfleet:":
        return status
    keyword, _, value = message.partition(" ")
    if step == "run" and message in ("busy", "idle"):
        return replace(status, is_busy=message == "busy")
    if step == "run" and message == "done":
        return replace(status, proof_count=status.proof_count + 1)
    if keyword == "progress" and 0 <= (progress := _parse_float_or_nan(value)) <= 1:
        return replace(status, progress=progress)
    return status


def _parse_float_or_nan(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
