"""Faults of vast.ai, the account and the image."""

from collections.abc import Mapping
from contextlib import suppress
from typing import override

from vastfleet.common.units import HOUR
from vastfleet.sim.chaos.fakes import get_api_faults
from vastfleet.sim.chaos.faults.base import FaultGroup, FaultKind
from vastfleet.sim.world import WorldRejectedError

_ENDPOINTS = ("list", "create", "destroy", "manage", "search", "show", "user", "charges", "schedule")
_MAX_FOREIGN_INSTANCES = 3


class ProviderFaults(FaultGroup):
    @override
    def get_kinds(self) -> Mapping[str, FaultKind]:
        return {
            "api_fault": FaultKind(self._inject_api_fault, 3),
            "foreign_instance": FaultKind(self._create_foreign_instance, 0.2),
            "schedule_refused": FaultKind(self._refuse_scheduled_jobs, 0.3),
            "no_credit": FaultKind(self._exhaust_credit, 0.05),
            "bad_image": FaultKind(self._break_image, 0.1),
        }

    def _inject_api_fault(self) -> bool:
        faults, rng = self._sim.emulator.faults, self._rng
        fault = rng.choice(get_api_faults(faults))
        endpoints = rng.sample(_ENDPOINTS, 3) if rng.random() < 0.3 else ()
        fault.fire_randomly(rng.choice((0.2, 0.5, 1.0)), *endpoints)
        faults.status_lag_s = rng.choice((0, 0, 60))
        self._schedule_recovery(fault.disable, 2 * HOUR)
        return True

    def _create_foreign_instance(self) -> bool:
        name, foreign_ids = self._sim.settings.fleet.name, self._truth.foreign_ids
        if len(foreign_ids) < _MAX_FOREIGN_INSTANCES:
            label = self._rng.choice((None, name, f"{name}:0123456789ab:0a0a"))
            with suppress(WorldRejectedError):
                foreign_ids.add(self._sim.emulator.create_foreign_instance(label).id)
        return bool(foreign_ids)

    def _refuse_scheduled_jobs(self) -> bool:
        """It lasts to the end of the run, as it would if vast.ai does not support the call."""
        self._sim.emulator.faults.schedule_refused.fire_always()
        return True

    def _exhaust_credit(self) -> bool:
        account = self._world.account
        self._truth.removable_ids.update(self._world.instances)
        account.set_credit(0)
        self._world.advance_to(self._world.now)
        self._schedule_recovery(lambda: account.set_credit(1e6), 4 * HOUR)
        return True

    def _break_image(self) -> bool:
        truth, world = self._truth, self._world
        if truth.is_image_broken:
            return False
        machine_ids = [offer.machine_id for offer in world.offers.values() if world.can_boot(offer)]

        def set_image(*, is_broken: bool) -> None:
            truth.is_image_broken = is_broken
            for machine_id in machine_ids:
                world.override_machine(machine_id, boots=not is_broken)

        set_image(is_broken=True)
        self._schedule_recovery(lambda: set_image(is_broken=False), 12 * HOUR)
        return True
