"""Rejects a trace that parses but may mean something else: counts taken for jobs, or a rate or a counter for counts."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from statistics import median_low

from vastfleet.common.units import DAY, MINUTE
from vastfleet.sim.spreadsheet import Cell, is_number

_MIN_PATTERN_ROWS = 10  # fewer values can form a pattern by chance
_PLAIN_COUNT_WORDS = {"arrivals", "count", "jobs", "proofs", "requests", "tasks"}
_JOB_ATTRIBUTE_WORDS = {"id", "sector", "priority", "duration", "elapsed", "seconds", "ms", "size"}
_AGGREGATE_TITLE = re.compile(r"queue|batch|total|sum|\w[{(]", re.IGNORECASE)  # or a PromQL expression


def are_times_periodic(times: Sequence[float]) -> bool:
    """Return True if `times` resemble the starts of periods, some of which may be missing, rather than arrivals."""
    gaps = [round(later - earlier) for earlier, later in pairwise(sorted(times))]
    period_s = math.gcd(*gaps)
    if not all(gaps):  # several series per period, unless these are jobs whose times are rounded to a minute or a day
        rows_per_time = Counter(times).values()
        is_uniform = len(rows_per_time) >= _MIN_PATTERN_ROWS and len(set(rows_per_time)) == 1
        return is_uniform or 5 * MINUTE <= period_s < DAY
    median_gap_s = median_low(gaps or [0])
    is_regular = sum(abs(gap - median_gap_s) <= 0.02 * median_gap_s for gap in gaps) > len(gaps) / 2
    is_on_grid = period_s > 0 and period_s % 5 == 0
    return is_on_grid or (is_regular and (median_gap_s >= MINUTE or MINUTE % median_gap_s == 0))


def check_is_not_count(title: Cell, title_words: set[str], cells: Sequence[Cell], times: Sequence[float]) -> None:
    """Raise if a column beside periodic times is numeric, and is neither a job's attribute nor a serial number."""
    serials = sorted(int(cell.text) for cell in cells if cell.text.isdecimal() and is_number(cell.text))
    is_serial = len(serials) >= _MIN_PATTERN_ROWS and all(later == earlier + 1 for earlier, later in pairwise(serials))
    is_attribute = bool(title_words & _JOB_ATTRIBUTE_WORDS) and not _AGGREGATE_TITLE.search(title.text)
    if is_attribute and len(set(times)) == len(times) >= _MIN_PATTERN_ROWS:  # jobs would share some of their periods
        is_attribute = math.gcd(*(round(time - times[0]) for time in times)) < 5 * MINUTE
    has_numbers = any(is_number(cell.text.partition(" ")[0]) for cell in cells)  # Grafana may append a unit
    if has_numbers and not is_serial and not is_attribute:
        raise title.build_error(
            "may be a count per period; if it is, rename that column to `arrivals`, and if each row is a job, delete it"
        )


def check_counts_are_per_period(title: Cell, title_words: set[str], counts: Sequence[float]) -> None:
    """`counts` is in time order. A title that plainly names a count is always accepted."""
    if title_words <= _PLAIN_COUNT_WORDS:
        return
    remediation = "export the increase in each period, and name that column `arrivals`"
    if title_words & {"rate", "irate"}:
        raise title.build_error(f"may be a rate and not a count; {remediation}")
    if len(set(counts)) >= _MIN_PATTERN_ROWS and all(earlier <= later for earlier, later in pairwise(counts)):
        raise title.build_error(f"never decreases, so it may be a cumulative counter; {remediation}")
