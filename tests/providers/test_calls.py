"""The request that each call sends, and its parsing of a valid response."""

import json
from dataclasses import replace

import httpx2
import pytest

from tests.providers.stub import CREATE_REQUEST, KEY, QUERY, Stub, make_rate_limit_response, make_response
from vastfleet.domain.provider import Charge, CreateResult, ProviderError


def make_page(ids, total=None, token=None):
    return make_response(success=True, instances=[{"id": i} for i in ids], total_instances=total, next_token=token)


async def test_search_sends_every_filter():
    stub = Stub(make_response(offers=[]))
    await stub.call("search_offers", replace(QUERY, gpu_names=("RTX 4090",), min_dph=2, limit=9999))
    assert stub.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert stub.requests[0].headers["content-type"] == "application/json"
    assert stub.get_request()[:3] == ("POST", "/api/v0/bundles/", {})
    assert stub.get_request()[3] == {
        "verified": {"eq": True},
        "external": {"eq": False},
        "rentable": {"eq": True},
        "rented": {"eq": False},
        "type": "on-demand",
        "order": [["dph_total", "asc"]],
        "limit": 512,
        "allocated_storage": 300,
        "disk_space": {"gte": 300},
        "cpu_ram": {"gte": 200_000},
        "gpu_ram": {"gte": 24_000},
        "cpu_cores_effective": {"gte": 16},
        "inet_down": {"gte": 500},
        "reliability": {"gte": 0.98},
        "compute_cap": {"gte": 1},
        "cuda_max_good": {"gte": 12.2},
        "duration": {"gte": 172_800},
        "dph_total": {"gte": 2},
        "gpu_name": {"in": ["RTX 4090"]},
    }


async def test_search_by_offer_id_requests_one_row():
    stub = Stub(make_response(offers=[{"id": 4, "dph_total": 1}, {"id": 5, "dph_total": 1}]))
    offers = await stub.call("search_offers", replace(QUERY, offer_id=5, verified_only=False))
    body = stub.get_request()[3]
    assert (body["ask_contract_id"], body["limit"], "verified" in body) == ({"eq": 5}, 1, False)
    assert [offer.id for offer in offers] == [5]


@pytest.mark.parametrize(
    "violation",
    [
        {"disk_space": 299},
        {"cpu_ram": "64000"},
        {"gpu_ram": 8192},
        {"cpu_cores_effective": 4},
        {"inet_down": 0},
        {"reliability": 0.5},
        {"reliability2": 0.5},
        {"cuda_max_good": 11.8},
        {"duration": 60},
        {"dph_total": 0.5},
        {"dph_total": None},
        {"gpu_name": "RTX 3060"},
        {"verification": "deverified"},
        {"rentable": False},
        {"rented": True},
        {"external": True},
    ],
    ids=str,
)
async def test_search_reapplies_filters_and_accepts_missing_fields(violation):
    stub = Stub(make_response(offers=[{"id": 1, "dph_total": 1} | violation, None, {"id": 2, "dph_total": 1}]))
    offers = await stub.call("search_offers", replace(QUERY, gpu_names=("RTX 4090",), min_dph=1))
    assert [offer.id for offer in offers] == [2]


async def test_create_passes_script_as_arguments():
    stub = Stub(make_response(success=True, new_contract=7))
    assert await stub.call("create_instance", CREATE_REQUEST) == CreateResult(7, is_started=True)
    assert stub.get_request()[:3] == ("PUT", "/api/v0/asks/11/", {})
    assert stub.get_request()[3] == {
        "client_id": "me",
        "image": "example/worker:1",
        "image_login": CREATE_REQUEST.image_login,
        "env": CREATE_REQUEST.env,
        "price": None,
        "disk": 300,
        "label": "fleet-a1",
        "cancel_unavail": True,
        "runtype": "args",
        "onstart": "sh",
        "args": ["-c", "exec worker"],
    }


async def test_create_with_ssh_and_bid_sets_runtype_and_price():
    stub = Stub(make_response(success=False, new_contract=7))
    assert await stub.call("create_instance", replace(CREATE_REQUEST, ssh=True, bid=0.25)) == CreateResult(
        7, is_started=False
    )
    body = stub.get_request()[3]
    assert (body["runtype"], body["onstart"], body["price"]) == ("ssh_direc ssh_proxy", "exec worker", 0.25)
    assert body["cancel_unavail"] is True
    assert "args" not in body


@pytest.mark.parametrize(
    ("name", "method", "body"),
    [
        ("start_instance", "PUT", {"state": "running"}),
        ("stop_instance", "PUT", {"state": "stopped"}),
        ("destroy_instance", "DELETE", {}),
    ],
)
async def test_start_stop_and_destroy_send_expected_request(name, method, body):
    stub = Stub(make_response(success=True))
    await stub.call(name, 7)
    assert stub.get_request() == (method, "/api/v0/instances/7/", {}, body)


async def test_get_instance_returns_instance_or_none():
    stub = Stub(make_response(instances={"id": 7, "label": "a"}), make_response(instances=None))
    assert (await stub.call("get_instance", 7)).label == "a"
    assert stub.get_request() == ("GET", "/api/v0/instances/7/", {"owner": "me"}, None)
    assert await stub.call("get_instance", 7) is None


async def test_listing_reads_every_page_and_retries_after_rate_limit():
    stub = Stub(make_page([1, 2], 4, "t&1"), make_rate_limit_response(), make_page([3, None], 4))
    listing = await stub.call("list_instances")
    assert ([instance.provider_instance_id for instance in listing.provider_instances], listing.unreadable_count) == (
        [1, 2, 3],
        1,
    )
    first = {"select_filters": "{}", "order_by": '[{"col":"id","dir":"asc"}]', "limit": "25"}
    first["select_cols"] = stub.get_request(0)[2]["select_cols"]
    assert {"id", "label", "actual_status", "dph_base"} < set(json.loads(first["select_cols"]))
    assert stub.get_request(0) == ("GET", "/api/v1/instances/", first, None)
    assert stub.get_request(2)[2] == first | {"after_token": "t&1"}


FULL_ROW = {"id": 1, "intended_status": "stopped", "is_bid": True, "dph_base": 0.5, "storage_cost": 0.2}


@pytest.mark.parametrize(
    ("selected", "selections"),
    [
        (make_response(instances=[FULL_ROW, {"id": 2, "is_bid": None}]), [True, True]),
        (make_response(400, error="invalid_args"), [True, False, False]),
        (make_response(instances=[FULL_ROW | {"intended_status": None}]), [True, False, False]),
    ],
    ids=["honoured", "rejected", "null column"],
)
async def test_listing_uses_full_rows_after_column_selection_fails(selected, selections):
    stub = Stub(
        lambda request: selected if "select_cols" in request.url.params else make_response(instances=[FULL_ROW])
    )
    for _ in range(2):
        assert (await stub.call("list_instances")).provider_instances[0].intended_status == "stopped"
    assert ["select_cols" in request.url.params for request in stub.requests] == selections


@pytest.mark.parametrize(
    ("last", "ids"),
    [(make_page([], 2), [1, 2]), (make_page([3, 4], 4), [1, 2, 3, 4]), (make_page([2, 3], 4), [1, 2, 3])],
)
async def test_listing_tolerates_instance_changes_between_pages(last, ids):
    listing = await Stub(make_page([1, 2], 3, "t"), last).call("list_instances")
    assert [instance.provider_instance_id for instance in listing.provider_instances] == ids


@pytest.mark.parametrize(
    "last",
    [
        make_response(success=True),
        make_response(success=False, instances=[{"id": 2}, {"id": 3}]),
        make_response(instances=None),
        make_response(410, error="deprecated_endpoint"),
        make_response(502),
        make_rate_limit_response(),
        make_page([2, 3], 3, "t"),
        make_page([2], 3),
        make_page([1, 2], 3),
        lambda request: make_page([], 3, request.url.params["after_token"] + "t"),
    ],
)
async def test_listing_fails_on_invalid_page(last):
    with pytest.raises(ProviderError):
        await Stub(make_page([1], 3, "t"), last).call("list_instances")


async def test_listing_tolerates_invalid_utf8_and_nan():
    content = b'{"instances":[{"id":1,"status_msg":"\xff","gpu_util":NaN}]}'
    listing = await Stub(httpx2.Response(200, content=content)).call("list_instances")
    assert [instance.provider_instance_id for instance in listing.provider_instances] == [1]


@pytest.mark.parametrize(
    ("body", "expected"),
    [({"credit": 0, "balance": 9}, 0), ({"credit": -2.5}, -2.5), ({"credit": None, "balance": 9}, 9)],
)
async def test_credit_falls_back_to_balance(body, expected):
    stub = Stub(make_response(**body))
    assert await stub.call("get_credit") == expected
    assert stub.get_request() == ("GET", "/api/v0/users/current/", {}, None)


@pytest.mark.parametrize("balance", [0, -3])
async def test_non_positive_balance_without_credit_is_an_error(balance):
    with pytest.raises(ProviderError, match="`credit` is missing"):
        await Stub(make_response(balance=balance)).call("get_credit")


async def test_charge_of_unknown_type_counts_as_gpu():
    items = [{"type": "gpu", "amount": 8}, {"type": "disk", "amount": 4}, {"type": "sla", "amount": 1}]
    stub = Stub(make_response(results=[{"source": "instance-7", "amount": 13, "items": items}]))
    assert await stub.call("get_charges", 0, 1) == [Charge(7, "", 9, 4, 0)]


async def test_charges_are_summed_per_instance():
    items = [{"type": kind, "amount": n} for kind, n in {"gpu": 8, "disk": 4, "bwd": 2, "bwu": 1}.items()]
    row = {"source": "instance-7", "amount": 15, "metadata": {"label": "a"}, "items": items}
    others = [{"source": "volume-7", "amount": 1}, {"source": "instance-8", "amount": 3}, None]
    stub = Stub(make_response(results=[row, *others], next_token="t"), make_response(results=[row], next_token=None))
    assert await stub.call("get_charges", 10.5, 20.5) == [Charge(7, "a", 16, 8, 6), Charge(8, "", 3, 0, 0)]
    method, path, params, _ = stub.get_request()
    assert json.loads(params.pop("select_filters")) == {"day": {"gte": 10, "lte": 21}}
    assert (method, path) == ("GET", "/api/v0/charges/")
    assert params == {"latest_first": "false", "limit": "500", "format": "table", "after_token": "t"}


@pytest.mark.parametrize("address", ["https://logs.example/7", "http://127.0.0.1:81/7"])
async def test_log_is_polled_without_api_key(address):
    stub = Stub(make_response(result_url=address), make_response(403), httpx2.Response(200, text=f"a\x1b[2J\n{KEY}"))
    assert await stub.call("get_container_log", 7, 100) == "a\n[hidden]"
    assert stub.get_request(0) == ("PUT", "/api/v0/instances/request_logs/7/", {}, {"tail": "100"})
    assert [(str(r.url), "authorization" in r.headers) for r in stub.requests[1:]] == [(address, False)] * 2


@pytest.mark.parametrize(
    "address", ["http://logs.example/7", "ftp://127.0.0.1/7", "https://a:b@logs.example/", "https://a:b/", "", 5]
)
async def test_invalid_log_url_is_not_fetched(address):
    stub = Stub(make_response(result_url=address))
    with pytest.raises(ProviderError, match="log URL"):
        await stub.call("get_container_log", 7, 100)
    assert len(stub.requests) == 1


async def test_log_that_is_never_uploaded_is_an_error():
    with pytest.raises(ProviderError, match="not uploaded"):
        await Stub(make_response(result_url="https://logs.example/7"), make_response(404)).call(
            "get_container_log", 7, 100
        )


async def test_unbounded_response_stops_at_size_limit():
    async def generate_forever():
        while True:
            yield b"x" * 65536

    stub = Stub(
        make_response(result_url="https://logs.example/7"), lambda _: httpx2.Response(200, content=generate_forever())
    )
    assert len(await stub.call("get_container_log", 7, 100)) == 2**20
    with pytest.raises(ProviderError, match="exceeds"):
        await stub.call("list_instances")
