"""Runs the production controller through a scenario."""

import asyncio
import math
from collections.abc import Callable, Iterable, Sequence

from vastfleet.common.units import HOUR
from vastfleet.config.settings import Settings
from vastfleet.control.tasks.charge_audit import AUDIT_INTERVAL
from vastfleet.domain.events import Event
from vastfleet.domain.instance import Instance
from vastfleet.domain.machine import Machine
from vastfleet.domain.provider import Charge, InstanceListing
from vastfleet.providers.vast.client import VastClient
from vastfleet.sim.footprint import get_footprint
from vastfleet.sim.owned_workers import connect_owned_hosts
from vastfleet.sim.scenario import ResultRecorder, Scenario, ScenarioResult
from vastfleet.sim.simulation import Simulation, build_simulated_settings
from vastfleet.store.database import IN_MEMORY
from vastfleet.store.store import Store, StoredChange

# The sections that affect decisions. The others hold addresses, and the simulation has its own.
_POLICY_SECTIONS = ("limits", "timeouts", "planner", "workload")


def build_scenario_settings(scenario: Scenario, operator_settings: Settings | None = None) -> Settings:
    """Return the defaults, or `operator_settings`, with the planner in control and the world's queue as demand."""
    explicit = operator_settings.model_dump(exclude_unset=True) if operator_settings else {}
    sections = {name: explicit.get(name, {}) for name in _POLICY_SECTIONS}
    sections["limits"] |= {"max_instances": scenario.max_instances}
    sections["workload"] |= get_footprint(scenario)
    demand = {"max_wait": f"{scenario.max_wait:.0f}s"}
    if operator_settings:
        demand |= operator_settings.demand.model_dump(include={"target_proofs_hr", "poll"})
        demand |= {"source": "fixed"} if operator_settings.demand.source == "fixed" else {}
        sections["vast"] = operator_settings.vast.model_dump(include={"poll"})
    return build_simulated_settings(demand=demand, **sections)


def evaluate_controller(
    scenario: Scenario, operator_settings: Settings | None = None, on_progress: Callable[[float], None] = lambda _: None
) -> ScenarioResult:
    """`on_progress` receives the completed fraction."""
    return asyncio.run(_run_scenario(scenario, build_scenario_settings(scenario, operator_settings), on_progress))


class _CachingVastClient(VastClient):
    """Repeats the instance listing only when the emulator's reply could differ, which halves a run's time."""

    def __init__(self, simulation: Simulation) -> None:
        url, emulator = simulation.settings.vast.url, simulation.emulator
        super().__init__(url, emulator.key, simulation.clock, emulator.create_transport())
        self._world = simulation.world
        self._cache: tuple[object, InstanceListing] | None = None
        self._charges: tuple[float, Sequence[Charge]] = (-math.inf, ())

    async def list_instances(self) -> InstanceListing:
        self._world.advance_to(self._clock.now())
        # Only GPU load and temperature change within a phase, and no decision reads them.
        phases = [(instance.id, instance.phase, instance.phase_since) for instance in self._world.instances.values()]
        if self._cache is None or self._cache[0] != phases:
            self._cache = phases, await super().list_instances()
        return self._cache[1]

    async def get_charges(self, since: float, until: float) -> Sequence[Charge]:
        """No instance is overcharged here, so only the full audit needs a new reading."""
        if until - self._charges[0] >= AUDIT_INTERVAL:
            self._charges = until, await super().get_charges(since, until)
        return self._charges[1]

    async def get_credit(self) -> float:
        """A scenario never runs out of credit, so no decision depends on this reading."""
        return self._world.account.credit


class _SingleRunStore(Store):
    """Never fails, and omits the writes that only a restart would read."""

    def probe_write(self) -> None:
        pass

    def save_changes(self, changes: Iterable[StoredChange]) -> None:
        if needed := [each for each in changes if _is_read_again(each)]:
            super().save_changes(needed)


def _is_read_again(change: StoredChange) -> bool:
    if isinstance(change, Instance):
        return change.destroyed_at is not None
    return not isinstance(change, Machine | Event)


class FaultFreeSimulation(Simulation):
    """The emulator injects no faults here, so its replies depend on the world alone."""

    def create_client(self) -> VastClient:
        return _CachingVastClient(self)


async def _run_scenario(scenario: Scenario, settings: Settings, on_progress: Callable[[float], None]) -> ScenarioResult:
    world = scenario.create_world()
    recorder, end = ResultRecorder(scenario, world), world.now + scenario.duration
    async with FaultFreeSimulation(world, settings, store=_SingleRunStore(IN_MEMORY)) as simulation:
        if not scenario.can_schedule_jobs:
            simulation.emulator.faults.schedule_refused.fire_always()
        with connect_owned_hosts(simulation, scenario.owned_dph):
            while world.now < end:
                await simulation.run_for(min(HOUR, end - world.now))
                on_progress(1 - (end - world.now) / scenario.duration)
    return recorder.build_result()
