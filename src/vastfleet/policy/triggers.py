"""Decides when a trigger fires, and describes it."""

from dataclasses import replace

from vastfleet.common.units import DAY, HOUR
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.domain.trigger import Trigger, TriggerCondition, TriggerKind
from vastfleet.policy.campaigns import describe_state

MIN_REPEAT_INTERVAL = HOUR  # so that a value near its threshold cannot flood a channel
MAX_CLOCK_REGRESSION = 2 * DAY  # a firing further in the future than this was recorded by a wrong clock


def advance_trigger(trigger: Trigger, snapshot: FleetSnapshot) -> tuple[Trigger, bool]:
    """Return the next state of `trigger`, and whether it fires."""
    now, campaign = snapshot.now, snapshot.runtime_settings.campaign
    if (due_at := get_due_at(trigger, now)) is not None:
        is_due = now >= due_at
    elif trigger.condition.kind is TriggerKind.CAMPAIGN_FINISHED:
        is_due = bool(campaign and campaign.ended_at and trigger.waiting_since < campaign.ended_at <= now)
    else:
        return _advance_threshold(trigger, snapshot)
    return replace(trigger, fired_at=now) if is_due else trigger, is_due


def get_due_at(trigger: Trigger, now: float) -> float | None:
    """Return None unless `trigger` is timed. Occurrences that were missed are due together, and so fire once."""
    condition, since = trigger.condition, trigger.waiting_since
    if condition.kind is TriggerKind.DAILY:
        return condition.find_occurrences(now - HOUR if since > now + MAX_CLOCK_REGRESSION else since)[1]
    return condition.value if condition.kind is TriggerKind.ONCE else None


def _advance_threshold(trigger: Trigger, snapshot: FleetSnapshot) -> tuple[Trigger, bool]:
    condition, now = trigger.condition, snapshot.now
    if (value := _measure_value(condition.kind, snapshot)) is None:
        return trigger, False
    is_met = value == 0 if condition.kind is TriggerKind.QUEUE_EMPTY else value > condition.value
    if not is_met:
        return replace(trigger, is_armed=True), False
    is_throttled = trigger.fired_at is not None and abs(now - trigger.fired_at) < MIN_REPEAT_INTERVAL
    if is_throttled or not trigger.is_armed:
        return trigger, False
    return replace(trigger, fired_at=now, is_armed=False), True


def _measure_value(kind: TriggerKind, snapshot: FleetSnapshot) -> float | None:
    """Return None if the value is unknown (rule 4)."""
    if kind is TriggerKind.HOURLY_SPEND_ABOVE:
        return snapshot.budget.spend_rate
    if kind is TriggerKind.DAILY_SPEND_ABOVE:
        return snapshot.budget.spent_day
    has_queue = snapshot.is_demand_known and snapshot.settings.demand.source != "fixed"
    return snapshot.demand.reading.queued if has_queue else None


def describe_firing(condition: TriggerCondition, snapshot: FleetSnapshot) -> str:
    """Return the message of a `condition` that is not timed, and is met."""
    reading, threshold = snapshot.demand.reading, condition.value
    match condition.kind:
        case TriggerKind.QUEUE_EMPTY:
            stuck = f", and no instance can compute {reading.stuck:,}" if reading.stuck else ""
            return f"The queue is empty. Proofs still running: {reading.running:,}{stuck}."
        case TriggerKind.QUEUE_ABOVE:
            return f"The queue has {reading.queued:,} proofs, which is above {threshold:,.0f}."
        case TriggerKind.HOURLY_SPEND_ABOVE:
            return f"The fleet spends ${snapshot.budget.spend_rate:,.2f}/h, which is above ${threshold:,.2f}/h."
        case TriggerKind.DAILY_SPEND_ABOVE:
            return f"The fleet spent ${snapshot.budget.spent_day:,.2f} in 24 hours, which is above ${threshold:,.2f}."
    assert snapshot.runtime_settings.campaign
    return describe_state(snapshot.runtime_settings.campaign)


def describe_trigger(trigger: Trigger) -> str:
    """Return a clause such as "send the summary daily at 08:00 CET". It omits `trigger.instruction`."""
    condition, value = trigger.condition, trigger.condition.value
    if condition.is_timed:
        is_daily = condition.kind is TriggerKind.DAILY
        local_time = condition.to_local_time(trigger.waiting_since if is_daily else value)
        time_text = "daily at {:02.0f}:{:02.0f}".format(*divmod(value, 60)) if is_daily else f"at {local_time:%F %R}"
        return f"send the summary {time_text} {condition.time_zone or local_time.astimezone().tzname()}"
    clause = {
        TriggerKind.QUEUE_EMPTY: "the queue is empty",
        TriggerKind.QUEUE_ABOVE: f"the queue is above {value:,.0f} proofs",
        TriggerKind.HOURLY_SPEND_ABOVE: f"spend is above ${value:,.2f}/h",
        TriggerKind.DAILY_SPEND_ABOVE: f"spend is above ${value:,.2f} in 24 hours",
        TriggerKind.CAMPAIGN_FINISHED: "a campaign finishes",
    }[condition.kind]
    return f"send a message {'whenever' if trigger.is_repeating else 'once, when'} {clause}"
