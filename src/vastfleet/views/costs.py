"""Cost reports from the ledger, in whole UTC days."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime
from typing import Literal

from pydantic import Field

from vastfleet.common.errors import InvalidInputError
from vastfleet.common.text import to_single_line
from vastfleet.common.units import DAY
from vastfleet.domain.audit import UNKNOWN_MACHINE_ID, AuditResult
from vastfleet.views.base import ResponseModel
from vastfleet.views.snark_market import SnarkMarketView
lazy from vastfleet.store.repositories.ledger import MAX_TIMESTAMP, Costs
lazy from vastfleet.store.repositories.proofs import DailyProofCount, ProofRepository
lazy from vastfleet.store.store import Store

CostGrouping = Literal["hour", "day", "month", "instance", "machine", "miner", "kind"]

UNATTRIBUTED = "unattributed"
TIME_FORMATS = {"hour": "%Y-%m-%d %H:00", "day": "%Y-%m-%d", "month": "%Y-%m"}
MIN_PROOF_DURATION_S = 0.001  # so that proofs with no measured duration get equal shares


class CostRow(ResponseModel):
    key: str  # "2027-01-04", "2027-01", an instance's or machine's id, "host NAME", "f01234" or "porep"
    gpu_name: str | None  # by machine only; written by the host
    dollars: float
    proofs: float
    cost_per_proof: float | None
    proving: float
    idle: float
    warm_up: float
    disk: float
    traffic: float
    failed_launches: float = Field(alias="duds")

    @property
    def dollars_by_category(self) -> dict[str, float]:
        """Keyed by the public column name."""
        return {
            "proving": self.proving,
            "idle": self.idle,
            "warm_up": self.warm_up,
            "disk": self.disk,
            "traffic": self.traffic,
            "duds": self.failed_launches,
        }


class AuditView(ResponseModel):
    """The latest comparison with vast.ai's charges. The ledger has since been corrected."""

    at: float
    charged: float
    recorded: float = Field(alias="booked")
    difference: float


class CostReport(ResponseModel):
    by: CostGrouping
    since: date | None
    until: date | None
    rows: list[CostRow]  # chronological by hour, day or month, otherwise the most expensive first
    total: CostRow
    audit: AuditView | None
    snark_market: SnarkMarketView | None = None  # of the last 24 hours, whatever the report's days


type LedgerShare = tuple[Costs, float, float]  # a ledger row, a fraction of it, and the proofs that this paid for


def build_cost_report(
    store: Store,
    by: CostGrouping,
    since: date | None = None,
    until: date | None = None,
    audit: AuditResult | None = None,
) -> CostReport:
    """`since` and `until` are inclusive."""
    if since and until and since > until:
        raise InvalidInputError(f"since ({since}) is after until ({until}); swap them")
    start, end = _get_day_start(since) if since else 0.0, _get_day_start(until) + DAY if until else MAX_TIMESTAMP
    rows, total = build_cost_rows(store, by, start, end)
    audit_view = _build_audit_view(audit) if audit else None
    return CostReport(by=by, since=since, until=until, rows=rows, total=total, audit=audit_view)


def build_cost_rows(store: Store, by: CostGrouping, start: float, end: float) -> tuple[list[CostRow], CostRow]:
    """Return the rows of the hours from `start` to `end`, and their total."""
    groups: dict[str, list[LedgerShare]] = defaultdict(list)
    for key, share in _iterate_shares(store, by, start, end):
        groups[key].append(share)
    gpu_names = {str(each.machine_id): each.gpu_name for each in store.get_machines()} if by == "machine" else {}
    rows = [_build_row(key, shares, gpu_names.get(key)) for key, shares in groups.items()]
    total = _build_row("total", [*shares for shares in groups.values()])
    return rows if by in TIME_FORMATS else sorted(rows, key=lambda row: -row.dollars), total


def _build_audit_view(audit: AuditResult) -> AuditView:
    difference = audit.charged - audit.recorded
    return AuditView(at=audit.at, charged=audit.charged, recorded=audit.recorded, difference=difference)


def _iterate_shares(store: Store, by: CostGrouping, since: float, until: float) -> Iterator[tuple[str, LedgerShare]]:
    ledger_rows = store.ledger.get_costs(by if by in ("hour", "instance", "machine") else "day", since, until)
    if by in ("miner", "kind"):
        yield from _allocate_to_proofs(ledger_rows, ProofRepository(store.database).get_daily_counts(since, until), by)
        return
    names = {UNKNOWN_MACHINE_ID: UNATTRIBUTED} | {
        each.machine_id: f"host {each.name}" for each in store.get_owned_hosts()
    }
    for costs in ledger_rows:
        if by in TIME_FORMATS:
            key = datetime.fromtimestamp(costs.key, UTC).strftime(TIME_FORMATS[by])
        else:
            key = names.get(costs.key, str(costs.key))
        yield key, (costs, 1.0, costs.proofs)


def _allocate_to_proofs(
    days: list[Costs], counts: list[DailyProofCount], by: CostGrouping
) -> Iterator[tuple[str, LedgerShare]]:
    """Allocate each day's spend, including overhead, to that day's proofs in proportion to their duration."""
    costs_by_day = {day.key: day for day in days}
    seconds: dict[int, float] = defaultdict(float)
    for count in counts:
        seconds[count.day] += _compute_weight(count)
    for count in counts:
        key = f"f0{count.miner}" if by == "miner" else f"{count.kind}{' (market)' if count.market else ''}"
        day = costs_by_day.get(count.day) or Costs(count.day)
        yield key, (day, _compute_weight(count) / seconds[count.day], count.proofs)
    yield from ((UNATTRIBUTED, (day, 1.0, day.proofs)) for day in days if day.key not in seconds)


def _compute_weight(count: DailyProofCount) -> float:
    return max(count.seconds, count.proofs * MIN_PROOF_DURATION_S)


def _build_row(key: str, shares: list[LedgerShare], gpu_name: str | None = None) -> CostRow:
    def sum_dollars(get_amount: Callable[[Costs], float]) -> float:
        return round(sum(get_amount(costs) * fraction for costs, fraction, _ in shares), 6)

    dollars = sum(costs.dollars * fraction for costs, fraction, _ in shares)
    proofs = round(sum(proofs for *_, proofs in shares), 2)
    return CostRow(
        key=key,
        gpu_name=to_single_line(gpu_name, 60) if gpu_name else None,
        dollars=round(dollars, 6),
        proofs=proofs,
        cost_per_proof=round(dollars / proofs, 6) if proofs >= 1 else None,
        proving=sum_dollars(lambda costs: costs.proving),
        idle=sum_dollars(lambda costs: costs.idle),
        warm_up=sum_dollars(lambda costs: costs.warm_up),
        disk=sum_dollars(lambda costs: costs.disk),
        traffic=sum_dollars(lambda costs: costs.traffic),
        failed_launches=sum_dollars(lambda costs: costs.failed_launches),
    )


def _get_day_start(day: date) -> float:
    return datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp()
