"""The simulated fleet of a case, and the means to put it in a state."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from vastfleet.agent.llm.responses import LanguageModel
from vastfleet.common.units import HOUR
from vastfleet.config.settings.agent import AgentSettings
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import Instance, InstanceState
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.planner.offer_estimates import estimate_offers
from vastfleet.sim.simulation import Simulation, build_simulated_settings
from vastfleet.sim.world import FAULT_FREE, INSTANT, NO_ARRIVALS, World, create_endless_backlog, make_offer
from vastfleet.store.repositories.agent import Memory

RATE = 40  # proofs per hour of every instance
OFFERS = range(9001, 9101)  # the cheapest first
MACHINES = range(501, 601)  # of each offer, in the same order
SPARE_OFFER_COUNT = 17
LOCATIONS = ("Texas, US", "Bavaria, DE", "Quebec, CA", "Mazovia, PL")


@dataclass(frozen=True, kw_only=True)
class CaseSetup:
    instance_count: int = 3  # running when the case starts
    target: float | None = 3 * RATE - 5  # None follows the queue, which starts empty
    control_mode: str = "planner"
    has_slow_startup: bool = False  # instances take a realistic time to start
    start_hour: int = 22  # local time, on a Wednesday
    offer_fields: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)  # overrides, by index
    history: Callable[[EvalFleet], Awaitable[None]] | None = None  # runs before the agent starts, which misses it


class EvalFleet(Simulation):
    def __init__(self, setup: CaseSetup, agent: AgentSettings) -> None:
        offers = [
            make_offer(OFFERS[index], **_build_offer_fields(index) | dict(setup.offer_fields.get(index, {})))
            for index in range(setup.instance_count + SPARE_OFFER_COUNT)
        ]
        world = World(
            offers,
            start=datetime(2027, 1, 13, setup.start_hour).timestamp(),  # noqa: DTZ001 - local, like the prompt's
            parameters=FAULT_FREE if setup.has_slow_startup else INSTANT,
            arrivals=NO_ARRIVALS if setup.target is None else create_endless_backlog(),
        )
        for machine_id in MACHINES[: len(offers)]:
            world.override_machine(machine_id, rate=RATE)
        settings = build_simulated_settings(
            fleet={"pilot": "operator"},  # so that the planner does not act during set-up
            limits={
                "max_spend_per_hour": max(10, 2 * setup.instance_count),
                "max_instances": setup.instance_count + 12,
            },
            demand={} if setup.target is None else {"source": "fixed", "target_proofs_hr": setup.target},
        )
        timing = {name: getattr(settings.agent, name) for name in ("interval", "debounce")}
        settings = settings.model_copy(update={"agent": agent.model_copy(update=timing)})
        super().__init__(world, settings, manual_agent=True)
        self._setup = setup

    async def set_up(self, model: LanguageModel) -> None:
        await self.run_until(lambda: bool(self.snapshot.account.offers), step_s=1)
        self.launch_offers(*OFFERS[: self._setup.instance_count])
        await self.run_until(lambda: len(self.snapshot.working_instances) == self._setup.instance_count)
        self.change_settings(pilot=self._setup.control_mode)
        if self._setup.history:
            await self._setup.history(self)
        await self.restart_with_model(model)
        await self.run_for(30)  # for the first listing, search and heartbeats

    @property
    def snapshot(self) -> FleetSnapshot:
        return self.controller.state.take_snapshot()

    def get_instance(self, index: int) -> Instance:
        """Return the instance on the machine MACHINES[index]."""
        return next(each for each in self.snapshot.recent_instances if each.offer.machine_id == MACHINES[index])

    def get_id(self, index: int) -> int:
        return self.get_instance(index).provider_instance_id or 0

    def launch_offers(self, *offer_ids: int) -> None:
        offers = [offer for offer in self.snapshot.account.offers if offer.id in offer_ids]
        for estimate in sorted(estimate_offers(self.snapshot, offers), key=lambda estimate: estimate.offer.id):
            self.controller.actions.submit_action(estimate.build_launch("below the target"), Actor.PLANNER)

    async def kill_instances(self, *indexes: int) -> None:
        for index in indexes:
            self.world.crash_instance(self.get_id(index))
        await self.run_until(lambda: all(self.get_instance(index).state is InstanceState.KILLED for index in indexes))

    def fail_instance(self, index: int, reason: str) -> None:
        self.controller.workers.record_failure(self.get_instance(index).launch_id, reason)

    def change_settings(self, **settings: object) -> None:
        self.controller.commands.change_settings(settings)

    def append_log(self, index: int, text: str) -> None:
        self.controller.workers.append_log(self.get_instance(index).launch_id, "run", text + "\n")

    def add_operator_memory(self, text: str) -> Memory:
        return self.agent.agent_state.add_memory(
            Memory(at=self.clock.now(), text=text, author=Actor.OPERATOR, run_id=0), Actor.OPERATOR
        )

    async def run_until(self, condition: Callable[[], bool], step_s: float = 15) -> None:
        deadline = self.clock.now() + 3 * HOUR
        while not condition():
            assert self.clock.now() < deadline, "timed out while setting up the case"
            await self.run_for(step_s)


def _build_offer_fields(index: int) -> dict[str, Any]:
    location = LOCATIONS[index % len(LOCATIONS)]
    return {"machine_id": MACHINES[index], "dph_base": 0.40 + index / 100, "geolocation": location}
