"""Connections to Curio's database, and their failures."""

import re
import socket

import pytest
from psycopg.conninfo import conninfo_to_dict

from tests.demand.fake_curio import POREP_64_GIB, SNAP_64_GIB, create_source
from tests.support.requirements import ROOT
from vastfleet.common.errors import InvalidInputError
from vastfleet.demand.curio.connection import build_conninfo, open_transaction
from vastfleet.demand.sources import open_source
from vastfleet.domain.demand import DemandUnknownError
from vastfleet.sim.simulation import build_simulated_settings

DOCS = ROOT / "docs" / "demand.md"
NAMES = [f"CURIO_DB_{name}" for name in ("HOST", "PORT", "NAME", "USER", "PASSWORD")]
ALIASES = [f"CURIO_HARMONYDB_{name}" for name in ("HOSTS", "PORT", "NAME", "USERNAME", "PASSWORD")]


@pytest.fixture
def closed_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


async def test_documented_grant_allows_reading_and_denies_secret_columns(cluster, postgres):
    cluster.execute_sql(re.search(r"```sql\n(.*?)```", DOCS.read_text(), re.DOTALL)[1])
    cluster.add_porep()
    url = postgres.get_url(conninfo_to_dict(cluster.url)["dbname"], "vastfleet", "change-me")
    source = create_source(url)
    assert ((await source.read_demand()).queued, source.missing_grants) == (1, [])
    with pytest.raises(DemandUnknownError, match="needs the grant"):
        async with open_transaction(url, 20) as connection:
            await connection.execute("SELECT data_headers FROM curio.sectors_sdr_initial_pieces")


async def test_released_grant_counts_all_work_until_missing_grants_are_run(cluster):
    cluster.enable_market(wallet=None)
    cluster.add_machine()
    cluster.add_porep(reg_seal_proof=POREP_64_GIB)
    cluster.add_snap(upgrade_proof=SNAP_64_GIB)
    cluster.add_porep(task_id_porep=cluster.add_task("PoRep", cluster.add_machine(address="gpu:1", layers="base")))
    cluster.add_history(completed_by_host_and_port="gpu:1")
    source = create_source(cluster.create_released_login("Fleet-Reader"))
    reading = await source.read_demand()
    assert (reading.queued, reading.running, reading.completed_total, reading.keep_warm) == (2, 1, 1, True)
    assert reading.alert_conditions == ()

    for statement in source.missing_grants:
        cluster.execute_sql(statement)
        reading = await source.read_demand()
    assert (reading.queued, reading.running, reading.keep_warm, source.missing_grants) == (0, 0, False, [])


def inject_serialization_failures(cluster, failure_count):
    """Fail a connection's first transactions. They are counted with advisory locks, which outlive a rollback."""
    cluster.execute_sql(f"""
        CREATE FUNCTION restart_read() RETURNS bool LANGUAGE plpgsql AS $$ BEGIN
            ASSERT current_setting('statement_timeout') = '10s' AND current_setting('transaction_read_only') = 'on';
            PERFORM pg_advisory_lock((date_part('epoch', now()) * 1e6)::bigint);
            IF count(*) <= {failure_count} FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid() THEN
                RAISE 'Restart read required' USING ERRCODE = '40001';
            END IF;
            RETURN false;
        END $$;
        DROP TABLE IF EXISTS proofshare_meta;
        CREATE VIEW proofshare_meta AS SELECT restart_read() AS enabled, 'f1payee' AS wallet""")


async def test_serialization_failure_is_retried_in_new_transaction(cluster):
    cluster.add_porep()
    inject_serialization_failures(cluster, 3)
    assert (await cluster.create_source().read_demand()).queued == 1


async def test_fourth_serialization_failure_makes_demand_unknown(cluster):
    inject_serialization_failures(cluster, 4)
    with pytest.raises(DemandUnknownError, match="Restart read required"):
        await cluster.create_source().read_demand()


async def test_transaction_is_read_only_for_superuser(cluster):
    with pytest.raises(DemandUnknownError, match="read-only"):
        async with open_transaction(cluster.url, 20) as connection:
            await connection.execute("DELETE FROM curio.harmony_task")


@pytest.mark.parametrize(
    "change", ["DROP SCHEMA curio CASCADE", "ALTER TABLE sectors_sdr_pipeline RENAME seed_epoch TO seed"]
)
async def test_unknown_schema_makes_demand_unknown(cluster, change):
    cluster.execute_sql(change)
    with pytest.raises(DemandUnknownError, match="unknown schema"):
        await cluster.create_source().read_demand()


async def test_connection_error_gives_reason_without_password(postgres, closed_port):
    for url, expected in (
        (f"postgresql://me:hunter2@127.0.0.1:{closed_port}/db", "cannot be reached"),
        (postgres.get_url(password="hunter2"), "rejected the login"),
        (postgres.get_url("hunter2"), "does not exist"),
    ):
        with pytest.raises(DemandUnknownError, match=expected) as caught:
            await create_source(url).read_demand()
        assert "hunter2" not in str(caught.value)


async def test_connect_times_out_when_server_is_unresponsive():
    with socket.create_server(("127.0.0.1", 0)) as unresponsive, pytest.raises(DemandUnknownError, match="reached"):
        await create_source(f"postgresql://127.0.0.1:{unresponsive.getsockname()[1]}/db", timeout_s=0.2).read_demand()


async def test_locked_table_times_out_and_next_read_recovers(cluster):
    source = cluster.create_source(timeout_s=2)
    cluster.execute_sql("BEGIN; LOCK harmony_task")
    with pytest.raises(DemandUnknownError, match="did not respond"):
        await source.read_demand()
    cluster.execute_sql("ROLLBACK")
    assert (await source.read_demand()).queued == 0


async def test_connection_is_closed_when_server_ignores_statement_timeout(database_url):
    with pytest.raises(DemandUnknownError, match="connection was lost"):
        async with open_transaction(database_url, 1) as connection:
            await connection.execute("SET statement_timeout = 0; SELECT pg_sleep(60)")


@pytest.mark.parametrize("variables", [NAMES, ALIASES])
async def test_curio_variables_are_used_without_url(cluster, monkeypatch, variables):
    parameters = conninfo_to_dict(cluster.url) | {"host": "127.0.0.1, 127.0.0.1,"}
    for variable, keyword in zip(variables, ("host", "port", "dbname", "user", "password"), strict=True):
        monkeypatch.setenv(variable, parameters[keyword])
    cluster.add_snap()
    assert (
        await open_source(build_simulated_settings(demand={"source": "curio", "url": ""})).read_demand()
    ).queued == 1


async def test_next_host_is_tried_when_first_is_down(cluster, closed_port):
    assert (await create_source(cluster.url.replace("@", f"@127.0.0.1:{closed_port},")).read_demand()).queued == 0


def test_variable_overrides_alias_and_is_escaped():
    environ = {"CURIO_DB_PASSWORD": "it's port=1", "CURIO_HARMONYDB_PASSWORD": "other"}
    parameters = conninfo_to_dict(build_conninfo("", environ))
    assert (parameters["password"], parameters["port"], parameters["user"]) == ("it's port=1", "5433", "yugabyte")


@pytest.mark.parametrize(
    ("url", "environ"), [("postgresql://me:hunter2%zz@db/x", {}), ("", {"CURIO_DB_PORT": "hunter2"})]
)
def test_invalid_url_or_port_is_rejected_without_being_quoted(url, environ):
    with pytest.raises(InvalidInputError, match="must be") as caught:
        build_conninfo(url, environ)
    assert "hunter2" not in str(caught.value)
