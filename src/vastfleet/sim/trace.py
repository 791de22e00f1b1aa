"""Loads a demand trace from a CSV file that has a count per period, or a timestamp per job."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from vastfleet.common.errors import InvalidInputError
from vastfleet.common.units import DAY, HOUR, MINUTE, format_duration
from vastfleet.sim.spreadsheet import Cell, is_date, is_number, parse_dates, parse_numbers
from vastfleet.sim.trace_checks import are_times_periodic, check_counts_are_per_period, check_is_not_count

MAX_BYTES = 20_000_000
MAX_ROWS = 500_000
MAX_DURATION = 92 * DAY

_MAX_HEADER_ROWS = 50
_PERIOD_TOLERANCE = 0.05
_HEADER_HINT = "give it a header such as `minute,arrivals`, `time,arrivals` or `submitted`"
_IGNORED_ROW = re.compile(
    r"""
      \#.+ | (grand\ )?totals?:? | sum
    | [-+=\u2500-\u257f]{3,} | \(\d+\ \w+\) | time:\ [\d.]+\ ms.*   # psql's rules, row count and timing
    """,
    re.IGNORECASE | re.VERBOSE,
)
_UNITS = {
    **dict.fromkeys(("ms", "milliseconds"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), MINUTE),
    **dict.fromkeys(("h", "hr", "hour", "hours"), HOUR),
    **dict.fromkeys(("day", "days"), DAY),
}
_ARRIVAL_WORDS = {"arrival", "arrived", "submit", "submitted", "submission", "created", "creation", "posted"}
_TIME_WORDS = {"time", "timestamp", "date", "datetime", "ts", "period", "start", "when", "epoch", *_UNITS}
_COUNT_WORDS = {"arrivals", "count", "counts", "jobs", "proofs", "requests", "tasks", "n", "value", "demand"}


class _Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True, slots=True)
class Trace:
    counts: tuple[float, ...] = field(repr=False)  # arrivals per period
    period_s: float

    @property
    def duration(self) -> float:
        return len(self.counts) * self.period_s

    @property
    def mean_rate(self) -> float:
        return sum(self.counts) * HOUR / self.duration


def load_trace(path: Path | str) -> Trace:
    """The trace runs from its earliest time to its latest. A period with no row or no count had no arrivals."""
    try:
        with Path(path).open("rb") as file:
            return _parse_trace(file.read(MAX_BYTES + 1))
    except OSError as error:
        raise InvalidInputError(f"cannot read the trace {path}: {error.strerror}") from error
    except InvalidInputError as error:
        raise InvalidInputError(f"cannot use the trace {path}: {error}") from error


def _parse_trace(data: bytes) -> Trace:
    if len(data) > MAX_BYTES:
        raise InvalidInputError(f"it is over {MAX_BYTES // 10**6} MB; count the jobs per minute, or shorten it")
    if "\0" in (text := data.decode(json.detect_encoding(data), errors="replace")):
        raise InvalidInputError("it is not text; save the sheet as CSV")
    delimiter = _detect_delimiter(text)
    header, rows = _split_header(_read_rows(text, delimiter, MAX_ROWS + 1))
    time_columns, count_column = _choose_columns(header, rows)
    cells = _get_column(rows, *time_columns)
    times = _read_times(cells, _split_words(header.cells[time_columns[0]]), delimiter)
    if max(times) - min(times) > MAX_DURATION:
        first, last = cells[times.index(min(times))], cells[times.index(max(times))]
        raise last.build_error(f"is over {format_duration(MAX_DURATION)} after line {first.line}; shorten the trace")
    titles = [(Cell(header.line, title), _split_words(title)) for title in header.cells]
    if count_column is None:
        if are_times_periodic(times):
            for index in sorted(set(range(len(titles))) - set(time_columns)):
                check_is_not_count(*titles[index], _get_column(rows, index), times)
        return _count_jobs(times)
    periods = sorted(zip(times, cells, _read_counts(_get_column(rows, count_column), delimiter), strict=True))
    check_counts_are_per_period(*titles[count_column], [count for _, _, count in periods if count])
    return _fill_periods(periods)


def _read_rows(text: str, delimiter: str, limit: int) -> list[_Row]:
    """Skip empty rows, comments, totals and table decoration."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = (_Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    try:
        return list(islice((row for row in rows if any(row.cells) and not _IGNORED_ROW.fullmatch(row.cells[0])), limit))
    except csv.Error as error:
        raise InvalidInputError(f"line {reader.line_num} is not CSV ({error}); look for an unclosed quote") from error


def _detect_delimiter(text: str) -> str:
    """`csv.Sniffer` fails on title rows. The comma is the default, since it also occurs in numbers and dates."""
    samples = ((mark, _read_rows(text[:50_000], mark, _MAX_HEADER_ROWS)) for mark in "\t;|│")
    return next((mark for mark, rows in samples if sum(len(row.cells) > 1 for row in rows) > len(rows) / 2), ",")


def _split_words(title: str) -> set[str]:
    return set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title).lower()))


def _split_header(rows: list[_Row]) -> tuple[_Row, list[_Row]]:
    """The header is a row of words just above values. Titles may precede it, and a row of units may follow it."""
    if len(rows) > MAX_ROWS:
        raise InvalidInputError(f"it has over {MAX_ROWS:,} rows; count the jobs per minute, or shorten it")
    has_values = [any(is_number(cell) or is_date(cell) for cell in row.cells) for row in rows[:_MAX_HEADER_ROWS]]
    if not any(has_values):
        raise InvalidInputError("it has no rows of times; each row needs a time and a count, or one timestamp")
    header, first_index = _Row(rows[0].line, ["time", "count"][: len(rows[0].cells)]), 0
    best_score = (True, -1) if has_values[0] else (False, -1)  # (names a time, named values)
    for start in range(len(has_values)):
        for index in (start - 1, start - 2):
            if index >= 0 and has_values[start] and not any(has_values[index:start]):
                names_time = bool(_split_words(" ".join(rows[index].cells)) & (_TIME_WORDS | _ARRIVAL_WORDS))
                score = names_time, sum(map(all, zip(rows[index].cells, rows[start].cells, strict=False)))
                if score > best_score:
                    header, first_index, best_score = rows[index], start, score
    if row := next((row for row in rows[first_index:] if any(row.cells[len(header.cells) :])), None):
        raise InvalidInputError(f"line {row.line} has a value in a column with no name; quote it, or {_HEADER_HINT}")
    return header, [row for row in rows[first_index:] if row.cells != header.cells]


def _choose_columns(header: _Row, rows: Sequence[_Row]) -> tuple[list[int], int | None]:
    """Return the indexes of the time columns (a date and a time of day may be separate), and of the count column."""
    titles = dict(enumerate(map(_split_words, header.cells)))
    samples = dict(enumerate(rows[0].cells[: len(titles)]))
    dates = [index for index, sample in samples.items() if is_date(sample)]
    counts = [i for i, words in titles.items() if words & _COUNT_WORDS and "id" not in words and i not in dates]
    times = dates or [i for i, words in titles.items() if words & (_TIME_WORDS | _ARRIVAL_WORDS) and i not in counts]
    times = [index for index in times if titles[index] & _ARRIVAL_WORDS] or times
    if not times:
        raise InvalidInputError(f"line {header.line} names no column of times; {_HEADER_HINT}")
    for role, indexes in (("time of arrival", times), ("count", counts)):
        if len(indexes) > 1:
            names = " or ".join(repr(header.cells[index]) for index in indexes)
            raise InvalidInputError(f"line {header.line}: the {role} could be {names}; keep only one of them")
    if dates and ":" not in samples[times[0]]:
        times += [i for i, sample in samples.items() if re.match(r"\d\d?:\d\d", sample) and i not in dates][:1]
    return times, counts[0] if counts else None


def _get_column(rows: Sequence[_Row], *indexes: int) -> list[Cell]:
    return [Cell(line, " ".join(cells[i] for i in indexes if i < len(cells))) for line, cells in rows]


def _read_times(cells: Sequence[Cell], title: set[str], delimiter: str) -> list[float]:
    if not is_number(cells[0].text):
        return parse_dates(cells)
    numbers = parse_numbers(cells, delimiter)
    # Unix time, in seconds or milliseconds, is recognised by its magnitude.
    units = {_UNITS[word] for word in title & _UNITS.keys()} or {u for u in (1, 0.001) if 1e9 <= numbers[0] * u < 1e10}
    if not units and title & {"date", "datetime"} and 36_526 < numbers[0] < 73_050:  # serial dates, 2000 to 2099
        return [round(number * DAY) for number in numbers]
    if len(units) != 1:
        raise cells[0].build_error("is a time with no unit; name its column second, minute, hour or day, or use dates")
    return [number * unit for unit in units for number in numbers]


def _read_counts(cells: Sequence[Cell], delimiter: str) -> list[float]:
    counts = parse_numbers([Cell(line, text or "0") for line, text in cells], delimiter)
    if min(counts) < 0:
        raise cells[counts.index(min(counts))].build_error("is a negative count; give the arrivals in each period")
    if not any(counts):
        raise InvalidInputError("every count is zero; give the arrivals in each period")
    return counts


def _count_jobs(times: Sequence[float]) -> Trace:
    start = min(times)
    counts = Counter(int((time - start) // MINUTE) for time in times)
    if len(counts) == 1:
        raise InvalidInputError("all its jobs arrive within a minute; give a longer recording")
    return Trace(tuple(float(counts[minute]) for minute in range(max(counts) + 1)), MINUTE)


def _fill_periods(periods: Sequence[tuple[float, Cell, float]]) -> Trace:
    """`periods` holds (time, its cell, count), sorted by time. The shortest gap is the period."""
    if len(periods) < 2:
        raise periods[0][1].build_error("is the only period, so its length is unknown; give two or more")
    gaps = [(later[0] - earlier[0], earlier[1], later[1], later[2]) for earlier, later in pairwise(periods)]
    period_s, before, after, _ = min(gaps)
    if period_s < 1:
        raise after.build_error(f"repeats the period of line {before.line}; sum the two counts, or delete one")
    if (span := periods[-1][0] - periods[0][0]) / period_s > MAX_ROWS:
        raise after.build_error(f"is so soon after line {before.line} that it makes over {MAX_ROWS:,} periods")
    counts = [periods[0][2]]
    for gap, _, cell, count in gaps:
        steps = round(gap / period_s)
        if abs(gap / steps - period_s) > _PERIOD_TOLERANCE * period_s:
            period = f"lines {before.line} and {after.line} set the period to {format_duration(period_s)}"
            raise cell.build_error(f"is not a whole number of periods after the previous time; {period}")
        counts += [0.0] * (steps - 1) + [count]
    return Trace(tuple(counts), span / (len(counts) - 1))
