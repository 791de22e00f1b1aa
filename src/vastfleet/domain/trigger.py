"""A request to be notified at a time or on a condition."""

from dataclasses import dataclass
from datetime import datetime, time, timedelta
from enum import StrEnum
from zoneinfo import ZoneInfo

FIRED_EVENT_KIND = "trigger_fired"  # the `message` of such an event goes to every channel


class TriggerKind(StrEnum):
    DAILY = "daily"
    ONCE = "at"
    QUEUE_EMPTY = "queue_empty"
    QUEUE_ABOVE = "queue_above"
    HOURLY_SPEND_ABOVE = "hourly_spend_above"
    DAILY_SPEND_ABOVE = "daily_spend_above"
    CAMPAIGN_FINISHED = "campaign_finished"


@dataclass(frozen=True, slots=True)
class TriggerCondition:
    kind: TriggerKind
    value: float = 0.0  # minutes after midnight if DAILY, a Unix time if ONCE, and otherwise the threshold
    time_zone: str | None = None  # an IANA name; None is the manager's zone

    @property
    def is_timed(self) -> bool:
        return self.kind in (TriggerKind.DAILY, TriggerKind.ONCE)

    def to_local_time(self, at: float) -> datetime:
        """The result is naive in the manager's zone, so that daylight saving applies to arithmetic on it."""
        return datetime.fromtimestamp(at, ZoneInfo(self.time_zone) if self.time_zone else None)

    def find_occurrences(self, at: float) -> tuple[float, float]:
        """Return the last occurrence of a DAILY condition at or before `at`, and the next one.

        A time that daylight saving repeats occurs the first time. One that it skips occurs an hour later.
        """
        local_time = self.to_local_time(at)
        time_of_day = time(*divmod(int(self.value), 60), tzinfo=local_time.tzinfo)
        dates = (local_time.date() + timedelta(days=offset) for offset in range(-2, 3))
        occurrences = [datetime.combine(date, time_of_day).timestamp() for date in dates]
        return max(each for each in occurrences if each <= at), min(each for each in occurrences if each > at)


@dataclass(frozen=True, slots=True, kw_only=True)
class Trigger:
    id: str
    condition: TriggerCondition
    is_repeating: bool  # otherwise it is removed when it fires
    instruction: str = ""  # sent with the message, and given to the agent in a run without operator authority
    created_at: float
    fired_at: float | None = None
    is_armed: bool = True  # False from a firing until the queue or spend is known not to meet `condition`

    @property
    def waiting_since(self) -> float:
        return self.created_at if self.fired_at is None else self.fired_at
