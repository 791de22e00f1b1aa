"""The id of the fleet that owns the database. It is written before any instance, and is part of every copy."""

from sqlalchemy import Connection, insert, inspect, select

from vastfleet.store import schema
from vastfleet.store.database import Database


def read_owner(connection: Connection) -> str | None:
    if not inspect(connection).has_table(schema.owner.name):
        return None
    owner: str | None = connection.scalar(select(schema.owner.c.fleet_id))
    return owner


def claim_database(database: Database, fleet_id: str) -> str:
    """Return the existing owner, or store and return `fleet_id`."""
    with database.begin_transaction() as connection:
        if owner := read_owner(connection):
            return owner
        connection.execute(insert(schema.owner), {"fleet_id": fleet_id})
    return fleet_id
