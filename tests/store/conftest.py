from contextlib import closing

import pytest

from vastfleet.store.store import Store


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    return f"sqlite:///{tmp_path}/fleet.db" if request.param == "sqlite" else request.getfixturevalue("database_url")


@pytest.fixture
def store(url):
    with closing(Store(url)) as store:
        yield store
