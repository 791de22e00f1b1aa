"""Parsers for single JSON values. vast.ai may omit any value, or send another type."""

from contextlib import suppress
from functools import lru_cache

from vastfleet.common.text import to_single_line

_MAX_NUMBER = 1e12  # above every real price, size and date, and safe to multiply
_MAX_ID = 2**63 - 1  # the range of a database column


def parse_number(value: object, low: float = 0.0, high: float = _MAX_NUMBER) -> float | None:
    """Parse a number or a numeric string. Return None unless it is within `low` and `high`."""
    if type(value) is float or type(value) is int:  # not isinstance: that would accept a bool
        return float(value) if low <= value <= high else None
    if type(value) is str:
        with suppress(ValueError):
            return parse_number(float(value), low, high)
    return None


def parse_signed_number(value: object) -> float | None:
    return parse_number(value, low=-_MAX_NUMBER)


def parse_positive_int(value: object, high: int = _MAX_ID) -> int | None:
    if type(value) is int:
        return value if 0 < value <= high else None
    number = parse_number(value, 1)
    return int(number) if number and number.is_integer() and number <= high else None


def parse_text(value: object, limit: int = 200) -> str:
    """Return one printable line of at most `limit` characters, or "" if `value` is not a string."""
    return _format_line_cached(value[: 4 * limit], limit) if type(value) is str else ""


_format_line_cached = lru_cache(maxsize=4096)(to_single_line)  # every listing repeats the same few strings
