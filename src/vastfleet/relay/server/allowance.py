"""Limits the calls that one worker can spoil, and the requests that it can download in vain.

A wrong PoRep is known only when Curio requests it again, so each result counts against its worker until that is due.
"""

from dataclasses import dataclass, field

from vastfleet.relay.messages import WorkerInfo
from vastfleet.relay.server.matching import compute_depth

GROWTH_FACTOR = 3  # leases for each result that was just confirmed
MAX_WASTE_FACTOR = 2  # of the worker's depth, so that one restart of cuzk does not reach it


@dataclass
class LeaseAllowance:
    """One worker's recent leases. Each list holds the times at which its entries expire."""

    unconfirmed: list[float] = field(default_factory=list)  # results
    confirmed: list[float] = field(default_factory=list)
    rejected: list[float] = field(default_factory=list)
    wasted: list[float] = field(default_factory=list)  # leases that ended without a proof

    def expire_entries(self, now: float, confirmation_delay: float, penalty_duration: float) -> None:
        self.confirmed += [at + confirmation_delay for at in self.unconfirmed if at <= now]
        self.unconfirmed = _select_unexpired(self.unconfirmed, now, confirmation_delay)
        self.confirmed = _select_unexpired(self.confirmed, now, confirmation_delay)
        self.rejected = _select_unexpired(self.rejected, now, penalty_duration)
        self.wasted = _select_unexpired(self.wasted, now, penalty_duration)

    def is_suspended(self, worker: WorkerInfo) -> bool:
        return len(self.wasted) >= MAX_WASTE_FACTOR * compute_depth(worker)

    def can_lease(self, worker: WorkerInfo, held_count: int, now: float) -> bool:
        depth = compute_depth(worker)
        limit = depth if self.rejected else depth + GROWTH_FACTOR * len(self.confirmed)
        unconfirmed_count = sum(at > now for at in self.unconfirmed)
        return held_count < depth and held_count + unconfirmed_count < limit and not self.is_suspended(worker)


def _select_unexpired(expiry_times: list[float], now: float, duration: float) -> list[float]:
    """No entry lasts longer than `duration` from now, even after the clock was set back."""
    return [min(at, now + duration) for at in expiry_times if at > now]
