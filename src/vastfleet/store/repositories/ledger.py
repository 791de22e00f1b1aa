"""Cost queries on the ledger."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import Select, bindparam, case, func, literal, or_, select

from vastfleet.common.units import HOUR
from vastfleet.domain.audit import UNKNOWN_MACHINE_ID, LedgerTotal
from vastfleet.domain.owned_host import HOST_ID_PREFIX
from vastfleet.store.database import Database
from vastfleet.store.schema import FAILED_LAUNCH_PREFIX, instances, ledger

type Grouping = Literal["hour", "day", "instance", "machine", "all"]

MAX_TIMESTAMP = 1e12

# Built once, since that takes longer than running it.
_TOTALS_QUERY = (
    select(
        ledger.c.uuid,
        func.sum(ledger.c.warm_up + ledger.c.proving + ledger.c.idle),
        func.sum(ledger.c.disk),
        func.sum(ledger.c.traffic),
    )
    .where(ledger.c.hour >= bindparam("first_hour"), ledger.c.uuid.in_(bindparam("launch_ids")))
    .group_by(ledger.c.uuid)
)


@dataclass(frozen=True, slots=True)
class Costs:
    """Dollars by category. The whole cost of a failed launch is in `failed_launches`."""

    key: int  # the Unix time at which the hour or UTC day starts, or the instance's or machine's id
    proving: float = 0.0
    idle: float = 0.0
    warm_up: float = 0.0
    disk: float = 0.0
    traffic: float = 0.0
    failed_launches: float = 0.0
    proofs: float = 0.0

    @property
    def dollars(self) -> float:
        return self.proving + self.idle + self.warm_up + self.disk + self.traffic + self.failed_launches


class LedgerRepository:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get_costs(
        self, by: Grouping, since: float = 0.0, until: float = MAX_TIMESTAMP, *, include_owned: bool = True
    ) -> list[Costs]:
        is_owned = ledger.c.uuid.startswith(HOST_ID_PREFIX)
        key = {
            "hour": ledger.c.hour * 3600,
            "day": ledger.c.hour // 24 * 86400,
            "instance": case(
                (is_owned, ledger.c.machine_id), else_=func.coalesce(instances.c.vast_id, UNKNOWN_MACHINE_ID)
            ),
            "machine": ledger.c.machine_id,
            "all": literal(0),
        }[by].label("key")
        amounts = [ledger.c.proving, ledger.c.idle, ledger.c.warm_up, ledger.c.disk, ledger.c.traffic]
        is_failed_launch = or_(instances.c.dud, ledger.c.uuid.startswith(FAILED_LAUNCH_PREFIX))
        query: Select[*tuple[Any, ...]] = (
            select(
                key,
                *(func.sum(case((is_failed_launch, 0.0), else_=amount)) for amount in amounts),
                func.sum(case((is_failed_launch, sum(amounts[1:], start=amounts[0])), else_=0.0)),
                func.sum(ledger.c.proofs),
            )
            .join_from(ledger, instances, ledger.c.uuid == instances.c.uuid, isouter=True)
            .where(ledger.c.hour >= int(since // HOUR), ledger.c.hour < math.ceil(until / HOUR))
            .group_by("key")
            .order_by("key")
        )
        return [Costs(*row) for row in self._database.read_rows(query if include_owned else query.where(~is_owned))]

    def get_totals_by_instance(self, since: float, launch_ids: Sequence[str]) -> dict[str, LedgerTotal]:
        rows = self._database.read_rows(_TOTALS_QUERY, first_hour=int(since // HOUR), launch_ids=launch_ids)
        return {launch_id: LedgerTotal(*amounts) for launch_id, *amounts in rows}
