import threading
from contextlib import closing

import pytest
from sqlalchemy import MetaData

from tests.support.simulation import start_running_fleet
from vastfleet.common.errors import ConflictError, UnavailableError
from vastfleet.domain.directives import Note
from vastfleet.domain.events import Actor, Event
from vastfleet.store.database_copy import copy_database
from vastfleet.store.store import Store


def read_all_rows(url):
    with closing(Store(url)) as store, store.database.begin_transaction() as connection:
        (tables := MetaData()).reflect(connection)
        return {
            name: connection.execute(table.select().order_by(*table.primary_key)).all()
            for name, table in tables.tables.items()
        }


def build_event(message):
    return Event(at=1, kind="note", actor=Actor.OPERATOR, message=message)


async def test_copy_to_postgresql_and_back_preserves_all_rows(tmp_path, database_url):
    first, last = f"sqlite:///{tmp_path}/first", f"sqlite:///{tmp_path}/last"
    async with start_running_fleet(2, store=Store(first)) as sim:
        sim.controller.notes.add_note(7, "loud fans ☂", "avoid")
        sim.controller.workers.append_log(sim.running[0].launch_id, "run", "proof 1 done\n")

    counts = copy_database(first, database_url)

    assert counts["instances"] == 2
    assert copy_database(database_url, last) == counts
    assert read_all_rows(last) == read_all_rows(first)


def test_copy_does_not_reuse_ids_of_pruned_rows(tmp_path, url, store):
    store.save_changes([build_event("one"), build_event("two")])
    with store.database.begin_transaction() as connection:
        connection.exec_driver_sql("DELETE FROM events")
    copy_database(url, backup := f"sqlite:///{tmp_path}/backup")
    with store.database.begin_transaction() as connection:
        (tables := MetaData()).reflect(connection)
        tables.drop_all(connection)

    copy_database(backup, url)

    store.save_changes([build_event("three")])
    assert [each.id for each in store.get_events()] == [3]


def test_copy_during_writes_is_consistent(tmp_path, url, store):
    is_copied, has_started = threading.Event(), threading.Event()

    def write_notes():
        for number in range(5000):
            note = Note(id=str(number), machine_id=1, note="", author=Actor.OPERATOR, at=1)
            store.save_changes([note, build_event(note.id)])
            has_started.set()
            if is_copied.wait(0.002):
                return

    (writer := threading.Thread(target=write_notes)).start()
    has_started.wait(60)
    counts = copy_database(url, f"sqlite:///{tmp_path}/backup")
    is_copied.set()
    writer.join()

    assert 0 < counts["notes"] == counts["events"] < len(store.get_notes())


def test_copy_to_non_empty_database_is_rejected(tmp_path, url, store):
    store.save_changes([build_event("existing")])
    Store(other := f"sqlite:///{tmp_path}/other").close()

    with pytest.raises(ConflictError, match="not empty"):
        copy_database(other, url)

    assert [each.message for each in store.get_events()] == ["existing"]


def test_failed_copy_leaves_target_empty(tmp_path, url):
    valid, broken = f"sqlite:///{tmp_path}/valid", f"sqlite:///{tmp_path}/broken"
    Store(valid).close()
    with closing(Store(broken)) as store:
        store.save_changes([build_event("half")])
        with store.database.begin_transaction() as connection:
            connection.exec_driver_sql("ALTER TABLE switches RENAME body TO invalid_column")
            connection.exec_driver_sql("INSERT INTO switches VALUES ('fleet', '')")

    with pytest.raises(UnavailableError):
        copy_database(broken, url)

    assert copy_database(valid, url)["events"] == 0


def test_new_and_copied_sqlite_files_and_journals_have_mode_0600(tmp_path):
    with closing(Store(first := f"sqlite:///{tmp_path}/first")) as store:
        store.save_changes([build_event("private")])
        copy_database(first, f"sqlite:///{tmp_path}/second")
        modes = {file.name: file.stat().st_mode & 0o777 for file in tmp_path.iterdir()}

    assert modes == dict.fromkeys(("first", "first-wal", "first-shm", "second"), 0o600)


def test_older_schema_is_rejected_and_unchanged_without_auto_migrate(url, store):
    Store(url, auto_migrate=False).close()
    with store.database.begin_transaction() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '0003'")

    with pytest.raises(UnavailableError, match="another version"):
        Store(url, auto_migrate=False)

    with store.database.begin_transaction() as connection:
        assert connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar() == "0003"
