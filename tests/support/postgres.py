"""A real, temporary PostgreSQL server. Tests use the fixture `database_url`."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
import pytest

from tests.support.requirements import skip_missing_program

SUPERUSER, PASSWORD = "postgres", "throwaway"
OPTIONS = "-c listen_addresses=127.0.0.1 -c unix_socket_directories= -c fsync=off -c autovacuum=off"


def find_binaries():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = debian[-1] if debian else shutil.which("initdb")
    return Path(initdb).resolve().parent if initdb else None


class PostgresServer:
    def __init__(self, binaries, directory):
        self._binaries = binaries
        self._directory = directory
        self._owner_options = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            owner = pwd.getpwnam("nobody")
            os.chown(directory, owner.pw_uid, owner.pw_gid)
            self._owner_options = {"user": owner.pw_uid, "group": owner.pw_gid, "extra_groups": []}
        (directory / "password").write_text(PASSWORD)
        (directory / "password").chmod(0o644)
        self._run_program(
            "initdb", "-U", SUPERUSER, "--pwfile=password", "--auth=scram-sha-256",
            "--no-sync", "--no-locale", "--encoding=UTF8",
        )  # fmt: skip

    def start(self, attempt_count=3):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        try:
            self._run_program("pg_ctl", "start", "--wait", "--log=log", "-o", f"-p {self.port} {OPTIONS}")
        except RuntimeError as error:
            if attempt_count == 1:
                error.add_note((self._directory / "log").read_text())
                raise
            self.start(attempt_count - 1)  # a parallel test may have taken the port

    def stop(self):
        self._run_program("pg_ctl", "stop", "--wait", "--mode=immediate")

    def get_url(self, database="postgres", user=SUPERUSER, password=PASSWORD):
        return f"postgresql://{user}:{password}@127.0.0.1:{self.port}/{database}"

    @contextmanager
    def create_database(self):
        """Yield the URL of an empty database."""
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.get_url(), autocommit=True) as admin:
            admin.execute(f"CREATE DATABASE {name}")
            try:
                yield self.get_url(name)
            finally:
                admin.execute(f"DROP DATABASE {name} WITH (FORCE)")

    @contextmanager
    def block_connections(self, url):
        """Terminate every connection to the database at `url`, and reject new ones."""
        name = url.rpartition("/")[2]
        with psycopg.connect(self.get_url(), autocommit=True) as admin:
            admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
            admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name])
            try:
                yield
            finally:
                admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")

    @contextmanager
    def freeze_processes(self, _url):
        """Suspend the whole server. Its sockets stay open, so clients get no response and no error."""
        postmaster_pid = int((self._directory / "data/postmaster.pid").read_text().split()[0])
        with psycopg.connect(self.get_url(), autocommit=True) as admin:
            os.kill(postmaster_pid, signal.SIGSTOP)
            pids = [pid for (pid,) in admin.execute("SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()")]
        try:
            _send_signals(pids, signal.SIGSTOP)
            yield
        finally:
            _send_signals([*pids, postmaster_pid], signal.SIGCONT)

    def _run_program(self, program, *arguments):
        command = [self._binaries / program, "-D", "data", *arguments]
        result = subprocess.run(
            command, cwd=self._directory, capture_output=True, text=True, check=False, **self._owner_options
        )
        if result.returncode:
            raise RuntimeError(f"{program} failed: {result.stderr}")


def _send_signals(pids, signal_number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signal_number)


@contextmanager
def run_postgres():
    binaries = find_binaries()
    if binaries is None:
        skip_missing_program("PostgreSQL is missing: run `apt-get install postgresql`, or put initdb on PATH")
    # The user `nobody` cannot access pytest's temporary directory.
    with tempfile.TemporaryDirectory(prefix="vastfleet-postgres-") as directory:
        server = PostgresServer(binaries, Path(directory))
        server.start()
        try:
            yield server
        finally:
            server.stop()


@pytest.fixture(scope="session")
def postgres():
    with run_postgres() as server:
        yield server


@pytest.fixture
def database_url(postgres):
    with postgres.create_database() as url:
        yield url
