"""Parses a deadline as people type it."""

import re
from contextlib import suppress
from datetime import datetime, time, timedelta

from vastfleet.common.errors import InvalidInputError
from vastfleet.common.time_syntax import TIME_OF_DAY_PATTERN, list_days, parse_time_of_day, parse_time_zone
from vastfleet.common.units import DAY, MINUTE, format_duration, parse_duration

MIN_DURATION_S, MAX_DURATION_S = MINUTE, 365 * DAY
_END_OF_DAY = timedelta(days=1, seconds=-1)
_FORMATS = "write a duration (36h, 5d), a date (2027-01-15, Friday) or a time (18:00, tomorrow 6am, 18:00 UTC)"


def parse_deadline(text: str, now: datetime, name: str = "--by") -> float:
    """Return the seconds from `now`, a local time, naive or not. A date without a time means the end of that day."""
    try:
        duration_s = parse_duration(re.sub(r"(?i)^\s*(?:in |\+)", "", text))
    except ValueError:
        duration_s = _parse_datetime(text[:100], now, name).timestamp() - now.timestamp()
    if not MIN_DURATION_S <= duration_s <= MAX_DURATION_S:
        limits = f"{format_duration(MIN_DURATION_S)} to {format_duration(MAX_DURATION_S)}"
        cause = "in the past" if duration_s <= 0 else f"not {limits} from now"
        raise InvalidInputError(f"{name}: {text!r} is {cause}")
    return duration_s


def parse_end_time(text: str | None, now: float) -> float | None:
    """Return the end time of a timed change, or None if `text` is empty."""
    if not (text and text.strip()):
        return None
    return round(now + parse_deadline(text, datetime.fromtimestamp(now), "until"))  # noqa: DTZ006 - for daylight saving


def _parse_datetime(text: str, now: datetime, name: str) -> datetime:
    readings = []
    with suppress(ValueError, OverflowError):  # a year outside the platform's range
        readings = sorted(_list_readings(text, now), key=datetime.timestamp)
    if not readings:
        raise InvalidInputError(f"{name}: {text!r} is not a deadline; {_FORMATS}")
    if len(readings) > 1:
        dates = " or ".join(f"{reading:%Y-%m-%d}" for reading in readings)
        raise InvalidInputError(f"{name}: {text!r} is ambiguous; write {dates}")
    return readings[0]


def _list_readings(text: str, now: datetime) -> list[datetime]:
    """`text` is an ISO 8601 time, or a day and a time of day in either order, and then an optional time zone."""
    words = text.lower().replace(",", " ").split()
    if words and (zone := parse_time_zone(words[-1])):
        now, words = now.astimezone(zone), words[:-1]
    text = " ".join(word for word in words if word not in ("at", "on", "by"))
    if ":" in text:
        with suppress(ValueError):
            reading = datetime.fromisoformat(text.upper())
            return [reading.replace(tzinfo=reading.tzinfo or now.tzinfo)]
    match = re.search(rf"(?<!\S)(?:{TIME_OF_DAY_PATTERN})(?!\S)", text)
    day_text = " ".join(text.replace(match[0], "", 1).split()) if match else text
    time_of_day = parse_time_of_day(match[0]) if match else _END_OF_DAY
    if not text or time_of_day is None or day_text.isdecimal():
        return []
    readings = []
    for days in list_days(day_text, now.date()):
        occurrences = [datetime.combine(day, time(), now.tzinfo) + time_of_day for day in days]
        readings.append(next((each for each in occurrences if each.timestamp() > now.timestamp()), occurrences[0]))
    return readings
