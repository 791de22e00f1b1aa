import asyncio
import os
import time
from contextlib import nullcontext
from types import SimpleNamespace

import httpx2
import pytest
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse

from tests.support.simulation import simulate_fleet
from vastfleet.control.services.tokens import FLEET_PRINCIPAL, TokenService
from vastfleet.server.asgi import open_operator_app
from vastfleet.store.database import IN_MEMORY, Database
from vastfleet.store.repositories.sessions import SessionRepository
from vastfleet.ui.login import SESSION_LIFETIME_S, LoginMiddleware
from vastfleet.ui.sessions import LINK_LIFETIME_S, SessionManager

URL = "http://127.0.0.1"


def create_sessions(database=None, revocation_directory=None, token="token"):
    database = database or Database(IN_MEMORY)
    tokens = TokenService(SimpleNamespace(store=SimpleNamespace(database=database)), token)
    return SessionManager(tokens, SessionRepository(database, revocation_directory))


def create_client(sessions, url=URL):
    transport = httpx2.ASGITransport(LoginMiddleware(PlainTextResponse("the dashboard"), sessions))
    return httpx2.AsyncClient(transport=transport, base_url=url, headers={"Origin": url})


async def is_logged_in(client):
    return (await client.get("/")).text == "the dashboard"


async def test_login_link_is_single_use():
    sessions = create_sessions()
    first, second, link = create_client(sessions), create_client(sessions), sessions.create_login_link(FLEET_PRINCIPAL)
    await first.get(link)
    assert "already been used" in (await second.get(link)).text
    assert (await is_logged_in(first), await is_logged_in(second)) == (True, False)


async def test_invalid_token_is_rejected_with_an_error():
    client = create_client(create_sessions())
    assert "Invalid operator token" in (await client.post("/login", data={"token": "a guess"})).text
    assert not await is_logged_in(client)


@pytest.mark.parametrize("target", ["/fleet/12", "/costs?since=2027-01-01&until=2027-01-02"])
async def test_login_returns_to_the_requested_page_even_after_a_wrong_token(target):
    client = create_client(create_sessions())
    form = await client.get(target, follow_redirects=True)
    assert "action=" not in form.text  # so the browser posts to the URL of the form
    assert (await client.post(form.url, data={"token": "a guess"})).status_code == 401
    assert (await client.post(form.url, data={"token": "token"})).headers["location"] == target


@pytest.mark.parametrize("target", ["//localhost", "/\\localhost", "/\t/localhost", "http://localhost", "fleet"])
async def test_login_redirects_only_within_its_origin(target):
    response = await create_client(create_sessions()).post("/login", params={"next": target}, data={"token": "token"})
    assert response.headers["location"] == "/"


async def test_second_login_ends_the_previous_session_of_the_browser():
    sessions = create_sessions()
    client = create_client(sessions)
    await client.post("/login", data={"token": "token"})
    first_session = client.cookies[sessions.cookie_name]
    await client.post("/login", data={"token": "token"})
    assert await is_logged_in(client)
    assert not sessions.find_principal(first_session)


def build_websocket_scope(sessions, session):
    headers = {"host": "127.0.0.1", "origin": URL, "cookie": f"{sessions.cookie_name}={session}"}
    return {"type": "websocket", "headers": Headers(headers).raw}


async def test_open_websocket_stops_sending_and_receiving_after_logout():
    sessions, sent, received = create_sessions(), [], []
    session = sessions.create_session(FLEET_PRINCIPAL)

    async def run_dashboard(scope, receive, send):
        for text in ("before", "after", "later"):
            await send({"type": "websocket.send", "text": text})
            received.append((await receive())["type"])
            sessions.revoke_session(session)

    async def receive_click():
        return {"type": "websocket.receive", "text": "a click"}

    async def record_sent(message):
        sent.append(message.get("text") or message["type"])

    await LoginMiddleware(run_dashboard, sessions)(build_websocket_scope(sessions, session), receive_click, record_sent)
    assert sent == ["before", "websocket.close"]
    assert received == ["websocket.receive", "websocket.disconnect", "websocket.disconnect"]


async def test_idle_websocket_is_closed_after_logout():
    sessions, sent = create_sessions(), asyncio.Queue()
    session = sessions.create_session(FLEET_PRINCIPAL)

    async def run_idle_dashboard(scope, receive, send):
        sessions.revoke_session(session)
        assert (await asyncio.wait_for(sent.get(), 10))["type"] == "websocket.close"

    await LoginMiddleware(run_idle_dashboard, sessions)(build_websocket_scope(sessions, session), None, sent.put)
    assert not sessions.find_principal(session)


@pytest.mark.parametrize("is_journal", [False, True])
async def test_login_link_is_printed_unless_stdout_is_the_journal(is_journal, capfd, monkeypatch):
    stdout = os.fstat(1)
    monkeypatch.setenv("JOURNAL_STREAM", f"{stdout.st_dev}:{stdout.st_ino}" if is_journal else "0:0")
    monkeypatch.setattr("vastfleet.server.asgi.open_dashboard", lambda *_: nullcontext())
    async with simulate_fleet(target=0) as sim, open_operator_app(sim.application, "token", "127.0.0.1:1"):
        assert ("/login?code=" in capfd.readouterr().out) != is_journal


async def test_links_and_sessions_expire(monkeypatch):
    sessions, now = create_sessions(), time.time()
    link, session = sessions.create_login_link(FLEET_PRINCIPAL), sessions.create_session(FLEET_PRINCIPAL)
    monkeypatch.setattr(time, "time", lambda: now + LINK_LIFETIME_S + 5)
    assert (await create_client(sessions).get(link)).status_code == 401
    assert sessions.find_principal(session)
    monkeypatch.setattr(time, "time", lambda: now + SESSION_LIFETIME_S + 5)
    assert not sessions.find_principal(session)


def test_session_survives_a_restart_but_not_a_token_change():
    database = Database(IN_MEMORY)
    session = create_sessions(database).create_session(FLEET_PRINCIPAL)
    assert create_sessions(database).find_principal(session)
    assert not create_sessions(database, token="another").find_principal(session)
    assert not any(map(create_sessions(database).find_principal, ["", ".", "é.é", f"9{session}"]))


def test_logout_holds_on_another_replica_and_after_database_is_lost():
    database = Database(IN_MEMORY)
    sessions = create_sessions(database)
    revoked, kept = sessions.create_session(FLEET_PRINCIPAL), sessions.create_session(FLEET_PRINCIPAL)
    sessions.revoke_session(revoked)

    replica = create_sessions(database)
    assert (replica.find_principal(revoked), replica.find_principal(kept)) == (None, FLEET_PRINCIPAL)
    assert not create_sessions(Database(IN_MEMORY)).find_principal(revoked)


async def test_logout_while_database_is_unavailable_survives_restart_and_is_stored_later(tmp_path):
    database = Database(IN_MEMORY)
    sessions = create_sessions(database, tmp_path / "logouts")
    session = sessions.create_session(FLEET_PRINCIPAL)
    database.lost_reason = "the disk is full"
    sessions.revoke_session(session)
    assert not sessions.find_principal(session)
    database.lost_reason = None

    restarted = create_sessions(database, tmp_path / "logouts")
    assert not restarted.find_principal(session)
    asyncio.create_task(restarted.retry_saves_forever(), eager_start=True).cancel()
    assert not create_sessions(database).find_principal(session)


@pytest.mark.parametrize(("url", "is_secure"), [(URL, False), ("https://127.0.0.1", True)])
async def test_login_sets_cookie_flags_and_security_headers(url, is_secure):
    client = create_client(create_sessions(), url)
    cookie = (await client.post("/login", data={"token": "token"})).headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert "SameSite=lax" in cookie
    assert ("Secure" in cookie) == is_secure
    policy = (await client.get("/")).headers["content-security-policy"]
    assert "default-src 'self'" in policy
    assert "frame-ancestors 'none'" in policy


async def test_login_is_rate_limited_and_rejects_an_oversized_form():
    client = create_client(create_sessions())
    assert (await client.post("/login", data={"token": "x" * 10_000})).status_code == 413
    statuses = [(await client.post("/login", data={"token": guess})).status_code for guess in ["é"] * 10 + ["token"]]
    assert statuses == [401] * 10 + [429]


async def test_cross_origin_request_is_rejected_even_when_logged_in():
    client = create_client(create_sessions())
    await client.post("/login", data={"token": "token"})
    for method, path in [("GET", "/"), ("POST", "/logout")]:
        assert (await client.request(method, path, headers={"Origin": f"{URL}:81"})).status_code == 403
    assert await is_logged_in(client)
