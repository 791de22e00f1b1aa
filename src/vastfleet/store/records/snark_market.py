"""The stored state of the Snark market."""

from typing import Self

from pydantic import BaseModel

from vastfleet.domain.snark_market import MarketState


class MarketStateRecord(BaseModel):
    selling: bool
    capacity_held: bool
    changed_at: float
    profitable_at: float
    exposed_at: float
    reason: str
    written_ask: float | None = None
    operator_ask: float | None = None

    @classmethod
    def from_domain(cls, state: MarketState) -> Self:
        return cls(
            selling=state.is_selling,
            capacity_held=state.is_capacity_held,
            changed_at=state.changed_at,
            profitable_at=state.profitable_at,
            exposed_at=state.exposed_at,
            reason=state.reason,
            written_ask=state.written_ask,
            operator_ask=state.operator_ask,
        )

    def to_domain(self) -> MarketState:
        return MarketState(
            is_selling=self.selling,
            is_capacity_held=self.capacity_held,
            changed_at=self.changed_at,
            profitable_at=self.profitable_at,
            exposed_at=self.exposed_at,
            reason=self.reason,
            written_ask=self.written_ask,
            operator_ask=self.operator_ask,
        )
