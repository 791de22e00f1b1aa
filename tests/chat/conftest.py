import pytest

from tests.support.asgi_server import serve_app
from tests.support.fake_telegram import FakeTelegram


@pytest.fixture(scope="package")
def bot_api_server():
    """One server for all tests, which serves the current `fake`."""

    class Server:
        fake = None

        async def __call__(self, scope, receive, send):
            await self.fake.app(scope, receive, send)

    with serve_app(server := Server(), lifespan="off") as url:
        server.url = url
        yield server


@pytest.fixture
def telegram(bot_api_server):
    bot_api_server.fake = fake = FakeTelegram()
    fake.url = bot_api_server.url
    return fake
