"""Searches the event log."""

from typing import NamedTuple

from sqlalchemy import case, func, or_, select

from vastfleet.domain.events import Actor, Event
from vastfleet.store.database import Database
from vastfleet.store.records.rows import decode_event
from vastfleet.store.schema import events


class EventFilter(NamedTuple):
    actor: Actor | None = None
    kind_prefix: str = ""
    text: str = ""  # in the message, the kind, the actor, the user or the state that an instance reached


def search_events(database: Database, event_filter: EventFilter, before: int | None, limit: int) -> list[Event]:
    """Return the matching events that precede the id `before`, newest first."""
    query = select(events).order_by(events.c.id.desc()).limit(limit)
    if before is not None:
        query = query.where(events.c.id < before)
    if event_filter.actor:
        query = query.where(events.c.actor == event_filter.actor)
    if event_filter.kind_prefix:
        query = query.where(events.c.kind.startswith(event_filter.kind_prefix, autoescape=True))
    if event_filter.text:
        kind = case((events.c.kind == "transition", events.c.data["to"].as_string()), else_=events.c.kind)
        actor = case((events.c.actor == Actor.MAINTENANCE, "maintenance"), else_=events.c.actor)
        texts = (events.c.message, func.replace(kind, "_", " "), actor, events.c.data["user"].as_string())
        query = query.where(or_(*(text.icontains(event_filter.text, autoescape=True) for text in texts)))
    return [decode_event(row) for row in database.read_rows(query)]
