"""The daily summary and the status, as text that code writes for a chat or an alert channel."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from vastfleet.common.text import format_count, to_single_line
from vastfleet.common.units import DAY, HOUR
from vastfleet.control.services.alerts import AlertService
from vastfleet.control.services.on_time import OnTimeTracker
from vastfleet.control.state import FleetState
from vastfleet.domain.instance import RetireCause
from vastfleet.domain.notification import build_digest
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.planner.builder import Plan

MAX_ALERT_KEY_COUNT = 5


class SummaryService:
    def __init__(
        self,
        state: FleetState,
        alerts: AlertService,
        on_time: OnTimeTracker,
        *,
        get_plan: Callable[[], Plan | None],
        record_usage: Callable[[], None],
        count_proposals: Callable[[], int],
    ) -> None:
        self._state = state
        self._alerts = alerts
        self._on_time = on_time
        self._get_plan = get_plan
        self._record_usage = record_usage
        self._count_proposals = count_proposals

    def build_summary(self) -> str:
        """Describe the last 24 hours. The result holds no text from a host, so it names alerts by their keys."""
        self._record_usage()
        snapshot = self._state.take_snapshot()
        keys = sorted({key.partition(":")[0] for key in self._alerts.open_alerts})[:MAX_ALERT_KEY_COUNT]
        lines = [
            "Summary of the last 24 hours",
            *self._describe_costs(snapshot.now),
            f"On time: {self._describe_on_time(snapshot)}",
            _describe_losses(snapshot),
            f"Open alerts: {len(self._alerts.open_alerts)}" + (f" ({', '.join(keys)})" if keys else ""),
            f"Open proposals: {self._count_proposals()}",
        ]
        return "\n".join(lines)

    def build_status(self) -> str:
        """Needs no database. The alerts may quote a host."""
        snapshot, plan = self._state.take_snapshot(), self._get_plan()
        name, budget = snapshot.settings.fleet.name, snapshot.budget
        states = Counter(instance.state for instance in snapshot.instances.values())
        lines = [
            f"{name}: {plan.summary if plan else 'starting'}",
            f"Instances: {', '.join(f'{count} {state}' for state, count in states.items()) or 'none'}",
            f"Capacity: {snapshot.capacity:,.0f} proofs/h",
            f"Spend: ${budget.spend_rate:,.2f}/h, ${budget.spent_day:,.2f} in 24 hours",
            f"Queue: {_describe_queue(snapshot)}",
            f"Open proposals: {self._count_proposals()}",
        ]
        alerts = self._alerts.open_alerts.values()
        return "\n".join([*lines, build_digest(name, alerts, snapshot.now).body if alerts else "No alert is open."])

    def _describe_costs(self, now: float) -> Iterator[str]:
        hours = self._state.store.ledger.get_costs("hour", now - 2 * DAY)
        dollars = {int(costs.key // HOUR): costs.dollars for costs in hours}
        proofs = {int(costs.key // HOUR): costs.proofs for costs in hours}
        spent, proof_count = _sum_since(dollars, now - DAY), _sum_since(proofs, now - DAY)
        spent_before = _sum_since(dollars, now - 2 * DAY) - spent
        change = f" ({spent / spent_before - 1:+.0%})" if spent_before >= 0.01 else ""
        yield f"Spend: ${spent:,.2f}, against ${spent_before:,.2f} the day before{change}"
        yield f"Proofs: {proof_count:,.0f}" + (f", at ${spent / proof_count:,.4f} each" if proof_count >= 1 else "")

    def _describe_on_time(self, snapshot: FleetSnapshot) -> str:
        if snapshot.settings.demand.source == "fixed":
            return "not measured with a fixed target"
        counts, since = self._on_time.counts_by_hour, snapshot.now - DAY
        completed_count = _sum_since({hour: completed for hour, (completed, _) in counts.items()}, since)
        late_count = _sum_since({hour: late for hour, (_, late) in counts.items()}, since)
        share = f"{1 - late_count / completed_count:.1%}" if completed_count else "no proof was seen to finish"
        if not snapshot.is_demand_known:
            return f"{share}; the queue is unknown"
        overdue_count = round(self._on_time.count_overdue(snapshot.demand, snapshot.now))
        return f"{share}; {overdue_count:,} unfinished and overdue" if overdue_count else share


def _sum_since(amounts_by_hour: Mapping[int, float], since: float) -> float:
    """The hour that contains `since` counts in proportion."""
    return sum(amount * min(1.0, max(0.0, hour + 1 - since / HOUR)) for hour, amount in amounts_by_hour.items())


def _describe_losses(snapshot: FleetSnapshot) -> str:
    lost = [
        instance
        for instance in snapshot.destroyed.values()
        if instance.retire_cause in (RetireCause.FAULT, RetireCause.EXPIRY)
        and (instance.destroyed_at or 0) > snapshot.now - DAY
    ]
    failed_count = sum(not instance.has_reached_running for instance in lost)
    failed_launches = format_count(failed_count, "failed launch", "failed launches")
    return f"Instances lost: {len(lost) - failed_count}, and {failed_launches}"


def _describe_queue(snapshot: FleetSnapshot) -> str:
    if snapshot.settings.demand.source == "fixed":
        return "not read with a fixed target"
    if not snapshot.is_demand_known:
        return f"unknown ({to_single_line(snapshot.demand.error or 'no recent reading')})"
    return f"{snapshot.demand.reading.queued:,} queued, {snapshot.demand.reading.running:,} running"
