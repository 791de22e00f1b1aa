"""Parses the parts of a time as people type them: the day, the time of day and the time zone."""

import re
import time
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

lazy from dateutil import parser, tz

TIME_OF_DAY_PATTERN = r"noon|midnight|\d\d?(?:[:.]\d\d)? ?[ap]m|\d\d?:\d\d(?::\d\d)?"
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


def parse_time_of_day(text: str) -> timedelta | None:
    """Return the time since the start of the day, or None. "midnight" is the day's end."""
    if (text := text.lower()) in ("noon", "midnight"):
        return timedelta(hours=12 if text == "noon" else 24)
    if match := re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?", text):
        return timedelta(hours=int(match[1]), minutes=int(match[2]), seconds=int(match[3] or 0))
    if match := re.fullmatch(r"(0?[1-9]|1[0-2])(?:[:.]([0-5]\d))? ?([ap])m", text):
        return timedelta(hours=int(match[1]) % 12 + (12 if match[3] == "p" else 0), minutes=int(match[2] or 0))
    return None


def find_time_zone_name(text: str) -> str | None:
    """Return the IANA name that `text` spells in any case. Abbreviations are omitted, as "EST" has no summer time."""
    return _index_time_zone_names().get(text.lower())


@cache
def _index_time_zone_names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones() if "/" in name or name == "UTC"}


def parse_time_zone(text: str) -> tzinfo | None:
    """Parse an IANA name, an offset such as "UTC+2", or an abbreviation of this process's zone."""
    if match := re.fullmatch(r"(?:utc|gmt)?([+-])(0?\d|1[0-4])(?::?([0-5]\d))?", text, re.IGNORECASE):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
        return timezone(offset if match[1] == "+" else -offset)
    if text.upper() in ("UTC", "GMT"):
        return UTC
    if text.upper() in time.tzname:
        return tz.tzlocal()
    return ZoneInfo(name) if re.match(r"\D+/", text) and (name := find_time_zone_name(text)) else None


def list_days(text: str, today: date) -> list[list[date]]:
    """Return each reading of the lowercase `text`, as its occurrences in order. "friday" has two, a week apart."""
    if not text:
        return [[today, today + timedelta(days=1)]]
    if text in ("today", "tonight", "tomorrow"):
        return [[today + timedelta(days=text == "tomorrow")]]
    first_word, _, remainder = text.partition(" ")
    if not (weekdays := [index for index, name in enumerate(_WEEKDAYS) if name.startswith(first_word)]):
        return [[day] for day in _list_dates(text, today)]
    if remainder:
        return [[day] for day in _list_dates(remainder, today) if day.weekday() in weekdays]
    days = (today + timedelta(days=(weekday - today.weekday()) % 7) for weekday in weekdays)
    return [[day, day + timedelta(weeks=1)] for day in days]


def _list_dates(text: str, today: date) -> set[date]:
    """Return both readings of a text such as "03/04/2027". Without a year, a date is the one closest to `today`."""
    # dateutil fills any missing field from the default, and reads "2h30" as a time. Two defaults reveal both.
    defaults = datetime(today.year, 1, 1, 0), datetime(today.year + 1, 3, 3, 1)  # noqa: DTZ001 - only the date is used
    dates = set()
    for is_day_first in (False, not text[:4].isdecimal()):
        with suppress(ValueError, OverflowError):
            first, second = (
                parser.parse(text, default=each, dayfirst=is_day_first, ignoretz=True) for each in defaults
            )
            if (first.month, first.day, first.hour, second.hour) == (second.month, second.day, 0, 1):
                dates.add(min(first.date(), second.date(), key=lambda day: abs(day - today)))
    return dates
