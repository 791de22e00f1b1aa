import pytest

from vastfleet.common.units import HOUR
from vastfleet.config.settings.fleet import Limits
from vastfleet.domain.daily_budget import build_daily_window


@pytest.mark.parametrize("max_spend_per_day", [None, 120])
def test_refund_of_an_old_charge_neither_stops_the_fleet_nor_hides_later_spend(max_spend_per_day):
    limits = Limits(max_spend_per_hour=5, max_spend_per_day=max_spend_per_day)
    spent_by_hour = dict.fromkeys(range(76, 101), 2.0) | {90: -400.0}

    window = build_daily_window(spent_by_hour, limits, (), now=100 * HOUR)

    assert window.spent == 20
    assert window.compute_max_rate(reserve=0, horizon_h=2) >= 5
