"""Decides which step runs, when to drain and when to retry. No I/O."""

from __future__ import annotations

import math
from dataclasses import dataclass

STEPS = ("prepare", "benchmark", "run")
COMMANDS = ("run", "drain", "stop")
PROOF_KINDS = ("porep", "snap")
DEFAULT_PROOF_KIND = "porep"

MAX_CONSECUTIVE_FAILURES = {"prepare": 4, "benchmark": 1, "run": 5}
_MIN_HEALTHY_RUN_S = 600


@dataclass(frozen=True)
class StepProgress:
    """The steps done on this instance, persisted in the state directory."""

    has_begun_prepare: bool = False
    is_prepared: bool = False
    rate: float | None = None  # the benchmark's result, in proofs per hour


@dataclass(frozen=True)
class RegistrationConfig:
    """The settings in the manager's response to /register."""

    runner_id: int
    skip_benchmark: bool
    heartbeat_interval_s: float
    drain_timeout_s: float
    params_timeout_s: float
    offer_ram_gib: float = math.inf


@dataclass(frozen=True)
class ManagerResponse:
    """The manager's instructions as of the latest heartbeat."""

    config: RegistrationConfig
    expected_step: str  # one of STEPS
    command: str  # one of COMMANDS
    proof_kind: str = DEFAULT_PROOF_KIND  # one of PROOF_KINDS


def select_step(response: ManagerResponse, progress: StepProgress) -> str | None:
    """Return the step to start, or None to wait. A drain blocks only `run`, the one step that accepts work."""
    if response.command == "stop":
        return None
    if response.expected_step == "prepare":
        return None if progress.is_prepared else "prepare"
    if response.expected_step == "benchmark":
        return "benchmark" if progress.rate is None else None
    return "run" if response.command == "run" else None


def is_drain_required(response: ManagerResponse, progress: StepProgress) -> bool:
    """Also True if a manager with older state expects a benchmark that was skipped, because that needs the GPU."""
    return response.command == "drain" or select_step(response, progress) == "benchmark"


def count_consecutive_failures(previous_count: int, step: str, duration_s: float, proof_count: int) -> int:
    was_healthy = step == "run" and (proof_count > 0 or duration_s >= _MIN_HEALTHY_RUN_S)
    return 1 if was_healthy else previous_count + 1


def compute_backoff_s(failure_count: int, heartbeat_interval_s: float) -> float:
    """Return 5, 10, 20, 40, then 60 seconds, scaled down if `heartbeat_interval_s` is below 5."""
    return min(heartbeat_interval_s, 5.0) * min(1 << (failure_count - 1), 12)
