"""Forks `vastfleet` processes from a parent that has imported everything, which saves about 3 CPU seconds each."""

import multiprocessing
import os
import subprocess
import sys

lazy from vastfleet.cli.main import main

# NiceGUI creates semaphores, which multiprocessing removes after a kill, with a warning.
os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        *("vastfleet.cli.main", "vastfleet.server.serve", "vastfleet.cli.backups", "vastfleet.ui.app"),
        *("vastfleet.cli.doctor", "vastfleet.cli.dry_run", "vastfleet.cli.init_prompts"),
        *("vastfleet.cli.shutdown.standalone", "vastfleet.server.trial.process", "vastfleet.sim.rehearsal.process"),
        *("psycopg", "sqlalchemy.dialects.postgresql.psycopg", "uvicorn.protocols.http.auto", "httpcore2"),
        *("uvicorn.protocols.websockets.auto", "pytest", __name__),
    ],
    on_error="fail",
)


class ForkedProcess:
    """The subset of `subprocess.Popen` that tests use. Output is appended to the paths `stdout` and `stderr`."""

    def __init__(self, arguments, env, cwd, stdout, stderr):
        self.args = arguments
        receiver, sender = _context.Pipe(duplex=False)
        self._process = _context.Process(target=_run_cli, args=(arguments, env, cwd, stdout, stderr, sender))
        self._process.start()
        sender.close()
        with receiver:
            receiver.recv()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, signal_number):
        if self.poll() is None:
            os.kill(self.pid, signal_number)

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()


def _run_cli(arguments, env, cwd, stdout, stderr, sender):
    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for descriptor, path in enumerate((os.devnull, stdout, stderr)):
        os.dup2(os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT), descriptor)
    with sender:
        sender.send("process group created")
    sys.argv = ["vastfleet", *arguments]
    main()
