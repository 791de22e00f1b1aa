from contextlib import closing

import pytest

from tests.support.fake_cuzk import FakeCuzk
from tests.worker.fakes import FakeContainer, FakeManager, FakeVast


@pytest.fixture
def manager():
    with closing(FakeManager()) as server:
        yield server


@pytest.fixture
def vast():
    with closing(FakeVast()) as server:
        yield server


@pytest.fixture
def container(tmp_path, manager, vast):
    container = FakeContainer(tmp_path, manager, vast)
    yield container
    container.kill_workers()


@pytest.fixture
def cuzk(tmp_path):
    return FakeCuzk(tmp_path / "cuzk")
