"""Faults of the rented hosts and their workers."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from random import Random
from typing import override

from vastfleet.common.errors import VastfleetError
from vastfleet.common.units import HOUR, MINUTE
from vastfleet.sim.chaos.faults.base import FaultGroup, FaultKind
from vastfleet.sim.chaos.ground_truth import GroundTruth, Misbehavior
from vastfleet.sim.world import Phase


class HostFaults(FaultGroup):
    def __init__(self, truth: GroundTruth, rng: Random) -> None:
        super().__init__(truth, rng)
        self._misreporting_ids: set[int] = set()

    @override
    def get_kinds(self) -> Mapping[str, FaultKind]:
        return {
            "worker_disconnected": FaultKind(self._disconnect_worker, 0.3),
            "all_workers_disconnected": FaultKind(self._disconnect_all_workers, 0.2),
            "instance_failure": FaultKind(self._fail_instance, 0.3),
            "false_reports": FaultKind(self._start_false_reports, 0.2),
            "false_benchmark": FaultKind(self._falsify_next_benchmark, 0.3),
            **{
                f"host_{each}": FaultKind(partial(self._stop_delivery, each), 0.15) for each in self._get_misbehaviors()
            },
        }

    @override
    async def update_faults(self, until: float) -> None:
        await super().update_faults(until)
        for instance_id in self._misreporting_ids:
            self._send_false_report(instance_id)

    def _get_misbehaviors(self) -> list[Misbehavior]:
        """Without the relay, the only count of a host's proofs is its own, and a fixed target shows no queue."""
        if self._truth.curio:
            return list(Misbehavior)
        idle = [] if self._sim.settings.demand.source == "fixed" else [Misbehavior.ALWAYS_IDLE]
        return [Misbehavior.ALWAYS_BUSY, Misbehavior.ALTERNATING_BUSY, *idle]

    def _disconnect_worker(self) -> bool:
        disconnected_ids = self._sim.workers.disconnected_ids
        if instance := self._choose_instance():
            disconnected_ids.add(instance.id)
            self._schedule_recovery(partial(disconnected_ids.discard, instance.id), 20 * MINUTE)
        return instance is not None

    def _disconnect_all_workers(self) -> bool:
        self._sim.workers.disconnected_ids.update(self._world.instances)
        self._schedule_recovery(self._sim.workers.disconnected_ids.clear, 30 * MINUTE)
        return bool(self._world.instances)

    def _fail_instance(self) -> bool:
        if instance := self._choose_instance():
            world, emulator = self._world, self._sim.emulator
            self._truth.removable_ids.add(instance.id)
            self._rng.choice((world.crash_instance, world.destroy_instance, emulator.lose_container))(instance.id)
        return instance is not None

    def _stop_delivery(self, misbehavior: Misbehavior) -> bool:
        truth, instance = self._truth, self._choose_instance(Phase.RUNNING)
        if instance is None or instance.id in truth.misbehaviors:
            return False
        if instance.id in self._misreporting_ids and not truth.curio:
            return False
        truth.removable_ids.add(instance.id)
        truth.misbehaviors[instance.id] = misbehavior
        return True

    def _falsify_next_benchmark(self) -> bool:
        """The worker records the fault when it reports the benchmark."""
        self._truth.pending_false_benchmark = self._rng.choice((300, 5000, 1e9))
        return False

    def _start_false_reports(self) -> bool:
        truth, instance = self._truth, self._choose_instance()
        if instance is None or (instance.id in truth.misbehaviors and not truth.curio):
            return False
        truth.removable_ids.add(instance.id)
        truth.false_benchmark_ids.add(instance.id)
        self._misreporting_ids.add(instance.id)
        self._schedule_recovery(partial(self._misreporting_ids.discard, instance.id), 2 * HOUR)
        return True

    def _send_false_report(self, instance_id: int) -> None:
        instance, rng, workers = self._world.instances.get(instance_id), self._rng, self._sim.controller.workers
        if instance is None or not self._sim.is_up:
            return
        launch_id = self._sim.identity.verify_token(instance.env["VASTFLEET_WORKER_TOKEN"]) or ""
        steps = (workers.register_worker, workers.record_prepared, workers.record_running)
        reports: list[Callable[[], object]] = [
            lambda: workers.record_heartbeat(launch_id, busy=rng.random() < 0.5, completed=rng.choice((0, 7, 10**12))),
            lambda: workers.record_benchmark(launch_id, rng.choice((0, 1e9))),
            *(partial(step, launch_id) for step in steps),
        ]
        with suppress(VastfleetError):
            rng.choice(reports)()
