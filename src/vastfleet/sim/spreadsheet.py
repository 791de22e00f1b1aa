"""Parses columns of numbers and dates in spreadsheet formats. An ambiguous column is an error."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from itertools import takewhile
from operator import is_not_none
from typing import NamedTuple, cast

from dateutil import parser

from vastfleet.common.errors import InvalidInputError
from vastfleet.common.units import DAY

_NUMBER = re.compile(r"[+-]?(?:(?:\d+|[1-9]\d?\d?(?:[,'\u2019\s]\d{3})+)(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d\d?)?")
_SWAP_POINT_AND_COMMA = str.maketrans(".,", ",.")
_TIME_OF_DAY = re.compile(
    r"(?:(?<=\d)t|\b)(?P<time>\d\d?:[0-5]\d(?::\d\d(?:[.,]\d+)?)?\s*(?:[ap]\.?m\.?)?)\s*"
    r"(?:z|utc|gmt)?\s*(?:(?P<hours>[+-]\d\d?)(?::?(?P<minutes>\d\d))?\b)?"
)
_EPOCH = datetime.fromtimestamp(0, UTC)
_MAX_CELL_LENGTH = 60


class Cell(NamedTuple):
    line: int
    text: str

    def build_error(self, reason: str) -> InvalidInputError:
        return InvalidInputError(f"line {self.line}: {self.text[:_MAX_CELL_LENGTH]!r} {reason}")


def is_number(text: str) -> bool:
    return any(_parse_number(text, decimal_comma) is not None for decimal_comma in (False, True))


def is_date(text: str) -> bool:
    return any(_parse_date(text, day_first) is not None for day_first in (False, True))


def parse_numbers(cells: Sequence[Cell], delimiter: str) -> list[float]:
    # A comma-delimited file uses a decimal point, unless one of its values rules that out.
    if delimiter == "," and len(values := _parse_valid_prefix(cells, _parse_number, False)) == len(cells):
        return values
    invalid = "is not a number like the others in its column; write it as 1234.5"
    ambiguous = "may hold a decimal mark or a thousands mark; save it with no thousands mark, or 4 decimals"
    return _parse_column(cells, _parse_number, invalid, ambiguous)


def parse_dates(cells: Sequence[Cell]) -> list[float]:
    """Return Unix times. A date with no zone is UTC."""
    with suppress(ValueError):  # the fast path for a column in ISO 8601
        dates = (datetime.fromisoformat(cell.text) for cell in cells)
        return [(date if date.tzinfo else date.replace(tzinfo=UTC)).timestamp() for date in dates]
    invalid = "is not a date like the others in its column; write it as 2026-03-04 15:30"
    ambiguous = "may have the day or the month first; format the column as 2026-03-04 15:30"
    return _parse_column(cells, _parse_date, invalid, ambiguous)


type _Parser = Callable[[str, bool], float | None]  # the flag selects one of two conventions; None means invalid


def _parse_valid_prefix(cells: Sequence[Cell], parse: _Parser, convention: bool) -> list[float]:
    return cast("list[float]", list(takewhile(is_not_none, (parse(cell.text, convention) for cell in cells))))


def _parse_column(cells: Sequence[Cell], parse: _Parser, invalid_reason: str, ambiguous_reason: str) -> list[float]:
    """One convention must fit every cell. If both do, they must give the same values."""
    other, values = sorted((_parse_valid_prefix(cells, parse, convention) for convention in (False, True)), key=len)
    if len(values) < len(cells):
        raise cells[len(values)].build_error(invalid_reason)
    if len(other) == len(values) and other != values:
        raise next(cell for i, cell in enumerate(cells) if other[i] != values[i]).build_error(ambiguous_reason)
    return values


def _parse_number(text: str, decimal_comma: bool) -> float | None:
    text = text.translate(_SWAP_POINT_AND_COMMA) if decimal_comma else text
    return float(re.sub(r"[^\deE.+-]", "", text)) if len(text) <= _MAX_CELL_LENGTH and _NUMBER.fullmatch(text) else None


def _parse_date(text: str, day_first: bool) -> float | None:
    """dateutil is slow, so the day and the time of day are parsed and cached separately."""
    with suppress(ValueError, OverflowError):
        if not (match := _TIME_OF_DAY.search(text := text.lower())):
            return _parse_day(text, day_first)
        # The zone name is left out, since dateutil would read GMT+2 as two hours behind UTC.
        seconds = _parse_time(f"{match['time']} {match['hours'] or '+0'}:{match['minutes'] or 0}")
        return _parse_day(text.replace(match[0], " ", 1), day_first) + seconds
    return None


@lru_cache(maxsize=100_000)
def _parse_time(text: str) -> float:
    """Return seconds since midnight UTC. dateutil rejects hour 24, which means the next day."""
    return DAY + _parse_time(f"00{text[2:]}") if text[:2] == "24" else parser.parse(text, default=_EPOCH).timestamp()


@lru_cache(maxsize=1024)
def _parse_day(text: str, day_first: bool) -> float:
    """Raise ValueError where dateutil would fill in a missing field, or swap the day and the month to fit."""
    words = re.findall(r"\d+|[^\W\d]+", text)
    first, second, third = (word for word in words if word.isdigit() or parser.DEFAULTPARSER.info.month(word))
    year_first = first.isdigit() and len(first) == 4
    day_first = first.isdigit() and not year_first and (day_first or second.isalpha() or "." in text)
    date = parser.parse(" ".join(words), default=_EPOCH, dayfirst=day_first)
    year, day = (first, third) if year_first else (third, first if day_first else second)
    if len(year) not in (2, 4) or date.day != int(day):
        raise ValueError(text)
    return date.timestamp()
