"""The database, backup, identity and settings of release 0.1.0 keep their meaning."""

import json
import shutil
import sqlite3
from contextlib import asynccontextmanager, closing
from pathlib import Path

import psycopg
import pytest
from pydantic import SecretStr
from sqlalchemy import MetaData, NullPool, create_engine
from typer.testing import CliRunner

from tests.contracts import stored_records as expected
from tests.support.simulation import SimulatedFleet, make_offers
from vastfleet.cli.main import app
from vastfleet.common.units import DAY, HOUR, MINUTE
from vastfleet.config.directory import ConfigDirectory
from vastfleet.sim.world import INSTANT, Phase, World, create_endless_backlog
from vastfleet.store.database_copy import read_database_owner
from vastfleet.store.lease import Lease, LeaseHolder
from vastfleet.store.repositories.agent import AgentRepository
from vastfleet.store.repositories.alert_cursors import get_alert_cursor
from vastfleet.store.repositories.history import HistoryRepository
from vastfleet.store.repositories.ledger import Costs
from vastfleet.store.repositories.proofs import DailyProofCount, ProofRepository
from vastfleet.store.store import Store

FIXTURES = Path(__file__).parent / "release_0_1_0"


def run_sql_fixture(url, file_name):
    script = (FIXTURES / file_name).read_text(encoding="utf-8")
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            connection.executescript(script)
    else:
        with psycopg.connect(url) as connection:
            connection.execute(script)


@pytest.fixture(params=["sqlite", "postgresql"])
def dialect(request):
    return request.param


@pytest.fixture
def empty_url(dialect, request, tmp_path):
    return f"sqlite:///{tmp_path}/empty.db" if dialect == "sqlite" else request.getfixturevalue("database_url")


@pytest.fixture
def released_url(dialect, request, tmp_path):
    if dialect == "sqlite":
        run_sql_fixture(url := f"sqlite:///{tmp_path}/released.db", "sqlite.sql")
        yield url
    else:
        with request.getfixturevalue("postgres").create_database() as url:
            run_sql_fixture(url, "postgresql.sql")
            yield url


@pytest.fixture
def config_path(tmp_path):
    shutil.copy(FIXTURES / "identity.json", tmp_path / "prover.identity")
    return shutil.copy(FIXTURES / "settings.toml", tmp_path / "vastfleet.toml")


def read_tables(url):
    """Return each table's rows in primary key order, with the JSON in `body` parsed."""
    with create_engine(url, poolclass=NullPool).connect() as connection:
        (metadata := MetaData()).reflect(connection)
        return {
            name: [
                {column: json.loads(value) if column == "body" else value for column, value in row.items()}
                for row in connection.execute(table.select().order_by(*table.primary_key)).mappings()
            ]
            for name, table in metadata.tables.items()
            if name not in ("alembic_version", "lease")
        }


def assert_contains(actual, released, path):
    """Assert that `actual` equals `released`, except for additional keys at any depth."""
    if isinstance(released, dict) and isinstance(actual, dict):
        for key, value in released.items():
            assert key in actual, f"{path}.{key} is missing"
            assert_contains(actual[key], value, f"{path}.{key}")
    elif isinstance(released, list) and isinstance(actual, list):
        assert len(actual) == len(released), f"{path} has a different length"
        for index, value in enumerate(released):
            assert_contains(actual[index], value, f"{path}[{index}]")
    else:
        assert actual == released, f"{path} has a different value"


def assert_loads_expected_records(url):
    assert read_database_owner(url) == expected.FLEET_ID
    with closing(Store(url)) as store:
        assert store.get_runtime_settings() == expected.PAUSED
        assert store.get_instances(0) == expected.INSTANCES
        assert store.get_machines() == [expected.MACHINE]
        assert sorted(store.get_directives(), key=lambda directive: directive.id) == expected.DIRECTIVES
        assert store.get_notes() == expected.NOTES
        assert store.get_alerts(open_only=False) == expected.ALERTS
        assert store.get_decisions() == expected.DECISIONS
        assert store.get_decisions(pending_only=True) == [expected.PENDING_DECISION]
        assert store.get_events() == expected.EVENTS
        assert store.get_bundle(expected.BUNDLE_SHA256) == expected.BUNDLE
        assert store.logs.read_chunks(expected.RUNNING.launch_id) == [expected.LOG_CHUNK]
        assert store.ledger.get_costs("machine") == [
            Costs(key=1, warm_up=0.5, proving=0.25, idle=0.125, disk=0.0625, traffic=0.03125, proofs=40),
            Costs(key=11, failed_launches=0.96875),
            Costs(key=23, failed_launches=0.96875),
        ]
        assert HistoryRepository(store.database).get_mean_samples(expected.NOW - HOUR, 60) == [expected.SAMPLE]
        assert get_alert_cursor(store.database, expected.CHANNEL_NAME) == expected.CHANNEL_CURSOR

        proof_repository, day = ProofRepository(store.database), expected.NOW - DAY
        assert proof_repository.find_proofs(100) == expected.PROOFS
        assert set(proof_repository.get_daily_counts(day, expected.NOW)) == {
            DailyProofCount(day=day, miner=1000, kind="porep", market=True, proofs=2, seconds=181),
            DailyProofCount(day=day, miner=1000, kind="snap", market=False, proofs=1, seconds=90.5),
        }

        agent_repository = AgentRepository(store.database)
        assert agent_repository.get_messages(limit=100) == expected.MESSAGES
        assert agent_repository.get_runs(100) == expected.RUNS[::-1]
        assert agent_repository.get_memories() == [expected.MEMORY]
        assert agent_repository.get_checkpoint() == expected.AGENT_CHECKPOINT


def test_released_database_loads_expected_values(released_url):
    assert_loads_expected_records(released_url)


def test_records_are_saved_with_released_columns_and_json(released_url, empty_url):
    with closing(Store(empty_url)) as store:
        expected.save_records(store)

    released_tables = read_tables(released_url)

    assert all(released_tables.values())
    assert_contains(read_tables(empty_url), released_tables, "database")


def test_shutdown_flag_is_loaded_and_saved_under_released_key(released_url):
    run_sql_fixture(released_url, "shutdown.sql")
    released_rows = read_tables(released_url)["switches"]

    with closing(Store(released_url)) as store:
        assert store.get_runtime_settings() == expected.SHUTTING_DOWN
        store.save_changes([store.get_runtime_settings()])

    assert_contains(read_tables(released_url)["switches"], released_rows, "switches")


def test_released_lease_is_loaded_and_can_be_claimed(database_url):
    run_sql_fixture(database_url, "postgresql.sql")
    query = "SELECT fleet_id, secrets, operators, workers FROM lease"
    candidate = expected.LEASE_CANDIDATE

    with closing(Lease(database_url)) as lease, psycopg.connect(database_url, autocommit=True) as connection:
        released_row = connection.execute(query).fetchone()
        (term,) = connection.execute("SELECT term FROM lease").fetchone()
        assert lease.get_holder() == LeaseHolder(
            fleet_id=candidate.fleet_id,
            secrets_digest=candidate.secrets_digest,
            operator_address=candidate.operator_address,
            worker_address=candidate.worker_address,
            term=term,
            is_live=False,
        )
        assert lease.try_acquire(candidate) not in (None, term)
        assert connection.execute(query).fetchone() == released_row


def test_released_backup_is_restored(empty_url, config_path, tmp_path):
    config_path.write_text(config_path.read_text().replace("[fleet]", f'[fleet]\ndatabase = "{empty_url}"'))
    backup_path = shutil.copy(FIXTURES / "fleet.backup", tmp_path)

    result = CliRunner().invoke(
        app, ["restore", str(backup_path), "--config", str(config_path)], catch_exceptions=False
    )

    assert result.exit_code == 0, result.output
    assert_loads_expected_records(empty_url)


def test_released_identity_yields_released_label_and_worker_token(config_path):
    identity, launch_id = ConfigDirectory.from_file(config_path).read_identity(), expected.RUNNING.launch_id
    label = f"prover:0123456789ab:{launch_id}"
    token = f"{launch_id}.34e9d7a021cf3ceaa243f973b0bc64f3e0598f409ad51779dbba77a705e5a5eb"

    assert (identity.build_label("prover", launch_id), identity.create_token(launch_id)) == (label, token)
    assert identity.parse_label(label) == identity.verify_token(token) == launch_id


def test_every_released_setting_is_parsed_to_released_value():
    settings = ConfigDirectory.from_file(FIXTURES / "all_settings.toml").settings

    values = json.loads(json.dumps(settings.model_dump(), default=SecretStr.get_secret_value))

    assert_contains(values, json.loads((FIXTURES / "all_settings.json").read_text()), "settings")


@asynccontextmanager
async def simulate_upgrade(url, config_path):
    """Start the manager on released data. The provider has the running, draining and stopped instances."""
    config_directory = ConfigDirectory.from_file(config_path)
    identity = config_directory.read_identity()
    world = World(make_offers(30), parameters=INSTANT, start=expected.NOW, arrivals=create_endless_backlog())
    for instance in (expected.RUNNING, expected.DRAINING_TO_STOP, expected.DRAINING_TO_DESTROY, expected.STOPPED):
        environment = {
            "VASTFLEET_WORKER_TOKEN": identity.create_token(instance.launch_id),
            "VASTFLEET_ABANDONED_S": "7200",
        }
        label = identity.build_label("prover", instance.launch_id)
        world.create_instance(instance.offer.machine_id, label=label, env=environment)
    world.advance_to(expected.NOW + 1)
    world.stop_instance(expected.STOPPED.provider_instance_id)
    simulation = SimulatedFleet(world, config_directory.settings, store=Store(url))
    simulation.identity = identity
    async with simulation:
        yield simulation


async def disable_automatic_planning(client):
    """Prevent the planner from destroying a stopped instance because its release is outdated."""
    (await client.patch("/api/settings", json={"pilot": "operator"})).raise_for_status()


async def test_paused_fleet_launches_nothing_until_resumed(released_url, config_path):
    async with simulate_upgrade(released_url, config_path) as simulation, simulation.create_operator_client() as client:
        await simulation.run_for(30 * MINUTE)

        assert simulation.emulator.counts["create"] == 0
        assert simulation.world.instances[expected.RUNNING.provider_instance_id].phase is Phase.RUNNING

        (await client.post("/api/resume")).raise_for_status()
        await simulation.run_until(lambda: simulation.emulator.counts["create"] > 0, timeout_s=10 * MINUTE)


async def test_shutdown_continues_and_launches_nothing(released_url, config_path):
    run_sql_fixture(released_url, "shutdown.sql")

    async with simulate_upgrade(released_url, config_path) as simulation:
        await simulation.run_for(30 * MINUTE)

        assert not simulation.world.instances
        assert simulation.emulator.counts["create"] == 0


async def test_drains_end_in_stop_or_destroy_as_stored(released_url, config_path):
    async with simulate_upgrade(released_url, config_path) as simulation, simulation.create_operator_client() as client:
        await disable_automatic_planning(client)
        await simulation.run_for(25 * MINUTE)

        assert simulation.world.all_instances[expected.DRAINING_TO_STOP.provider_instance_id].phase is Phase.STOPPED
        assert simulation.world.all_instances[expected.STOPPED.provider_instance_id].phase is Phase.STOPPED
        assert expected.DRAINING_TO_DESTROY.provider_instance_id not in simulation.world.instances


async def test_pending_approval_is_listed_and_applied(released_url, config_path):
    async with simulate_upgrade(released_url, config_path) as simulation, simulation.create_operator_client() as client:
        provider_instance = simulation.world.instances[expected.RUNNING.provider_instance_id]
        await disable_automatic_planning(client)
        await simulation.run_for(20 * MINUTE)
        (pending,) = (await client.get("/api/actions", params={"pending": True})).json()
        assert (pending["id"], pending["action"]) == ("decision-1", "stop #70000001")
        assert provider_instance.phase is Phase.RUNNING

        response = await client.post("/api/actions/decision-1/approve")

        assert response.is_success, response.text
        await simulation.run_until(lambda: provider_instance.phase is Phase.STOPPED, timeout_s=25 * MINUTE)
