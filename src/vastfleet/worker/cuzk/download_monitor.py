"""Tracks the progress of the parameter download, and detects early that it cannot meet timeouts.params."""

from __future__ import annotations

import time
from dataclasses import dataclass

PROGRESS_INTERVAL_S = 0.25
_MAX_SAMPLING_PERIOD_S = 300
_SPEED_TOLERANCE_FACTOR = 1.25


@dataclass(frozen=True)
class DownloadProgress:
    downloaded_gb: float
    elapsed_s: float


def check_speed(sample: DownloadProgress, remaining_gb: float, remaining_s: float, timeout_s: float) -> str | None:
    """Return an error message if `sample` is long enough to show that the download cannot finish in `remaining_s`."""
    if sample.elapsed_s < min(_MAX_SAMPLING_PERIOD_S, timeout_s / 10) or remaining_gb <= 0:
        return None
    gb_per_s = sample.downloaded_gb / sample.elapsed_s
    if gb_per_s * remaining_s * _SPEED_TOLERANCE_FACTOR >= remaining_gb:
        return None
    return (
        f"the download is too slow: {remaining_gb:.3g} GB remaining at {gb_per_s * 8000:.0f} Mbit/s, "
        f"with {max(remaining_s, 0) / 60:.0f} minutes left of timeouts.params"
    )


class DownloadMonitor:
    """The attempts of one download share a monitor, and so a timeout."""

    def __init__(self, kind: str, timeout_s: float) -> None:
        self.kind = kind
        self.progress: float | None = None
        self._timeout_s = timeout_s
        self._deadline = time.monotonic() + timeout_s

    def record_sample(self, sample: DownloadProgress, stored_gb: float, total_gb: float) -> str | None:
        """Return an error message if the download is too slow."""
        self.progress = min(1, stored_gb / total_gb) if total_gb else None
        return check_speed(sample, total_gb - stored_gb, self._deadline - time.monotonic(), self._timeout_s)
