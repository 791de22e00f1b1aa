"""The time of the last alert change delivered to each channel, so that a restart neither loses nor repeats one."""

from sqlalchemy import select

from vastfleet.store.database import Database
from vastfleet.store.schema import alert_cursors


def get_alert_cursor(database: Database, channel_name: str) -> float | None:
    return database.read_scalar(select(alert_cursors.c.told_through).where(alert_cursors.c.name == channel_name))


def save_alert_cursor(database: Database, channel_name: str, cursor: float) -> None:
    with database.begin_transaction(durable=False) as connection:
        connection.execute(database.build_upsert(alert_cursors), {"name": channel_name, "told_through": cursor})
