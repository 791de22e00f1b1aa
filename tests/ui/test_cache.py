import asyncio
import threading
from contextlib import closing

import pytest

from vastfleet.store.database import IN_MEMORY, Database
from vastfleet.ui.rendering.cache import ViewCache


@pytest.fixture
def database(tmp_path):
    with closing(Database(f"sqlite:///{tmp_path}/fleet.db")) as database:
        yield database


async def test_background_view_is_built_once_on_a_thread_and_served_until_rebuilt(database):
    ready, threads = asyncio.Queue(), []
    cache = ViewCache(database, lambda: ready.put_nowait(None))

    def build_view():
        threads.append(threading.current_thread())
        return len(threads)

    assert [cache.get_background_view("view", build_view) for _ in range(3)] == [None] * 3
    await ready.get()
    assert cache.get_background_view("view", build_view) == 1
    cache.expire_entries(force=True)
    assert cache.get_background_view("view", build_view) == 1
    await ready.get()
    assert cache.get_background_view("view", build_view) == 2
    assert threading.current_thread() not in threads


async def test_build_error_is_raised_instead_of_serving_the_previous_view(database):
    ready = asyncio.Queue()
    cache = ViewCache(database, lambda: ready.put_nowait(None))
    for build_view in (lambda: 1, lambda: 1 / 0):
        cache.expire_entries(force=True)
        cache.get_background_view("view", build_view)
        await ready.get()
    with pytest.raises(ZeroDivisionError):
        cache.get_background_view("view", lambda: 1)


def test_background_view_uses_no_thread_with_an_in_memory_database():
    cache = ViewCache(Database(IN_MEMORY), print)
    assert cache.get_background_view("view", threading.current_thread) is threading.current_thread()
