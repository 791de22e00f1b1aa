import pytest

from tests.ops.webhook_server import run_webhook_server
from tests.support.postgres import database_url, postgres  # noqa: F401


@pytest.fixture
def webhook():
    with run_webhook_server() as server:
        yield server
