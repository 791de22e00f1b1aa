"""`vastfleet import`, on databases with vast-manager's tables."""

import json
import sqlite3
from contextlib import closing

import pytest
from typer.testing import CliRunner

from tests.support.processes import create_deployment, wait_until
from tests.support.simulation import make_offers
from vastfleet.cli.main import app
from vastfleet.domain.changes import Removal
from vastfleet.domain.directives import Directive, DirectiveKind
from vastfleet.domain.events import Actor
from vastfleet.policy.machine_import import ImportEntry, plan_import

MEASURED_AT = "2026-03-14 10:00:00"
GPU_NAME = make_offers(1)[0]["gpu_name"]


def write_database(file, bad_hosts=(), rates=(), id_column="machine_id"):
    with closing(sqlite3.connect(file)) as connection, connection:
        connection.execute(f"CREATE TABLE bad_hosts ({id_column} TEXT, reason TEXT, added_at TIMESTAMP)")
        connection.execute(f"CREATE TABLE host_perf ({id_column}, gpu_name, num_gpus, bench_rate, measured_at)")
        connection.executemany("INSERT INTO bad_hosts VALUES (?, ?, CURRENT_TIMESTAMP)", bad_hosts)
        connection.executemany("INSERT INTO host_perf VALUES (?, ?, ?, ?, ?)", rates)
    return file


@pytest.fixture
def deployment(tmp_path):
    with create_deployment(tmp_path, demand={"target_proofs_hr": 0}) as deployment:
        yield deployment


def run_import(deployment, file, *options):
    arguments = ["import", str(file), "--json", "--config", str(deployment.config_path), *options]
    result = CliRunner().invoke(app, arguments, env=deployment.env)
    return json.loads(result.stdout) if result.exit_code == 0 else str(result.exception)


def test_import_before_and_during_serve_blocks_machines_and_ranks_offers(deployment, tmp_path):
    rates = [(2, GPU_NAME, 1, 60.0, MEASURED_AT), (3, GPU_NAME, 1, 5000, MEASURED_AT), (4, GPU_NAME, 2, 9, MEASURED_AT)]
    file = write_database(tmp_path / "old.db", [("1", "benchmark failed")], rates, id_column="host_id")
    assert run_import(deployment, file, "--dry-run")["imported"] == 0
    assert not list(tmp_path.glob("prover.*"))
    assert run_import(deployment, file)["imported"] == 4

    deployment.start_manager()
    offers = wait_until(
        lambda: {each["machine_id"]: each for each in deployment.http.get("/api/offers").json()["offers"]}
    )
    assert offers[1]["passed_over"] == "the operator avoids this machine: vast-manager: benchmark failed"
    estimated_rate = offers[5]["rate"]
    assert [offers[number]["rate"] for number in (2, 3, 4)] == [60, 2 * estimated_rate, estimated_rate]
    machines = {each["machine_id"]: each for each in deployment.http.get("/api/host-perf").json()}
    assert machines[2]["history"] == [{"at": 1773482400, "rate": 60, "source": "imported"}]
    assert not machines[2]["trusted"]

    event_count = len(deployment.http.get("/api/events").json())
    assert {row["outcome"] for row in run_import(deployment, file)["rows"]} == {"present"}
    assert len(deployment.http.get("/api/events").json()) == event_count

    deployment.http.post("/api/directives", json={"kind": "prefer", "machine_id": 6})
    bad_hosts = [(number, "\U0001f4a5" * 500) for number in range(6, 106)]
    report = run_import(deployment, write_database(tmp_path / "new.db", bad_hosts))
    assert (report["rows"][0]["outcome"], report["imported"]) == ("superseded", 99)
    assert len(deployment.http.get("/api/directives").json()) == 101


def test_dry_run_does_not_migrate_the_database(deployment, tmp_path):
    (database := tmp_path / "vastfleet.db").touch()
    assert run_import(deployment, write_database(tmp_path / "old.db", [("1", "slow")]), "--dry-run")["rows"]
    with closing(sqlite3.connect(database)) as connection:
        assert connection.execute("SELECT name FROM sqlite_master").fetchall() == []


def test_invalid_row_loses_only_itself(deployment, tmp_path):
    bad_hosts = [(" 7 ", None), ("seven", "x"), ("7", "duplicate")]
    rates = [(1, GPU_NAME, 1, 0, MEASURED_AT), (2, GPU_NAME, 1, 50, "March"), (3, GPU_NAME, 1, 50, "2026-03-14T10:00Z")]
    report = run_import(deployment, write_database(tmp_path / "old.db", bad_hosts, rates))
    assert [(row["machine_id"], row["outcome"]) for row in report["rows"]] == [(7, "new"), (7, "present"), (3, "new")]
    assert [error.split(": ")[:2] for error in report["invalid"]] == [
        ["bad_hosts, machine 'seven'", "machine_id"],
        ["host_perf, machine 1", "bench_rate"],
        ["host_perf, machine 2", "measured_at"],
    ]


def test_repeated_import_keeps_the_latest_of_duplicate_rates(deployment, tmp_path):
    rates = [(2, GPU_NAME, 1, 50, MEASURED_AT), (2, GPU_NAME, 1, 60, "2026-03-15 10:00:00")]
    file = write_database(tmp_path / "old.db", rates=rates)
    run_import(deployment, file)
    assert [row["outcome"] for row in run_import(deployment, file)["rows"]] == ["superseded", "present"]


def test_bad_host_replaces_a_block_that_expires():
    block = Directive(
        id="a", kind=DirectiveKind.AVOID, author=Actor.OPERATOR, reason="", at=0, expires_at=60, machine_id=1
    )
    removal, replacement, _ = plan_import([ImportEntry(1, "bad")], {}, [block], now=0).changes
    assert (removal, replacement.machine_id, replacement.expires_at) == (Removal(block), 1, None)


@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_database_in_wal_mode_is_read_without_writing_to_its_directory(deployment, tmp_path, is_checkpointed):
    (directory := tmp_path / "source").mkdir()
    with closing(sqlite3.connect(file := write_database(directory / "old.db"), autocommit=True)) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; INSERT INTO bad_hosts VALUES (1, 'bad', NULL)")
        if is_checkpointed:
            connection.close()
        expected_files = set(directory.iterdir())
        assert [row["machine_id"] for row in run_import(deployment, file, "--dry-run")["rows"]] == [1]
        assert set(directory.iterdir()) == expected_files


def test_other_files_are_rejected_with_the_cause(deployment, tmp_path):
    (empty := tmp_path / "empty.db").touch()
    assert "no bad_hosts or host_perf table" in run_import(deployment, empty)
    assert "file is not a database" in run_import(deployment, deployment.config_path)
    assert "does not exist" in run_import(deployment, tmp_path / "missing.db")
