"""Loads the Snap verifying key, then verifies the scheduler's Snap results in a thread, one at a time."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Iterator

from vastfleet.common.clock import Clock
from vastfleet.common.errors import UnavailableError
from vastfleet.common.text import format_count
from vastfleet.common.units import MINUTE, compute_backoff
from vastfleet.domain.alerts import AlertCondition
from vastfleet.relay.server.calls import SnapResult
from vastfleet.relay.server.groth16 import VerifyingKey, verify_snap
from vastfleet.relay.server.scheduler import ProofScheduler
from vastfleet.relay.server.snap_key import SelfCheckError, SnapKeySource

log = logging.getLogger(__name__)

MAX_BACKOFF = MINUTE
KEY_REMEDIATION = "Run `curio fetch-params 32GiB`, or set FIL_PROOFS_PARAMETER_CACHE or workload.params_mirror."
FALLBACK_MESSAGE = "Snap proofs get only a length check, and trusted machines are preferred for them. Report this bug."


class SnapVerifier:
    def __init__(self, scheduler: ProofScheduler, key_source: SnapKeySource, clock: Clock) -> None:
        self._scheduler = scheduler
        self._key_source = key_source
        self._clock = clock
        self._key_error: UnavailableError | SelfCheckError | None = None

    @contextlib.asynccontextmanager
    async def run_in_background(self) -> AsyncIterator[None]:
        """An unexpected error stops the relay, which would otherwise leave every Snap call unanswered."""
        async with asyncio.TaskGroup() as tasks:
            task = tasks.create_task(self._verify_forever())
            yield
            task.cancel()

    def get_alert_conditions(self) -> Iterator[AlertCondition]:
        if isinstance(self._key_error, SelfCheckError):
            yield AlertCondition("snap_self_check", "critical", f"{self._key_error} {FALLBACK_MESSAGE}")
        elif self._key_error:
            count = len(self._scheduler.blocked_calls)
            waiting = format_count(count, "Snap call is", "Snap calls are")
            message = f"{self._key_error} {waiting} waiting for it. {KEY_REMEDIATION}"
            yield AlertCondition("snap_key_missing", "critical" if count else "warning", message)
        if machine_ids := self._scheduler.journal.get_correlated_machine_ids(self._clock.now()):
            message = (
                f"Snap proofs from {len(machine_ids)} machines failed verification, so the inputs, the image or the "
                "verifier may be at fault. None of those proofs reached Curio. The relay's log names each request."
            )
            yield AlertCondition("snap_invalid", "critical", message)

    async def _verify_forever(self) -> None:
        key = await self._wait_for_key()
        results: asyncio.Queue[SnapResult] = asyncio.Queue()  # at most one for each call
        self._scheduler.unblock_snaps(results.put_nowait if key else None, self._clock.now())
        while key:
            result = await results.get()
            job, machine_id = result.lease.job, result.lease.worker.machine_id
            assert job.commitments is not None
            is_valid = await asyncio.to_thread(verify_snap, key, job.commitments, result.proof)
            if not is_valid:
                log.warning("The proof of %s from machine %d failed verification", job.request_id, machine_id)
            self._scheduler.finish_verification(result, self._clock.now(), is_valid=is_valid)

    async def _wait_for_key(self) -> VerifyingKey | None:
        """Return None if the self-check fails."""
        failure_count = 0
        while True:
            try:
                key = await self._key_source.load_key(update_cache=True)
            except SelfCheckError as error:
                log.error("%s %s", error, FALLBACK_MESSAGE)
                self._key_error = error
                return None
            except UnavailableError as error:
                if self._key_error is None:
                    log.warning("%s Snap calls wait for it.", error)
                self._key_error = error
                failure_count += 1
                await self._clock.sleep(compute_backoff(failure_count, 1.0, MAX_BACKOFF))
            else:
                log.info("Verifying Snap proofs with the key %s", self._key_source.file.cid)
                self._key_error = None
                return key
