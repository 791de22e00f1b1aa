"""Committed spend, and the spend rate that the daily and monthly limits allow."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.domain.factories import NOW, make_instance, make_offer, make_settings
from vastfleet.common.units import HOUR
from vastfleet.config.settings.fleet import SpendLimit
from vastfleet.domain.budget import SCALE_DOWN_HORIZON_H, SCALE_UP_HORIZON_H, compute_budget
from vastfleet.domain.instance import BilledUsage, InstanceState

METERED_OFFER = make_offer(down_cost=0.02)


def make_budget(*instances, spend_by_age_hours=None, **limits):
    spend = {int(NOW // HOUR) - age: dollars for age, dollars in (spend_by_age_hours or {}).items()}
    return compute_budget(instances, spend, make_settings(**limits), NOW)


@pytest.mark.parametrize(
    ("fields", "expected_rate"),
    [
        pytest.param({}, 1.1, id="running"),
        pytest.param({"offer": METERED_OFFER}, 1.11, id="proof traffic"),
        pytest.param(
            {"state": InstanceState.LOADING, "sent_at": None, "is_billing_gpu": False}, 1.1, id="launch in flight"
        ),
        pytest.param({"state": InstanceState.STOPPED}, 0.1, id="stopped"),
        pytest.param({"state": InstanceState.STOPPED, "is_power_pending": True}, 1.1, id="stop unconfirmed"),
        pytest.param({"state": InstanceState.OUTBID}, 1.1, id="outbid, and may restart"),
        pytest.param({"state": InstanceState.KILLED}, 1.1, id="destroy unconfirmed"),
        pytest.param({"state": InstanceState.KILLED, "destroyed_at": NOW}, 0, id="destroyed"),
    ],
)
def test_spend_rate_counts_everything_that_bills(fields, expected_rate):
    assert make_budget(make_instance(**fields)).spend_rate == pytest.approx(expected_rate)


@pytest.mark.parametrize(
    ("fields", "expected_pending", "expected_recent"),
    [
        pytest.param({"state": InstanceState.LOADING}, 2, 0, id="not started"),
        pytest.param(
            {"state": InstanceState.REGISTERED, "usage": BilledUsage(NOW, downloaded_gb=25)}, 1.5, 0.5, id="partial"
        ),
        pytest.param(
            {"state": InstanceState.PARAMS_DONE, "usage": BilledUsage(NOW, downloaded_gb=100)}, 0, 2, id="recent"
        ),
        pytest.param({"usage": BilledUsage(NOW, downloaded_gb=100)}, 0, 0, id="over an hour ago"),
        pytest.param({"state": InstanceState.LOADING, "is_orphan": True}, 0, 0, id="orphan"),
    ],
)
def test_download_cost_counts_until_an_hour_after_completion(fields, expected_pending, expected_recent):
    budget = make_budget(make_instance(offer=METERED_OFFER, **fields))
    assert (budget.pending_download_cost, budget.last_hour_download_cost) == pytest.approx(
        (expected_pending, expected_recent)
    )


def test_totals_cover_rolling_day_and_calendar_month():
    budget = make_budget(spend_by_age_hours={0: 1, 24: 2, 25: 4, 15 * 24: 8, 15 * 24 + 1: 16})
    assert (budget.spent_day, budget.spent_month) == (3, 15)


@pytest.mark.parametrize(
    ("limits", "added_rate", "download_cost", "is_allowed"),
    [
        ({"max_spend_per_hour": 2.2}, 1.1, 0, True),
        ({"max_spend_per_hour": 2.2}, 1.11, 0, False),
        ({"max_spend_per_hour": 2.2}, 1.0, 0.2, False),
        ({"max_spend_per_day": 100}, 1.1, 0, True),
        ({"max_spend_per_day": 20}, 1.1, 0, False),
        ({"max_spend_per_month": 2000}, 1.1, 0, True),
        ({"max_spend_per_month": 15}, 1.1, 0, False),
    ],
)
def test_added_spend_must_fit_every_limit(limits, added_rate, download_cost, is_allowed):
    assert (make_budget(make_instance(), **limits).find_violation(added_rate, download_cost) is None) is is_allowed


@pytest.mark.parametrize(
    ("limits", "expected_limit"),
    [
        ({"max_spend_per_day": 10_000}, SpendLimit.HOURLY),
        ({"max_spend_per_day": 24, "max_spend_per_month": 10_000}, SpendLimit.DAILY),
        ({"max_spend_per_day": 10_000, "max_spend_per_month": 100}, SpendLimit.MONTHLY),
    ],
)
def test_max_rate_names_tightest_limit(limits, expected_limit):
    assert make_budget(**limits).compute_max_rate(SCALE_UP_HORIZON_H)[1] is expected_limit


@pytest.mark.parametrize("limit_key", ["max_spend_per_day", "max_spend_per_month"])
@pytest.mark.parametrize(("spent", "expected"), [(49.9, False), (49.95, True)])
def test_exhaustion_includes_spend_not_yet_recorded(limit_key, spent, expected):
    assert make_budget(make_instance(), spend_by_age_hours={1: spent}, **{limit_key: 50}).is_exhausted is expected


@given(
    spend=st.dictionaries(st.integers(0, 400), st.floats(0, 50)),
    daily_limit=st.floats(1, 1000),
    monthly_limit=st.floats(1, 20_000),
)
def test_scale_up_rate_causes_no_scale_down_and_fits_remaining_budget(spend, daily_limit, monthly_limit):
    budget = make_budget(spend_by_age_hours=spend, max_spend_per_day=daily_limit, max_spend_per_month=monthly_limit)
    scale_up_rate, _ = budget.compute_max_rate(SCALE_UP_HORIZON_H)
    max_rate, _ = budget.compute_max_rate(SCALE_DOWN_HORIZON_H)
    remaining = max(0, min(daily_limit - budget.spent_day, monthly_limit - budget.spent_month))
    assert 0 <= scale_up_rate <= max_rate + 1e-9
    assert max_rate <= remaining + 1e-9


@pytest.mark.parametrize(("age_hours", "expected_rate"), [(23, 0), (24, 0), (25, 5)])
def test_late_charge_blocks_default_daily_limit_until_its_hour_has_left_window(age_hours, expected_rate):
    hour, settings = int(NOW // HOUR), make_settings(max_spend_per_hour=5)
    budget = compute_budget((), {hour - age_hours: 400}, settings, (hour + 0.9) * HOUR, hourly_limits=((0.0, 5),))

    assert budget.compute_max_rate(SCALE_UP_HORIZON_H)[0] == pytest.approx(expected_rate)
