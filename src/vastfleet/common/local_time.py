"""Formats times in the time zone of this process."""

from datetime import UTC, datetime


def to_local_time(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC).astimezone()


def format_local_time(timestamp: float) -> str:
    """Return a text such as "Fri 2027-01-08 06:00"."""
    return f"{to_local_time(timestamp):%a %Y-%m-%d %H:%M}"
