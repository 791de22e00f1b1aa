"""Runs an instance's real start script and worker as local processes, with fakes of the image's programs."""

import asyncio
import contextlib
import fcntl
import os
import shlex
import subprocess
import sys
from collections.abc import AsyncIterator
from pathlib import Path

from vastfleet.common.errors import InvalidInputError
from vastfleet.domain.instance import Instance
from vastfleet.sim.emulator import Container

INPUT_FILENAME = "c1.json"
LOG_FILENAME = "container.log"
# Kills the container's process group once stdin closes, which also happens if the rehearsal gets SIGKILL.
_SUPERVISOR_SCRIPT = '"$@" & read _; kill -KILL 0'


@contextlib.asynccontextmanager
async def run_container(
    container: Container, instance: Instance, directory: Path, request_id: str
) -> AsyncIterator[subprocess.Popen[bytes]]:
    """The container inherits no variable of this process. On exit, all its processes have ended."""
    _write_image(directory, instance)
    env = {
        **container.environment,
        "HOME": str(directory),
        "TMPDIR": str(directory),
        "VASTFLEET_HOME": str(directory / "state"),
        "PATH": f"{directory / 'bin'}:{os.defpath}",
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).with_name("site")), *map(os.path.abspath, sys.path)]),
        "FAKE_CUZK_DIRECTORY": str(directory),
        "REHEARSAL_REQUEST_ID": request_id,
    }
    process = _start_process(container, directory, env)
    try:
        yield process
    finally:
        await asyncio.to_thread(_stop_processes, process, directory / "state" / instance.launch_id)


def _write_image(directory: Path, instance: Instance) -> None:
    """The container has the offer's memory and disk, and its benchmark reports the planner's estimate."""
    python, rate = shlex.quote(sys.executable), instance.expected_rate
    programs = {
        "python3": f'exec {python} "$@"',
        "cuzk": f'exec {python} -m vastfleet.sim.rehearsal.fake_cuzk "$@"',
        "cuzk-bench": f"printf 'status: COMPLETED\\nfailed: 0\\nthroughput: {rate / 60:.6f} proofs/min\\n'",
        "fake-benchmark": f"echo {rate}",
        "fake-job": "echo 'vastfleet: done'; echo 'vastfleet: idle'; exec sleep 3600",
    }
    (directory / "bin").mkdir()
    for name, command in programs.items():
        (directory / "bin" / name).write_text(f"#!/bin/sh\n{command}\n")
        (directory / "bin" / name).chmod(0o700)
    if not os.access(directory / "bin/cuzk", os.X_OK):
        raise InvalidInputError(f"{directory.parent} is mounted noexec; set TMPDIR to another directory")
    (directory / "meminfo").write_text(f"MemTotal: {int(instance.offer.ram_mb * 1024)} kB\n")
    (directory / "free_disk_bytes").write_text(str(int(instance.disk_gb * 1e9)))
    (directory / "cgroup").touch()
    (directory / INPUT_FILENAME).touch()


def _start_process(container: Container, directory: Path, env: dict[str, str]) -> subprocess.Popen[bytes]:
    onstart = container.onstart or ""
    argv = [onstart, *container.args] if container.args else ["sh", "-c", onstart]  # the latter with workload.ssh
    with (directory / LOG_FILENAME).open("wb") as log:
        return subprocess.Popen(
            ["sh", "-c", _SUPERVISOR_SCRIPT, "sh", *argv],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            cwd=directory,
            env=env,
            start_new_session=True,
        )


def _stop_processes(process: subprocess.Popen[bytes], state_path: Path) -> None:
    process.communicate()
    # The worker's process reapers hold this lock until they have killed its commands.
    with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as stack:
        lock_fd = os.open(state_path, os.O_RDONLY)
        stack.callback(os.close, lock_fd)
        fcntl.flock(lock_fd, fcntl.LOCK_EX)
