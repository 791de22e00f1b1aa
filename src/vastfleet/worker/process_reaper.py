"""A subreaper process between the worker and one command, which leaves no descendant of the command running.

Its standard input is a pipe from the worker. Each byte is a signal number for the command's process group. EOF,
which occurs even if the worker gets SIGKILL, kills every descendant.
It exits with the command's exit status once all descendants have exited. If a forwarded SIGTERM killed the command,
as it does a shell, the exit status is that of a child that outlived the command.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Iterator

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def supervise_command(argv: list[str]) -> int:
    _call_prctl(_PR_SET_CHILD_SUBREAPER, 1)  # orphans are reparented to this process, whatever their process group
    for group_signal in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(group_signal, lambda *_: None)  # unlike SIG_IGN, a handler is not inherited
    try:
        command = subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, preexec_fn=lambda: _call_prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        )
    except OSError as error:
        print(f"cannot start {argv[0]}: {error.strerror}", file=sys.stderr)
        return 127
    exit_status: int | None = None
    is_signalled = is_pipe_closed = False
    while True:
        try:
            pid, wait_status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            if not any(_find_descendants()):
                return exit_status or 0
            pid = 0
        has_outlived_command = pid and is_signalled and not is_pipe_closed and exit_status == 128 + signal.SIGTERM
        if pid == command.pid or has_outlived_command:
            exit_status = _decode_wait_status(wait_status)
        if pid:
            continue
        # After a signal, a shell may exit while its children are still finishing their work, so they are not killed.
        if is_pipe_closed or (exit_status is not None and not is_signalled):
            _kill_descendants()
            time.sleep(0.01)
        elif select.select([0], [], [], 0.05)[0]:
            signal_byte = os.read(0, 1)
            is_signalled, is_pipe_closed = True, not signal_byte
            if signal_byte:
                os.killpg(0, signal_byte[0])


def _decode_wait_status(wait_status: int) -> int:
    return 128 + os.WTERMSIG(wait_status) if os.WIFSIGNALED(wait_status) else os.WEXITSTATUS(wait_status)


def _kill_descendants() -> None:
    """The children of a killed process are reparented to this one, and the next call kills them."""
    for pid in _find_descendants():
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)


def _find_descendants() -> Iterator[int]:
    """Yield the pids of this process's live children and of the other members of its session."""
    reaper_pid = os.getpid()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, ValueError):
            state, parent_pid, _, session_id = (process / "stat").read_bytes().rpartition(b")")[2].split()[:4]
            if state != b"Z" and reaper_pid in (int(parent_pid), int(session_id)) and int(process.name) != reaper_pid:
                yield int(process.name)


def _call_prctl(option: int, value: int) -> None:
    # Python can be built without ctypes. A process that leaves the session is then not killed.
    with contextlib.suppress(ImportError):
        import ctypes

        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)
