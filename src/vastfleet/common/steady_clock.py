"""A Clock that does not jump when the wall clock does."""

import math
import time
from collections.abc import Callable

from vastfleet.common.clock import Clock
from vastfleet.common.system_clock import SystemClock
from vastfleet.common.units import MINUTE

TOLERANCE_S = 5.0  # a reference time is rounded to a second, and takes time to arrive
MAX_UNVERIFIED_DOWNTIME = 15 * MINUTE


class SteadyClock:
    """Unix time that advances with a monotonic clock, and is checked against a reference such as vast.ai's time.

    A reference that contradicts the wall clock counts only if the next one confirms it. Once synchronized, the clock
    steps only if the wall clock and the reference agree, as after a system suspension.
    """

    def __init__(self, wall: Clock | None = None, get_monotonic: Callable[[], float] = time.monotonic) -> None:
        self._wall = wall = wall or SystemClock()
        self._get_monotonic = get_monotonic
        self._offset = wall.now() - get_monotonic()
        self._reference_offset = math.inf  # of the latest reference that contradicted the wall clock
        self.is_synchronized = False
        self.wall_error_s = 0.0  # how far the wall clock is ahead of the reference
        self.on_step: Callable[[], None] = lambda: None
        self.sleep, self.create_wake_event, self.create_task = wall.sleep, wall.create_wake_event, wall.create_task

    def now(self) -> float:
        return self._get_monotonic() + self._offset

    def resume_from(self, stored_time: float) -> None:
        """Take the earliest time that `stored_time` allows, since a later step forward is safe."""
        now = self.now()
        if self.is_synchronized:
            candidates = [each for each in (now, self._wall.now()) if each >= stored_time - TOLERANCE_S]
            self._offset += min(candidates, default=now) - now
        elif not 0 <= now - stored_time <= MAX_UNVERIFIED_DOWNTIME:  # a long downtime looks like a jump
            self._offset += stored_time - now

    def synchronize_time(self, reference: float | None) -> None:
        """`reference` is None if a response had no valid time."""
        now, wall = self.now(), self._wall.now()
        if reference is None:
            target = now if self.is_synchronized else max(now, wall)
        elif abs(reference - wall) <= TOLERANCE_S:
            self.wall_error_s, self._reference_offset, target = 0.0, math.inf, wall
        elif abs(reference - self._get_monotonic() - self._reference_offset) <= TOLERANCE_S:
            self.wall_error_s, target = wall - reference, now if self.is_synchronized else reference
        else:
            self._reference_offset = reference - self._get_monotonic()
            return
        self.is_synchronized = True
        if abs(target - now) > TOLERANCE_S:
            self._offset += target - now
            self.on_step()
