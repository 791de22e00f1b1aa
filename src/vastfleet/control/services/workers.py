"""Handles worker reports, over HTTP and in simulation alike. A call affects only the instance of its `launch_id`."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from vastfleet.common.errors import ConflictError, InvalidWorkerTokenError, UnavailableError
from vastfleet.common.text import strip_unprintable, to_single_line
from vastfleet.control.services.delivery import DeliveryMeter
from vastfleet.control.state import FleetState
from vastfleet.domain.events import Actor, Event
from vastfleet.domain.instance import Instance, InstanceState, JobFailure
from vastfleet.domain.outage_detection import select_grace_period_ids
from vastfleet.domain.proof import ProofKind
from vastfleet.policy import worker_reports

MAX_LOG_SOURCE_LENGTH = 32
RESTART_RESPONSE_COUNT = 2  # heartbeat responses, so that one lost response does not lose the restart


class WorkerService:
    def __init__(
        self,
        state: FleetState,
        require_enforcement: Callable[[], None],
        request_listing: Callable[[], None],
        count_proofs: Callable[[str], int] | None,
    ) -> None:
        """`count_proofs`, if given, replaces the proof count that a worker reports."""
        self._state = state
        self._require_enforcement = require_enforcement
        self._request_listing = request_listing
        self._listing_requested_at = 0.0
        self._count_proofs = count_proofs
        self._restart_responses_left: dict[str, int] = {}  # by launch id
        self.request_count = 0  # over HTTP, since startup
        self.meter = DeliveryMeter(state, has_relay=count_proofs is not None)

    def get_instance(self, launch_id: str) -> Instance:
        state = self._state
        self._require_enforcement()
        if instance := state.instances.get(launch_id) or state.destroyed_instances.get(launch_id):
            return instance
        if state.find_instance(launch_id):
            raise InvalidWorkerTokenError("this instance has been destroyed")
        # A valid token without a record means that the database was lost. The next listing should restore the record.
        if abs(state.clock.now() - self._listing_requested_at) > state.settings.vast.poll:
            self._listing_requested_at = state.clock.now()
            self._request_listing()
        raise UnavailableError("this instance is not in vast.ai's listing yet; try again")

    def get_billing_instance(self, launch_id: str) -> Instance:
        instance = self.get_instance(launch_id)
        if instance.destroyed_at is not None:
            raise InvalidWorkerTokenError("this instance has been destroyed")
        return instance

    def register_worker(self, launch_id: str) -> Instance:
        instance = self.get_instance(launch_id)
        self._check_contact_gap(instance)
        instance = self.meter.record_contact(instance)
        self._state.commit(*worker_reports.apply_registration(instance, self._state.take_snapshot()))
        return self.get_instance(launch_id)

    def record_prepared(self, launch_id: str) -> None:
        instance = self._get_registered_instance(launch_id)
        self._state.commit(*worker_reports.apply_prepared(instance, self._state.take_snapshot()))

    def record_benchmark(self, launch_id: str, rate: float) -> bool:
        """Return True if the instance passes."""
        instance = self._get_registered_instance(launch_id)
        self._state.commit(*worker_reports.apply_benchmark(instance, rate, self._state.take_snapshot()))
        return self.get_instance(launch_id).state is not InstanceState.KILLED

    def record_running(self, launch_id: str) -> None:
        instance = self.meter.record_contact(self._get_registered_instance(launch_id))
        self._state.commit(*worker_reports.apply_started(instance, self._state.take_snapshot()))

    def infer_running(self, launch_id: str) -> None:
        """Record the `running` report of a worker that is busy or requests a lease, if that report is missing.

        A restored backup may lack it, and a container that never restarted sends none.
        """
        instance = self.get_instance(launch_id)
        if _is_about_to_run(instance) and not instance.is_power_pending:
            self.record_running(launch_id)

    def record_failure(self, launch_id: str, reason: str) -> None:
        instance, reason = self.get_instance(launch_id), to_single_line(reason)
        if instance.state is not InstanceState.KILLED:
            self._state.commit(*worker_reports.apply_failure(instance, reason, self._state.take_snapshot()))

    def record_heartbeat(
        self,
        launch_id: str,
        *,
        busy: bool,
        completed: int,
        progress: float | None = None,
        engine: Mapping[str, Any] | None = None,
        last_failure: JobFailure | None = None,
        proof_kind: ProofKind | None = None,
    ) -> Instance:
        state, instance = self._state, self.get_instance(launch_id)
        if instance.destroyed_at is not None:
            return instance
        self._check_contact_gap(instance)
        completed = self._count_proofs(launch_id) if self._count_proofs else completed
        if _is_unregistered_orphan(instance):
            instance = self._adopt_instance(launch_id, completed, is_working=busy or completed > 0)
        elif instance.state is InstanceState.OUTBID:
            instance = self._adopt_instance(launch_id, completed, is_working=True)
        elif instance.last_contact_at < state.up_since:
            state.commit(*worker_reports.update_stale_record(instance, busy, proof_kind, state.clock.now()))
            instance = self.get_instance(launch_id)
        if busy:
            self.infer_running(launch_id)
            instance = self.get_instance(launch_id)
        if proof_kind and state.settings.workload.mode == "relay":
            state.commit(*worker_reports.apply_ready_kind(instance, proof_kind, state.clock.now()))
            instance = self.get_instance(launch_id)
        heartbeat = worker_reports.update_heartbeat(
            instance,
            state.clock.now(),
            busy=busy,
            completed=completed,
            progress=progress,
            engine=engine,
            last_failure=last_failure,
        )
        heartbeat = self.meter.apply_heartbeat(instance, heartbeat)
        state.delivered_proof_count += heartbeat.proofs - (instance.heartbeat.proofs if instance.heartbeat else 0)
        state.update_in_memory(instance := instance.with_heartbeat(heartbeat))
        if instance.state is InstanceState.DRAINING and not busy:
            state.wake_tasks()
        return instance

    def check_restart(self, key: str | int) -> Instance:
        instance = self._state.get_instance(key)
        if instance.state is not InstanceState.RUNNING:
            raise ConflictError(f"{instance.name} is {instance.state}; only a running instance's prover can restart")
        if instance.launch_id in self._state.take_snapshot().unresponsive_ids:
            raise ConflictError(f"the worker of {instance.name} is unresponsive, so it cannot restart its prover")
        return instance

    def restart_prover(self, key: str | int, reason: str, actor: Actor = Actor.OPERATOR) -> Instance:
        """A worker that receives `drain` and then `run` finishes its proofs, ends its job and starts it again."""
        instance, reason = self.check_restart(key), to_single_line(reason)
        message = f"The {actor} restarts the prover of {instance.name}: {reason}"
        now, data = self._state.clock.now(), {"reason": reason, "is_untrusted": False}
        self._state.commit(
            Event(at=now, kind="restart", actor=actor, launch_id=instance.launch_id, message=message, data=data)
        )
        self._restart_responses_left[instance.launch_id] = RESTART_RESPONSE_COUNT
        return instance

    def issue_command(self, instance: Instance) -> Literal["run", "drain", "stop"]:
        """Return the command for one heartbeat response."""
        command, count = worker_reports.get_command(instance), self._restart_responses_left.pop(instance.launch_id, 0)
        if count > 1:
            self._restart_responses_left[instance.launch_id] = count - 1
        return "drain" if count and command == "run" else command

    def finish_kind_change(self, launch_id: str) -> None:
        state, instance = self._state, self.get_instance(launch_id)
        if instance.proof_kind and instance.is_changing_kind:
            state.commit(*worker_reports.apply_ready_kind(instance, instance.proof_kind, state.clock.now()))

    def append_log(self, launch_id: str, source: str, text: str) -> None:
        self.get_billing_instance(launch_id)
        if text := strip_unprintable(text):
            source = to_single_line(source, MAX_LOG_SOURCE_LENGTH)
            self._state.store.logs.append_chunk(launch_id, self._state.clock.now(), source, text)

    def _check_contact_gap(self, instance: Instance) -> None:
        """Wake the control loop after an abnormal gap since the last contact: an outage, or a clock jump either way.

        The loop detects a clock jump itself (`LoopStatus.is_alive`), but only if it runs before the clock is corrected.
        """
        state, now, timeout = self._state, self._state.clock.now(), self._state.settings.timeouts.heartbeat
        is_late = now - max(instance.last_contact_at, state.listening_since) > timeout / 2
        if is_late or now < instance.last_contact_at:
            state.wake_tasks()
        if state.is_grace_overdue():
            return  # hosts that alternate late reports would otherwise extend the grace period indefinitely
        if is_late and instance.launch_id in select_grace_period_ids(
            state.instances.values(), now, state.listening_since, state.up_since, timeout
        ):
            state.listening_since = now  # a shared outage has ended, so the other workers get a full timeout from now

    def _get_registered_instance(self, launch_id: str) -> Instance:
        instance = self.get_instance(launch_id)
        return self.register_worker(launch_id) if _is_unregistered_orphan(instance) else instance

    def _adopt_instance(self, launch_id: str, completed: int, *, is_working: bool) -> Instance:
        instance = self.register_worker(launch_id)
        if is_working and instance.heartbeat:
            # The `completed` proofs are not new: they were counted before, or lost with the record.
            instance = instance.with_heartbeat(instance.heartbeat._replace(reported_count=completed))
            self._state.commit(*worker_reports.resume_running(instance, self._state.take_snapshot()))
        return self.get_instance(launch_id)


def _is_about_to_run(instance: Instance) -> bool:
    is_prepared = instance.state is InstanceState.PARAMS_DONE and instance.skip_benchmark
    return is_prepared or instance.state in (InstanceState.BENCH_DONE, InstanceState.STARTING)


def _is_unregistered_orphan(instance: Instance) -> bool:
    return instance.is_orphan and instance.state is InstanceState.LOADING
