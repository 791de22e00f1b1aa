"""Which instance computed each proof, and daily proof counts."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, bindparam, case, func, select

from vastfleet.common.units import DAY, MINUTE
from vastfleet.domain.proof import Proof, ProofKind, ProofOutcome
from vastfleet.store.database import Database
from vastfleet.store.schema import IS_SUSPECT_PROOF
from vastfleet.store.schema import daily_proof_counts as daily_counts
from vastfleet.store.schema import proofs as table

SUSPECT_OUTCOMES = ("rejected", "suspect")
MIN_CONFIRMED_PROOFS = 3
PROVEN_LOOKBACK = 7 * DAY
# How long a wrong proof takes to be detected: Curio verifies a PoRep at once, and only the chain verifies a Snap.
POREP_CONFIRMATION_DELAY = 2 * MINUTE
SNAP_CONFIRMATION_DELAY = DAY

# Built once, because building these queries takes longer than running them.
_IS_RECENT = table.c.at > bindparam("since")
_CONFIRMATION_DELAY = case((table.c.kind == "porep", POREP_CONFIRMATION_DELAY), else_=SNAP_CONFIRMATION_DELAY)
_IS_CONFIRMED = (table.c.outcome == "delivered") & (table.c.at + _CONFIRMATION_DELAY < bindparam("now"))
_SUSPECT_MACHINES_QUERY = select(table.c.machine_id).where(IS_SUSPECT_PROOF, _IS_RECENT)
_CONFIRMED_PROOFS_QUERY = (
    select(table.c.at)
    .where(table.c.machine_id == bindparam("machine_id"), _IS_RECENT, _IS_CONFIRMED)
    .order_by(table.c.at)
    .limit(MIN_CONFIRMED_PROOFS)
)


@dataclass(frozen=True, slots=True)
class DailyProofCount:
    """One miner's proofs of one kind on one day."""

    day: int
    miner: int
    kind: str
    market: bool
    proofs: int
    seconds: float


class ProofRepository:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add_proofs(self, proofs: Sequence[Proof]) -> list[Proof]:
        with self._database.begin_transaction() as connection:
            return write_proofs(self._database, connection, proofs)

    def filter_new(self, proofs: Sequence[Proof]) -> list[Proof]:
        """Return the proofs that `write_proofs` would store."""
        if not proofs:
            return []
        with self._database.begin_transaction() as connection:
            return _filter_new(proofs, _read_outcomes(connection, proofs))

    def find_proofs(
        self,
        limit: int,
        before: float | None = None,
        *,
        launch_id: str | None = None,
        machine_id: int | None = None,
        request_id: str | None = None,
        miner: int | None = None,
        sector: int | None = None,
        kind: ProofKind | None = None,
        outcome: ProofOutcome | None = None,
    ) -> list[Proof]:
        """Newest first. A filter that is None is ignored."""
        filters = {
            "uuid": launch_id,
            "machine_id": machine_id,
            "request_id": request_id,
            "miner": miner,
            "sector": sector,
            "kind": kind,
            "outcome": outcome,
        }
        query = select(table).order_by(table.c.at.desc()).limit(limit)
        query = query.where(*(table.c[name] == value for name, value in filters.items() if value is not None))
        if outcome in SUSPECT_OUTCOMES:
            query = query.where(IS_SUSPECT_PROOF)
        if before is not None:
            query = query.where(table.c.at < before)
        return [_decode_proof(row) for row in self._database.read_rows(query)]

    def count_delivered(self, launch_id: str) -> int:
        """Count the instance's proofs that reached Curio."""
        query = select(func.sum(daily_counts.c.proofs)).where(daily_counts.c.uuid == launch_id)
        return self._database.read_scalar(query) or 0

    def get_daily_counts(self, since: float, until: float) -> list[DailyProofCount]:
        """Return the counts of the days that start at or after `since` and before `until`."""
        keys = (daily_counts.c.day, daily_counts.c.miner, daily_counts.c.kind, daily_counts.c.market)
        query = select(*keys, func.sum(daily_counts.c.proofs), func.sum(daily_counts.c.seconds)).group_by(*keys)
        query = query.where(daily_counts.c.day >= int(since), daily_counts.c.day < int(until))
        return [DailyProofCount(*row) for row in self._database.read_rows(query)]

    def get_proven_machine_ids(self, machine_ids: Collection[int], now: float) -> set[int]:
        """Return the machines with MIN_CONFIRMED_PROOFS confirmed proofs, and no suspect one, in PROVEN_LOOKBACK."""
        times = {"since": now - PROVEN_LOOKBACK, "now": now}
        with self._database.begin_transaction() as connection:
            suspect_ids = set(connection.scalars(_SUSPECT_MACHINES_QUERY, times))
            # One query for each machine, so that each reads only the first few entries of an index.
            return {
                machine_id
                for machine_id in set(machine_ids) - suspect_ids
                if len(connection.execute(_CONFIRMED_PROOFS_QUERY, {**times, "machine_id": machine_id}).all())
                == MIN_CONFIRMED_PROOFS
            }


def write_proofs(database: Database, connection: Connection, proofs: Sequence[Proof]) -> list[Proof]:
    """Store and return the proofs that are new or newly suspect. Any outcome but `delivered` is final."""
    if not proofs:
        return []
    outcomes = _read_outcomes(connection, proofs)
    if new_proofs := _filter_new(proofs, outcomes):
        connection.execute(database.build_upsert(table), [_encode_proof(proof) for proof in new_proofs])
    for proof in new_proofs:
        if proof.id not in outcomes and proof.outcome != "failed":
            connection.execute(database.build_upsert(daily_counts, ("proofs", "seconds")), _encode_daily_count(proof))
    return new_proofs


def _read_outcomes(connection: Connection, proofs: Sequence[Proof]) -> dict[str, str]:
    query = select(table.c.id, table.c.outcome).where(table.c.id.in_(proof.id for proof in proofs))
    return {row.id: row.outcome for row in connection.execute(query)}


def _filter_new(proofs: Sequence[Proof], outcomes: dict[str, str]) -> list[Proof]:
    latest_by_id = {
        proof.id: proof
        for proof in proofs
        if proof.id not in outcomes or (outcomes[proof.id] == "delivered" and proof.outcome in SUSPECT_OUTCOMES)
    }
    return list(latest_by_id.values())


def _encode_proof(proof: Proof) -> dict[str, object]:
    return {
        "id": proof.id,
        "at": proof.at,
        "uuid": proof.launch_id,
        "machine_id": proof.machine_id,
        "request_id": proof.request_id,
        "kind": proof.kind,
        "market": proof.market,
        "miner": proof.miner,
        "sector": proof.sector,
        "seconds": proof.seconds,
        "outcome": proof.outcome,
        "reason": proof.reason,
    }


def _decode_proof(row: Row[Any]) -> Proof:
    return Proof(
        id=row.id,
        at=row.at,
        launch_id=row.uuid,
        machine_id=row.machine_id,
        request_id=row.request_id,
        kind=row.kind,
        market=row.market,
        miner=row.miner,
        sector=row.sector,
        seconds=row.seconds,
        outcome=row.outcome,
        reason=row.reason,
    )


def _encode_daily_count(proof: Proof) -> dict[str, object]:
    return {
        "day": int(proof.at // DAY * DAY),
        "uuid": proof.launch_id,
        "miner": proof.miner,
        "kind": proof.kind,
        "market": proof.market,
        "proofs": 1,
        "seconds": proof.seconds,
    }
