"""Runs the production application and vast.ai client on the simulated world, in virtual time."""

from collections.abc import Mapping
from dataclasses import replace
from random import Random
from typing import Any, Self

from vastfleet.agent.llm.responses import LanguageModel
from vastfleet.agent.supervisor import Supervisor
from vastfleet.common.clock import Clock
from vastfleet.common.steady_clock import SteadyClock
from vastfleet.config.identity import FleetIdentity
from vastfleet.config.settings import Settings
from vastfleet.config.settings.parse import parse_settings
from vastfleet.control.controller import Controller
from vastfleet.demand.fixed import FixedSource
from vastfleet.demand.http import build_reading
from vastfleet.domain.demand import Batch, DemandReading, DemandSource, DemandUnknownError
from vastfleet.domain.proof import PROOF_KINDS
from vastfleet.providers.vast.client import VastClient
from vastfleet.server.application import Adapters, Application, build_application
from vastfleet.sim.clock import SimClock
from vastfleet.sim.emulator import Emulator
from vastfleet.sim.workers import SimWorkers
from vastfleet.sim.world import World
from vastfleet.store.database import IN_MEMORY
from vastfleet.store.repositories.history import HistoryRepository
from vastfleet.store.store import Store

_DEFAULTS: Mapping[str, Mapping[str, Any]] = {
    "server": {"public_url": "https://fleet.example.com"},
    "vast": {"url": "https://vast.example.com"},
    "limits": {"max_spend_per_hour": 1_000_000, "max_instances": 150},
    "demand": {"source": "http", "url": "https://queue.example.com"},
    # The sizes of Curio's standard installation, which the baselines pay for too.
    "workload": {"image": "registry.example.com/cuzk:1.28.4", "disk_gb": 250, "download_gb": 145, "mb_per_proof": 50},
}


def build_simulated_settings(**sections: Mapping[str, Any]) -> Settings:
    """Return the default settings with the world's queue as demand and no spend limit. `sections` override them."""
    return parse_settings(
        {name: {**_DEFAULTS.get(name, {}), **keys} for name, keys in {**_DEFAULTS, **sections}.items()}
    )


class QueueSource:
    """Reads the world's queues through the four fields of the `http` demand source, and adds the relay's backlogs."""

    def __init__(self, world: World, clock: Clock) -> None:
        self._world, self._clock = world, clock
        self.is_down = False

    async def read_demand(self) -> DemandReading:
        if self.is_down:
            raise DemandUnknownError("demand.url did not answer")
        self._world.advance_to(self._clock.now())
        report, snap_report = self._world.queue.get_report(), self._world.snap_queue.get_report()
        total = {key: (max if key == "oldest_wait_s" else sum)((report[key], snap_report[key])) for key in report}
        return _add_backlogs(build_reading(total, errors={}), self._world)

    async def aclose(self) -> None:
        pass


class FixedTargetSource(FixedSource):
    """A fixed target reads no queue, but the relay still reports its backlogs."""

    def __init__(self, world: World) -> None:
        self._world = world

    async def read_demand(self) -> DemandReading:
        return _add_backlogs(await super().read_demand(), self._world)


def _add_backlogs(reading: DemandReading, world: World) -> DemandReading:
    if not any(world.snap_queue.get_report().values()):
        return reading  # no decision needs them before the first Snap, and they are slow to build
    porep, snap = (tuple(Batch(1.0, since) for since in world.get_outstanding_proofs(kind)) for kind in PROOF_KINDS)
    return replace(reading, porep_backlog=porep, snap_backlog=snap)


class Simulation:
    """An async context manager. Time passes only in `run_for`."""

    application: Application

    def __init__(
        self,
        world: World,
        settings: Settings,
        *,
        store: Store | None = None,
        record_history: bool = False,
        manual_agent: bool = False,
        **optional_adapters: Any,
    ) -> None:
        """`optional_adapters` are further fields of `Adapters`, such as `channels`, `relay` and `model`."""
        self.world, self.settings, self.optional_adapters = world, settings, optional_adapters
        self.store = store or Store(IN_MEMORY)
        self.clock = SimClock(world.now)
        self.wall_clock: Clock = self.clock
        self.manager_clock = SteadyClock(self.clock, self.clock.now)
        self.emulator = Emulator(world, self.clock)
        self.workers = SimWorkers(world)
        self.queue = QueueSource(world, self.clock)
        self.demand: DemandSource = FixedTargetSource(world) if settings.demand.source == "fixed" else self.queue
        self._rng = Random(world.seed)
        self.identity = FleetIdentity(f"{self._rng.getrandbits(48):012x}", f"{self._rng.getrandbits(256):x}")
        self._record_history, self._manual_agent = record_history, manual_agent
        self.is_up = False

    @property
    def controller(self) -> Controller:
        return self.application.controller

    @property
    def agent(self) -> Supervisor:
        return self.application.supervisor

    async def __aenter__(self) -> Self:
        self.start()
        self._heartbeat_task = self.clock.create_task(self._send_heartbeats())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._heartbeat_task.cancel()
        await self.crash_manager()
        self.store.close()

    def start(self) -> None:
        """Start an application on the current `settings`, `store` and `optional_adapters`, as `serve` would."""
        self.manager_clock = SteadyClock(self.wall_clock, self.clock.now)
        if not (self.emulator.faults.outage.is_enabled or self.emulator.faults.hang.is_enabled):
            while not self.manager_clock.is_synchronized:  # as in the check of the API key
                self.manager_clock.synchronize_time(self.clock.now())
        adapters = Adapters(
            identity=self.identity,
            store=self.store,
            provider=self.create_client(),
            demand=self.demand,
            clock=self.manager_clock,
            rng=self._rng,
            history=HistoryRepository(self.store.database) if self._record_history else None,
            **self.optional_adapters,
        )
        self.application = build_application(self.settings, adapters, manual_agent=self._manual_agent)
        self.application.task_runner.start()
        self.is_up = True

    async def restart_with_model(self, model: LanguageModel) -> None:
        """Add the agent to a running fleet. Earlier events do not reach its inbox."""
        await self.crash_manager()
        self.optional_adapters["model"] = model
        self.start()

    def create_client(self) -> VastClient:
        url, emulator, clock = self.settings.vast.url, self.emulator, self.manager_clock
        return VastClient(url, emulator.key, clock, emulator.create_transport(), on_time=clock.synchronize_time)

    def cancel_tasks(self) -> None:
        self.is_up = False
        self.application.task_runner.cancel_tasks()

    async def crash_manager(self) -> None:
        self.is_up = False
        await self.application.task_runner.stop()

    async def run_for(self, seconds: float) -> None:
        await self.clock.advance(seconds)
        self.world.advance_to(self.clock.now())
        if self._heartbeat_task.done():
            self._heartbeat_task.result()

    async def _send_heartbeats(self) -> None:
        while True:
            await self.clock.sleep(self.settings.timeouts.heartbeat_interval)
            self.world.advance_to(self.clock.now())
            self.workers.send_reports(self.controller if self.is_up else None)
