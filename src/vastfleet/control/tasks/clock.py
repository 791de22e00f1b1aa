"""Carries the clock across restarts, and reports a wrong wall clock."""

from collections.abc import Iterator

from pydantic import BaseModel

from vastfleet.common.steady_clock import SteadyClock
from vastfleet.common.units import MINUTE, format_duration
from vastfleet.control.state import FleetState
from vastfleet.domain.alerts import AlertCondition
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.store.database import Database
from vastfleet.store.repositories.checkpoints import load_checkpoint, save_checkpoint

CHECKPOINT_ID = "clock"
MAX_WALL_ERROR = 5 * MINUTE


class ClockRecord(BaseModel):
    now: float


def resume_clock(clock: SteadyClock, database: Database) -> None:
    """Call it before anything reads `clock`."""
    if record := load_checkpoint(database, CHECKPOINT_ID, ClockRecord):
        clock.resume_from(record.now)


class ClockTask:
    def __init__(self, state: FleetState, clock: SteadyClock) -> None:
        self._state = state
        self._clock = clock
        clock.on_step = state.record_interruption

    async def run_once(self) -> None:
        state = self._state
        if not state.store_failure:
            save_checkpoint(state.store.database, CHECKPOINT_ID, ClockRecord(now=self._clock.now()), durable=False)
        await self._clock.sleep(max(MINUTE, 2 * state.settings.timeouts.heartbeat))

    def get_alert_conditions(self, _: FleetSnapshot) -> Iterator[AlertCondition]:
        if abs(error_s := self._clock.wall_error_s) > MAX_WALL_ERROR:
            difference = f"{format_duration(abs(error_s))} {'ahead of' if error_s > 0 else 'behind'}"
            message = f"This machine's clock is {difference} vast.ai's. Check its NTP service."
            yield AlertCondition("clock_skew", "warning", message)
