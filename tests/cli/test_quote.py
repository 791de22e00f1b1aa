"""`vastfleet quote`."""

import json
from datetime import UTC, datetime

import pytest
from typer.testing import CliRunner

from tests.planner.snapshots import build_measured_machine, build_offers, build_snapshot
from tests.support.processes import create_deployment, kill_process_group, wait_until
from tests.support.simulation import make_offers
from vastfleet.cli.main import app
from vastfleet.common.amounts import parse_proof_count
from vastfleet.common.deadlines import parse_deadline
from vastfleet.common.errors import InvalidInputError
from vastfleet.common.units import DAY, HOUR
from vastfleet.planner.offer_estimates import estimate_offers
from vastfleet.planner.quotes import compute_quote

TUESDAY_NOON = datetime.fromisoformat("2027-01-05 12:00")


@pytest.fixture
def get_quote(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "market.json").write_text(json.dumps(make_offers(30, dph_base=0.4, min_bid=0.4)))

    def get_quote(proof_count, deadline, **limits):
        if limits:
            lines = [f"{key} = {value}" for key, value in ({"max_spend_per_hour": 100} | limits).items()]
            (tmp_path / "vastfleet.toml").write_text("\n".join(['[demand]\nsource = "relay"\n[limits]', *lines]))
        arguments = ["quote", "--proofs", str(proof_count), "--by", deadline, "--market", "market.json"]
        assert f"{proof_count:,} proofs by" in CliRunner().invoke(app, arguments).stdout
        return json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)

    return get_quote


def test_quote_without_settings_prices_the_work_and_later_deadlines_cost_less(get_quote):
    quote = get_quote(5000, "24h")
    assert (quote["feasible"], quote["binding_limit"], quote["peak_instances"]) == (True, None, 6)
    assert quote["cost_low"] < quote["expected_cost"] < quote["cost_high"]
    running_cost = 5000 / (1.27 * 42) * 0.43  # the faster half of 42 proofs/h at $0.43/h, without setup and traffic
    assert 1.02 * running_cost < quote["expected_cost"] < 1.3 * running_cost
    assert quote["peak_uplink_mbps"] == pytest.approx(5000 / 23 * 8 * 8 / HOUR, rel=0.05)
    six_hours, *feasible = quote["alternatives"]
    assert (six_hours["feasible"], six_hours["binding_limit"]) == (False, "max_instances")
    costs = [each["expected_cost"] for each in feasible]
    assert costs[0] > quote["expected_cost"] > costs[1] >= costs[2]


def test_measured_machines_narrow_the_range_and_leave_no_faster_ones_to_find():
    offers = build_offers(30)
    unmeasured, rate = build_snapshot(market=offers), estimate_offers(build_snapshot(market=offers))[0].rate
    measured = build_snapshot(market=offers, machines=[build_measured_machine(offer, rate) for offer in offers])

    before, after = (compute_quote(snapshot, 20_000, 7 * DAY) for snapshot in (unmeasured, measured))

    assert (before.cost_high / before.expected_cost, after.cost_high / after.expected_cost) == pytest.approx(
        (1.73, 1.33), abs=0.05
    )
    assert before.expected_cost == pytest.approx(0.8 * after.expected_cost, rel=0.05)


@pytest.mark.parametrize(
    ("key", "value"),
    [("max_instances", 3), ("max_spend_per_hour", 1.5), ("max_spend_per_day", 30), ("max_cost_per_proof", 0.005)],
)
def test_quote_names_the_limit_that_makes_it_infeasible(get_quote, key, value):
    unlimited_cost = get_quote(5000, "24h")["expected_cost"]
    quote = get_quote(5000, "24h", **{key: value})
    assert (quote["feasible"], quote["binding_limit"], quote["cost_without_limit"]) == (False, key, unlimited_cost)
    assert quote["achievable_proofs"] < 3500


def test_deadline_before_any_instance_is_ready_is_infeasible(get_quote):
    quote = get_quote(1, "5m")
    assert (quote["feasible"], quote["achievable_proofs"], quote["binding_limit"]) == (False, 0, None)


def test_quote_searches_the_market_with_the_live_filters_and_rents_nothing(tmp_path):
    with create_deployment(tmp_path, demand={"target_proofs_hr": 0}) as deployment:
        arguments = ("quote", "--proofs", 500, "--by", "10h", "--json")
        assert json.loads(deployment.run_cli(*arguments).stdout)["feasible"]
        manager = deployment.start_manager()
        wait_until(lambda: deployment.http.get("/api/offers").json()["offers"])
        api_key = deployment.env.pop("VAST_API_KEY")  # only `serve` needs it
        assert json.loads(deployment.run_cli(*arguments).stdout)["feasible"]
        deployment.http.patch("/api/settings", json={"countries": "DE"})
        kill_process_group(manager)
        deployment.env["VAST_API_KEY"] = api_key
        quote = json.loads(deployment.run_cli(*arguments).stdout)
        assert (quote["feasible"], quote["offers"], deployment.emulator.counts["create"]) == (False, 0, 0)


@pytest.mark.parametrize(("text", "expected"), [("5,000", 5000), ("2K", 2000)])
def test_proof_count_is_parsed_as_typed(text, expected):
    assert parse_proof_count(text) == expected


@pytest.mark.parametrize("text", ["1,5", "0", "5.000", "-1", "100000001"])
def test_invalid_proof_count_is_rejected(text):
    result = CliRunner().invoke(app, ["quote", "--proofs", text, "--by", "1d"])
    assert "proofs must be a whole number from 1 to 100,000,000" in str(result.exception)


@pytest.mark.parametrize(
    ("text", "expected_s"),
    [
        ("36h", 36 * HOUR),
        ("5 days", 5 * DAY),
        ("18:00", 6 * HOUR),
        ("6am", 18 * HOUR),
        ("friday", 3.5 * DAY - 1),
        ("Tuesday 9:00", 7 * DAY - 3 * HOUR),
        ("2027-01-06", 1.5 * DAY - 1),
        ("2027-01-06 00:00", 12 * HOUR),
        ("15.01.2027", 10.5 * DAY - 1),
        ("Jan 6", 1.5 * DAY - 1),
        ("January 6, 2027", 1.5 * DAY - 1),
        ("in 2 weeks", 14 * DAY),
        ("1 hour and 30 minutes", 1.5 * HOUR),
        ("6.30pm", 6.5 * HOUR),
        ("midnight", 12 * HOUR),
        ("today", 12 * HOUR - 1),
        ("Tomorrow at noon", DAY),
        ("6 PM on Wed", 30 * HOUR),
        ("Wed 2027-01-06 06:00", 18 * HOUR),
        ("2027-01-06T06:00", 18 * HOUR),
    ],
)
def test_deadline_is_parsed_as_typed(text, expected_s):
    assert parse_deadline(text, TUESDAY_NOON) == expected_s


def test_date_without_a_year_can_be_in_the_next_year():
    assert parse_deadline("Jan 2 12:00", datetime.fromisoformat("2026-12-30 12:00")) == 3 * DAY


@pytest.mark.usefixtures("berlin_time")
@pytest.mark.parametrize(
    ("text", "expected_h"),
    [
        ("18:00", 6),
        ("18:00 CET", 5),
        ("18:00 +03:00", 3),
        ("18:00 UTC+2", 4),
        ("tomorrow 6am asia/tokyo", 9),
        ("2027-01-05T18:00-01:00", 7),
    ],
)
def test_zone_in_a_deadline_overrides_the_default_zone(text, expected_h):
    assert parse_deadline(text, TUESDAY_NOON.replace(tzinfo=UTC)) == expected_h * HOUR


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("02/03/2027", "write 2027-02-03 or 2027-03-02"),
        ("2027-01-01", "in the past"),
        ("400d", "not 60s to 365d from now"),
        ("24", "not a deadline"),
        ("soon", "not a deadline"),
        ("0001-01-01", "not a deadline"),
        ("18:00 XYZT", "not a deadline"),
        ("2h30", "not a deadline"),
        ("-2h", "not a deadline"),
        ("2027-02", "not a deadline"),
        ("february", "not a deadline"),
        ("friday 6", "not a deadline"),
        ("25:00", "not a deadline"),
        ("Monday 2027-01-15", "not a deadline"),
        ("Jan 3", "in the past"),
    ],
)
def test_invalid_deadline_names_the_cause(text, message):
    with pytest.raises(InvalidInputError, match=message):
        parse_deadline(text, TUESDAY_NOON)
