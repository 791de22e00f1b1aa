"""Alert delivery: the real controller in virtual time, and the real Apprise sending to a server on loopback."""

import io
import logging
from contextlib import asynccontextmanager
from unittest import mock
from unittest.mock import Mock

import pytest

from tests.ops.webhook_server import SECRET, run_webhook_server
from tests.support.processes import find_free_port
from tests.support.simulation import simulate_fleet, start_running_fleet
from vastfleet.common.errors import InvalidInputError
from vastfleet.common.units import DAY, MINUTE
from vastfleet.domain.alerts import AlertCondition
from vastfleet.domain.notification import Notification, NotificationError
from vastfleet.notify.channels import open_channels
from vastfleet.notify.watchdog import get_watchdog_url, ping_watchdog
from vastfleet.policy.alert_conditions import get_alert_conditions
from vastfleet.server.adapters import create_watchdog_ping
from vastfleet.sim.simulation import build_simulated_settings
from vastfleet.store.engines import StoreUnavailableError


def inject_conditions(conditions):
    """Applications built in this context also raise the alert conditions in the list `conditions`."""
    return mock.patch(
        "vastfleet.server.application.get_alert_conditions",
        lambda snapshot: [*get_alert_conditions(snapshot), *conditions],
    )


@asynccontextmanager
async def start_alerting_fleet(**alerts):
    """Yield an empty fleet whose alert conditions the test sets with `sim.set_conditions`."""
    active_conditions = []
    settings = build_simulated_settings(alerts=alerts)
    options = {"channels": open_channels(settings.alerts, {}), "watchdog_ping": create_watchdog_ping(settings)}

    async def set_conditions(*conditions, duration_s=MINUTE):
        active_conditions[:] = conditions
        sim.controller.state.wake_tasks()
        await sim.run_for(duration_s)

    with inject_conditions(active_conditions):
        async with simulate_fleet(target=0, options=options, alerts=alerts, vast={"poll": "10m"}) as sim:
            sim.set_conditions = set_conditions
            yield sim


@pytest.fixture
def root_log():
    """The root logger's output. `caplog` would also capture loggers that do not propagate."""
    handler = logging.StreamHandler(io.StringIO())
    logging.root.addHandler(handler)
    yield handler.stream
    logging.root.removeHandler(handler)


def make_critical(key="power", message="The power is out."):
    return AlertCondition(key, "critical", message)


def make_warning(key="disk", message="The disk is 80% full."):
    return AlertCondition(key, "warning", message)


def make_channels(*urls, **environment):
    return open_channels(build_simulated_settings(alerts={"notify": list(urls)}).alerts, environment)


async def test_warning_is_sent_once_critical_alert_repeats_and_both_clear(webhook):
    async with start_alerting_fleet(notify=[webhook.get_url()]) as sim:
        await sim.set_conditions(make_warning(), make_critical(), duration_s=20 * MINUTE)
        await sim.set_conditions(make_warning(message="The disk is 90% full."), make_critical(), duration_s=45 * MINUTE)
        await sim.set_conditions()
    assert [(message["title"], message["type"]) for message in webhook.messages] == [
        ("vastfleet prover: 1 critical, 1 warning", "failure"),
        ("vastfleet prover: 1 critical", "failure"),
        ("vastfleet prover: 1 critical", "failure"),
        ("vastfleet prover: 2 cleared", "success"),
    ]
    assert webhook.bodies[0] == "CRITICAL: The power is out.\nWARNING: The disk is 80% full."
    assert webhook.bodies[1] == "CRITICAL for 30m: The power is out."
    assert "CLEARED after 1.1h: The disk is 90% full." in webhook.bodies[3]


async def test_escalated_alert_is_resent_and_downgraded_alert_stops_repeating(webhook):
    async with start_alerting_fleet(notify=[webhook.get_url()], repeat="5m") as sim:
        await sim.set_conditions(make_warning("credit"))
        await sim.set_conditions(make_critical("credit"))
        await sim.set_conditions(make_warning("credit"), duration_s=11 * MINUTE)
        assert sim.alerts["credit"].severity == "warning"
    assert [message["type"] for message in webhook.messages] == ["warning", "failure"]


async def test_alert_burst_is_sent_as_one_message_of_bounded_length(webhook):
    burst = [*(make_warning(f"w{index}", "x" * 5000) for index in range(40)), make_critical()]
    async with start_alerting_fleet(notify=[webhook.get_url()]) as sim:
        await sim.set_conditions(*burst[:20], duration_s=2)
        await sim.set_conditions(*burst)
    (body,) = webhook.bodies
    assert body.startswith("CRITICAL")
    assert body.endswith("And 26 more; see `vastfleet status`.")
    assert len(body) < 7000


async def test_flapping_alert_is_rate_limited_and_its_final_state_is_sent(webhook):
    async with start_alerting_fleet(notify=[webhook.get_url()]) as sim:
        for _ in range(30):
            await sim.set_conditions(make_critical(), duration_s=10)
            await sim.set_conditions(duration_s=10)
        await sim.run_for(4 * MINUTE)
    assert len(webhook.messages) <= 10
    assert webhook.bodies[-1].startswith("CLEARED")


async def test_failing_channel_is_retried_and_reported_to_other_channels(webhook, root_log):
    webhook.status = 500
    with run_webhook_server() as other:
        async with start_alerting_fleet(notify=[webhook.get_url(), other.get_url()]) as sim:
            await sim.set_conditions(make_warning(), duration_s=5 * MINUTE)
            assert "Alerts are not reaching JSON 1" in other.bodies[1]
            assert 3 < webhook.attempt_count < 12
            webhook.status = 200
            await sim.run_for(5 * MINUTE)
            assert list(sim.alerts) == ["disk"]
            assert SECRET not in f"{sim.store.get_events()}{root_log.getvalue()}{other.messages}{sim.settings!r}"
    (body,) = webhook.bodies
    assert body.endswith("The disk is 80% full.")


async def test_restart_neither_repeats_nor_loses_notifications(webhook):
    async with start_alerting_fleet(notify=[webhook.get_url()]) as sim:
        await sim.set_conditions(make_warning("sent", "Sent."), make_warning("ended", "Ended."))
        webhook.status = 503
        await sim.set_conditions(make_warning("sent", "Sent."), make_warning("unsent", "Unsent."), duration_s=8)
        webhook.status = 200
        await sim.restart_manager()
        await sim.run_for(MINUTE)
        await sim.restart_manager()
        await sim.run_for(MINUTE)
    assert webhook.bodies[1:] == ["WARNING: Unsent.\nCLEARED after 60s: Ended."]


async def test_hanging_channel_blocks_neither_fleet_nor_other_channels(webhook):
    class HangingChannel:
        name, call_count = "Hanging", 0

        async def send_notification(self, _):
            HangingChannel.call_count += 1
            await sim.clock.sleep(DAY)

    with inject_conditions([make_warning()]):
        async with simulate_fleet(
            target=30, options={"channels": [HangingChannel(), *make_channels(webhook.get_url())]}
        ) as sim:
            await sim.run_until(lambda: sim.running)
    assert (HangingChannel.call_count, len(webhook.messages)) == (1, 1)


async def test_stalled_loop_stops_watchdog_pings_and_notifies(webhook, monkeypatch):
    async with start_alerting_fleet(notify=[webhook.get_url()], watchdog_url=webhook.get_url("http")) as sim:
        await sim.run_for(2 * MINUTE + 30)
        assert webhook.ping_count == 3
        with monkeypatch.context() as patch:
            patch.setattr("vastfleet.control.tasks.loop.plan_maintenance", Mock(side_effect=StoreUnavailableError))
            await sim.set_conditions(make_warning(), duration_s=5 * MINUTE)
            assert webhook.ping_count == 3
            assert ["control loop has stopped" in body for body in webhook.bodies] == [True]
        await sim.run_for(MINUTE)
        assert webhook.ping_count == 4
    assert any(line.startswith("CLEARED") for body in webhook.bodies for line in body.splitlines())


async def test_low_credit_alert_reaches_channel(webhook):
    async with start_running_fleet(1, credit=2, options={"channels": make_channels(webhook.get_url())}):
        assert "vast.ai credit is low" in webhook.bodies[0]


async def test_watchdog_error_status_raises_alert(webhook):
    webhook.status = 404
    async with start_alerting_fleet(watchdog_url=webhook.get_url("http")) as sim:
        await sim.run_for(3 * MINUTE)
        assert sim.alerts["watchdog_down"].message == "The watchdog cannot be pinged: it returned HTTP 404."


async def test_markup_and_mentions_in_notifications_are_escaped(webhook):
    text = "<a href=x>b</a> @everyone <!channel> <https://example.com|click> [click](https://example.com)"
    plain, html = make_channels(webhook.get_url(), webhook.get_url() + "?format=html")
    for channel in (plain, html):
        await channel.send_notification(Notification("title", text))
    assert webhook.bodies[0].replace("\u200b", "") == text
    assert not any(markup in webhook.bodies[0] for markup in ("@everyone", "<!", "<https", "]("))
    assert "<a" not in webhook.bodies[1]


async def test_errors_contain_no_part_of_secret_url(root_log):
    closed_address = f"127.0.0.1:{find_free_port()}"
    (channel,) = make_channels(f"json://name:hunter2@{closed_address}/{SECRET}")
    with pytest.raises(NotificationError) as send_error:
        await channel.send_notification(Notification("title", "body"))
    with pytest.raises(NotificationError) as ping_error:
        await ping_watchdog(f"http://{closed_address}/{SECRET}")
    with pytest.raises(InvalidInputError, match="VASTFLEET_NOTIFY: URL 2 is not a valid Apprise URL") as scheme_error:
        make_channels(VASTFLEET_NOTIFY=f"json://{closed_address} nosuch://{SECRET}")
    with pytest.raises(InvalidInputError, match=r"alerts\.watchdog_url: write a full URL") as file_error:
        build_simulated_settings(alerts={"watchdog_url": f"http://127.0.0.1:{SECRET}"})
    with pytest.raises(InvalidInputError, match="VASTFLEET_WATCHDOG_URL: write a full URL") as variable_error:
        get_watchdog_url(build_simulated_settings().alerts, {"VASTFLEET_WATCHDOG_URL": SECRET})
    output = root_log.getvalue() + "".join(
        str(each.value) for each in (send_error, ping_error, scheme_error, file_error, variable_error)
    )
    assert not any(part in output for part in (SECRET, "hunter2", "127.0.0.1"))


def test_duplicate_url_creates_one_channel(webhook):
    assert len(make_channels(webhook.get_url(), VASTFLEET_NOTIFY=f" {webhook.get_url()}\n")) == 1


@pytest.mark.parametrize("separator", [" ", ",", ", ", "\n"])
def test_notify_urls_are_split_on_whitespace_or_commas(webhook, separator):
    assert len(make_channels(VASTFLEET_NOTIFY=f"{webhook.get_url()}?:to=a,b{separator}{webhook.get_url('form')}")) == 2
