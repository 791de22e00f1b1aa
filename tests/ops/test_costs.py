import csv
import io
import json
from contextlib import closing
from dataclasses import replace
from datetime import UTC, date, datetime
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from tests.support.processes import find_free_port
from tests.support.simulation import SLOW_POLLS, start_running_fleet
from vastfleet.cli.main import app
from vastfleet.common.units import DAY, HOUR
from vastfleet.domain.ledger import LedgerEntry
from vastfleet.domain.machine import Machine
from vastfleet.domain.proof import Proof
from vastfleet.store.database import IN_MEMORY
from vastfleet.store.repositories.proofs import ProofRepository
from vastfleet.store.retention import prune_database
from vastfleet.store.store import Store
from vastfleet.views.costs import build_cost_report
from vastfleet.views.csv_export import format_csv

JANUARY_31 = datetime(2027, 1, 31, tzinfo=UTC).timestamp()
GROUPINGS = ("hour", "day", "month", "instance", "machine", "miner", "kind")


def make_entry(at, machine_id, **amounts):
    zero_amounts = dict.fromkeys(("warm_up", "proving", "idle", "disk", "traffic", "proofs"), 0.0)
    return LedgerEntry(
        hour=int(at // HOUR), launch_id=f"launch-{machine_id}", machine_id=machine_id, **zero_amounts | amounts
    )


def make_proof(number, at, **fields):
    defaults = {
        "launch_id": "launch-1",
        "machine_id": 1,
        "kind": "porep",
        "market": False,
        "miner": 1000,
        "seconds": 60,
    }
    return Proof(id=str(number), at=at, request_id=f"r{number}", sector=number, **defaults | fields)


def populate_store(store):
    """Record $8 on 31 January for three proofs, and $2 on 1 February for none."""
    at = JANUARY_31 + 23 * HOUR
    store.save_changes(
        [make_entry(at, 1, proving=6, idle=2, proofs=3), make_entry(at + HOUR, 2, warm_up=2), Machine(2, "=1+1")]
    )
    proofs = [
        make_proof(1, at),
        make_proof(2, at),
        make_proof(3, at, miner=2000, kind="snap", market=True, seconds=40),
        make_proof(4, at, outcome="failed"),
    ]
    for batch in (proofs, proofs, [replace(proofs[2], outcome="suspect")]):  # only the first record of a proof counts
        ProofRepository(store.database).add_proofs(batch)


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request):
    url = IN_MEMORY if request.param == "sqlite" else request.getfixturevalue("database_url")
    with closing(Store(url)) as store:
        yield store


def get_cost_rows(store, grouping, *date_range):
    return [(row.key, row.dollars, row.proofs) for row in build_cost_report(store, grouping, *date_range).rows]


def test_each_grouping_matches_known_ledger_totals(store):
    populate_store(store)
    assert get_cost_rows(store, "day") == [("2027-01-31", 8, 3), ("2027-02-01", 2, 0)]
    assert get_cost_rows(store, "month") == [("2027-01", 8, 3), ("2027-02", 2, 0)]
    assert get_cost_rows(store, "machine") == [("1", 8, 3), ("2", 2, 0)]
    assert sorted(get_cost_rows(store, "miner")) == [("f01000", 6, 2), ("f02000", 2, 1), ("unattributed", 2, 0)]
    assert sorted(get_cost_rows(store, "kind")) == [("porep", 6, 2), ("snap (market)", 2, 1), ("unattributed", 2, 0)]
    assert get_cost_rows(store, "miner", None, date(2027, 1, 31)) == [("f01000", 6, 2), ("f02000", 2, 1)]
    assert get_cost_rows(store, "miner", date(2027, 2, 1), date.max) == [("unattributed", 2, 0)]


async def test_every_grouping_sums_to_total_and_survives_pruning(store):
    rng, proofs = Random(8), ProofRepository(store.database)
    times = [JANUARY_31 + rng.uniform(0, 60 * DAY) for _ in range(120)]
    entries = [make_entry(at, rng.randint(1, 4), proving=rng.random(), disk=rng.random(), proofs=1) for at in times]
    for each in entries:
        store.save_changes([each])
    proofs.add_proofs(
        [
            make_proof(
                index, at, miner=rng.randint(1, 3), kind=rng.choice(["porep", "snap"]), seconds=rng.choice([0, 90])
            )
            for index, at in enumerate(times[:80])
        ]
    )
    before = {grouping: build_cost_report(store, grouping) for grouping in GROUPINGS}

    await prune_database(store.database, JANUARY_31 + 60 * DAY)

    assert len(proofs.find_proofs(1000)) == sum(at >= JANUARY_31 + 25 * DAY for at in times[:80]) < 60
    assert proofs.count_delivered("launch-1") == 80  # the ledger relies on this count never decreasing
    for grouping, report in before.items():
        spent = {row.key: row.dollars for row in report.rows}
        assert sum(spent.values()) == pytest.approx(sum(each.dollars for each in entries))
        after = build_cost_report(store, grouping)
        assert after.total.dollars == pytest.approx(report.total.dollars)
        if grouping != "hour":  # pruning sums the hours of old days
            assert {row.key: row.dollars for row in after.rows} == pytest.approx(spent, abs=1e-5)
        assert after.total.proofs == report.total.proofs


@given(st.text("=+-@\t\r\n ;,\"'a1"))
def test_no_csv_cell_starts_a_formula_with_any_delimiter(text):
    csv_output = format_csv([["name", text, -1.5]])
    assert next(csv.reader(io.StringIO(csv_output, newline="")))[2] == "-1.5"
    for delimiter in ",;\t":
        cells = [cell for row in csv.reader(io.StringIO(csv_output, newline=""), delimiter=delimiter) for cell in row]
        assert not [cell for cell in cells if cell != "-1.5" and cell.lstrip().startswith(tuple("=+-@"))]


async def test_costs_route_matches_provider_charges():
    async with start_running_fleet(1, **SLOW_POLLS) as sim, sim.create_operator_client() as http:
        await sim.clock.run_until_complete(sim.controller.charge_audit.audit_charges())
        report = (await http.get("/api/costs", params={"by": "machine"})).json()
        charges = await sim.clock.run_until_complete(sim.controller.provider.get_charges(0, sim.clock.now()))
        csv_output = await http.get("/api/costs.csv", params={"by": "machine"})
        reversed_range = await http.get("/api/costs", params={"since": "2027-02-01", "until": "2027-01-01"})
    charged = sum(charge.gpu + charge.disk + charge.traffic for charge in charges)
    assert report["audit"]["charged"] == pytest.approx(charged) != 0
    assert report["total"]["dollars"] == pytest.approx(charged, rel=0.03)
    assert csv_output.headers["content-type"].startswith("text/csv")
    assert [row["machine"] for row in csv.DictReader(io.StringIO(csv_output.text))] == [
        row["key"] for row in report["rows"]
    ]
    assert reversed_range.status_code == 422


@pytest.fixture
def run_costs(tmp_path):
    """Runs `vastfleet costs` while `serve` is not running."""
    config = tmp_path / "vastfleet.toml"
    config.write_text(
        f'server.listen = "127.0.0.1:{find_free_port()}"\nlimits.max_spend_per_hour = 1\ndemand.source = "fixed"'
    )
    return lambda *arguments: CliRunner().invoke(app, ["costs", "--config", str(config), *arguments])


def test_costs_command_reads_database_when_manager_is_down(run_costs, tmp_path):
    assert "Is `vastfleet serve` running?" in str(run_costs().exception)
    with closing(Store(f"sqlite:///{tmp_path}/vastfleet.db")) as store:
        populate_store(store)
    table = run_costs("--by", "miner").stdout
    assert table.splitlines()[1].split()[:4] == ["f01000", "6.00", "2", "3.0000"]
    assert "Not checked against vast.ai" in table
    assert json.loads(run_costs("--json", "--until", "2027-01").stdout)["total"]["dollars"] == 8
    assert run_costs("--csv", "--by", "machine", "--since", "2027-02").stdout.splitlines()[1:] == [
        "2,'=1+1,2,0,,0,0,2,0,0,0"
    ]


def test_relative_days_are_parsed_as_typed(run_costs, tmp_path):
    Store(f"sqlite:///{tmp_path}/vastfleet.db").close()
    first_days = {json.loads(run_costs("--json", "--since", text).stdout)["since"] for text in ("Yesterday", "2 days")}
    assert first_days == {json.loads(run_costs("--json", "--since", "2d").stdout)["since"]}


@pytest.mark.parametrize("date_text", ["soon", "2027-13", "2027-02-30", "0d", "9999-12"])
def test_invalid_date_is_rejected_with_examples(run_costs, date_text):
    assert "--since: write a day" in str(run_costs("--since", date_text).exception)
