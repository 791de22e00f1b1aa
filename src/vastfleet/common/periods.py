"""The period of a report, and the one that it is compared with."""

import math
from datetime import datetime, timedelta
from typing import NamedTuple

from vastfleet.common.errors import InvalidInputError
from vastfleet.common.local_time import format_local_time
from vastfleet.common.units import DAY, HOUR, parse_duration

MAX_DURATION_S = 366 * DAY
PERIOD_FORMATS = "today, yesterday, this_month, last_month, a date (2027-01-15) or a duration (12h, 7d)"


class Period(NamedTuple):
    """Each bound is a whole hour, as in the ledger, except an `end` that is the current time."""

    previous_start: float
    start: float
    end: float

    @property
    def previous(self) -> Period:
        return Period(2 * self.previous_start - self.start, self.previous_start, self.start)

    @property
    def duration_h(self) -> float:
        return max(self.end - self.start, 1.0) / HOUR

    def __str__(self) -> str:
        return f"{format_local_time(self.start)} to {format_local_time(self.end)}"


def parse_period(text: str, now: float) -> Period:
    """Days and months are local. A duration ends at `now`."""
    try:
        bounds = _parse_bounds("_".join(text.lower().split()), now)
    except ValueError, OverflowError:
        raise InvalidInputError(f"period must be {PERIOD_FORMATS}, got {text[:40]!r}") from None
    previous_start, start, end = (bound // HOUR * HOUR for bound in bounds)
    if not now - MAX_DURATION_S - HOUR <= start <= now:
        raise InvalidInputError(f"period must start within the last {MAX_DURATION_S / DAY:.0f} days, got {text!r}")
    return Period(previous_start, start, now if bounds[-1] >= now else end)


def _parse_bounds(name: str, now: float) -> list[float]:
    # Naive local times, so that daylight saving applies.
    today = datetime.fromtimestamp(now).replace(hour=0, minute=0, second=0, microsecond=0)  # noqa: DTZ006
    if name in ("this_month", "last_month"):
        month = today.year * 12 + today.month - 1 - (name == "last_month")
        months = (divmod(index, 12) for index in (month - 1, month, month + 1))
        return [today.replace(year=year, month=index + 1, day=1).timestamp() for year, index in months]
    if name in ("today", "yesterday") or "-" in name:
        day = datetime.fromisoformat(name) if "-" in name else today - timedelta(days=name == "yesterday")
        return [(day + timedelta(days=offset)).timestamp() for offset in (-1, 0, 1)]
    duration_s = max(1, math.ceil(parse_duration(name.replace("_", " ")) / HOUR)) * HOUR
    return [now - 2 * duration_s, now - duration_s, now]
