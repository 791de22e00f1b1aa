"""The world's current time and its timers."""

import itertools
import math
from collections.abc import Callable
from heapq import heappop, heappush


class Timeline:
    def __init__(self, start: float) -> None:
        self.now = start
        self._due: list[tuple[float, int]] = []
        self._actions: dict[int, Callable[[], None]] = {}
        self._timer_ids = itertools.count(1)

    def call_at(self, at: float, action: Callable[[], None]) -> int:
        """Return an id for `cancel_timer`, which is never 0."""
        timer_id = next(self._timer_ids)
        if at < math.inf:
            self._actions[timer_id] = action
            heappush(self._due, (at if at > self.now else self.now, timer_id))
        return timer_id

    def cancel_timer(self, timer_id: int) -> None:
        self._actions.pop(timer_id, None)

    def run_until(self, until: float) -> None:
        due, actions = self._due, self._actions
        while due and due[0][0] <= until:
            self.now, timer_id = heappop(due)
            if action := actions.pop(timer_id, None):
                action()
        self.now = max(self.now, until)
