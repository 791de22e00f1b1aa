"""The worker's entry point. start.sh has already fetched the bundle and chosen the state directory."""

from __future__ import annotations

import json
import os
import signal
import sys
import threading
import traceback
import zipfile
from pathlib import Path
from typing import Callable, Mapping

from .custom import CustomWorkload
from .http_client import HttpClient
from .listener import ManagerListener
from .logs import LogShipper
from .manager_client import ManagerClient
from .node.workload import NodeWorkload
from .owned_host import OwnedHostWorker
from .relay import RelayWorkload
from .runner import ResourceRequirements, StepRunner
from .state_directory import StateDirectory
from .watchdog import Watchdog
from .workload import Workload, WorkloadContext, start_thread

_EXIT_FLUSH_TIMEOUT_S = 3
WORKLOADS: Mapping[str, Callable[[WorkloadContext], Workload]] = {
    "custom": CustomWorkload,
    "node": NodeWorkload,
    "relay": RelayWorkload,
}


def main() -> None:
    # PID 1 of a container ignores signals that have no handler. After the exit, the process reapers kill the job.
    _set_termination_handler(lambda: os._exit(0))

    if "VASTFLEET_SIGNING_KEY" in os.environ:
        worker = OwnedHostWorker()
        _set_termination_handler(lambda: _flush_logs_and_exit(worker.logs))
        worker.run_forever()

    # The credentials are removed from the environment, so that no command inherits them.
    token = os.environ.pop("VASTFLEET_WORKER_TOKEN")
    vast_http = HttpClient(os.environ["VASTFLEET_VAST_URL"], os.environ.pop("CONTAINER_API_KEY", ""))
    listener = ManagerListener(os.environ) if "VASTFLEET_LISTEN" in os.environ else None
    manager_http = HttpClient(os.environ["VASTFLEET_URL"], token, listener)
    launch_id = token.partition(".")[0]

    state_directory = StateDirectory(Path(os.environ["VASTFLEET_STATE_DIR"]))
    lock_fd = state_directory.acquire_lock()
    logs = LogShipper(manager_http, launch_id)
    _set_termination_handler(lambda: _flush_logs_and_exit(logs))
    abandoned_timeout_s = float(os.environ["VASTFLEET_ABANDONED_S"])
    watchdog = Watchdog(vast_http, os.environ.get("CONTAINER_ID", ""), abandoned_timeout_s, state_directory, logs)

    def run_workload() -> None:
        with zipfile.ZipFile(sys.argv[0]) as bundle:
            job = json.loads(bundle.read("job.json"))
        context = WorkloadContext(job, launch_id, state_directory.path, manager_http, logs)
        requirements = ResourceRequirements(job.get("min_ram_gb", 0), job.get("min_disk_gb", 0))
        runner = StepRunner(WORKLOADS[job["mode"]](context), requirements, state_directory, logs, lock_fd)
        label = os.environ.get("VAST_CONTAINERLABEL", "")
        start_thread(ManagerClient(context, label, runner, watchdog.reset_timer).run_sync_loop)
        try:
            runner.run_steps()
        except Exception as error:
            runner.fatal_error = f"the worker crashed: {error!r}"
            raise

    # Only the watchdog runs on the main thread, so a crash in any other code cannot leave the instance billing.
    threading.excepthook = lambda _: logs.log_message(traceback.format_exc())
    if listener:
        listener.start_accepting()
    start_thread(logs.run_push_loop)
    start_thread(run_workload)
    watchdog.run_until_destroyed()
    while True:  # vast.ai would restart a worker that exited
        signal.pause()


def _set_termination_handler(handler: Callable[[], None]) -> None:
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: handler())


def _flush_logs_and_exit(logs: LogShipper) -> None:
    """Flush in a thread: the manager may not respond, and the interrupted code may hold one of the locks of `logs`."""
    start_thread(logs.flush_buffers).join(_EXIT_FLUSH_TIMEOUT_S)
    os._exit(0)
