"""Supervises the proving Curio process, which would exhaust its tasks' attempts in seconds if it outlived the relay."""

import asyncio
import contextlib
import logging
import os
import shlex
import shutil
import signal
import sys
from collections.abc import AsyncIterator
from pathlib import Path

from vastfleet.common.clock import Clock
from vastfleet.common.errors import InvalidInputError
from vastfleet.common.units import MINUTE
from vastfleet.domain.alerts import AlertCondition

log = logging.getLogger(__name__)

# The reaper kills the command's descendants when its standard input closes, which covers any exit of the relay.
REAPER_SCRIPT = (
    "import sys; from vastfleet.worker.process_reaper import supervise_command; "
    "sys.exit(supervise_command(sys.argv[1:]))"
)
STOP_TIMEOUT_S = 30
STABLE_UPTIME = 2 * MINUTE
MAX_BACKOFF = MINUTE


class CurioProcess:
    def __init__(self, command: str, repo_path: Path, clock: Clock) -> None:
        """Curio creates `repo_path`. With its default, ~/.curio, it would attach another node's storage paths."""
        self._argv = shlex.split(command)
        # Curio's --repo-path flag overrides the variable.
        self._env = os.environ | {"CURIO_REPO_PATH": os.environ.get("CURIO_REPO_PATH") or str(repo_path)}
        self._clock = clock
        self._condition: AlertCondition | None = None
        self._stable_at = 0.0
        if self._argv and not shutil.which(self._argv[0]):
            raise InvalidInputError(f"relay.command: {self._argv[0]} is not an executable; give its full path")

    def get_alert_conditions(self) -> list[AlertCondition]:
        return [self._condition] if self._condition and self._clock.now() < self._stable_at else []

    @contextlib.asynccontextmanager
    async def supervise_process(self) -> AsyncIterator[None]:
        if not self._argv:
            log.warning("relay.command is not set, so stop the proving Curio process whenever the relay stops")
            yield
            return
        task = asyncio.create_task(self._restart_forever())
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])

    async def _restart_forever(self) -> None:
        backoff = 1.0
        while True:
            started_at = self._clock.now()
            try:
                outcome = f"exited with status {await self._run_process()}"
            except OSError as error:
                outcome = f"could not be started ({error.strerror})"
            was_stable = self._clock.now() - started_at > STABLE_UPTIME
            backoff = 1.0 if was_stable else min(MAX_BACKOFF, 2 * backoff)
            message = f"The proving Curio process {outcome}, and is being restarted. See the relay's log."
            log.warning("%s", message)
            self._condition = AlertCondition("relay_curio", "critical", message)
            self._stable_at = self._clock.now() + backoff + STABLE_UPTIME
            await self._clock.sleep(backoff)

    async def _run_process(self) -> int:
        argv = [sys.executable, "-P", "-c", REAPER_SCRIPT, *self._argv]
        reaper = await asyncio.create_subprocess_exec(
            *argv, env=self._env, stdin=asyncio.subprocess.PIPE, start_new_session=True
        )
        assert reaper.stdin is not None
        try:
            return await reaper.wait()
        except asyncio.CancelledError:
            reaper.stdin.write(bytes([signal.SIGTERM]))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(reaper.wait(), STOP_TIMEOUT_S)
            raise
        finally:
            reaper.stdin.close()
            if await reaper.wait() < 0:  # a signal killed the reaper before it could kill the command
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(reaper.pid, signal.SIGKILL)
