"""Simulated workers. They send a real worker's reports to the real WorkerService, without HTTP."""

import contextlib
from collections.abc import Callable

from vastfleet.common.errors import ConflictError, VastfleetError
from vastfleet.control.controller import Controller
from vastfleet.control.services.workers import WorkerService
from vastfleet.policy.worker_reports import WorkerStep, get_next_step
from vastfleet.sim.world import Phase, SimInstance, World
from vastfleet.store.engines import StoreUnavailableError


def _push_log(service: WorkerService, launch_id: str, source: str, text: str) -> None:
    """A real worker pushes its logs from another thread, so a failed push delays no report."""
    with contextlib.suppress(StoreUnavailableError):
        service.append_log(launch_id, source, text)


class SimWorker:
    def __init__(self, instance: SimInstance, now: float) -> None:
        self.instance, self.start_count, self.accepted_at = instance, instance.start_count, now
        self.can_work = self.is_told_to_stop = self._is_running = False
        self._completed_before = instance.completed
        self._next_step: WorkerStep | None = None  # None until it has registered
        self._launch_id: str | None = None

    @property
    def is_busy(self) -> bool:
        return self.instance.is_busy

    def send_report(self, controller: Controller, now: float) -> None:
        """Raise VastfleetError if the manager rejects the report. The next call then registers again."""
        token = self.instance.env["VASTFLEET_WORKER_TOKEN"]
        self._launch_id = self._launch_id or controller.state.identity.verify_token(token)
        if self._launch_id is None:
            raise VastfleetError("VASTFLEET_WORKER_TOKEN does not belong to this fleet")
        try:
            self._report_status(controller, self._launch_id, now)
        except ConflictError:
            self._set_accepting(False)  # a worker takes no work after a rejected step
            raise

    def _get_activity(self) -> tuple[bool, int]:
        """Return the `busy` and `completed` of the next heartbeat."""
        return self.is_busy, self.instance.completed - self._completed_before

    def _get_benchmark(self) -> float:
        return self.instance.benchmark or 0.0

    def _is_benchmark_owed(self, step: WorkerStep) -> bool:
        """A manager that lost its record expects a benchmark that was skipped. The real worker drains, and runs it."""
        return step == "benchmark" and self.instance.phase is Phase.RUNNING and self.instance.benchmark is None

    def _set_accepting(self, is_accepting: bool) -> None:
        if self.instance.is_accepting != is_accepting:
            self.instance.is_accepting = is_accepting

    def _report_status(self, controller: Controller, launch_id: str, now: float) -> None:
        instance, service = self.instance, controller.workers
        step, self._next_step = self._next_step, None
        if step is None:
            record = service.register_worker(launch_id)
            step, instance.skip_benchmark, self._is_running = get_next_step(record), record.skip_benchmark, False
            instance.assign_kind(record.proof_kind or "porep")
            _push_log(service, launch_id, "worker", f"registered as runner {record.runner_id}; next step: {step}\n")
        if not self._is_running:
            step = self._report_steps(controller, launch_id, step)
        progress = instance.download_progress if instance.phase is Phase.PARAMS else None
        busy, completed = self._get_activity()
        record = service.record_heartbeat(
            launch_id, busy=busy, completed=completed, progress=progress, proof_kind=instance.ready_kind
        )
        instance.assign_kind(record.proof_kind or "porep")
        command = service.issue_command(record)
        self._set_accepting(command == "run" and not self._is_benchmark_owed(step))
        self.is_told_to_stop = command == "stop"
        if not self.is_told_to_stop:
            self.accepted_at = now
        self._next_step = step if get_next_step(record) == step else None

    def _report_steps(self, controller: Controller, launch_id: str, step: WorkerStep) -> WorkerStep:
        instance, service = self.instance, controller.workers
        if step == "prepare" and instance.phase is not Phase.PARAMS:
            service.record_prepared(launch_id)
            _push_log(service, launch_id, "prepare", "parameter and key-fetching complete\n")
            step = "run" if instance.skip_benchmark else "benchmark"
        if self._is_benchmark_owed(step):
            if not (self.is_busy or instance.is_busy):
                instance.begin_benchmark()
        elif step == "benchmark" and instance.phase is Phase.RUNNING:
            rate = self._get_benchmark()
            _push_log(service, launch_id, "benchmark", f"{rate:.1f}\n")
            step = "run" if service.record_benchmark(launch_id, rate) else step
        self.can_work |= step == "run"
        if step == "run" and instance.phase is Phase.RUNNING:
            service.record_running(launch_id)
            self._is_running = True
        return step


class SimWorkers:
    def __init__(self, world: World) -> None:
        self._world = world
        self._workers: dict[int, SimWorker] = {}
        self.create_worker: Callable[[SimInstance, float], SimWorker] = SimWorker
        self.disconnected_ids: set[int] = set()  # instances that cannot reach the manager

    def get_worker(self, instance_id: int) -> SimWorker | None:
        return self._workers.get(instance_id)

    def can_work(self, instance_id: int) -> bool:
        """Unlike a SimInstance, a real worker takes no work until the manager has accepted its last setup step."""
        return instance_id in self._workers and self._workers[instance_id].can_work

    def send_reports(self, controller: Controller | None) -> None:
        """Send one heartbeat from each worker that is up. `controller` is None while the manager is down."""
        now, workers = self._world.now, {}
        for instance in list(self._world.instances.values()):
            if not instance.is_container_up or "VASTFLEET_WORKER_TOKEN" not in instance.env:
                continue
            worker = self._workers.get(instance.id)
            if worker is None or worker.start_count != instance.start_count:
                worker = self.create_worker(instance, now)
            workers[instance.id] = worker
            if controller and instance.id not in self.disconnected_ids:
                with contextlib.suppress(VastfleetError):
                    worker.send_report(controller, now)
            if now - worker.accepted_at > float(instance.env["VASTFLEET_ABANDONED_S"]):
                self._world.destroy_instance(instance.id)  # rule 10
        self._workers = workers
