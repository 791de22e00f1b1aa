"""The worker's state files, which persist across container restarts."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
from pathlib import Path

from .step_policy import StepProgress


class StateDirectory:
    """Write errors are ignored: a full disk must stop neither the heartbeats nor the watchdog."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def acquire_lock(self) -> int:
        """Block until any other worker and its job have exited. Return the file descriptor that holds the lock."""
        lock_fd = os.open(self.path, os.O_RDONLY)
        fcntl.flock(lock_fd, fcntl.LOCK_EX)
        return lock_fd

    def load_progress(self) -> StepProgress:
        try:
            record = json.loads((self.path / "record.json").read_bytes())
            return StepProgress(record["prepare_begun"], record["prepared"], record["rate"])
        except (OSError, ValueError, TypeError, KeyError):
            return StepProgress()

    def save_progress(self, progress: StepProgress) -> None:
        record = {"prepare_begun": progress.has_begun_prepare, "prepared": progress.is_prepared, "rate": progress.rate}
        self._write_file("record.json", json.dumps(record))

    def load_unaccepted_s(self) -> int:
        """The value is an integer, because start.sh updates the same file with shell arithmetic."""
        try:
            return int((self.path / "unaccepted_s").read_bytes())
        except (OSError, ValueError):
            return 0

    def save_unaccepted_s(self, seconds: int) -> None:
        self._write_file("unaccepted_s", str(seconds))

    def _write_file(self, name: str, text: str) -> None:
        with contextlib.suppress(OSError):
            temporary_path = self.path / f"{name}.part"
            temporary_path.write_text(text)
            temporary_path.replace(self.path / name)
