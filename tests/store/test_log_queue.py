"""Queued log writes, on SQLite and on PostgreSQL."""

import logging
from contextlib import AsyncExitStack, ExitStack, closing, contextmanager
from threading import Event

import pytest

from tests.support.simulation import start_running_fleet
from vastfleet.config.directory import ConfigDirectory
from vastfleet.server.ha.election import Election, open_sqlite_term
from vastfleet.sim.simulation import build_simulated_settings
from vastfleet.store import batch_writer
from vastfleet.store.batch_writer import BatchWriter
from vastfleet.store.engines import StoreUnavailableError
from vastfleet.store.repositories import logs
from vastfleet.store.store import Store

TIMEOUT_S = 60


@contextmanager
def lock_logs_table(url):
    with closing(Store(url)) as store, store.database.begin_transaction() as connection:
        is_sqlite = url.startswith("sqlite")
        connection.exec_driver_sql("BEGIN IMMEDIATE" if is_sqlite else "LOCK TABLE logs IN EXCLUSIVE MODE")
        yield


def read_texts(store, launch_id):
    return [chunk.text for chunk in store.logs.read_chunks(launch_id, source="test")]


async def test_pushes_to_locked_database_are_accepted_until_queue_is_full(url, store, monkeypatch):
    monkeypatch.setattr(logs, "MAX_QUEUED_CHARACTERS", 25_000)
    texts = [letter * 10_000 for letter in "abc"]
    async with start_running_fleet(1, store=Store(url, queue_logs=True)) as sim:
        launch_id, headers = sim.running[0].launch_id, {"X-Log-Source": "test"}
        async with sim.create_worker_client(launch_id) as http:
            with lock_logs_table(url):
                responses = [await http.post("/api/log-push", content=text, headers=headers) for text in texts]
    sim.store.close()

    assert [response.status_code for response in responses] == [204, 204, 503]
    assert read_texts(store, launch_id) == texts[:2]


def test_read_includes_queued_chunks_and_batches_are_trimmed(url, monkeypatch):
    monkeypatch.setattr(logs, "READ_WAIT_TIMEOUT_S", TIMEOUT_S)
    with closing(Store(url, queue_logs=True)) as store:
        for index in range(300):
            store.logs.append_chunk("a", index, "test", f"{index:>10000}")
        indexes = [int(text) for text in read_texts(store, "a")]

    assert indexes == list(range(indexes[0], 300))
    assert 90 <= len(indexes) <= 125


async def test_leader_queues_logs_and_reports_those_lost_at_close(url, tmp_path, caplog):
    config_directory = ConfigDirectory(build_simulated_settings(), tmp_path)
    with ExitStack() as lock:
        async with AsyncExitStack() as stack:
            if url.startswith("sqlite"):
                term = stack.enter_context(open_sqlite_term(config_directory, url, tmp_path / "fleet.db"))
            else:
                election = stack.enter_context(closing(Election(config_directory, url, "token")))
                term = await stack.enter_async_context(election.open_term(await election.claim_lease()))
            lock.enter_context(lock_logs_table(url))
            term.store.logs.append_chunk("a", 0, "test", "text")

    assert "the database failed" in caplog.text
    assert "lost 1 queued item(s)" in caplog.text
    with pytest.raises(StoreUnavailableError, match="closed"):
        term.store.logs.append_chunk("a", 1, "test", "text")


def test_failed_batch_is_retried_with_later_items_in_order(monkeypatch, caplog):
    monkeypatch.setattr(batch_writer, "RETRY_INTERVAL_S", 0.01)
    is_available, has_failed, batches = Event(), Event(), []

    def write_batch(batch):
        if not (is_available.is_set() and len(batch) == 3):
            has_failed.set()
            raise StoreUnavailableError("disk is full")
        batches.append(batch)

    with closing(BatchWriter("writer", write_batch, max_size=3)) as writer:
        writer.enqueue_item("a", 1)
        assert has_failed.wait(TIMEOUT_S)
        writer.enqueue_item("b", 1)
        writer.enqueue_item("c", 1)
        is_available.set()

    assert batches == [["a", "b", "c"]]
    assert [record.levelno for record in caplog.records] == [logging.WARNING]


def test_invalid_item_is_reported_and_does_not_block_queue(caplog):
    written = []
    with closing(BatchWriter("writer", lambda batch: written.extend(map(int, batch)), max_size=1)) as writer:
        writer.enqueue_item("invalid", 1)
        writer.wait_until_written(lambda _: True, TIMEOUT_S)
        writer.enqueue_item("2", 1)

    assert written == [2]
    assert "lost 1 item(s)" in caplog.text
