from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from vastfleet.domain.runtime_settings import RuntimeSettings
from vastfleet.store.engines import StoreUnavailableError
from vastfleet.store.lease import Lease, LeaseCandidate
from vastfleet.store.store import Store

CANDIDATE_A, CANDIDATE_B = (LeaseCandidate("f1ee7", "shared", f"{name}:1236", f"{name}:1235") for name in "ab")


@pytest.fixture
def lease(database_url):
    with closing(Lease(database_url)) as lease:
        assert lease.get_holder() is None
        yield lease


def test_exactly_one_of_concurrent_candidates_acquires_lease(database_url):
    def try_acquire(_):
        with closing(Lease(database_url)) as lease:
            lease.get_holder()
            return lease.try_acquire(CANDIDATE_A)

    with ThreadPoolExecutor(6) as pool:
        assert sum(term is not None for term in pool.map(try_acquire, range(6))) == 1


def test_expired_lease_can_be_renewed_until_another_candidate_acquires_it(lease):
    first = lease.try_acquire(CANDIDATE_A)
    lease.release_term(first)
    assert lease.renew_term(first)
    assert lease.try_acquire(CANDIDATE_B) is None

    lease.release_term(first)
    second = lease.try_acquire(CANDIDATE_B)

    assert not lease.renew_term(first)
    lease.release_term(first)
    holder = lease.get_holder()
    assert (holder.term, holder.operator_address, holder.is_live) == (second, "b:1236", True)


def test_candidate_of_another_fleet_cannot_acquire_lease(lease):
    lease.release_term(lease.try_acquire(CANDIDATE_A))

    assert lease.try_acquire(LeaseCandidate("07e2", "shared", "c:1", "c:2")) is None


def test_write_by_former_leader_is_rejected(lease, database_url):
    first = lease.try_acquire(CANDIDATE_A)
    with closing(Store(database_url, first)) as old_store:
        old_store.save_changes([RuntimeSettings(last_runner_id=1)])
        lease.release_term(first)
        with closing(Store(database_url, lease.try_acquire(CANDIDATE_B))) as new_store:
            with pytest.raises(StoreUnavailableError, match="another replica is the leader"):
                old_store.save_changes([RuntimeSettings(last_runner_id=2)])

            assert new_store.get_runtime_settings().last_runner_id == 1
            assert old_store.database.is_lost()


def test_open_transaction_of_former_leader_does_not_block_new_leader(lease, database_url):
    first = lease.try_acquire(CANDIDATE_A)
    with closing(Store(database_url, first)) as old_store:
        old_store.save_changes([RuntimeSettings()])
        transaction = old_store.database.begin_transaction()
        transaction.__enter__().exec_driver_sql("DELETE FROM switches")
        lease.release_term(first)

        with closing(Store(database_url, lease.try_acquire(CANDIDATE_B))) as new_store:
            new_store.save_changes([RuntimeSettings(is_paused=True)])
            with pytest.raises(StoreUnavailableError):
                transaction.__exit__(None, None, None)
            assert new_store.get_runtime_settings().is_paused


async def test_connection_failure_during_commit_starts_outage_and_keeps_term(lease, database_url):
    with closing(Store(database_url, lease.try_acquire(CANDIDATE_A))) as store:
        with psycopg.connect(database_url) as admin:
            admin.execute("""
                CREATE FUNCTION disconnect() RETURNS trigger LANGUAGE plpgsql
                AS 'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(9); RETURN NULL; END';
                CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON switches
                INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION disconnect()""")

        with pytest.raises(StoreUnavailableError):
            store.save_changes([RuntimeSettings()])

        assert "terminating connection" in store.database.failure
        assert not store.database.is_lost()
