"""A Curio node's task counts, listen address and registration expiry. No I/O."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Sequence

_REGISTRATION_TIMEOUT_S = 600
_MAX_MISSED_KEEPALIVES = 4  # Curio sends one per minute, or fewer if the connection hangs
_PROOF_TASKS = ("PoRep", "UpdateProve", "PSProve")
_SAMPLE_PATTERN = re.compile(r'^curio_harmonytask_(\w+)\{(?:.*,)?task_name="([^"]*)".*\} ([\d.e+]+)$', re.MULTILINE)


def build_listen_address(provider_instance_id: int, runner_id: int, first_port: int) -> str:
    """Curio identifies a node by its address, so two nodes with the same one would share their tasks and cordon.

    The port is unique within a fleet. The loopback IP differs between fleets, and after the loss of a database.
    """
    ip = f"127.{1 + (provider_instance_id >> 16) % 254}.{provider_instance_id >> 8 & 255}.{provider_instance_id & 255}"
    return f"{ip}:{first_port + runner_id % min(10_000, 65_536 - first_port)}"


def is_registration_at_risk(missed_keepalive_times: Sequence[float]) -> bool:
    """The cluster deletes a node after 10 minutes without a keepalive, and Curio registers only at startup."""
    latest_times = missed_keepalive_times[-_MAX_MISSED_KEEPALIVES:]
    return len(latest_times) == _MAX_MISSED_KEEPALIVES and latest_times[-1] - latest_times[0] <= _REGISTRATION_TIMEOUT_S


@dataclass(frozen=True)
class TaskCounts:
    active_proofs: int
    active_tasks: int  # excludes background tasks, which never finish
    completed_proofs: int


def parse_task_counts(metrics_text: str) -> TaskCounts | None:
    """Return None if the `active_tasks` gauge is missing, which must not be mistaken for an idle node."""
    samples = [(metric, task, int(float(value))) for metric, task, value in _SAMPLE_PATTERN.findall(metrics_text)]
    active_counts = {task: count for metric, task, count in samples if metric == "active_tasks"}
    if not active_counts:
        return None
    completed_counts = [(task, count) for metric, task, count in samples if metric == "tasks_completed"]
    return TaskCounts(
        active_proofs=sum(active_counts.get(task, 0) for task in _PROOF_TASKS),
        active_tasks=sum(count for task, count in active_counts.items() if not task.startswith("bg:")),
        completed_proofs=sum(count for task, count in completed_counts if task in _PROOF_TASKS),
    )
