"""The Snark market's adapter, against a real database and a stand-in for Curio's web RPC and the price service."""

import re
import time
from uuid import uuid4

import psycopg
import pytest
from fastapi import FastAPI, Request
from pydantic import TypeAdapter

from tests.support.asgi_server import serve_app
from tests.support.requirements import ROOT
from vastfleet.common.errors import VastfleetError
from vastfleet.common.units import DAY, HOUR
from vastfleet.config.settings.parse import parse_settings
from vastfleet.demand.curio.rpc import call_rpc
from vastfleet.domain.demand import DemandUnknownError
from vastfleet.domain.snark_market import Ask
from vastfleet.server.adapters import create_snark_market

PRICE = {
    "price_nfil": 6_000_000,
    "price_nfil_base": 5_000_000,
    "price_nfil_service_fee": 1_000_000,
    "fee_num": 1,
    "fee_denom": 5,
    "epoch": 6_700_000,
}


class MarketServer:
    """Responds as go-jsonrpc does for Curio 1.28: no `result` for a void method, and null for an empty list."""

    def __init__(self):
        self.app, self.asks, self.methods, self.price = FastAPI(), {}, [], PRICE
        self.app.get("/v0/proofs/client/current-price")(lambda: self.price)
        self.app.post("/api/webrpc/v0")(self.handle_rpc)

    async def handle_rpc(self, request: Request):
        call = await request.json()
        self.methods.append(call["method"])
        response = {"jsonrpc": "2.0", "id": call["id"]}
        match call:
            case {"jsonrpc": "2.0", "method": "CurioWeb.PSListAsks", "params": []}:
                fields = {"created_at": "2027-01-04T10:00:00Z", "min_price_fil": "5 mFIL"}
                asks = [{"id": key, "min_price_nfil": price, **fields} for key, price in self.asks.items()]
                return response | {"result": asks or None}
            case {"jsonrpc": "2.0", "method": "CurioWeb.PSAskWithdraw", "params": [int(key)]} if key in self.asks:
                del self.asks[key]
                return response
        return response | {"error": {"code": 1, "message": "PSAskWithdraw: failed to withdraw ask: 404"}}


@pytest.fixture(scope="module")
def running_server():
    server = MarketServer()
    with serve_app(server.app) as server.url:
        yield server


@pytest.fixture
def server(running_server):
    running_server.asks, running_server.methods, running_server.price = {}, [], PRICE
    return running_server


def build_settings(source="curio", database_url="", **snark_market):
    demand = {"source": source, "url": database_url}
    return parse_settings({"limits": {"max_spend_per_hour": 5}, "demand": demand, "snark_market": snark_market})


def create_market(server, database_url=""):
    urls = {"curio_url": server.url, "price_url": f"{server.url}/v0/proofs/client/current-price"}
    return create_snark_market(build_settings(database_url=database_url, fil_usd=2.5, **urls))


def create_documented_login(cluster):
    role = f"market_{uuid4().hex[:8]}"
    for statements in re.findall(r"```sql\n(.*?)```", (ROOT / "docs" / "demand.md").read_text(), re.DOTALL):
        cluster.execute_sql(statements.replace("vastfleet", role))
    return f"postgresql://{role}:change-me@{cluster.url.rpartition('@')[2]}"


async def test_revenue_is_difference_of_each_wallets_running_totals(cluster, server):
    milli_fil = 10**15
    for provider_id, nonce, total, age_s in (
        (1, 70, 20_000 * milli_fil, 2 * DAY),  # above the range of bigint
        (1, 71, 20_005 * milli_fil, 3 * HOUR),
        (1, 73, 20_018 * milli_fil, 0),  # the row of nonce 72 is missing
        (2, 0, 4 * milli_fil, 0),
        (3, 900, 7_000 * milli_fil, 0),  # no earlier row, so its amount is unknown
    ):
        row = {"provider_id": provider_id, "payment_nonce": nonce, "payment_cumulative_amount": str(total)}
        cluster.insert_row("proofshare_provider_payments", created_at=cluster.get_past_time(age_s), **row)
    cluster.insert_row("proofshare_queue", was_pow=True, compute_done=True)
    cluster.insert_row("proofshare_queue", compute_done=False)
    cluster.insert_row("proofshare_queue", obtained_at=cluster.get_past_time(HOUR))
    cluster.enable_market()

    reading = await create_market(server, create_documented_login(cluster)).read_market(time.time())

    assert (reading.is_enabled, reading.ask, reading.open_job_count) == (True, 0, 1)
    assert [*map(sum, zip(*reading.earnings_by_hour.values(), strict=True))] == pytest.approx([0.022, 4, 1])


async def test_documented_login_sets_ask_and_cannot_accept_terms_or_read_vouchers(cluster, server):
    url = create_documented_login(cluster)

    await create_market(server, url).set_ask(0.0042)

    rows = cluster.execute_sql("SELECT enabled, wallet, pprice FROM proofshare_meta").fetchall()
    assert (rows, server.methods) == ([(False, None, "4200000000000000")], [])
    with psycopg.connect(url, autocommit=True) as connection:
        for statement in (
            "UPDATE curio.proofshare_meta SET enabled = true",
            "UPDATE curio.proofshare_meta SET wallet = 'f1other'",
            "SELECT payment_signature FROM curio.proofshare_provider_payments",
        ):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                connection.execute(statement)


async def test_open_job_keeps_capacity_after_market_is_disabled(cluster):
    cluster.add_machine(tasks="PSProve")
    cluster.insert_row("proofshare_queue", compute_task_id=7)

    assert (await cluster.create_source().read_demand()).keep_warm


async def test_asks_are_listed_and_withdrawn(server):
    market, server.asks = create_market(server), {7: 5_000_000}

    assert await market.list_asks() == [Ask(7, 0.005)]
    await market.withdraw_ask(7)
    assert await market.list_asks() == []
    with pytest.raises(DemandUnknownError, match="failed to withdraw ask: 404"):
        await market.withdraw_ask(7)


async def test_price_excludes_service_fee_and_must_be_positive(server):
    assert await create_market(server).fetch_price() == 0.005
    server.price = PRICE | {"price_nfil_base": 0}
    with pytest.raises(DemandUnknownError, match="price_url did not return a positive"):
        await create_market(server).fetch_price()


@pytest.mark.parametrize("name", ["PSSetMeta", "PSProviderSettle", "PSClientRouterAddBalance"])
async def test_method_that_accepts_terms_or_moves_funds_is_not_sent(server, name):
    with pytest.raises(ValueError, match="not a valid AllowedMethod"):
        await call_rpc(server.url, f"CurioWeb.{name}", TypeAdapter(object))
    assert server.methods == []


def test_only_rpc_module_names_curios_web_rpc():
    pattern = re.compile(r"CurioWeb\.\w*|webrpc")
    matches = {path.name: pattern.findall(path.read_text()) for path in (ROOT / "src").rglob("*.py")}

    assert {name: found for name, found in matches.items() if found} == {
        "rpc.py": ["CurioWeb.PSListAsks", "CurioWeb.PSAskWithdraw", "webrpc"]
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hold_while_profitable": True, "fil_usd": 2}, "needs fil_usd, curio_url"),
        ({"source": "relay", "fil_usd": 2}, 'needs demand.source = "curio"'),
        ({"fil_usd": 0}, "must be above 0"),
    ],
)
def test_incomplete_settings_are_rejected(options, message):
    with pytest.raises(VastfleetError, match=message):
        create_snark_market(build_settings(**options))
