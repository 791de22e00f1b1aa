"""A rehearsal's steps and result."""

from collections.abc import Sequence
from typing import Literal

from vastfleet.views.base import ResponseModel

_LOG_REMEDIATION = "The log names the cause. If no setting explains it, report it as a bug."
REMEDIATIONS = {
    "settings": "Correct that setting.",
    "offers": "Relax the [workload] filters. This market is generated; `vastfleet doctor` checks the real one.",
    "plan": "Raise the limit or target that it names. These prices are generated; `vastfleet doctor` uses real ones.",
    "rent": _LOG_REMEDIATION,
    "boot": f"Check timeouts.boot and timeouts.heartbeat. {_LOG_REMEDIATION}",
    "prepare": f"Check timeouts.params, workload.disk_gb and workload.cuzk_memory_share. {_LOG_REMEDIATION}",
    "benchmark": f"Check timeouts.bench and limits.max_cost_per_proof. {_LOG_REMEDIATION}",
    "proof": _LOG_REMEDIATION,
    "destroy": _LOG_REMEDIATION,
}
STEPS = tuple(REMEDIATIONS)


class StepResult(ResponseModel):
    step: str
    status: Literal["ok", "fail"]
    detail: str


class RehearsalResult(ResponseModel):
    passed: bool
    steps: Sequence[StepResult]  # up to the first failure
    replaced_settings: Sequence[str]
    not_rehearsed: str
    failed_step: str | None = None
    reason: str | None = None
    remediation: str | None = None
    log: Sequence[str] = ()  # the last lines, after a failure
