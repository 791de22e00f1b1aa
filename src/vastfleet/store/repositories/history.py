"""The time series for the charts."""

from typing import NamedTuple

from sqlalchemy import delete, func, select

from vastfleet.common.units import DAY
from vastfleet.store.database import Database
from vastfleet.store.schema import HISTORY_SERIES, history

RETENTION = 31 * DAY


class Sample(NamedTuple):
    """Rates are per hour. None is unknown, which a chart shows as a gap."""

    at: int
    demand: float | None = None
    target: float | None = None
    capacity: float | None = None
    projected: float | None = None
    spend_rate: float | None = None
    queued: float | None = None


class HistoryRepository:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add_sample(self, sample: Sample) -> None:
        row = {
            "at": sample.at,
            "demand": sample.demand,
            "target": sample.target,
            "capacity": sample.capacity,
            "projected": sample.projected,
            "burn": sample.spend_rate,
            "queued": sample.queued,
        }
        with self._database.begin_transaction(durable=False) as connection:
            connection.execute(self._database.build_upsert(history), row)
            connection.execute(delete(history).where(history.c.at < int(sample.at - RETENTION)))

    def get_mean_samples(self, since: float, interval_s: int) -> list[Sample]:
        """Return one mean sample per `interval_s`, from the first stored to the last. Gaps get empty samples."""
        start = (history.c.at // interval_s * interval_s).label("start")
        query = (
            select(start, *(func.avg(history.c[name]) for name in HISTORY_SERIES))
            .where(history.c.at >= int(since // interval_s * interval_s))
            .group_by("start")
        )
        samples = {row.start: Sample(*row) for row in self._database.read_rows(query)}
        starts = range(min(samples), max(samples) + 1, interval_s) if samples else ()
        return [samples.get(at) or Sample(at) for at in starts]
