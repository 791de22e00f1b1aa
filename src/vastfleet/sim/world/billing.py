"""The charges of every instance, and the prepaid credit that pays them."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Literal

from vastfleet.common.units import HOUR
from vastfleet.sim.world.phase import Phase
from vastfleet.sim.world.timeline import Timeline

type ChargeKind = Literal["gpu", "disk", "traffic"]

# Credit is checked this many dollars before it runs out, so that a proof's traffic rarely reschedules the timer.
_CREDIT_MARGIN = 1.0


class InstanceBill:
    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._since = timeline.now
        self.phase = Phase.BOOTING
        self.dph: Mapping[ChargeKind, float] = {}
        self.proof_traffic = 0.0  # dollars not yet in `charges`
        self.charges: defaultdict[tuple[Phase, ChargeKind], float] = defaultdict(float)

    def accrue_charges(self) -> None:
        hours = (self._timeline.now - self._since) / HOUR
        self._since = self._timeline.now
        for kind, dph in self.dph.items():
            self.charges[self.phase, kind] += dph * hours
        self.charges[Phase.RUNNING, "traffic"] += self.proof_traffic
        self.proof_traffic = 0.0


class BillingAccount:
    def __init__(self, timeline: Timeline, credit: float, on_empty: Callable[[], None]) -> None:
        self._timeline, self._on_empty = timeline, on_empty
        self._bills: dict[int, InstanceBill] = {}
        self._deposited = credit
        self._spent, self._spent_at = 0.0, timeline.now
        self._credit_timer, self._slack = 0, math.inf
        self.dph = 0.0  # the current spend rate, including downloads in progress
        self.is_empty = credit <= 0

    @property
    def total(self) -> float:
        return self._spent + self.dph * (self._timeline.now - self._spent_at) / HOUR

    @property
    def credit(self) -> float:
        return self._deposited - self.total

    def set_credit(self, dollars: float) -> None:
        self._deposited = self.total + dollars
        self.is_empty = False
        self._schedule_credit_check()

    def sum_by_instance(self) -> dict[int, float]:
        return {instance_id: sum(self.sum_by_kind(instance_id).values()) for instance_id in self._bills}

    def sum_by_kind(self, instance_id: int | None = None) -> dict[ChargeKind, float]:
        sums: dict[ChargeKind, float] = {"gpu": 0.0, "disk": 0.0, "traffic": 0.0}
        for (_, kind), dollars in self.iter_charges(instance_id):
            sums[kind] += dollars
        return sums

    def set_hourly_rates(self, instance_id: int, phase: Phase, dph: Mapping[ChargeKind, float]) -> None:
        bill = self._bills.setdefault(instance_id, InstanceBill(self._timeline))
        bill.accrue_charges()
        self._spent, self._spent_at = self.total, self._timeline.now
        self.dph = max(0.0, self.dph + sum(dph.values()) - sum(bill.dph.values()))
        bill.phase, bill.dph = phase, dph
        self._schedule_credit_check()

    def bill_proof(self, instance_id: int, dollars: float) -> None:
        self._bills[instance_id].proof_traffic += dollars
        self._spent += dollars
        self._slack -= dollars
        if self._slack < 0:
            self._schedule_credit_check()

    def add_charge(self, instance_id: int, kind: ChargeKind, dollars: float) -> None:
        bill = self._bills[instance_id]
        bill.charges[bill.phase, kind] += dollars
        self._spent += dollars
        self._schedule_credit_check()

    def iter_charges(self, instance_id: int | None = None) -> Iterator[tuple[tuple[Phase, ChargeKind], float]]:
        for bill in self._bills.values() if instance_id is None else [self._bills[instance_id]]:
            bill.accrue_charges()
            yield from bill.charges.items()

    def _schedule_credit_check(self) -> None:
        """Set the timer for when credit runs out or, while that is distant, for when _CREDIT_MARGIN remains."""
        self._timeline.cancel_timer(self._credit_timer)
        if self.is_empty:
            return
        credit = self.credit
        is_near = credit <= 2 * _CREDIT_MARGIN
        self._slack = 0.0 if is_near else _CREDIT_MARGIN
        hours = 0.0 if credit <= 0 else (credit - self._slack) / self.dph if self.dph else math.inf
        action = self._mark_empty if is_near else self._schedule_credit_check
        self._credit_timer = self._timeline.call_at(self._timeline.now + hours * HOUR, action)

    def _mark_empty(self) -> None:
        self.is_empty = True
        self._on_empty()
