"""Converts the results of Curio's queries into a demand reading."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from vastfleet.common.text import format_count, to_single_line
from vastfleet.common.units import HOUR, MINUTE
from vastfleet.config.curio_layers import get_layer_titles
from vastfleet.config.settings import Settings
from vastfleet.demand.batches import bin_batches
from vastfleet.demand.curio.nodes import classify_nodes
from vastfleet.demand.curio.queries import NODE_HEARTBEAT_TIMEOUT, QueryResults, Sector
from vastfleet.demand.curio.request_ids import build_market_key
from vastfleet.domain.alerts import AlertCondition
from vastfleet.domain.demand import Batch, DemandReading
from vastfleet.domain.snark_market import JOB_TIME_LIMIT

GENESIS_TIMES = {"mainnet": 1_598_306_400, "calibnet": 1_667_326_380}
EPOCH_S = 30
SEED_CONFIDENCE_EPOCHS = 3
CHAIN_MARGIN = HOUR  # to batch a proof's message and include it on chain
REMAINING_ENCODE_TIME = 10 * MINUTE  # an estimate: Curio records no progress


class Stage(Enum):
    UPSTREAM = auto()  # its ready time is unknown
    UPCOMING = auto()
    WAITING = auto()
    STRANDED = auto()
    RUNNING = auto()
    EXTERNAL = auto()  # running on a prover outside the fleet
    STUCK = auto()


_OUTSTANDING = (Stage.WAITING, Stage.STRANDED, Stage.RUNNING)


@dataclass(frozen=True, slots=True, kw_only=True)
class QueueScan:
    """The result of one read, and the state that the next read needs."""

    reading: DemandReading = field(default=DemandReading(queued=0))
    deadlines: Mapping[str, float] = field(default_factory=dict)
    failed_snaps: Mapping[str, str] = field(default_factory=dict)
    missing_grants: Sequence[str] = ()
    # On the database's clock:
    read_at: float | None = None
    snaps_ready_at: Mapping[str, float] = field(default_factory=dict)
    completion_ids: frozenset[int] = frozenset()


def scan_queue(results: QueryResults, previous: QueueScan, settings: Settings, skew: float) -> QueueScan:
    """`skew` is how far our clock is ahead of the database's."""
    now, genesis, mode = results.now, GENESIS_TIMES[settings.demand.network], settings.workload.mode
    roles = classify_nodes(results.nodes, get_layer_titles(settings) if mode == "relay" else None)
    proofs: dict[Stage, dict[str, Batch]] = defaultdict(dict)
    snaps_ready_at, deadlines, missed, unsupported = {}, {}, [], []
    for sector in results.sectors:
        if not sector.is_32_gib and mode != "custom":
            unsupported.append(sector.request_id)
            continue
        ready_at = _compute_ready_time(sector, previous, genesis, now)
        stage = _classify_sector(sector, ready_at, now)
        if stage is Stage.RUNNING and sector.owner_id in roles.external_ids:
            stage = Stage.EXTERNAL
        if sector.seed_epoch is None and not sector.is_encoding:
            snaps_ready_at[sector.request_id] = ready_at
        deal_at = genesis + EPOCH_S * sector.deal_epoch if sector.deal_epoch else math.inf
        # A deal that has already started cannot be met, so it sets no deadline.
        due_at = deal_at - CHAIN_MARGIN + skew if deal_at > now else math.inf
        proofs[stage][sector.request_id] = Batch(1, ready_at + skew, due_at)
        if stage in _OUTSTANDING and deal_at <= now:
            missed.append(sector.request_id)
        # An upcoming proof's call may reach the relay before the next read.
        if due_at < math.inf and (stage in _OUTSTANDING or stage is Stage.UPCOMING):
            deadlines[sector.request_id] = due_at
    market_jobs = [(task_id, at + JOB_TIME_LIMIT) for task_id, at in results.market_jobs if at + JOB_TIME_LIMIT > now]
    deadlines |= {build_market_key(task_id): due_at + skew for task_id, due_at in market_jobs}

    queued = [*proofs[Stage.WAITING].values(), *proofs[Stage.STRANDED].values()]
    completed_count = sum(
        row_id not in previous.completion_ids and address not in roles.external_addresses
        for row_id, address in results.completions.items()
    )
    sector_conditions = _build_alert_conditions(list(proofs[Stage.STUCK]), missed, unsupported)
    reading = DemandReading(
        queued=len(queued),
        running=len(proofs[Stage.RUNNING]),
        stranded=len(proofs[Stage.STRANDED]),
        stuck=len(proofs[Stage.STUCK]),
        oldest_wait_s=max((now + skew - proof.since for proof in queued), default=None),
        completed_total=(previous.reading.completed_total or 0) + completed_count,
        backlog=bin_batches([*queued, *proofs[Stage.RUNNING].values()], now + skew),
        upcoming=bin_batches(proofs[Stage.UPCOMING].values(), now + skew),
        keep_warm=(results.is_market_enabled or bool(market_jobs)) and roles.has_market_node,
        alert_conditions=(*sector_conditions, *roles.alert_conditions),
    )
    return QueueScan(
        reading=reading,
        deadlines=deadlines,
        failed_snaps={request_id: to_single_line(reason) for request_id, reason in results.failed_snaps},
        missing_grants=results.missing_grants,
        read_at=now,
        snaps_ready_at=snaps_ready_at,
        completion_ids=frozenset(results.completions),
    )


def _compute_ready_time(sector: Sector, previous: QueueScan, genesis: float, now: float) -> float:
    if sector.is_encoding:
        return now + REMAINING_ENCODE_TIME
    if sector.seed_epoch is not None:
        ready_at = genesis + EPOCH_S * (sector.seed_epoch + SEED_CONFIDENCE_EPOCHS)
    elif previous.read_at is None:
        ready_at = min(sector.entered_at or now, now)
    else:
        # Curio does not record when an encode ended, so use the last read before it was seen encoded.
        ready_at = previous.snaps_ready_at.get(sector.request_id, previous.read_at)
    return min(ready_at, sector.posted_at or math.inf)


def _classify_sector(sector: Sector, ready_at: float, now: float) -> Stage:
    heartbeat_at = sector.owner_heartbeat_at
    has_live_owner = heartbeat_at is not None and now - heartbeat_at <= NODE_HEARTBEAT_TIMEOUT
    if sector.is_encoding:
        return Stage.UPCOMING if has_live_owner else Stage.UPSTREAM
    if sector.task_id is not None and sector.posted_at is None:
        return Stage.STUCK
    if heartbeat_at is not None:
        return Stage.RUNNING if has_live_owner else Stage.STRANDED
    return Stage.WAITING if ready_at <= now else Stage.UPCOMING


def _build_alert_conditions(stuck: list[str], missed: list[str], unsupported: list[str]) -> Iterator[AlertCondition]:
    if stuck:
        message = (
            f"Curio has exhausted its attempts for {_describe_sectors(stuck)}. "
            "More instances will not help; restart the proof from the pipeline page of Curio's web UI."
        )
        yield AlertCondition("sectors_stuck", "warning", message)
    if missed:
        message = (
            f"A deal's start time has passed for {_describe_sectors(missed)}, and the proof is not finished. "
            "That deal no longer sets a deadline; check the sector in Curio."
        )
        yield AlertCondition("deals_missed", "warning", message)
    if unsupported:
        message = (
            f"cuzk proves only 32 GiB sectors, so demand excludes {_describe_sectors(unsupported)} of another size. "
            "Prove those on a node without cuzk, and restart any proof that has exhausted its attempts."
        )
        yield AlertCondition("sectors_unsupported", "warning", message)


def _describe_sectors(request_ids: Sequence[str]) -> str:
    ellipsis = ", …" if len(request_ids) > 3 else ""
    return f"{format_count(len(request_ids), 'sector')} ({', '.join(sorted(request_ids)[:3])}{ellipsis})"
