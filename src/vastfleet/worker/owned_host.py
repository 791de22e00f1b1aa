"""The worker on one of the operator's own machines. It has no watchdog, and writes only to its state directory."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import sys
import time
import zipfile
from pathlib import Path
from typing import Any, NoReturn

from .http_client import HttpClient
from .logs import LogShipper
from .manager_client import ManagerClient
from .relay import RelayWorkload
from .runner import ResourceRequirements, StepRunner
from .state_directory import StateDirectory
from .workload import POLL_INTERVAL_S, WorkloadContext, start_thread

_RESTART_DELAY_HEARTBEATS = 10  # after a fatal error
_CURIO_PARAMS_DIRECTORY = "/var/tmp/filecoin-proof-parameters"


class OwnedHostWorker:
    """join.py has put the bundle in the state directory."""

    def __init__(self) -> None:
        self._join_env = dict(os.environ)
        # Both credentials are removed from the environment, so that no command inherits them.
        token = os.environ.pop("VASTFLEET_WORKER_TOKEN")
        del os.environ["VASTFLEET_SIGNING_KEY"]
        bundle_path, host_id = Path(sys.argv[0]), token.partition(".")[0]
        self._bundle_sha256 = hashlib.sha256(bundle_path.read_bytes()).hexdigest()
        with zipfile.ZipFile(bundle_path) as bundle:
            job, self._join_source = json.loads(bundle.read("job.json")), bundle.read("vastfleet/worker/join.py")
        state_directory = StateDirectory(bundle_path.parent)
        lock_fd = state_directory.acquire_lock()
        manager_http = HttpClient(os.environ["VASTFLEET_URL"], token)
        self.logs = LogShipper(manager_http, host_id)
        _link_existing_params(job, state_directory.path / "params")
        # The job's directory and port are meant for a container. Here they may belong to another program.
        job = {**job, "params_dir": "params", "cuzk_port": 0}
        self._context = WorkloadContext(job, host_id, state_directory.path, manager_http, self.logs)
        requirements = ResourceRequirements(0, 0)  # they select offers; cuzk and the download check their own needs
        self._runner = StepRunner(RelayWorkload(self._context), requirements, state_directory, self.logs, lock_fd)

    def run_forever(self) -> NoReturn:
        """Restart through join.py, which fetches the current release, and exits if the token has been revoked."""
        with contextlib.suppress(OSError):  # if memory runs out, the kernel kills cuzk before any other program
            Path("/proc/self/oom_score_adj").write_text("1000")
        with contextlib.suppress(ChildProcessError):  # the process reapers from before a restart
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        start_thread(self.logs.run_push_loop)
        start_thread(ManagerClient(self._context, self._bundle_sha256, self._runner, lambda: None).run_sync_loop)
        start_thread(self._runner.run_steps)
        self._wait_until_restart_is_due()
        self.logs.log_message("restarting the worker")
        self.logs.flush_buffers()
        os.execve(sys.executable, [sys.executable, "-c", self._join_source.decode()], self._join_env)

    def _wait_until_restart_is_due(self) -> None:
        """The manager drains a host only to replace its worker. A refused token drains it too."""
        runner, healthy_at = self._runner, time.monotonic()
        while True:
            time.sleep(POLL_INTERVAL_S)
            if runner.fatal_error is None:
                healthy_at = time.monotonic()
            if response := runner.manager_response:
                delay_s = _RESTART_DELAY_HEARTBEATS * response.config.heartbeat_interval_s
                if (response.command == "drain" and not runner.is_busy) or time.monotonic() - healthy_at > delay_s:
                    return


def _link_existing_params(job: dict[str, Any], params_path: Path) -> None:
    """Reuse Curio's parameter files through symbolic links. The worker may delete a link, but never its target."""
    source_directory = Path(os.environ.get("FIL_PROOFS_PARAMETER_CACHE") or _CURIO_PARAMS_DIRECTORY).absolute()
    params_path.mkdir(exist_ok=True)
    for files in job["params_files"].values():
        for file in files:
            if os.access(source_directory / file["name"], os.R_OK):
                with contextlib.suppress(FileExistsError):
                    (params_path / file["name"]).symlink_to(source_directory / file["name"])
