"""Keeps the provider's scheduled jobs in line with the stored instances, so that no stopped disk bills for ever."""

import contextlib
from dataclasses import replace

from vastfleet.control.state import FleetState
from vastfleet.control.tasks.provider_calls import ProviderCallTask, are_retries_exhausted
from vastfleet.domain.events import Actor, Event
from vastfleet.domain.instance import INACTIVE_STATES, Instance, RetireCause
from vastfleet.domain.lifecycle import kill_instance
from vastfleet.domain.provider import Provider, ProviderError, ScheduleRefusedError
from vastfleet.domain.scheduled_job import ScheduledJob
from vastfleet.policy.scheduled_jobs import can_stop_without_job, find_missing_job, has_obsolete_job, lacks_required_job


class JobScheduler:
    def __init__(self, state: FleetState, provider: Provider) -> None:
        self._state = state
        self._provider = provider
        self._failed_ids: set[str] = set()  # the instances whose latest request failed, but was not refused
        self.task = ProviderCallTask(state, self._needs_call, self._update_job, include_destroyed=True)

    def is_stop_allowed(self, instance: Instance) -> bool:
        """A stop waits for its job. One that may go without waits only for the first attempt."""
        if find_missing_job(instance, self._state.settings) is None:
            return not lacks_required_job(instance, self._state.settings)
        return instance.launch_id in self._failed_ids and can_stop_without_job(instance, self._state.settings)

    def _needs_call(self, instance: Instance) -> bool:
        if instance.provider_instance_id is None:
            return False
        return has_obsolete_job(instance) or find_missing_job(instance, self._state.settings) is not None

    async def _update_job(self, instance: Instance, attempt: int) -> None:
        self._failed_ids &= self._state.instances.keys()
        if job := find_missing_job(instance, self._state.settings):
            await self._save_job(instance, job, attempt)
        else:
            await self._delete_job(instance)

    async def _save_job(self, instance: Instance, job: ScheduledJob, attempt: int) -> None:
        assert instance.provider_instance_id is not None
        state, launch_id = self._state, instance.launch_id
        state.commit(replace(instance, scheduled_job=job), notify=False)
        try:
            job_id = await self._provider.save_scheduled_job(instance.provider_instance_id, job)
        except ScheduleRefusedError as error:
            self._record_refusal(
                instance, f"vast.ai refused to schedule a {job.action} for after timeouts.stopped ({error})"
            )
        except ProviderError as error:
            self._failed_ids.add(launch_id)
            state.wake_tasks()
            current = state.get_instance(launch_id)
            lacks_job = current.state in INACTIVE_STATES and not self.is_stop_allowed(current)
            if lacks_job and are_retries_exhausted(attempt, state):
                now, reason = state.clock.now(), f"no {job.action} could be scheduled for after its stop ({error})"
                state.commit(
                    *kill_instance(current, RetireCause.EXPIRY, now=now, actor=Actor.MAINTENANCE, reason=reason)
                )
            raise
        else:
            self._failed_ids.discard(launch_id)
            job = replace(job, is_confirmed=True, provider_job_id=job_id)
            state.commit(replace(state.get_instance(launch_id), scheduled_job=job, schedule_refused_at=None))

    def _record_refusal(self, previous: Instance, reason: str) -> None:
        state, now, launch_id = self._state, self._state.clock.now(), previous.launch_id
        current = replace(state.get_instance(launch_id), scheduled_job=previous.scheduled_job, schedule_refused_at=now)
        message = f"{current.name}: {reason}"
        if can_stop_without_job(current, state.settings):
            message += ". Only a running manager will destroy it."
        state.commit(
            current,
            Event(at=now, kind="schedule_refused", actor=Actor.MAINTENANCE, launch_id=launch_id, message=message),
        )

    async def _delete_job(self, instance: Instance) -> None:
        assert instance.provider_instance_id is not None
        assert instance.scheduled_job is not None
        state, job = self._state, instance.scheduled_job
        state.commit(replace(instance, scheduled_job=replace(job, is_confirmed=False)), notify=False)
        with contextlib.suppress(ScheduleRefusedError):
            await self._provider.delete_scheduled_job(instance.provider_instance_id, job.provider_job_id)
        state.commit(replace(state.get_instance(instance.launch_id), scheduled_job=None), notify=False)
