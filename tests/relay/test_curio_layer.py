"""The Snark market's layer, and the relay's detection of its limit."""

import tomllib

import pytest

from tests.relay.test_scheduler import SchedulerHarness, get_limits
from vastfleet.common.units import MINUTE, parse_duration
from vastfleet.config.settings.parse import parse_settings
from vastfleet.relay.curio_layer import compute_max_pending, compute_prove_timeout, get_layer_warnings, render_layer
from vastfleet.relay.server.demand_monitor import DemandMonitor


def make_settings(target_proofs_hr=0, max_instances=20, **relay):
    return parse_settings(
        {
            "limits": {"max_spend_per_hour": 5, "max_instances": max_instances},
            "demand": {"source": "relay", "target_proofs_hr": target_proofs_hr},
            "workload": {"image": "example/cuzk:1"},
            "relay": relay,
        }
    )


@pytest.mark.parametrize(
    ("options", "expected", "required_rate"),
    [
        ({}, 12, 40),
        ({"target_proofs_hr": 40}, 12, None),
        ({"target_proofs_hr": 200}, 92, None),
        ({"target_proofs_hr": 200, "max_instances": 2}, 16, None),
        ({"target_proofs_hr": 40, "max_pending": 64}, 64, 144),
    ],
)
def test_market_max_pending_follows_capacity_that_is_always_running(options, expected, required_rate):
    settings = make_settings(**options)
    assert tomllib.loads(render_layer(settings, market=True))["Cuzk"]["MaxPending"] == expected
    warnings = list(get_layer_warnings(settings, 256, 256, market=True))
    assert len(warnings) == bool(required_rate)
    assert all(f"Set demand.target_proofs_hr to {required_rate}," in warning for warning in warnings)


@pytest.mark.parametrize(
    ("market_count", "other_count", "is_starved", "expected"),
    [
        (12, 0, True, ({"relay_ceiling": "critical"}, True)),
        (12, 0, False, ({}, False)),
        (10, 0, True, ({}, False)),
        (0, 12, True, ({}, False)),
        (12, 8, True, ({}, False)),
        (12, 160, False, ({"relay_ceiling": "warning"}, False)),
    ],
)
def test_market_limit_is_reported_only_while_workers_wait(market_count, other_count, is_starved, expected):
    settings, harness = make_settings(), SchedulerHarness("abcde")
    limits = [compute_max_pending(settings, market=market) for market in (False, True)]
    harness.monitor = DemandMonitor(harness.scheduler, limits[:1], compute_prove_timeout(settings), limits[1])
    for market, count in ((True, market_count), (False, other_count)):
        timeout = parse_duration(tomllib.loads(render_layer(settings, market=market))["Cuzk"]["ProveTimeout"])
        for number in range(count):
            harness.open_call(f"porep-{int(market)}-{number}", timeout)
    if is_starved:
        assert all(harness.acquire_lease(name) for name in ("abcde" * 4)[: market_count + other_count])
        harness.request_lease("e")
    harness.advance_time(6 * MINUTE)
    assert get_limits(harness) == expected
    assert not expected[1] or "demand.target_proofs_hr" in harness.reading.bottleneck
