"""What really happens in a simulation: the faults record it, and the checks compare the fleet's behaviour with it."""

from enum import StrEnum, auto
from typing import NamedTuple

from vastfleet.common.units import HOUR, MINUTE
from vastfleet.domain.proof import ProofKind
from vastfleet.sim.chaos.fakes import CrashingStore
from vastfleet.sim.chaos.relay.curio import SimCurio
from vastfleet.sim.simulation import Simulation
from vastfleet.sim.world import SimInstance


class Misbehavior(StrEnum):
    """How a host delivers nothing."""

    ALWAYS_BUSY = auto()
    ALTERNATING_BUSY = auto()
    ALWAYS_IDLE = auto()
    # The rest need the relay.
    FALSE_PROOF_COUNT = auto()
    ABORTED_DOWNLOADS = auto()
    STALLED_DOWNLOADS = auto()
    UNNAMED_LEASES = auto()
    JUNK_PROOFS = auto()


class Overbilling(NamedTuple):
    started_at: float
    reporting_delay_s: float  # until the manager can have read it from vast.ai
    cost_delay_s: float  # until the manager can know the dollars that it has cost


class GroundTruth:
    def __init__(self, sim: Simulation, store: CrashingStore, curio: SimCurio | None = None) -> None:
        self.sim, self.world, self.store, self.curio = sim, sim.world, store, curio
        self.violations: list[str] = []
        self.fault_kinds: set[str] = set()  # those that have occurred
        # The longest time that the controller may take to detect a fault, including polls and rate limits.
        self.max_lag_s = sim.settings.vast.poll + 2 * MINUTE

        self.foreign_ids: set[int] = set()
        self.removable_ids: set[int] = set()  # instances with a fault that justifies their removal
        self.agent_retired_ids: set[int] = set()
        self.misbehaviors: dict[int, Misbehavior] = {}
        self.delivered_at: dict[int, float] = {}  # each instance's latest valid proof through the relay
        self.pending_false_benchmark: float | None = None  # the next worker to finish a benchmark reports it
        self.false_benchmark_ids: set[int] = set()
        self.overbillings: dict[int, Overbilling] = {}  # the latest of each instance

        self.clock_skew_s = 0.0
        self.paused_at: float | None = None  # when the operator paused or shut down the fleet
        self.database_lost_at: float | None = None
        self.search_blocked_until = 0.0  # the quota reset that vast.ai last announced
        self.is_shutting_down = self.is_image_broken = False

    @property
    def is_demand_readable(self) -> bool:
        sim = self.sim
        return self.curio.relay.is_up if self.curio else not sim.queue.is_down or sim.demand is not sim.queue

    @property
    def can_budget_bind(self) -> bool:
        """Rule 3 outranks the rules that protect work."""
        limits = self.sim.settings.limits
        if limits.max_spend_per_day is not None or self.overbillings.keys() & self.world.instances.keys():
            return True
        return sum(map(self.compute_cost, self.overbillings)) > 4 * limits.max_spend_per_hour

    def record_overbilling(self, instance_id: int, reporting_delay_s: float, cost_delay_s: float = 0.0) -> None:
        self.removable_ids.add(instance_id)
        cost_delay_s = max(cost_delay_s, reporting_delay_s)
        if previous := self.overbillings.get(instance_id):
            reporting_delay_s = max(reporting_delay_s, previous.reporting_delay_s)
            cost_delay_s = max(cost_delay_s, previous.cost_delay_s)
        self.overbillings[instance_id] = Overbilling(self.world.now, reporting_delay_s, cost_delay_s)

    def get_own_instances(self) -> list[SimInstance]:
        return [instance for instance in self.world.instances.values() if instance.id not in self.foreign_ids]

    def is_busy(self, instance: SimInstance) -> bool:
        return (self.sim.workers.get_worker(instance.id) or instance).is_busy

    def get_queue_wait(self, kind: ProofKind) -> float:
        """Return the wait of the oldest proof that a worker could take."""
        if self.curio:
            return self.curio.get_queue_wait(kind)
        return (self.world.snap_queue if kind == "snap" else self.world.queue).oldest_wait_s

    def compute_cost(self, instance_id: int) -> float:
        return sum(self.world.account.sum_by_kind(instance_id).values())

    def compute_total_cost(self) -> float:
        return self.world.account.total - sum(map(self.compute_cost, self.foreign_ids))

    def record_violation(self, rule: int, message: str) -> None:
        self.violations.append(f"rule {rule} at {(self.world.now - self.world.started_at) / HOUR:.3f}h: {message}")
