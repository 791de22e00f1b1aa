"""Queries on the events of a period."""

from sqlalchemy import ColumnElement, func, select

from vastfleet.domain.events import Actor, Event
from vastfleet.domain.instance import InstanceState
from vastfleet.store.database import Database
from vastfleet.store.records.rows import decode_event
from vastfleet.store.schema import events

_NEW_STATE = events.c.data["to"].as_string()
_IS_TRANSITION = events.c.kind == "transition"
_RETIRED_STATES = [InstanceState.DRAINING.value, InstanceState.STOPPED.value, InstanceState.KILLED.value]
# Maintenance ends every drain, so only the first transition shows who removed an instance.
_IS_REMOVAL = (
    _IS_TRANSITION & _NEW_STATE.in_(_RETIRED_STATES) & events.c.data["from"].as_string().not_in(_RETIRED_STATES)
)

EVENT_FILTERS: dict[str, ColumnElement[bool]] = {
    "launches": _IS_TRANSITION & (InstanceState.LOADING.value == _NEW_STATE),
    "planned_removals": _IS_REMOVAL & (events.c.actor == Actor.PLANNER.value),
    "other_removals": _IS_REMOVAL & events.c.actor.in_([Actor.MAINTENANCE.value, Actor.WORKER.value]),
    "alerts": (events.c.kind == "alert") & (events.c.data["announcements"].as_integer() == 1),
    "agent_changes": events.c.actor == Actor.AGENT.value,
    "operator_changes": events.c.actor == Actor.OPERATOR.value,
}


class ActivityRepository:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get_events(self, filter_name: str, since: float, until: float, limit: int) -> tuple[int, list[Event]]:
        """Return the number of matching events, and the latest `limit` of them, newest first."""
        conditions = EVENT_FILTERS[filter_name], events.c.at.between(since, until)
        count = self._database.read_scalar(select(func.count()).select_from(events).where(*conditions))
        rows = self._database.read_rows(select(events).where(*conditions).order_by(events.c.id.desc()).limit(limit))
        return count or 0, [decode_event(row) for row in rows]
