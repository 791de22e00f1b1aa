"""Named tokens and their roles. The walks read the routes and tools from the application, so they cover new ones."""

import contextlib
import re
from unittest.mock import patch

import httpx2
import pytest
from starlette.responses import PlainTextResponse

from tests.support.simulation import TOKEN, simulate_fleet, start_running_fleet
from tests.support.store_contents import read_all_tables
from vastfleet.agent.tools.registry import get_tools
from vastfleet.common.errors import ForbiddenError
from vastfleet.policy.access import Principal, Role, act_as
from vastfleet.server.asgi import open_operator_app
from vastfleet.store.engines import StoreUnavailableError
from vastfleet.ui.login import LoginMiddleware

READ_ONLY_TOOLS = {"fleet_status", *(name for name, tool in get_tools().items() if tool.is_read_only)}

URL = "http://127.0.0.1"


@contextlib.asynccontextmanager
async def open_clients(sim, revocation_directory=None):
    """Yield a factory of clients, by token. The dashboard's pages are a stub, but its login is real."""

    def open_stub_dashboard(_controller, _supervisor, sessions):
        return contextlib.nullcontext(LoginMiddleware(PlainTextResponse("the dashboard"), sessions))

    with patch("vastfleet.server.asgi.open_dashboard", open_stub_dashboard):
        async with open_operator_app(sim.application, TOKEN, "127.0.0.1:1", revocation_directory) as app:
            yield lambda token=TOKEN: httpx2.AsyncClient(
                transport=httpx2.ASGITransport(app),
                base_url=URL,
                headers={"Authorization": f"Bearer {token}", "Origin": URL},
            )


async def create_token(operator, name, role):
    return (await operator.post("/api/tokens", json={"name": name, "role": role})).raise_for_status().json()["token"]


async def get_status(client, path="/api/summary"):
    return (await client.get(path)).status_code


async def test_viewer_and_metrics_tokens_are_refused_by_every_changing_route_and_tool():
    async with start_running_fleet(1) as sim, open_clients(sim) as create_client:
        operator, instance = create_client(), sim.running[0]
        viewer = create_client(await create_token(operator, "support", "viewer"))
        scraper = create_client(await create_token(operator, "prometheus", "metrics"))
        paths = (await operator.get("/openapi.json")).json()["paths"]
        routes = [(method, re.sub("{.*?}", "1", path)) for path, methods in paths.items() for method in methods]
        requests = [(*route, {}) for route in routes if route[0] != "get" and route[1] != "/api/tool-calls"]
        requests += [("post", "/api/tool-calls", {"name": name}) for name in get_tools().keys() - READ_ONLY_TOOLS]
        requests.append(("post", "/api/kill", {"vast_id": instance.provider_instance_id, "force": True}))
        await viewer.post("/api/tool-calls", json={"name": "fleet_status"})  # creates the agent's checkpoint
        tables = read_all_tables(sim)

        for method, path, body in requests:
            for client in (viewer, scraper):
                response = await client.request(method, path, json=body)
                assert (response.status_code, response.json()["code"]) == (403, "forbidden"), (path, body)
        scraped_paths = {path for method, path in routes if method == "get" and await get_status(scraper, path) != 403}
        assert scraped_paths == {"/metrics", "/healthz"}
        assert (await scraper.post("/login", data={"token": scraper.headers["Authorization"][7:]})).status_code == 403

        for name in READ_ONLY_TOOLS:
            assert (await viewer.post("/api/tool-calls", json={"name": name})).status_code == 200
        assert (await get_status(viewer), await get_status(viewer, "/api/tokens")) == (200, 403)
        assert {"/api/login-link", "/api/tokens", "/api/agent/messages"} < {path for _, path, _ in requests}
        assert read_all_tables(sim) == tables


async def test_viewer_cannot_commit_even_if_no_entry_point_checks():
    async with simulate_fleet(target=0) as sim:
        with act_as(Principal(name="support", role=Role.VIEWER)), pytest.raises(ForbiddenError, match="viewer role"):
            sim.controller.commands.pause_launches()
        assert not sim.snapshot.runtime_settings.is_paused


async def test_token_is_shown_once_and_stored_hashed():
    async with simulate_fleet(target=0) as sim, open_clients(sim) as create_client:
        operator = create_client()
        token = await create_token(operator, "support", "viewer")
        await create_client().post("/login", data={"token": token})
        listing = await operator.get("/api/tokens")

        assert listing.json() == [
            {"name": "support", "role": "viewer", "created_at": sim.clock.now(), "created_by": "operator"}
        ]
        assert token not in repr([tuple(row) for rows in read_all_tables(sim).values() for row in rows])
        for name, role, status in [("Support", "operator", 409), ("operator", "viewer", 409), ("a/b", "viewer", 422)]:
            assert (await operator.post("/api/tokens", json={"name": name, "role": role})).status_code == status
        assert (await operator.delete("/api/tokens/nobody")).status_code == 404


async def test_history_names_the_user_of_each_action_and_no_user_for_the_planner():
    async with start_running_fleet(1) as sim, open_clients(sim) as create_client:
        client = create_client(await create_token(create_client(), "night-shift", "operator"))
        last_id = (await client.get("/api/events")).json()[-1]["id"]
        await client.patch("/api/settings", json={"max_instances": 7})
        tool_call = {"name": "add_note", "arguments": {"machine_id": 5, "note": "slow disk"}}
        assert (await client.post("/api/tool-calls", json=tool_call)).json()["status"] == "ok"
        killed = await client.post("/api/kill", json={"vast_id": sim.running[0].launch_id, "force": True})
        events = (await client.get("/api/events", params={"after": last_id})).json()
        await sim.run_for(120)
        await sim.restart_manager()

        assert killed.json()["user"] == "night-shift"
        assert {(event["actor"], event["data"]["user"]) for event in events} == {
            ("operator", "night-shift"),
            ("agent", "night-shift"),
        }
        users = {(decision.actor, decision.user) for decision in sim.controller.state.store.get_decisions()}
        assert users == {("operator", "night-shift"), ("agent", "night-shift"), ("planner", None)}


async def test_revocation_ends_sessions_and_links_even_if_the_name_is_reused():
    async with simulate_fleet(target=0) as sim, open_clients(sim) as create_client:
        operator = create_client()
        client = create_client(await create_token(operator, "night-shift", "operator"))
        used_link, unused_link = [(await client.post("/api/login-link")).json()["path"] for _ in range(2)]
        await client.get(used_link)
        assert await get_status(client, "/") == 200

        await operator.delete("/api/tokens/night-shift")
        await create_token(operator, "night-shift", "operator")
        assert [await get_status(client, path) for path in ("/api/summary", "/", unused_link)] == [401, 303, 401]


async def test_viewer_cannot_raise_the_role_of_its_session():
    async with simulate_fleet(target=0) as sim, open_clients(sim) as create_client:
        client = create_client()
        await client.post("/login", data={"token": await create_token(client, "support", "viewer")})
        ((name, session),) = client.cookies.items()
        for cookie, status in [(session, 200), (session[session.index(".") :], 303)]:
            assert (await create_client().get("/", headers={"Cookie": f"{name}={cookie}"})).status_code == status


async def test_tokens_work_and_stay_revoked_through_an_outage_a_restart_and_an_older_backup(tmp_path):
    async with simulate_fleet(target=0) as sim:
        async with open_clients(sim, tmp_path) as create_client:
            operator = create_client()
            kept, revoked = [await create_token(operator, name, "viewer") for name in ("kept", "revoked")]
            with patch("vastfleet.store.database.Database._open_transaction", side_effect=StoreUnavailableError):
                assert (await operator.post("/api/tokens", json={"name": "new", "role": "viewer"})).status_code == 503
                assert (await operator.delete("/api/tokens/revoked")).status_code == 200
                assert (await operator.post("/api/pause")).status_code == 200
                assert [await get_status(create_client(token)) for token in (kept, revoked)] == [200, 401]

        await sim.restart_manager()  # the database still holds the revoked token, as a backup would
        async with open_clients(sim, tmp_path) as create_client:
            assert [await get_status(create_client(token)) for token in (kept, revoked)] == [200, 401]
            assert [each["name"] for each in (await create_client().get("/api/tokens")).json()] == ["kept"]
