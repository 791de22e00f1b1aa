import pytest

from tests.demand.fake_curio import FakeCurioDatabase


@pytest.fixture
def cluster(database_url):
    with FakeCurioDatabase(database_url) as cluster:
        yield cluster
