"""Reads cuzk's /status document. No I/O."""

from __future__ import annotations

import json
from typing import Any, Mapping

_MAX_STATUS_CHARS = 32 * 1024  # half of the heartbeat size limit


def parse_status(body: str) -> dict[str, Any]:
    try:
        return {**json.loads(body)}
    except (ValueError, TypeError):
        return {}


def truncate_status(status: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the largest fields to fit a heartbeat. Failed jobs can accumulate in `pipelines`."""
    truncated = dict(status)
    while len(json.dumps(truncated)) > _MAX_STATUS_CHARS:
        del truncated[max(truncated, key=lambda name: len(json.dumps(truncated[name])))]
    return truncated


def list_allocations(status: Mapping[str, Any], cache_name: str) -> list[str]:
    """Return the circuit ids in the cache "srs" (proving keys) or "pce" (pre-compiled circuits)."""
    return [entry["circuit_id"] for entry in status.get("allocations", {}).get(cache_name, ())]


def collect_progress_markers(status: Mapping[str, Any]) -> set[tuple[str, object]]:
    """A marker that the previous status lacks shows progress. The arrival or removal of a job adds none."""
    return {
        ("total_completed", status.get("counters", {}).get("total_completed")),
        *((name, circuit_id) for name in ("srs", "pce") for circuit_id in list_allocations(status, name)),
        *((job["job_id"], job["partitions_done"]) for job in status.get("pipelines", ()) if job["partitions_done"]),
    }
