import gc
import logging
import os
import time
from contextlib import ExitStack

import pytest
from hypothesis import settings

from tests.support.postgres import database_url, postgres  # noqa: F401
lazy from vastfleet.store.store import Store

REAL_TIME_DIRECTORIES = ("end_to_end", "worker", "ops", "cli", "ui", "relay", "dialer", "contracts", "store", "faults")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure():
    gc.set_threshold(50_000)  # at the default, a tenth of the CPU time goes to garbage collection


def pytest_collection_modifyitems(items):
    """Start with the tests that wait in real time, so that their waits overlap and no core is idle at the end."""
    ranks = {name: rank for rank, name in enumerate(REAL_TIME_DIRECTORIES)}
    items.sort(key=lambda item: ranks.get(item.path.parent.name, len(ranks)))


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True)
def clear_account_environment(monkeypatch):
    """Hide the API key, token and settings that the developer has exported."""
    for name in list(os.environ):
        if name.startswith(("VAST", "CURIO_")) and not name.startswith("VASTFLEET_TEST_"):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def fail_on_task_exception():
    """Fail the test if a task raised, since the controller only logs the exception and retries."""
    tracebacks = []
    handler = logging.Handler()
    handler.emit = lambda record: tracebacks.append(handler.format(record)) if record.exc_info else None
    logger = logging.getLogger("vastfleet.control")
    logger.addHandler(handler)
    yield
    logger.removeHandler(handler)
    assert not tracebacks, tracebacks[0]


@pytest.fixture
def berlin_time(monkeypatch):
    """Set the time zone of this process."""
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.fixture
def simulations_on_postgres(postgres, monkeypatch):  # noqa: F811
    """Give each simulation without an explicit `store` an empty PostgreSQL database."""
    with ExitStack() as stack:
        monkeypatch.setattr(
            "vastfleet.sim.simulation.Store", lambda _: Store(stack.enter_context(postgres.create_database()))
        )
        yield


@pytest.fixture(autouse=True)
def select_store(request):
    if os.environ.get("VASTFLEET_TEST_STORE") == "postgresql":
        request.getfixturevalue("simulations_on_postgres")
