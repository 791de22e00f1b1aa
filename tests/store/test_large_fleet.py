"""Queries whose cost grows with the fleet's history must not run on the event loop, or must use an index."""

import threading
from contextlib import closing

import pytest
from sqlalchemy import Engine, event

from tests.support.simulation import start_running_fleet
from vastfleet.common.units import DAY, HOUR
from vastfleet.domain.ledger import LedgerEntry
from vastfleet.domain.proof import Proof
from vastfleet.store.repositories.proofs import ProofRepository
from vastfleet.store.retention import BATCH_ROW_COUNT, prune_database
from vastfleet.store.store import Store


@pytest.fixture
def statements():
    """The SQL, parameters and thread of each executed statement."""
    executed = []

    def record_statement(connection, cursor, sql, parameters, context, is_batch):
        executed.append((sql, parameters, threading.current_thread()))

    event.listen(Engine, "before_cursor_execute", record_statement)
    yield executed
    event.remove(Engine, "before_cursor_execute", record_statement)


def make_proof(index, at):
    job = {"request_id": f"porep-1-{index}", "kind": "porep", "market": False, "miner": 1, "sector": index}
    return Proof(id=str(index), at=at, launch_id="a", machine_id=1, seconds=90, outcome="delivered", **job)


async def test_history_routes_query_off_the_event_loop(tmp_path, statements):
    store = Store(f"sqlite:///{tmp_path}/fleet.db")
    async with start_running_fleet(1, store=store) as sim, sim.create_operator_client() as http:
        log_path = f"instance-logs/{sim.running[0].launch_id}"
        for path in ("proofs?miner=1", "events", "actions?pending=true", "alerts?cleared=true", "costs", log_path):
            statements.clear()

            assert (await http.get(f"/api/{path}")).status_code == 200

            assert statements, path
            assert threading.current_thread() not in {thread for _, _, thread in statements}, path


@pytest.mark.parametrize(
    ("run_query", "expected_index"),
    [
        (lambda proofs: proofs.find_proofs(10, sector=1), "ix_proofs_sector"),
        (lambda proofs: proofs.find_proofs(10, launch_id="a"), "ix_proofs_uuid_at"),
        (lambda proofs: proofs.find_proofs(10, outcome="rejected"), "ix_proofs_suspect"),
        (lambda proofs: proofs.get_proven_machine_ids({1}, DAY), "ix_proofs_suspect"),
    ],
)
def test_proof_query_uses_its_index(tmp_path, statements, run_query, expected_index):
    with closing(Store(f"sqlite:///{tmp_path}/fleet.db")) as store:
        statements.clear()
        run_query(ProofRepository(store.database))
        sql, parameters, _ = statements[0]

        with store.database.begin_transaction() as connection:
            assert expected_index in str(connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {sql}", parameters).all())


async def test_retention_prunes_in_batches_off_the_event_loop(store, statements):
    proofs = [make_proof(index, at=index) for index in range(2 * BATCH_ROW_COUNT + 1)]
    zeros = dict.fromkeys(("warm_up", "idle", "disk", "traffic", "proofs"), 0)
    entries = [
        LedgerEntry(hour=hour, launch_id=f"launch-{index}", machine_id=index, proving=0.5, **zeros)
        for hour in range(20, 30)
        for index in range(20)
    ]
    store.save_changes([*proofs, recent_proof := make_proof(-1, at=10 * DAY), *entries])
    statements.clear()

    await prune_database(store.database, 40 * DAY)

    assert sum(sql.startswith("DELETE FROM proofs") for sql, _, _ in statements) == 3
    assert threading.current_thread() not in {thread for _, _, thread in statements}
    assert ProofRepository(store.database).find_proofs(10) == [recent_proof]
    assert [(costs.key, costs.dollars) for costs in store.ledger.get_costs("hour")] == [(0, 40), (24 * HOUR, 60)]
