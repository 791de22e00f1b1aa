"""The directory of proof parameters, which holds one proof kind's files in relay mode, and all of them in node mode."""

from __future__ import annotations

import errno
import time
from concurrent.futures import ThreadPoolExecutor, wait

from ..limits import read_free_disk_gb
from ..workload import Attempt, PermanentStepError, WorkloadContext
from .curio_download import CurioDownload
from .download import FileDownload
from .download_monitor import PROGRESS_INTERVAL_S, DownloadMonitor, DownloadProgress
from .gateway import GatewayClient

THROTTLING_PREFIX = "the parameter gateway is throttling"  # the manager matches it, so as not to penalize the machine
_DISK_USAGE_FACTOR = 1.6  # beside the parameters, cuzk writes a circuit cache of up to 0.6 times their size


class ParamsCache:
    def __init__(self, context: WorkloadContext) -> None:
        self.path = context.state_path / (context.job["params_dir"] or "params")
        self._context = context
        self._monitor: DownloadMonitor | None = None

    @property
    def progress(self) -> float | None:
        monitor = self._monitor
        return monitor.progress if monitor else None

    @property
    def env(self) -> dict[str, str]:
        """The environment variables for every program that reads or downloads the parameters."""
        mirror_url = self._context.job["params_mirror"]
        gateway_env = {"IPFS_GATEWAY": mirror_url.rstrip("/") + "/"} if mirror_url else {}
        return {"FIL_PROOFS_PARAMETER_CACHE": str(self.path), **gateway_env}

    def download_files(self, attempt: Attempt, kind: str = "porep") -> None:
        """Return early if `attempt.is_ending`. In node mode `kind` has no effect, as Curio requires every file."""
        if self._monitor is None or self._monitor.kind != kind:
            self._monitor = DownloadMonitor(kind, attempt.config.params_timeout_s)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if self._context.job["mode"] == "node":
                CurioDownload(self._context, self.path, self._monitor).fetch_files(attempt, self.env)
            else:
                self._download_from_gateway(attempt, self._monitor)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise PermanentStepError(f"the disk is full at {self.path}; raise workload.disk_gb") from error
        finally:
            self._monitor.progress = None
        self._monitor = None

    def _download_from_gateway(self, attempt: Attempt, monitor: DownloadMonitor) -> None:
        gateway = GatewayClient(self._context.job["params_gateway"], attempt.config.heartbeat_interval_s)
        downloads_by_kind = {
            kind: [FileDownload(file, self.path, self._context.state_path, gateway) for file in files]
            for kind, files in self._context.job["params_files"].items()
        }
        downloads = downloads_by_kind.pop(monitor.kind)
        self._free_disk_space(downloads, [download for each in downloads_by_kind.values() for download in each])
        sample_started_at: float | None = None

        def fetch_files() -> None:
            nonlocal sample_started_at
            for download in downloads:
                download.verify_existing_file()
            sample_started_at = time.monotonic()
            for download in downloads:
                download.fetch_file()

        pool = ThreadPoolExecutor(1)
        future = pool.submit(fetch_files)
        try:
            while wait([future], PROGRESS_INTERVAL_S).not_done:
                if attempt.is_ending:
                    return
                total_gb = sum(download.size_bytes for download in downloads) / 1e9
                stored_gb = sum(download.stored_bytes for download in downloads) / 1e9
                received_gb = sum(download.received_bytes for download in downloads) / 1e9
                sample = DownloadProgress(received_gb, time.monotonic() - sample_started_at if sample_started_at else 0)
                if reason := monitor.record_sample(sample, stored_gb, total_gb):
                    advice = f"{THROTTLING_PREFIX} (status 429), so set workload.params_mirror; "
                    raise PermanentStepError(advice + reason if gateway.was_throttled else reason)
            future.result()
        finally:
            gateway.cancel_requests()
            pool.shutdown(wait=False)  # a cancelled request may block until its socket times out

    def _free_disk_space(self, downloads: list[FileDownload], other_downloads: list[FileDownload]) -> None:
        """Delete cuzk's circuit caches, which it never reads, and then `other_downloads`, until `downloads` fit."""
        required_bytes = _DISK_USAGE_FACTOR * sum(download.size_bytes for download in downloads)
        missing_gb = (required_bytes - sum(download.measure_disk_usage_bytes() for download in downloads)) / 1e9
        if read_free_disk_gb(self.path) < missing_gb:
            for path in self.path.glob("pce-*"):
                path.unlink()
        if read_free_disk_gb(self.path) < missing_gb:
            for download in other_downloads:
                download.delete_files()
