"""Formats numbers, times and names for display. Times are UTC, like the ledger's days."""

from datetime import UTC, datetime

from vastfleet.common.units import format_duration

UNKNOWN = "\N{EN DASH}"


def format_dollars(amount: float | None) -> str:
    return UNKNOWN if amount is None else f"{'-' if amount < 0 else ''}${abs(amount):,.2f}"


def format_dph(dph: float) -> str:
    return f"{format_dollars(dph)}/h"


def format_unit_price(amount: float | None) -> str:
    return UNKNOWN if amount is None else f"${amount:,.4f}"


def format_number(number: float | None) -> str:
    return UNKNOWN if number is None else f"{number:,.0f}"


def format_seconds(seconds: float | None) -> str:
    return UNKNOWN if seconds is None else format_duration(max(0.0, seconds))


def format_age(at: float | None, now: float) -> str:
    return "never" if at is None else f"{format_seconds(now - at)} ago"


def format_time(at: float, pattern: str = "%b %d %H:%M") -> str:
    return datetime.fromtimestamp(at, UTC).strftime(pattern)


def format_gpus(count: int, name: str) -> str:
    return f"{count}\N{MULTIPLICATION SIGN} {name}"


def format_label(name: str) -> str:
    return name.replace("_", " ")


def capitalize_first(text: str) -> str:
    return text[:1].upper() + text[1:]


def join_parts(*parts: str | None) -> str:
    return " · ".join(part for part in parts if part)
