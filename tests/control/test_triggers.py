"""Triggers on a simulated fleet."""

from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from tests.support.simulation import FAST_WARM_UP, SLOW_POLLS, simulate_fleet
from vastfleet.common.errors import ConflictError, InvalidInputError
from vastfleet.common.units import DAY, HOUR, MINUTE
from vastfleet.control.services.trigger_syntax import parse_condition
from vastfleet.domain.campaign import Campaign, CampaignState
from vastfleet.domain.demand import DemandReading, DemandUnknownError
from vastfleet.domain.notification import NotificationError
from vastfleet.domain.trigger import Trigger
from vastfleet.policy.triggers import advance_trigger, describe_trigger
from vastfleet.sim.chaos.fakes import CrashingStore, InMemoryMarkerStore

BERLIN = ZoneInfo("Europe/Berlin")


class RecordingChannel:
    name = "Slack"

    def __init__(self):
        self.is_down, self.notifications = False, []

    async def send_notification(self, notification):
        if self.is_down:
            raise NotificationError("timeout")
        self.notifications.append(notification)

    @property
    def messages(self):
        return [each.body for each in self.notifications if ": trigger " in each.title]


class ManualQueue:
    """`queued = None` makes demand unknown."""

    queued = 0

    async def read_demand(self):
        if self.queued is None:
            raise DemandUnknownError("timeout")
        return DemandReading(queued=self.queued)


@pytest.fixture
def channel():
    return RecordingChannel()


@pytest.fixture
async def sim(channel):
    """A paused fleet, whose queue the test sets."""
    fleet = simulate_fleet(options={"channels": [channel]}, **SLOW_POLLS)
    fleet.demand = ManualQueue()
    async with fleet:
        fleet.controller.state.commit(replace(fleet.controller.state.runtime_settings, is_paused=True))
        yield fleet


def add_trigger(sim, when, **options):
    return sim.controller.triggers.add_trigger(sim.controller.triggers.prepare_trigger(when, **options))


async def set_queue(sim, queued, duration_s=20 * MINUTE):
    sim.demand.queued = queued
    await sim.run_for(duration_s)


def to_timestamp(text):
    return datetime.fromisoformat(text).replace(tzinfo=BERLIN).timestamp()


def list_firings(sim, when, times):
    """Create a trigger at the first of `times`, and check it at each."""
    trigger = Trigger(id="a", condition=parse_condition(when, times[0]), is_repeating=True, created_at=times[0])
    snapshot, firings = sim.snapshot, []
    for now in times:
        trigger, is_fired = advance_trigger(trigger, replace(snapshot, now=now))
        firings += [f"{datetime.fromtimestamp(now, BERLIN):%d %H:%M %Z}"] * is_fired
    return firings


@pytest.mark.parametrize("is_zone_named", [True, False])
@pytest.mark.parametrize(
    ("time_of_day", "start", "expected"),
    [
        ("8am", "2027-03-27", ["27 08:00 CET", "28 08:00 CEST", "29 08:00 CEST"]),
        ("02:30", "2027-03-27", ["27 02:30 CET", "28 03:30 CEST", "29 02:30 CEST"]),
        ("02:30", "2027-10-30", ["30 02:30 CEST", "31 02:30 CEST", "01 02:30 CET"]),
    ],
)
async def test_daily_trigger_fires_once_a_day_across_daylight_saving(
    sim, request, is_zone_named, time_of_day, start, expected
):
    if not is_zone_named:
        request.getfixturevalue("berlin_time")
    when = f"daily {time_of_day} Europe/Berlin" if is_zone_named else f"daily {time_of_day}"
    assert list_firings(sim, when, [to_timestamp(start) + index * HOUR / 2 for index in range(140)]) == expected


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (["01-05 08:00", "01-05 07:00", "01-05 08:00", "01-04 08:00", "01-05 09:00"], ["05 08:00 CET"]),
        (["01-09 12:00", "01-09 13:00", "01-10 08:00"], ["09 12:00 CET", "10 08:00 CET"]),
        (["12-20 12:00", "01-05 07:30", "01-05 08:00", "01-05 08:10"], ["20 12:00 CET", "05 08:00 CET"]),
    ],
    ids=["backward", "forward", "far forward and corrected"],
)
async def test_clock_jump_neither_repeats_nor_stops_a_daily_trigger(sim, times, expected):
    timestamps = [to_timestamp(f"2027-{each}") for each in ("01-05 07:00", *times)]
    assert list_firings(sim, "daily 08:00 Europe/Berlin", timestamps) == expected


@pytest.mark.parametrize(
    ("when", "expected"),
    [
        ("Daily at 12:05 am utc", "daily at 00:05 UTC"),
        ("daily 7:30PM America/Argentina/Buenos_Aires", "daily at 19:30 America/Argentina/Buenos_Aires"),
        ("every day at noon europe/berlin", "daily at 12:00 Europe/Berlin"),
        ("in 1 hour and 30 minutes UTC", "at 2027-01-05 12:30 UTC"),
        ("at 06:00 Asia/Tokyo", "at 2027-01-06 06:00 Asia/Tokyo"),
        ("in 90m UTC", "at 2027-01-05 12:30 UTC"),
        ("queue is above 1,500", "the queue is above 1,500 proofs"),
        ("spend above $2.50 per hour", "spend is above $2.50/h"),
        ("spend above 100/day", "spend is above $100.00 in 24 hours"),
    ],
)
def test_when_is_parsed(when, expected):
    now = to_timestamp("2027-01-05 12:00")
    trigger = Trigger(id="a", condition=parse_condition(when, now), is_repeating=False, created_at=now)
    assert describe_trigger(trigger).endswith(expected)


@pytest.mark.parametrize(
    ("when", "cause"),
    [
        ("every so often", "is not a time or a condition"),
        ("spend above 100", '"spend above 5/h", "spend above 100/day"'),
        ("queue above 1,5", "is not a time or a condition"),
        ("daily 24:00", "is not a time of day"),
        ("daily 08:00 CEST", "is not a time of day"),
        ("daily 08:00 Europe/Atlantis", "is not an IANA time zone"),
        ("daily 08:00 America/Argentina", "is not an IANA time zone"),
        ("at 2020-01-01", "in the past"),
    ],
)
def test_invalid_when_names_the_cause(when, cause):
    with pytest.raises(InvalidInputError, match=cause):
        parse_condition(when, to_timestamp("2027-01-05 12:00"))


async def test_timed_trigger_fires_once_across_restarts_and_a_channel_outage(sim, channel):
    due_at = add_trigger(sim, "in 30m", instruction="Check the credit").condition.value
    channel.is_down = True
    await sim.restart_manager()
    await sim.run_for(HOUR)
    assert [event.at for event in sim.get_events("trigger_fired")] == [pytest.approx(due_at, abs=1)]
    assert "channel_down:Slack" in sim.alerts
    channel.is_down = False
    for _ in range(2):
        await sim.restart_manager()
        await sim.run_for(MINUTE)
    (message,) = channel.messages
    assert message.startswith("Summary")
    assert message.endswith("\nInstruction: Check the credit")
    assert any(each.title.endswith("30m ago") for each in channel.notifications)
    assert sim.controller.triggers.get_triggers() == ()


async def test_daily_trigger_that_was_missed_fires_once_at_the_next_start(sim, channel):
    add_trigger(sim, "daily 08:00 UTC")
    for downtime_s in (2 * DAY + HOUR, 0):
        await sim.restart_manager(downtime_s)
        await sim.run_for(MINUTE)
    assert len(channel.messages) == 1


async def test_unknown_demand_is_not_an_empty_queue(sim, channel):
    await set_queue(sim, None)  # the last reading was 0
    add_trigger(sim, "queue empty")
    await sim.restart_manager()
    await set_queue(sim, None)
    await set_queue(sim, 3)
    assert channel.messages == []
    await set_queue(sim, 0)
    assert channel.messages == ["The queue is empty. Proofs still running: 0."]
    assert sim.controller.triggers.get_triggers() == ()


async def test_repeating_condition_fires_again_only_after_it_was_false_and_an_hour_has_passed(sim, channel):
    add_trigger(sim, "queue above 10", repeat=True)
    for queued in (10, 11, 5, 12, 5, 5, 13, None, 14, 15, 16):
        await set_queue(sim, queued)
    await sim.restart_manager()
    await set_queue(sim, 17)
    assert channel.messages == [f"The queue has {count} proofs, which is above 10." for count in (11, 13)]


async def test_campaign_trigger_ignores_a_campaign_that_ended_before_it(sim, channel):
    state = sim.controller.state
    fields = {"deadline": sim.clock.now() + DAY, "updated_at": 0, "last_completed_count": 0, "initial_rental_cost": 0}
    campaign = Campaign(proof_count=10, started_at=sim.clock.now(), budget=5, expected_cost=4, **fields)
    ended = replace(campaign, state=CampaignState.DONE, ended_at=sim.clock.now() - 1)
    state.commit(replace(state.runtime_settings, campaign=ended))
    add_trigger(sim, "campaign finished")
    await sim.run_for(MINUTE)
    state.commit(replace(state.runtime_settings, campaign=campaign))
    sim.controller.campaigns.cancel_campaign()
    await sim.run_for(MINUTE)
    (message,) = channel.messages
    assert message.startswith("The campaign was cancelled: 0 of 10 proofs")


async def test_routes_add_list_and_remove_a_bounded_number_of_distinct_triggers(sim):
    bodies = [{"when": "in 1h", "repeat": True}, {"when": "in 1h", "instruction": "a" * 201}, {"when": "daily 8am UTC"}]
    bodies += [{"when": f"queue above {count}"} for count in (1, *range(1, 21))]
    async with sim.create_operator_client() as client:
        statuses = [(await client.post("/api/triggers", json=body)).status_code for body in bodies]
        assert statuses == [422, 422, 200, 200, 409, *[200] * 18, 409]
        daily, *others = (await client.get("/api/triggers")).json()
        assert (daily["description"], daily["due_at"] % DAY) == ("send the summary daily at 08:00 UTC", 8 * HOUR)
        assert [(await client.delete(f"/api/triggers/{daily['id']}")).status_code for _ in range(2)] == [200, 404]
    await sim.restart_manager()
    assert [each.id for each in sim.controller.triggers.get_triggers()] == [each["id"] for each in others]


async def test_triggers_survive_the_loss_of_the_database():
    store = CrashingStore()
    async with simulate_fleet(target=0, store=store, options={"markers": InMemoryMarkerStore(store)}) as sim:
        trigger = add_trigger(sim, "daily 08:00 UTC")
        await sim.run_for(MINUTE)
        await sim.crash_manager()
        store.restore_backup(store.empty_backup)
        sim.start()
        assert sim.controller.triggers.get_triggers() == (trigger,)


async def test_fixed_target_refuses_a_queue_trigger_and_reports_spend(channel):
    async with simulate_fleet(target=75, parameters=FAST_WARM_UP, options={"channels": [channel]}, **SLOW_POLLS) as sim:
        with pytest.raises(ConflictError, match="reads none"):
            add_trigger(sim, "queue empty")
        for when in ("spend above 5/h", "spend above 0.5/h", "spend above 1/day", "spend above 50/day"):
            add_trigger(sim, when)
        await sim.run_for(2 * HOUR)
        hourly, daily = channel.messages
        assert hourly.endswith("which is above $0.50/h.")
        assert daily.endswith("in 24 hours, which is above $1.00.")
