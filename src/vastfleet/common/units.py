"""Time is Unix seconds, money is dollars, and rates are per hour."""

import re

MINUTE = 60.0
HOUR = 3600.0
DAY = 24 * HOUR
BILLING_MONTH_HOURS = 720  # vast.ai's conversion from $/GB/month to $/h
MB_PER_GB = 1000  # as vast.ai counts memory

_UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": 1.0}
_INPUT_UNITS = {"w": 7 * DAY, **_UNITS}
_PART = r"(\d{1,9}(?:\.\d+)?)\s*(w(?:eeks?)?|d(?:ays?)?|h(?:ours?|rs?)?|m(?:inutes?|ins?)?|s(?:econds?|ecs?)?)\s*"


def parse_duration(text: str) -> float:
    """Parse "90s", "1h30m" or "1 hour and 30 minutes" as seconds."""
    normalized = re.sub(r"(?<=[a-z])(?:,| and) +(?=\d)", " ", text.strip().lower())
    if not re.fullmatch(f"(?:{_PART})+", normalized):
        raise ValueError(f'{text!r} is not a duration; write a number and a unit, such as "90s" or "4h"')
    return sum(float(amount) * _INPUT_UNITS[unit[0]] for amount, unit in re.findall(_PART, normalized))


def compute_backoff(failure_count: int, initial_delay: float, max_delay: float) -> float:
    """Return the delay after `failure_count` consecutive failures. It doubles with each one."""
    return min(max_delay, initial_delay * 2.0 ** min(failure_count - 1, 32))


def format_duration(seconds: float) -> str:
    """Format `seconds` for display, to about two significant digits."""
    for unit, threshold in (("d", 2 * DAY), ("h", HOUR)):
        if seconds >= threshold:
            return f"{round(seconds / _UNITS[unit], 1):g}{unit}"
    return f"{seconds / MINUTE:.0f}m" if seconds >= 2 * MINUTE else f"{seconds:.0f}s"


def format_exact_duration(seconds: float) -> str:
    return next(
        (f"{seconds / size:.15g}{unit}" for unit, size in _UNITS.items() if seconds % size == 0), f"{seconds:.15g}s"
    )


def format_fil(amount: float | None) -> str:
    return "unknown" if amount is None else f"{amount:,.4f} FIL"
