"""Turns alert conditions into alerts: raised once, repeated while critical, and cleared when the condition ends."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from vastfleet.control.state import FleetState
from vastfleet.domain.alerts import Alert, AlertCondition
from vastfleet.domain.events import Actor, Event
from vastfleet.domain.snapshot import FleetSnapshot


class AlertService:
    def __init__(self, state: FleetState, listeners: Sequence[Callable[[Alert], None]]) -> None:
        """Each of `listeners` is called when an alert is raised, repeated or cleared."""
        self._state = state
        self.open_alerts = {alert.key: alert for alert in state.store.get_alerts(open_only=True)}
        self._listeners = listeners

    def update_alerts(self, snapshot: FleetSnapshot, conditions: Iterable[AlertCondition]) -> None:
        current = {condition.key: condition for condition in conditions}
        for condition in current.values():
            self._raise_alert(condition, snapshot.now)
        # Until the first listing and demand polls finish, a missing condition is unknown, not resolved.
        account, demand = snapshot.account, snapshot.demand
        if (account.listed_at or account.listing_error) and (demand.read_at or demand.error):
            for key in self.open_alerts.keys() - current.keys():
                self._clear_alert(self.open_alerts[key], snapshot.now)

    def _raise_alert(self, condition: AlertCondition, now: float) -> None:
        old = self.open_alerts.get(condition.key)
        if old and not self._is_notification_due(old, condition, now):
            if (old.message, old.severity) != (condition.message, condition.severity):
                self.open_alerts[condition.key] = replace(old, message=condition.message, severity=condition.severity)
            return
        alert = Alert(
            id=old.id if old else self._state.generate_id(),
            key=condition.key,
            severity=condition.severity,
            message=condition.message,
            raised_at=old.raised_at if old else now,
            notified_at=now,
            notification_count=old.notification_count + 1 if old else 1,
        )
        self._commit_alert(alert, "alert", alert.message, now)
        self.open_alerts[alert.key] = alert

    def _is_notification_due(self, old: Alert, condition: AlertCondition, now: float) -> bool:
        is_repeat_due = abs(now - old.notified_at) >= self._state.settings.alerts.repeat
        return condition.severity == "critical" and (old.severity == "warning" or is_repeat_due)

    def _clear_alert(self, alert: Alert, now: float) -> None:
        self._commit_alert(replace(alert, cleared_at=now), "alert_cleared", f"Cleared: {alert.message}", now)
        del self.open_alerts[alert.key]

    def _commit_alert(self, alert: Alert, event_kind: str, message: str, now: float) -> None:
        data = {"key": alert.key, "severity": alert.severity, "announcements": alert.notification_count}
        self._state.commit(alert, Event(at=now, kind=event_kind, actor=Actor.MAINTENANCE, message=message, data=data))
        for listener in self._listeners:
            listener(alert)
