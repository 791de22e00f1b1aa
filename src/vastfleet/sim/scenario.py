"""A market, a trace and a deadline to evaluate policies on, and the result of one run."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from vastfleet.common.errors import InvalidInputError
from vastfleet.common.units import DAY, HOUR, format_duration
from vastfleet.sim.trace import Trace
from vastfleet.sim.world import Arrivals, Phase, Row, SimInstance, World, WorldParameters, create_binned_arrivals

ON_TIME_GOAL = 0.95
MAX_PROOFS = 2_000_000
MAX_OWNED_RATE = 100_000
MAX_WAIT_LIMIT = 7 * DAY

# "proving", "idle" and "set-up" are GPU charges. "faults" is the whole bill of an instance that never booted or
# could not prove, and the bill of any other after it crashed.
COST_CATEGORIES = ("proving", "idle", "set-up", "faults", "disk", "traffic")

type Setting = Mapping[str, float | str]


@dataclass(frozen=True, kw_only=True)
class Scenario:
    market: Sequence[Row] = field(repr=False)
    trace: Trace
    mean_rate: float  # proofs per hour; the trace gives only the shape
    max_wait: float
    seed: int = 1
    parameters: WorldParameters = field(default_factory=WorldParameters)
    max_instances: int = 150
    can_schedule_jobs: bool = True  # False: the provider refuses the job that a stopped or outbid instance requires
    owned_rates: Sequence[float] = ()  # proofs per hour of each of the operator's own hosts
    owned_dph: float = 0.0  # the stated cost of each

    def __post_init__(self) -> None:
        proofs = self.mean_rate * self.trace.duration / HOUR
        if not 1 <= proofs <= MAX_PROOFS:
            raise InvalidInputError(
                f"a mean rate of {self.mean_rate:g} per hour for {format_duration(self.trace.duration)} gives "
                f"{proofs:,.0f} proofs; change the rate or the trace to get 1 to {MAX_PROOFS:,}"
            )
        if not 0 < self.max_wait <= MAX_WAIT_LIMIT:
            limit = format_duration(MAX_WAIT_LIMIT)
            raise InvalidInputError(f"max_wait must be above 0 and at most {limit}, got {self.max_wait:g}s")
        if not all(0 < rate <= MAX_OWNED_RATE for rate in self.owned_rates):
            rates = ", ".join(f"{rate:g}" for rate in self.owned_rates)
            raise InvalidInputError(f"an owned rate must be above 0 and at most {MAX_OWNED_RATE:,}, got {rates}")
        if not 0 <= self.owned_dph < math.inf:
            raise InvalidInputError(f"an owned host's cost must be 0 or more dollars per hour, got {self.owned_dph:g}")

    @property
    def owned_total_dph(self) -> float:
        return self.owned_dph * len(self.owned_rates)

    @property
    def duration(self) -> float:
        return self.trace.duration + self.max_wait

    @cached_property
    def arrivals(self) -> Arrivals:
        scale = self.mean_rate / self.trace.mean_rate
        return create_binned_arrivals((count * scale for count in self.trace.counts), self.trace.period_s)

    @cached_property
    def arrival_times(self) -> Sequence[float]:
        """In seconds from the start."""
        return list(self.arrivals.iter_times())

    def create_world(self) -> World:
        """Return a new world with no instances and unlimited credit. Every call gives the same random draws."""
        return World(
            self.market,
            seed=self.seed,
            parameters=self.parameters,
            arrivals=self.arrivals,
            credit=1e12,
            owned_rates=self.owned_rates,
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class HourlySample:
    """`arrived`, `finished` and `spend` are totals for the hour. The others are sampled at its end."""

    arrived: float
    finished: float
    spend: float
    queued: float
    capacity: float  # the true proofs per hour of the running instances and owned hosts
    instance_count: float  # not destroyed


@dataclass(frozen=True, slots=True, kw_only=True)
class ScenarioResult:
    proofs: int  # finished
    on_time: float  # the fraction of all arrivals
    spent_on: Mapping[str, float]  # dollars for each of COST_CATEGORIES
    hours: tuple[HourlySample, ...] = field(repr=False)
    setting: Setting = field(default_factory=dict)

    @property
    def dollars(self) -> float:
        return sum(self.spent_on.values())

    @property
    def cost_per_proof(self) -> float:
        return self.dollars / self.proofs if self.proofs else math.inf

    @property
    def meets_goal(self) -> bool:
        return self.on_time >= ON_TIME_GOAL


class ResultRecorder:
    """Samples a new world every hour, whichever policy runs in it."""

    def __init__(self, scenario: Scenario, world: World) -> None:
        self._scenario, self._world = scenario, world
        self._hours: list[HourlySample] = []
        self._sampled_at = world.now
        self._arrived, self._finished, self._spent = 0, 0, 0.0
        world.call_at(world.now + HOUR, self._record_hourly)

    def build_result(self, setting: Setting | None = None) -> ScenarioResult:
        """Call this after the world has run for the scenario's duration."""
        world = self._world
        if world.now > self._sampled_at:
            self._record_sample()
        spent_on = dict.fromkeys(COST_CATEGORIES, 0.0)
        for instance in world.all_instances.values():
            self._categorize_bill(instance, spent_on)
        for host in world.owned_hosts:
            proving_h, total_h = host.completed / host.rate, (world.now - world.started_at) / HOUR
            spent_on["proving"] += self._scenario.owned_dph * proving_h
            spent_on["idle"] += self._scenario.owned_dph * (total_h - proving_h)
        score, hours, setting = (
            world.queue.compute_score(self._scenario.max_wait),
            tuple(self._hours),
            dict(setting or {}),
        )
        return ScenarioResult(
            proofs=score.finished, on_time=score.on_time, spent_on=spent_on, hours=hours, setting=setting
        )

    def _record_hourly(self) -> None:
        self._record_sample()
        self._world.call_at(self._world.now + HOUR, self._record_hourly)

    def _record_sample(self) -> None:
        world, queue = self._world, self._world.queue
        finished, spent = queue.completed_total, world.account.total
        spent += self._scenario.owned_total_dph * (world.now - world.started_at) / HOUR
        arrived = queue.queued + queue.running + finished
        running = (instance for instance in world.instances.values() if instance.phase is Phase.RUNNING)
        sample = HourlySample(
            arrived=arrived - self._arrived,
            finished=finished - self._finished,
            spend=spent - self._spent,
            queued=queue.queued,
            capacity=sum(world.get_true_rate(instance.offer) for instance in running) + sum(self._scenario.owned_rates),
            instance_count=len(world.instances),
        )
        self._hours.append(sample)
        self._sampled_at, self._arrived, self._finished, self._spent = world.now, arrived, finished, spent

    def _categorize_bill(self, instance: SimInstance, spent_on: dict[str, float]) -> None:
        rate = self._world.get_true_rate(instance.offer) if self._world.can_boot(instance.offer) else 0.0
        for (phase, kind), dollars in self._world.account.iter_charges(instance.id):
            if not rate or phase is Phase.DEAD:
                spent_on["faults"] += dollars
            elif kind != "gpu":
                spent_on[kind] += dollars
            elif phase is Phase.RUNNING:
                proving = min(dollars, instance.completed / rate * instance.gpu_dph)
                spent_on["proving"] += proving
                spent_on["idle"] += dollars - proving
            else:
                spent_on["set-up"] += dollars
