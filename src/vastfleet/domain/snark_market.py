"""The Snark market, on which Curio sells proofs. Prices are in FIL per PoRep."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from vastfleet.common.units import DAY, MINUTE

JOB_TIME_LIMIT = 45 * MINUTE
EARNINGS_WINDOW = DAY
CLOSED_ASK = 1.0  # about 200 times the usual price, so that no buyer matches it

type MarketPhase = Literal["selling", "winding_down", "closed"]


class Ask(NamedTuple):
    id: int
    price: float


class Earnings(NamedTuple):
    revenue_fil: float = 0.0
    paid_count: int = 0
    challenge_count: int = 0  # unpaid proofs, which earn the slots for asks


@dataclass(frozen=True, slots=True, kw_only=True)
class MarketReading:
    """From Curio's database."""

    is_enabled: bool
    ask: float  # of new asks; an open one keeps its price
    open_job_count: int
    earnings_by_hour: Mapping[int, Earnings]  # within EARNINGS_WINDOW


@dataclass(frozen=True, slots=True, kw_only=True)
class MarketState:
    is_selling: bool = False  # the fleet takes jobs, or is starting the capacity for them
    is_capacity_held: bool = False  # while selling, and then until no job can arrive
    changed_at: float = 0.0  # when `is_selling` last changed
    profitable_at: float = 0.0  # when the price was last at least the break-even ask
    exposed_at: float = 0.0  # when a job was last open or possible
    reason: str = ""  # why the fleet is not selling
    written_ask: float | None = None  # the latest that the fleet set
    operator_ask: float | None = None  # the latest that it replaced and had not set

    @property
    def phase(self) -> MarketPhase:
        if self.is_selling:
            return "selling"
        return "winding_down" if self.is_capacity_held else "closed"


class Profit(NamedTuple):
    earnings: Earnings
    revenue: float  # dollars
    cost: float

    @property
    def dollars(self) -> float:
        return self.revenue - self.cost


class SnarkMarket(Protocol):
    """Each method has a timeout, and raises only DemandUnknownError. None can move funds or enable the market."""

    async def read_market(self, now: float) -> MarketReading: ...

    async def fetch_price(self) -> float: ...

    async def set_ask(self, price: float) -> None: ...

    async def list_asks(self) -> Sequence[Ask]: ...

    async def withdraw_ask(self, ask_id: int) -> None: ...
