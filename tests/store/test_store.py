"""Each test runs on SQLite and on PostgreSQL."""

import math
import re
from contextlib import closing
from dataclasses import astuple, replace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tests.support.simulation import start_running_fleet
from vastfleet.common.errors import UnavailableError
from vastfleet.common.units import DAY
from vastfleet.domain.directives import DirectiveKind
from vastfleet.domain.events import Actor, Event
from vastfleet.domain.proof import Proof
from vastfleet.policy.access import Principal, Role, act_as
from vastfleet.store import schema
from vastfleet.store.repositories.agent import AgentRepository, Message, Run
from vastfleet.store.repositories.events import EventFilter, search_events
from vastfleet.store.repositories.history import HistoryRepository, Sample
from vastfleet.store.repositories.logs import MAX_CHARACTERS_PER_INSTANCE
from vastfleet.store.repositories.proofs import ProofRepository
from vastfleet.store.retention import prune_database
from vastfleet.store.store import Store


def test_migrations_match_schema(store):
    with store.database.begin_transaction() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


async def test_state_is_unchanged_after_restart(url):
    async with start_running_fleet(2, store=Store(url)) as sim:
        controller = sim.controller
        controller.notes.add_note(7, "loud fans", "avoid")
        controller.commands.set_directive(DirectiveKind.FLOOR, proofs_hr=10, duration_s=3600)
        controller.commands.change_settings({"max_wait": "90m"})
        controller.workers.append_log(launch_id := sim.running[0].launch_id, "run", "proof 1 done\n")
        controller.ledger_task.record_all_usage()
        before = sim.snapshot
        await sim.crash_manager()
        sim.store.close()
        sim.store = Store(url)
        sim.start()
        after = sim.snapshot

        assert after.spent_by_hour == pytest.approx(before.spent_by_hour)
        transient_fields = {
            name: getattr(before, name)
            for name in ("listening_since", "up_since", "demand", "account", "spent_by_hour")
        }
        assert replace(after, **transient_fields) == before
        assert sim.store.logs.read_chunks(launch_id, source="run")[-1].text == "proof 1 done\n"


async def test_launch_has_no_effect_when_database_is_locked(url):
    async with start_running_fleet(1, store=Store(url)) as sim, sim.create_operator_client() as http:
        with closing(Store(url)) as other, other.database.begin_transaction() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE" if url.startswith("sqlite") else "LOCK TABLE instances")
            response = await http.post("/api/deploy", json={"offer_id": 9})
        await sim.run_for(60)

        assert response.status_code == 503
        assert re.fullmatch("the database failed: .*lock.*", response.json()["error"])
        assert len(sim.running) == len(sim.world.all_instances) == 1


async def test_costs_are_unchanged_after_records_are_pruned(url):
    async with start_running_fleet(2, store=Store(url)) as sim:
        sim.controller.commands.shut_down_fleet()
        await sim.run_until(sim.controller.is_shut_down)
        before = {by: sim.store.ledger.get_costs(by) for by in ("day", "machine", "all")}

        await prune_database(sim.store.database, sim.clock.now() + 60 * DAY)

        assert not sim.store.get_instances(destroyed_since=0)
        assert not sim.store.get_events()
        for by, rows in before.items():
            assert [astuple(row) for row in sim.store.ledger.get_costs(by)] == [
                pytest.approx(astuple(row)) for row in rows
            ]
        assert before["all"][0].dollars == pytest.approx(sim.world.account.total, rel=0.05)


async def test_parameterless_read_routes_respond(url):
    async with start_running_fleet(1, store=Store(url)) as sim, sim.create_operator_client() as http:
        paths = (await http.get("/openapi.json")).json()["paths"]
        read_paths = [path for path in paths if "get" in paths[path] and "{" not in path and "offers" not in path]
        statuses = {path: (await http.get(path)).status_code for path in read_paths}

    # The simulated fleet has no model and no campaign.
    expected_errors = {"/api/agent/conversation": 409, "/api/agent/runs": 409, "/api/campaign": 404}
    assert {path: status for path, status in statuses.items() if status not in (200, 422)} == expected_errors


async def test_actions_are_paged_and_events_are_searched(url):
    async with start_running_fleet(1, store=Store(url)) as sim:
        with act_as(Principal(name="night_shift", role=Role.OPERATOR)):
            for machine_id in (7, 8, 9):  # at one time
                sim.controller.commands.set_directive(DirectiveKind.AVOID, machine_id=machine_id)
        newest, *others = sim.store.get_decisions()
        assert sim.store.get_decisions(before=newest.id) == others

        texts = ("NIGHT_shift", "night%", "machine 8", "params done")
        counts = [len(search_events(sim.store.database, EventFilter(text=text), None, 10)) for text in texts]
        assert counts == [3, 0, 1, 1]


def test_history_returns_interval_means_with_empty_gaps(store):
    history = HistoryRepository(store.database)
    for at, spend_rate in ((600, 1.0), (900, 2.0), (1800, 5.0)):
        history.add_sample(Sample(at, spend_rate=spend_rate))

    assert history.get_mean_samples(0, 600) == [Sample(600, spend_rate=1.5), Sample(1200), Sample(1800, spend_rate=5.0)]


def test_agent_transcript_is_read_in_order_and_pruned(store):
    repository = AgentRepository(store.database)
    messages = [repository.add_entity(Message(at=at, role="user", text=f"\0{at}")) for at in (1, 2)]
    repository.add_entity(Run(at=3, trigger="user", last_message_id=messages[-1].id, input_tokens=5, output_tokens=2))

    assert repository.get_messages(limit=5) == messages
    assert repository.count_tokens_since(0) == 7
    repository.prune_transcript(before=2)
    assert repository.get_incoming_messages(0) == messages[1:]


def test_proofs_are_stored_once_and_mark_machine_as_proven(store):
    repository = ProofRepository(store.database)
    fields = {"launch_id": "a", "machine_id": 7, "kind": "porep", "market": False, "miner": 1, "seconds": 1}
    proofs = [Proof(id=str(n), at=n, request_id=f"r{n}", sector=n, outcome="delivered", **fields) for n in range(3)]

    assert repository.add_proofs(proofs) == proofs
    assert repository.add_proofs(proofs) == []
    assert repository.find_proofs(10) == proofs[::-1]
    assert repository.get_proven_machine_ids({7, 8}, now=3600) == {7}


def test_nul_and_infinity_do_not_fail_write(store):
    store.save_changes([Event(at=1, kind="test", actor=Actor.WORKER, message="a\0b", data={"x": math.inf, "y": "\0"})])

    (event,) = store.get_events()
    assert re.fullmatch("a.b", event.message)
    assert store.find_instance("\0") is None


def test_log_is_trimmed_per_instance_to_latest_chunks(store):
    logs = store.logs
    logs.append_chunk("small", 0, "run", "one line")
    for number in range(300):
        logs.append_chunk("large", number, "run", f"{number:>10000}")

    chunks = logs.read_chunks("large")
    assert 0.9 < sum(len(chunk.text) for chunk in chunks) / MAX_CHARACTERS_PER_INSTANCE <= 1.25
    assert chunks[-1].text.endswith("299")
    assert [chunk.text for chunk in logs.read_chunks("small")] == ["one line"]


def test_newer_schema_is_rejected(url, store):
    with store.database.begin_transaction() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")

    with pytest.raises(UnavailableError, match="newer vastfleet"):
        Store(url)
