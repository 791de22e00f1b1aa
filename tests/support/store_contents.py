from sqlalchemy import select

from vastfleet.store import schema


def read_all_tables(sim):
    """Return every stored row, by table name."""
    database = sim.controller.state.store.database
    return {name: list(database.read_rows(select(table))) for name, table in schema.metadata.tables.items()}
