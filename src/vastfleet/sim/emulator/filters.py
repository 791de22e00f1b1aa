"""vast.ai's query language, which the search and the instance list share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import eq, ge, gt, itemgetter, le, lt, ne
from typing import Any, Literal

from vastfleet.sim.emulator.wire import InvalidArgsError
from vastfleet.sim.world import Row

type Operator = Literal["eq", "neq", "gt", "gte", "lt", "lte", "in", "notin"]
type Direction = Literal["asc", "desc"]

_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {"eq": eq, "neq": ne, "gt": gt, "gte": ge, "lt": lt, "lte": le}


def matches_filters(row: Row, filters: Mapping[str, Mapping[Operator, Any]]) -> bool:
    """A filter on a field that `row` lacks matches, because old recordings have few fields."""
    try:
        for name, conditions in filters.items():  # a generator expression would take twice as long
            for op, operand in conditions.items():
                if name in row and not _evaluate_condition(row[name], op, operand):
                    return False
    except (TypeError, ValueError) as error:
        raise InvalidArgsError(f"a filter's value has the wrong type: {error}") from error
    return True


def sort_rows(rows: Iterable[Row], order: Sequence[tuple[str, Direction]]) -> list[Row]:
    """Nulls come last in either direction."""
    result = list(rows)
    for name, direction in reversed(order):
        known = [row for row in result if row.get(name) is not None]
        try:
            known.sort(key=itemgetter(name), reverse=direction == "desc")
        except TypeError as error:
            raise InvalidArgsError(f"cannot order by {name}") from error
        result = known + [row for row in result if row.get(name) is None]
    return result


def _evaluate_condition(value: Any, op: Operator, operand: Any) -> bool:
    if op in ("in", "notin"):
        if not isinstance(operand, list):
            raise TypeError(f"{op} takes a list")
        return any(_evaluate_condition(value, "eq", choice) for choice in operand) == (op == "in")
    if value is None or operand is None:
        return op in ("eq", "neq") and _COMPARISONS[op](value, operand)
    if isinstance(operand, str) and isinstance(value, int | float):
        operand = float(operand)  # the official CLI sends many numbers as strings
    return _COMPARISONS[op](value, operand)
