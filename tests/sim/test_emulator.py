"""The emulator's HTTP behaviour, with and without each fault."""

import json

import httpx2
import pytest

from tests.support.asgi_server import serve_app
from vastfleet.common.units import DAY, HOUR
from vastfleet.sim.clock import START_TIME, SimClock
from vastfleet.sim.emulator import Emulator
from vastfleet.sim.world import INSTANT, Phase, World, make_offer

LIST_PATH = "/api/v1/instances/"
CREATE_BODY = {"image": "example/worker:1", "disk": 250, "label": "ours"}


class EmulatorHarness:
    def __init__(self, rows=None, rate_limits=False, **options):
        self.clock = SimClock()
        rows = rows or [make_offer(number, dph_base=number / 10) for number in range(1, 61)]
        self.world = World(rows, parameters=INSTANT, **options)
        self.emulator = Emulator(self.world, self.clock, "key", rate_limits=rate_limits)
        self.faults = self.emulator.faults
        self.http = httpx2.AsyncClient(
            transport=self.emulator.create_transport(), base_url="http://127.0.0.1", headers=build_auth_header("key")
        )

    async def post_search(self, **query):
        return await self.http.post("/api/v0/bundles/", json=query)

    async def get_offers(self, **query):
        return (await self.post_search(**query)).json()["offers"]

    async def put_create(self, offer_id=1, **body):
        return await self.http.put(f"/api/v0/asks/{offer_id}/", json=CREATE_BODY | body)

    async def create_instance(self, offer_id=1, **body):
        return self.world.instances[(await self.put_create(offer_id, **body)).json()["new_contract"]]

    async def get_page(self, **params):
        return (await self.http.get(LIST_PATH, params=params)).json()

    async def get_statuses(self, instance):
        row = (await self.http.get(get_path(instance))).json()["instances"]
        return row["actual_status"], row["intended_status"]


def get_path(instance):
    return f"/api/v0/instances/{instance.id}/"


def build_auth_header(key):
    return {"Authorization": f"Bearer {key}"}


def get_error(reply):
    return reply.status_code, reply.json()["error"]


@pytest.fixture
def api():
    return EmulatorHarness()


async def test_invalid_key_missing_slash_and_deprecated_path_have_no_effect(api):
    instance = await api.create_instance()
    assert get_error(await api.http.delete(get_path(instance), headers=build_auth_header("wrong"))) == (
        404,
        "auth_error",
    )
    assert (await api.http.delete(get_path(instance), headers={"Authorization": ""})).status_code == 403
    redirect = await api.http.delete(get_path(instance).rstrip("/"))
    assert (redirect.status_code, redirect.headers["location"]) == (308, f"http://127.0.0.1{get_path(instance)}")
    assert instance.id in api.world.instances
    assert get_error(await api.http.get("/api/v0/instances/")) == (410, "deprecated_endpoint")


@pytest.mark.parametrize(
    ("query", "ids"),
    [
        ({"num_gpus": {"eq": "2"}}, [2]),
        ({"num_gpus": {"neq": 2}}, [1, 3]),
        ({"num_gpus": {"gt": 1, "lte": "3"}}, [2, 3]),
        ({"num_gpus": {"gte": 2, "lt": 3}}, [2]),
        ({"gpu_name": {"in": ["L4", "RTX_4090"]}}, [3]),
        ({"geolocation": {"notin": ["US"]}}, [2]),
        ({"verified": {"eq": True}, "external": {"eq": False}}, [1, 2]),
        ({"dlperf": {"gte": 0}}, [1, 2]),
        ({"ask_contract_id": {"eq": 2}}, [2]),
        ({"id": {"eq": 2}}, []),
        ({"order": [["gpu_name", "asc"], ["num_gpus", "desc"]]}, [3, 2, 1]),
    ],
)
async def test_search_applies_filters_and_order(query, ids):
    rows = [
        make_offer(1),
        make_offer(2, num_gpus=2, geolocation="Spain, ES"),
        make_offer(3, num_gpus=3, gpu_name="L4", verification="unverified", dlperf=None),
    ]
    assert [row["id"] for row in await EmulatorHarness(rows).get_offers(**query)] == ids


@pytest.mark.parametrize(
    "query",
    [
        {"num_gpus": {"like": 1}},
        {"num_gpus": 1},
        {"num_gpus": {"gt": "few"}},
        {"gpus": {"eq": 1}},
        {"type": "ondemand"},
    ],
)
async def test_invalid_search_query_returns_400(api, query):
    assert get_error(await api.post_search(**query)) == (400, "invalid_args")


async def test_search_price_includes_allocated_storage_and_bid_type(api):
    [row] = await api.get_offers(limit=1, allocated_storage=360, type="bid")
    assert row["dph_total"] == pytest.approx(0.25 + 0.1)


async def test_search_rows_are_limited_per_call_and_per_day():
    api = EmulatorHarness([make_offer(number) for number in range(1, 521)])
    assert len(await api.get_offers()) == 64
    sizes = [len(await api.get_offers(limit=9999)) for _ in range(39)]
    assert (max(sizes), sum(sizes) + 64) == (512, 20_000)
    await api.clock.advance(DAY - 60)
    reply = await api.post_search()
    assert (*get_error(reply), reply.json()["retry_after"]) == (429, "search_quota_exceeded", 60)
    assert (await api.put_create()).json()["success"]
    await api.clock.advance(60)
    assert (await api.post_search()).headers["x-ratelimit-remaining"] == "19936"


@pytest.mark.parametrize(
    ("body", "expected_error"),
    [
        ({"offer_id": 999}, (404, "invalid_args")),
        ({"offer_id": 2}, (410, "no_such_ask")),
        ({"price": 200}, (400, "invalid_price")),
        *(
            (invalid_field, (400, "invalid_args"))
            for invalid_field in (
                {"image": None},
                {"disk": 7},
                {"disk": 5000},
                {"label": "x" * 257},
                {"env": "-e A=b"},
                {"env": {"A": "x" * 40_000}},
                {"onstart": "sh", "args": ["-c", "x" * 4093]},
            )
        ),
    ],
)
async def test_rejected_create_leaves_no_instance(api, body, expected_error):
    api.world.override_machine(2, taken=True)
    assert get_error(await api.put_create(**body)) == expected_error
    assert not api.world.instances


async def test_create_on_taken_offer_leaves_stopped_instance_without_cancel_unavail(api):
    api.world.override_machine(1, taken=True)
    instance = await api.create_instance(cancel_unavail=False)
    assert await api.get_statuses(instance) == ("loading", "stopped")


async def test_list_pages_past_destroyed_instance_and_filters_by_label(api):
    ids = [api.emulator.create_foreign_instance(f"label-{number % 2}").id for number in range(30)]
    first = await api.get_page(limit=100)
    api.world.destroy_instance(ids[24])
    second = await api.get_page(after_token=first["next_token"])
    assert [row["id"] for row in first["instances"] + second["instances"]] == ids
    assert (len(first["instances"]), second["next_token"]) == (25, None)
    odd = await api.get_page(select_filters='{"label": {"in": ["label-1"]}}', select_cols='["id", "typo"]')
    assert odd["instances"] == [{"id": instance_id, "typo": None} for instance_id in ids[1::2]]
    assert (await api.get_page(after_token="junk"))["error"] == "invalid_args"
    assert (await api.get_page(select_filters='{"dph_total": {"gt": 0}}'))["error"] == "invalid_args"


async def test_instance_status_follows_stop_queued_start_and_destroy(api):
    instance = await api.create_instance()
    await api.http.put(get_path(instance), json={"state": "stopped", "label": "new"})
    assert (*await api.get_statuses(instance), instance.label) == ("exited", "stopped", "new")
    api.world.override_machine(1, taken=True)
    assert get_error(await api.http.put(get_path(instance), json={"state": "running"})) == (
        200,
        "resources_unavailable",
    )
    api.world.override_machine(1, taken=False)
    assert await api.get_statuses(instance) == ("running", "running")
    assert (await api.http.delete(get_path(instance))).json() == {"success": True}
    assert (await api.http.get(get_path(instance))).json() == {"instances": None}
    assert get_error(await api.http.delete(get_path(instance))) == (404, "no_such_instance")


async def test_instance_key_authorizes_only_its_own_instance(api):
    instance, other = await api.create_instance(1, env={"A": "b", "-p 80:80": "1"}), await api.create_instance(2)
    environment = api.emulator.containers[instance.id].environment
    assert (environment["A"], environment["VAST_CONTAINERLABEL"]) == ("b", f"C.{instance.id}")
    assert "-p 80:80" not in environment
    instance_key = build_auth_header(environment["CONTAINER_API_KEY"])
    assert (await api.http.delete(get_path(other), headers=instance_key)).status_code == 401
    assert (await api.http.get(LIST_PATH, headers=instance_key)).status_code == 401
    await api.http.delete(get_path(instance), headers=instance_key)
    assert list(api.world.instances) == [other.id]


async def test_replies_do_not_depend_on_hidden_machine_properties():
    async def get_replies(rate, dead):
        api = EmulatorHarness()
        api.world.override_machine(1, rate=rate)
        api.world.override_machine(2, boots=not dead, proves=not dead)
        instance = await api.create_instance()
        if dead:
            api.world.crash_instance(instance.id)
        return await api.get_offers(), await api.get_page()

    assert await get_replies(80, dead=False) == await get_replies(5, dead=True)


async def test_credit_and_charges_match_billing_account():
    api = EmulatorHarness(credit=10)
    destroyed, _ = await api.create_instance(4, disk=360), await api.create_instance(1, disk=360)
    await api.clock.advance(2 * HOUR)
    await api.http.delete(get_path(destroyed))
    assert (await api.http.get("/api/v0/users/current/")).json()["credit"] == pytest.approx(8.6)
    params = {"select_filters": json.dumps({"day": {"gte": START_TIME, "lte": START_TIME + DAY}}), "limit": 1}
    first = (await api.http.get("/api/v0/charges/", params=params)).json()
    second = (await api.http.get("/api/v0/charges/", params=params | {"after_token": first["next_token"]})).json()
    assert [row["amount"] for row in first["results"] + second["results"]] == [1.0, 0.4]
    assert first["results"][0]["source"] == f"instance-{destroyed.id}"
    await api.clock.advance(3 * DAY)
    assert get_error(await api.put_create(5)) == (400, "insufficient_credit")


async def test_log_download_rejects_api_key_and_fails_on_first_attempt(api):
    instance = await api.create_instance()
    api.emulator.containers[instance.id].log += ["one", "two"]
    url = (await api.http.put(f"/api/v0/instances/request_logs/{instance.id}/", json={})).json()["result_url"]
    assert (await api.http.get(url)).status_code == 400
    del api.http.headers["Authorization"]
    assert (await api.http.get(url)).status_code == 403
    assert (await api.http.get(url)).text == "one\ntwo\n"


async def test_rate_limits_apply_per_endpoint():
    api = EmulatorHarness(rate_limits=True)
    await api.create_instance(1)
    await api.clock.advance(4.4)
    early = await api.put_create(2)
    assert (early.status_code, early.headers["content-type"][:10]) == (429, "text/plain")
    assert [(await api.post_search()).status_code for _ in range(11)] == [200] * 10 + [429]
    await api.clock.advance(0.1)
    await api.create_instance(2)
    assert api.emulator.counts == {"create": 3, "search": 11}
    assert [call.status for call in api.emulator.calls if call.endpoint == "create"] == [200, 429, 200]


@pytest.mark.parametrize(
    ("fault", "status", "rows"),
    [
        ("list_gone", 410, None),
        ("list_without_instances", 200, None),
        ("list_last_page_fails", 500, None),
        ("list_empty", 200, 0),
        ("list_partial", 200, 1),
        ("list_malformed", 200, 4),
    ],
)
async def test_list_fault_affects_only_one_request_when_fired_once(api, fault, status, rows):
    for offer_id in (1, 2, 3):
        await api.create_instance(offer_id)
    getattr(api.faults, fault).fire_once()
    reply = await api.http.get(LIST_PATH)
    found = reply.json().get("instances")
    assert (reply.status_code, None if found is None else len(found)) == (status, rows)
    assert len((await api.get_page())["instances"]) == 3


@pytest.mark.parametrize(
    ("fault", "status", "has_contract_id", "phases"),
    [
        ("create_refused", 200, False, []),
        ("create_refused_with_contract", 200, True, [Phase.STOPPED]),
        ("create_refused_without_contract", 200, False, [Phase.STOPPED]),
        ("reply_502", 502, False, [Phase.RUNNING]),
        ("reply_504", 504, False, [Phase.RUNNING]),
        ("outage", 503, False, []),
        ("throttled", 429, False, []),
    ],
)
async def test_create_fault_reports_failure_and_leaves_expected_instances(api, fault, status, has_contract_id, phases):
    getattr(api.faults, fault).fire_once("create")
    await api.get_page()
    reply = await api.put_create()
    assert (reply.status_code, "new_contract" in reply.text) == (status, has_contract_id)
    assert '"success":true' not in reply.text
    assert [instance.phase for instance in api.world.instances.values()] == phases


MISSING_REPLY_CASES = [
    ("hang", httpx2.ReadTimeout, 0),
    ("reply_hangs", httpx2.ReadTimeout, 1),
    ("reply_dropped", httpx2.RemoteProtocolError, 1),
]


@pytest.mark.parametrize(("fault", "error_type", "instance_count"), MISSING_REPLY_CASES)
async def test_missing_reply_raises_transport_error_in_process(api, fault, error_type, instance_count):
    getattr(api.faults, fault).fire_once()
    with pytest.raises(error_type):
        await api.clock.run_until_complete(api.put_create())
    assert len(api.world.instances) == instance_count
    assert api.clock.now() - START_TIME == (30 if error_type is httpx2.ReadTimeout else 0)


@pytest.mark.parametrize(("fault", "error_type", "instance_count"), MISSING_REPLY_CASES)
def test_missing_reply_raises_transport_error_over_http(api, fault, error_type, instance_count):
    getattr(api.faults, fault).fire_once()
    timeout = 0.2 if error_type is httpx2.ReadTimeout else 30
    with serve_app(api.emulator.create_app()) as url, pytest.raises(error_type):
        httpx2.put(
            f"{url}/api/v0/asks/1/",
            json=CREATE_BODY,
            headers=build_auth_header("key"),
            timeout=httpx2.Timeout(30, read=timeout),
            trust_env=False,
        )
    assert len(api.world.instances) == instance_count


async def test_offer_sold_twice_leaves_second_instance_loading(api):
    api.faults.offer_stays_listed.fire_always()
    first = await api.create_instance()
    assert (await api.get_offers())[0]["id"] == 1
    second = await api.create_instance()
    await api.clock.advance(DAY)
    assert [(await api.get_statuses(instance))[0] for instance in (first, second)] == ["running", "loading"]


@pytest.mark.parametrize("fault", ["destroy_fails", "destroy_refused"])
async def test_instance_remains_until_destroy_fault_ends(api, fault):
    instance = await api.create_instance()
    getattr(api.faults, fault).fire_times(2)
    assert [(await api.http.delete(get_path(instance))).json()["success"] for _ in range(3)] == [False, False, True]


async def test_status_faults_are_seeded_and_lag_reports_previous_phase():
    async def sample_statuses(seed):
        api = EmulatorHarness(seed=seed)
        instance = await api.create_instance()
        api.faults.status_offline.fire_randomly(0.3)
        return [(await api.get_statuses(instance))[0] for _ in range(30)]

    assert await sample_statuses(1) == await sample_statuses(1) != await sample_statuses(2)
    assert set(await sample_statuses(1)) == {"running", "offline"}

    api = EmulatorHarness()
    instance = await api.create_instance()
    api.faults.status_lag_s = 60
    api.world.stop_instance(instance.id)
    assert await api.get_statuses(instance) == ("running", "stopped")
    await api.clock.advance(60)
    assert await api.get_statuses(instance) == ("exited", "stopped")


async def test_instance_with_lost_container_cannot_start(api):
    instance = await api.create_instance()
    api.emulator.lose_container(instance.id)
    assert await api.get_statuses(instance) == ("exited", "running")
    assert get_error(await api.http.put(get_path(instance), json={"state": "running"})) == (
        200,
        "resources_unavailable",
    )


async def test_search_faults_persist_until_disabled(api):
    api.faults.offers_malformed.fire_always()
    assert [row["cpu_cores"] for row in await api.get_offers(limit=2)] == [None, 64]
    api.faults.quota_spent.fire_always()
    assert get_error(await api.post_search()) == (429, "search_quota_exceeded")
    api.faults.disable_all()
    assert [row["cpu_cores"] for row in await api.get_offers(limit=2)] == [64, 64]
