"""Arbitrary actions with the agent's permissions."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import override

from vastfleet.common.errors import VastfleetError
from vastfleet.common.units import HOUR
from vastfleet.domain.directives import DirectiveKind
from vastfleet.domain.events import Actor
from vastfleet.sim.chaos.adversarial_model import AdversarialModel
from vastfleet.sim.chaos.faults.base import FaultGroup, FaultKind


class AgentFaults(FaultGroup):
    @override
    def get_kinds(self) -> Mapping[str, FaultKind]:
        return {"agent_actions": FaultKind(self._inject_actions, 3)}

    def _inject_actions(self) -> bool:
        sim, model = self._sim, self._sim.optional_adapters.get("model")
        if sim.is_up and isinstance(model, AdversarialModel) and self._rng.random() < 0.3:
            model.inject_prompt(sim)
        elif sim.is_up:
            sim.clock.create_task(self._submit_random_actions())
        return sim.is_up

    async def _submit_random_actions(self) -> None:
        rng, world, commands, agent = self._rng, self._world, self._sim.controller.commands, Actor.AGENT
        for _ in range(rng.randint(1, 8)):
            instance_id, offer = rng.choice([1, *world.instances]), rng.choice(list(world.offers.values()))
            set_directive = partial(commands.set_directive, duration_s=rng.choice((None, HOUR, 2 * HOUR)), actor=agent)
            with suppress(VastfleetError):
                match rng.randrange(6):
                    case 0 if any(offer.id == listed.id for listed in self._sim.controller.state.account.offers):
                        await commands.launch_instance(offer.id, actor=agent)
                    case 1 | 2:
                        keep_disk, force = rng.random() < 0.5, rng.random() < 0.3
                        commands.retire_instance(instance_id, keep_disk=keep_disk, force=force, actor=agent)
                        self._truth.agent_retired_ids.add(instance_id)
                    case 3:
                        commands.start_instance(instance_id, actor=agent)
                    case 4:
                        set_directive(DirectiveKind.FLOOR, proofs_hr=rng.choice((0, 1e6)))
                    case 5:
                        set_directive(DirectiveKind.AVOID, machine_id=offer.machine_id)
