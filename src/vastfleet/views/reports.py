"""Reports on a period. Code computes each comparison, so that no reader has to."""

from statistics import fmean
from typing import NamedTuple

from vastfleet.common.periods import Period
from vastfleet.domain.demand import ARRIVAL_BIN_S
from vastfleet.domain.events import Event
from vastfleet.store.repositories.activity import EVENT_FILTERS, ActivityRepository
from vastfleet.store.repositories.history import HistoryRepository
from vastfleet.store.store import Store
from vastfleet.views.costs import CostRow, build_cost_rows

MAX_LISTED_EVENTS = 15
MIN_DOLLARS = 0.005  # less is displayed as zero


class CostComparison(NamedTuple):
    period: Period
    current: CostRow
    previous: CostRow

    @property
    def scale(self) -> float:
        """The factor that converts a total of the previous period to the length of `period`."""
        return self.period.duration_h / self.period.previous.duration_h

    @property
    def category_changes(self) -> list[tuple[str, float]]:
        """The change in dollars of each category, the largest first."""
        before = self.previous.dollars_by_category
        changes = [(name, now - before[name] * self.scale) for name, now in self.current.dollars_by_category.items()]
        return sorted((each for each in changes if abs(each[1]) >= MIN_DOLLARS), key=lambda each: -abs(each[1]))


class EventGroup(NamedTuple):
    event_count: int
    latest: list[Event]  # newest first; a message may hold text from a host


class SeriesSummary(NamedTuple):
    mean: float
    peak: float
    peak_at: float


def build_cost_comparison(store: Store, period: Period) -> CostComparison:
    current, previous = (build_cost_rows(store, "day", each.start, each.end)[1] for each in (period, period.previous))
    return CostComparison(period, current, previous)


def format_cost_comparison(comparison: CostComparison) -> list[str]:
    period, current, previous = comparison
    amounts = ", ".join(f"{name} ${dollars:,.2f}" for name, dollars in current.dollars_by_category.items() if dollars)
    lines = [f"{period}: {format_cost_row(current)}{f' ({amounts})' if amounts else ''}"]
    if previous.dollars < MIN_DOLLARS:
        return [*lines, "Nothing was spent in the period before."]
    changes = {
        "spend": (current.dollars, previous.dollars * comparison.scale),
        "proofs": (current.proofs, previous.proofs * comparison.scale),
        "cost per proof": (current.cost_per_proof, previous.cost_per_proof),
    }
    ratios = (f"{name} {new / old - 1:+z.0%}" for name, (new, old) in changes.items() if old and new is not None)
    lines += [f"The period before, {period.previous}: {format_cost_row(previous)}"]
    lines += [f"Change, for an equal duration: {', '.join(ratios)}"]
    if causes := [f"{name} {'+' if each > 0 else '-'}${abs(each):,.2f}" for name, each in comparison.category_changes]:
        lines.append(f"Causes, the largest first: {', '.join(causes[:3])}")
    return lines


def format_cost_row(row: CostRow) -> str:
    unit_cost = "" if row.cost_per_proof is None else f", ${row.cost_per_proof:.4f}/proof"
    return f"${row.dollars:,.2f} for {row.proofs:,.0f} proofs{unit_cost}"


def rank_machines(store: Store, period: Period) -> list[CostRow]:
    """Return the lowest cost per proof first, and last the machines that delivered nothing."""
    rows, _ = build_cost_rows(store, "machine", period.start, period.end)
    return sorted(rows, key=lambda row: (row.cost_per_proof is None, row.cost_per_proof or row.dollars))


def build_activity_report(store: Store, period: Period) -> dict[str, EventGroup]:
    """Return a group for each key of EVENT_FILTERS."""
    repository = ActivityRepository(store.database)
    return {
        name: EventGroup(*repository.get_events(name, period.start, period.end, MAX_LISTED_EVENTS))
        for name in EVENT_FILTERS
    }


def summarize_history(store: Store, period: Period) -> dict[str, SeriesSummary]:
    """Return the series `demand`, `queued`, `capacity` and `target`, except those without a sample."""
    samples = HistoryRepository(store.database).get_mean_samples(period.start, int(ARRIVAL_BIN_S))
    summaries = {}
    for name in ("demand", "queued", "capacity", "target"):
        values = ((getattr(sample, name), sample.at) for sample in samples if sample.at < period.end)
        if points := [(value, at) for value, at in values if value is not None]:
            summaries[name] = SeriesSummary(fmean(value for value, _ in points), *max(points))
    return summaries
