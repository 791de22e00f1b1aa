"""Runs one command and its descendants under a process reaper."""

from __future__ import annotations

import contextlib
import io
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import IO, Callable, Mapping, Sequence

LineHandler = Callable[[str], None]

_MAX_LINE_CHARS = 8192
_IMPORT_ROOT = str(Path(__file__).parents[2])
_REAPER_SCRIPT = (
    "import sys; sys.path[0] = sys.argv[1]; "
    "from vastfleet.worker.process_reaper import supervise_command; sys.exit(supervise_command(sys.argv[2:]))"
)


class ManagedProcess:
    """A context manager that, on exit, kills any remaining processes and reads the rest of their output.

    The reaper inherits `lock_fd`, so the next worker cannot start until these processes have exited.
    """

    def __init__(
        self, argv: Sequence[str], env: Mapping[str, str], lock_fd: int, on_stdout: LineHandler, on_stderr: LineHandler
    ) -> None:
        read_fd, write_fd = os.pipe()
        self._signal_pipe = os.fdopen(write_fd, "wb", buffering=0)
        try:
            self._reaper = subprocess.Popen(
                [sys.executable, "-S", "-c", _REAPER_SCRIPT, _IMPORT_ROOT, *argv],
                stdin=read_fd,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=env,
                pass_fds=[lock_fd],
                start_new_session=True,
            )
        finally:
            os.close(read_fd)
        self._reader_threads = [
            threading.Thread(target=_read_lines, args=pipe_and_handler, daemon=True)
            for pipe_and_handler in ((self._reaper.stdout, on_stdout), (self._reaper.stderr, on_stderr))
        ]
        for thread in self._reader_threads:
            thread.start()

    def __enter__(self) -> ManagedProcess:
        return self

    def __exit__(self, *_: object) -> None:
        self._signal_pipe.close()
        if self._reaper.wait() < 0:  # a signal killed the reaper before it could kill its process group
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._reaper.pid, signal.SIGKILL)
        for thread in self._reader_threads:
            thread.join(timeout=5)

    def poll_exit_status(self) -> int | None:
        """Return the exit status (128 + N for signal N), or None while any of the processes is alive."""
        return_code = self._reaper.poll()
        return 128 - return_code if return_code and return_code < 0 else return_code

    def send_sigterm(self) -> None:
        """Send SIGTERM to the command's whole process group."""
        with contextlib.suppress(BrokenPipeError):
            self._signal_pipe.write(bytes([signal.SIGTERM]))


def _read_lines(pipe: IO[bytes], on_line: LineHandler) -> None:
    with io.TextIOWrapper(pipe, encoding="utf-8", errors="replace") as stream:
        for line in iter(lambda: stream.readline(_MAX_LINE_CHARS), ""):
            on_line(line.rstrip("\n"))
