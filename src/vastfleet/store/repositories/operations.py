"""Reads the agent's applied operations from the decisions."""

from sqlalchemy import select

from vastfleet.domain.actions import Decision
from vastfleet.store.database import Database
from vastfleet.store.records.actions import DecisionRecord
from vastfleet.store.schema import actions


def get_applied_operations(database: Database, limit: int) -> list[Decision]:
    """Newest first."""
    query = select(actions.c.body).where(actions.c.outcome == "done", actions.c.body.contains('"kind":"operation"'))
    rows = database.read_rows(query.order_by(actions.c.at.desc()).limit(limit))
    return [DecisionRecord.model_validate_json(row.body).to_domain() for row in rows]
