"""A bounded queue that a thread writes to the database in batches."""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from itertools import islice
from threading import Condition, Event, Thread

from vastfleet.store.engines import StoreUnavailableError

log = logging.getLogger(__name__)

MAX_BATCH_LENGTH = 200
BATCH_INTERVAL_S = 0.01  # SQLite has one write lock, which state commits need too
RETRY_INTERVAL_S = 1.0
CLOSE_TIMEOUT_S = 10.0


class BatchWriter[T]:
    """Calls `write_batch` in submission order. An item stays queued for as long as the database is unavailable."""

    def __init__(self, name: str, write_batch: Callable[[Sequence[T]], None], max_size: int) -> None:
        self._name = name
        self._write_batch = write_batch
        self._max_size = max_size
        self._queue: deque[tuple[T, int]] = deque()
        self._queued_size = 0
        self._is_failing = False
        self._changed = Condition()  # guards the three attributes above
        self._closed = Event()
        self._thread = Thread(target=self._write_until_closed, name=name, daemon=True)
        self._thread.start()

    def enqueue_item(self, item: T, size: int) -> None:
        """Queue `item` without waiting. Raise StoreUnavailableError if the queued sizes would exceed `max_size`."""
        with self._changed:
            if self._closed.is_set():
                raise StoreUnavailableError(f"the {self._name} is closed")
            if self._queued_size + size > self._max_size:
                raise StoreUnavailableError(f"the {self._name}'s queue is full; try again")
            self._queue.append((item, size))
            self._queued_size += size
            self._changed.notify_all()

    def wait_until_written(self, predicate: Callable[[T], bool], timeout_s: float) -> None:
        """Return once no queued item satisfies `predicate`, writes are failing, or `timeout_s` has passed."""
        with self._changed:
            self._changed.wait_for(
                lambda: self._is_failing or not any(predicate(item) for item, _ in self._queue), timeout_s
            )

    def close(self) -> None:
        """Write the queued items. If the database is still unavailable, log how many are lost."""
        with self._changed:
            self._closed.set()
            self._changed.notify_all()
        self._thread.join(CLOSE_TIMEOUT_S)
        if self._queue:
            log.error("The %s closed and lost %d queued item(s)", self._name, len(self._queue))

    def _write_until_closed(self) -> None:
        while batch := self._wait_for_batch():
            is_last_attempt = self._closed.is_set()
            try:
                self._write_batch(batch)
            except StoreUnavailableError as error:
                self._record_failure(error)
                if is_last_attempt:
                    return
                self._closed.wait(RETRY_INTERVAL_S)
                continue
            except Exception:  # a retry would fail in the same way, and block the queue
                log.exception("The %s lost %d item(s) that cannot be written", self._name, len(batch))
            self._dequeue_items(len(batch))
            self._closed.wait(BATCH_INTERVAL_S)

    def _wait_for_batch(self) -> list[T]:
        """Return the oldest items without dequeuing them, or none once closed and empty."""
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._closed.is_set())
            return [item for item, _ in islice(self._queue, MAX_BATCH_LENGTH)]

    def _record_failure(self, error: StoreUnavailableError) -> None:
        if not self._is_failing:
            log.warning("The %s cannot write its queue: %s", self._name, error)
        with self._changed:
            self._is_failing = True
            self._changed.notify_all()

    def _dequeue_items(self, item_count: int) -> None:
        with self._changed:
            for _ in range(item_count):
                _, size = self._queue.popleft()
                self._queued_size -= size
            self._is_failing = False
            self._changed.notify_all()
