"""CSV export, escaped against formula injection."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from vastfleet.views.costs import CostGrouping, CostReport, CostRow

# The position before a formula character that starts a cell, including cells that are split at semicolons.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[-=+@\uff0b\uff0d\uff1d\uff20])""")


def format_csv(rows: Iterable[Sequence[object]]) -> str:
    output = io.StringIO()
    csv.writer(output).writerows(map(_format_cell, row) for row in rows)
    return output.getvalue()


def format_costs_csv(report: CostReport) -> str:
    """There is no totals row, so that a column can be summed."""
    header = list(_get_columns(report.total, report.by))
    return format_csv([header, *(list(_get_columns(row, report.by).values()) for row in report.rows)])


def _get_columns(row: CostRow, by: CostGrouping) -> dict[str, object]:
    return {
        by: row.key,
        **({"gpu_name": row.gpu_name} if by == "machine" else {}),
        "dollars": row.dollars,
        "proofs": row.proofs,
        "cost_per_proof": row.cost_per_proof,
        **row.dollars_by_category,
    }


def _format_cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6f}".rstrip("0").removesuffix(".")
    return _FORMULA.sub(r"\1'", value) if isinstance(value, str) else value
