"""Downloads every parameter file with `curio fetch-params`, which verifies checksums and resumes partial files."""

from __future__ import annotations

import contextlib
import threading
import time
from pathlib import Path
from typing import Mapping

from ..process import ManagedProcess
from ..workload import Attempt, PermanentStepError, StepFailedError, WorkloadContext
from .diagnosis import FailureClassifier
from .download_monitor import PROGRESS_INTERVAL_S, DownloadMonitor, DownloadProgress

_COMPLETION_MESSAGE = "parameter and key-fetching complete"


class CurioDownload:
    def __init__(self, context: WorkloadContext, directory: Path, monitor: DownloadMonitor) -> None:
        self._context = context
        self._directory = directory
        self._monitor = monitor

    def fetch_files(self, attempt: Attempt, params_env: Mapping[str, str]) -> None:
        classifier, completion = FailureClassifier("curio fetch-params"), threading.Event()

        def handle_line(line: str) -> None:
            classifier.handle_line(line)
            if _COMPLETION_MESSAGE in line:
                completion.set()

        # Curio logs _COMPLETION_MESSAGE at the info level.
        env = {**params_env, "GOLOG_LOG_LEVEL": "info", "XDG_CONFIG_HOME": str(self._configure_aria2())}
        with attempt.start(["curio", "fetch-params", "32GiB"], handle_line, handle_line, env=env) as process:
            self._monitor_process(attempt, process)
            exit_status = process.poll_exit_status()
        if exit_status:
            raise StepFailedError(classifier.describe_exit(exit_status))
        if not completion.is_set() and not attempt.is_ending:  # it also exits 0 when it is interrupted
            raise StepFailedError("curio fetch-params exited before the parameters were complete")

    def _monitor_process(self, attempt: Attempt, process: ManagedProcess) -> None:
        sample_started_at, initial_gb = time.monotonic(), _measure_stored_gb(self._directory)
        while process.poll_exit_status() is None and not attempt.is_ending:
            now, stored_gb = time.monotonic(), _measure_stored_gb(self._directory)
            if initial_gb and stored_gb <= initial_gb:  # Curio hashes the existing files before it downloads more
                sample_started_at, initial_gb = now, stored_gb
            sample = DownloadProgress(stored_gb - initial_gb, now - sample_started_at)
            if reason := self._monitor.record_sample(sample, stored_gb, self._context.job["min_disk_gb"]):
                raise PermanentStepError(reason)
            time.sleep(PROGRESS_INTERVAL_S)

    def _configure_aria2(self) -> Path:
        """Disable preallocation, which would hide the progress from disk usage. Return the XDG_CONFIG_HOME to use."""
        config_path = self._context.state_path / "config/aria2/aria2.conf"
        config_path.parent.mkdir(parents=True, exist_ok=True)
        config_path.write_text("file-allocation=none\nshow-console-readout=false\n")
        return config_path.parents[1]


def _measure_stored_gb(directory: Path) -> float:
    """Count allocated blocks, because a file that is downloaded in parallel segments is sparse."""
    block_count = 0
    for path in directory.iterdir():
        with contextlib.suppress(FileNotFoundError):
            block_count += path.stat().st_blocks
    return block_count * 512 / 1e9
