"""Parses a trigger's `when`, which the CLI, the API, the dashboard and the agent write alike."""

import re

from vastfleet.common.amounts import WHOLE_NUMBER_PATTERN
from vastfleet.common.deadlines import parse_deadline
from vastfleet.common.errors import InvalidInputError
from vastfleet.common.text import to_single_line
from vastfleet.common.time_syntax import find_time_zone_name, parse_time_of_day
from vastfleet.domain.trigger import TriggerCondition, TriggerKind

WHEN_FORMS = (
    '"daily 08:00", "at 18:00", "in 2h", "queue empty", "queue above 500", "spend above 5/h", "spend above 100/day" '
    'or "campaign finished"'
)
_SPEND = rf"spend (?:is )?above \$?((?:{WHOLE_NUMBER_PATTERN})(?:\.\d+)?) ?(?:/|per |an? )"
_THRESHOLD_PATTERNS = {
    TriggerKind.QUEUE_EMPTY: r"queue (?:is )?empty()",
    TriggerKind.QUEUE_ABOVE: rf"queue (?:is )?above ({WHOLE_NUMBER_PATTERN})",
    TriggerKind.HOURLY_SPEND_ABOVE: rf"{_SPEND}(?:h|hour)",
    TriggerKind.DAILY_SPEND_ABOVE: rf"{_SPEND}(?:d|day)",
    TriggerKind.CAMPAIGN_FINISHED: r"campaign (?:is )?finished()",
}
_TIMED_PATTERN = re.compile(r"((?:daily|every day)(?: at)?|at|in) (.+?)(?: ([a-z]+(?:/[\w+-]+)+|UTC))?", re.IGNORECASE)


def parse_condition(text: str, now: float) -> TriggerCondition:
    text = to_single_line(text, 100)
    for kind, pattern in _THRESHOLD_PATTERNS.items():
        if match := re.fullmatch(pattern, text, re.IGNORECASE):
            return TriggerCondition(kind, float(match[1].replace(",", "") or 0))
    if not (match := _TIMED_PATTERN.fullmatch(text)):
        raise InvalidInputError(f"when: {text!r} is not a time or a condition; write {WHEN_FORMS}")
    time_zone = _validate_time_zone(match[3]) if match[3] else None
    if match[1].lower() not in ("at", "in"):
        return TriggerCondition(TriggerKind.DAILY, _parse_minute_of_day(match[2]), time_zone)
    local_time = TriggerCondition(TriggerKind.ONCE, time_zone=time_zone).to_local_time(now)
    return TriggerCondition(TriggerKind.ONCE, round(now + parse_deadline(match[2], local_time, "when")), time_zone)


def _validate_time_zone(text: str) -> str:
    if (name := find_time_zone_name(text)) is None:
        raise InvalidInputError(f"when: {text!r} is not an IANA time zone, such as Europe/Berlin")
    return name


def _parse_minute_of_day(text: str) -> int:
    if (time_of_day := parse_time_of_day(text)) is None:
        raise InvalidInputError(f'when: {text!r} is not a time of day; write "08:00", "8am" or "08:00 Europe/Berlin"')
    return time_of_day.seconds // 60
