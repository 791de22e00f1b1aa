"""A ring buffer of the manager's latest log records."""

import itertools
import logging
from collections import deque

from vastfleet.common.clock import Clock
from vastfleet.store.repositories.logs import LogChunk

MAX_RECORD_COUNT = 2000


class LogBuffer(logging.Handler):
    def __init__(self, clock: Clock) -> None:
        super().__init__()
        self._clock = clock
        self._ids = itertools.count(1)
        self._records: deque[LogChunk] = deque(maxlen=MAX_RECORD_COUNT)

    def emit(self, record: logging.LogRecord) -> None:
        level = record.levelname.lower()
        self._records.append(LogChunk(next(self._ids), self._clock.now(), level, self.format(record)))

    def read_chunks(self, after: int) -> list[LogChunk]:
        return [chunk for chunk in self._records.copy() if chunk.id > after]
