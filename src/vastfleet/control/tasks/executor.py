"""Sends the provider calls that the stored instances require: create, start or stop, and destroy.

Each call is derived from state, not from a queue, so a restart resumes the pending ones.
"""

from collections.abc import Callable
from dataclasses import replace

from vastfleet.common.units import MINUTE
from vastfleet.control.state import FleetState
from vastfleet.control.tasks.job_scheduler import JobScheduler
from vastfleet.control.tasks.provider_calls import MAX_POWER_ATTEMPTS, ProviderCallTask, are_retries_exhausted
from vastfleet.domain import lifecycle
from vastfleet.domain.events import Actor, Event
from vastfleet.domain.instance import BilledUsage, Instance, InstanceState, RetireCause
from vastfleet.domain.provider import (
    CreateRequest,
    CreateResult,
    OfferUnavailableError,
    Provider,
    ProviderError,
    ProviderRejectedError,
    ProviderUnreachableError,
    RateLimitedError,
    StartQueuedError,
)
from vastfleet.policy.maintenance import is_launch_expired
from vastfleet.policy.reconcile import close_record

STOP_TIMEOUT = 15 * MINUTE  # of failed stops before the instance is destroyed, so that its GPU cannot keep billing

type RequestBuilder = Callable[[Instance], CreateRequest]


class Executor:
    def __init__(self, state: FleetState, provider: Provider, build_request: RequestBuilder) -> None:
        self._state = state
        self._provider = provider
        self._build_request = build_request
        self.creating_launch_id: str | None = None  # the launch whose create request is in flight
        self._jobs = JobScheduler(state, provider)
        self.tasks = [
            ProviderCallTask(state, self._needs_create, self._create_instance),
            ProviderCallTask(state, self._needs_start_or_stop, self._start_or_stop_instance),
            ProviderCallTask(state, self._needs_destroy, self._destroy_instance),
            self._jobs.task,
        ]

    def _needs_create(self, instance: Instance) -> bool:
        state = self._state
        if instance.sent_at is not None or is_launch_expired(instance, state.clock.now(), state.up_since):
            return False
        return state.account.listed_at is not None and not state.account.listing_error and self._can_add_spend()

    def _can_add_spend(self) -> bool:
        return not self._state.runtime_settings.is_paused and not self._state.store_failure

    def _needs_start_or_stop(self, instance: Instance) -> bool:
        is_pending = instance.is_power_pending and instance.provider_instance_id is not None
        return is_pending and (instance.state is not InstanceState.STOPPED or self._jobs.is_stop_allowed(instance))

    def _needs_destroy(self, instance: Instance) -> bool:
        return instance.state is InstanceState.KILLED and instance.provider_instance_id is not None

    async def _create_instance(self, instance: Instance, _attempt: int) -> None:
        state, now, launch_id = self._state, self._state.clock.now(), instance.launch_id
        request = self._build_request(instance)
        # Rule 2: `sent_at` is stored before the call, so the request is never sent twice.
        state.commit(replace(instance, sent_at=now, state_since=now, usage=BilledUsage(now)), must_store=True)
        self.creating_launch_id = launch_id
        try:
            result = await self._provider.create_instance(request)
        except ProviderRejectedError as error:
            self._record_rejected_create(state.get_instance(launch_id), error)
        except ProviderError as error:
            now = state.clock.now()
            message = f"{instance.name}: the result of the create request is unknown ({error}); searching for its label"
            state.commit(Event(at=now, kind="doubt", actor=Actor.MAINTENANCE, launch_id=launch_id, message=message))
        else:
            self._record_created(state.get_instance(launch_id), result)
        finally:
            self.creating_launch_id = None

    def _record_created(self, instance: Instance, result: CreateResult) -> None:
        instance = replace(instance, provider_instance_id=result.provider_instance_id, destroyed_at=None)
        if result.is_started or instance.state is InstanceState.KILLED:
            self._state.commit(instance)
        else:
            self._discard_offers(instance.offer.machine_id)
            cause = RetireCause.EXPIRY if instance.is_bid else RetireCause.FAULT  # repeated faults trip rule 9
            self._kill_instance(instance, cause, "vast.ai created the instance but could not start it")

    def _record_rejected_create(self, instance: Instance, error: ProviderRejectedError) -> None:
        if not isinstance(error, RateLimitedError):
            self._discard_offers(instance.offer.machine_id)
        if instance.provider_instance_id is None:
            is_transient = isinstance(error, OfferUnavailableError | RateLimitedError)
            cause = RetireCause.EXPIRY if is_transient else RetireCause.FAULT
            reason = f"vast.ai rejected the create request: {error}"
            self._state.commit(*close_record(instance, cause, reason, self._state.clock.now()))

    def _discard_offers(self, machine_id: int) -> None:
        offers = self._state.account.offers
        self._state.update_account(offers=[offer for offer in offers if offer.machine_id != machine_id])

    async def _start_or_stop_instance(self, instance: Instance, attempt: int) -> None:
        assert instance.provider_instance_id is not None
        state, is_start = self._state, instance.state is InstanceState.STARTING
        if is_start and not self._can_add_spend():
            self._cancel_start(instance, "launches are suspended")
            return
        send_request = self._provider.start_instance if is_start else self._provider.stop_instance
        try:
            await send_request(instance.provider_instance_id)
        except ProviderError as error:
            current, now = state.get_instance(instance.launch_id), state.clock.now()
            if current.state is not instance.state:
                return
            if is_start and (_is_start_refused(error) or attempt >= MAX_POWER_ATTEMPTS):
                is_queued = isinstance(error, StartQueuedError)
                reason = "its GPU is in use" if is_queued else f"vast.ai did not start it: {error}"
                self._cancel_start(current, reason)
            elif not is_start and now - current.state_since > STOP_TIMEOUT and are_retries_exhausted(attempt, state):
                self._kill_instance(current, RetireCause.EXPIRY, f"vast.ai failed to stop it: {error}")
            else:
                raise
            return
        current = state.get_instance(instance.launch_id)
        # Still pending if the opposite change was requested during the call.
        is_pending = current.is_power_pending and (current.state is InstanceState.STOPPED) == is_start
        if current.destroyed_at is None:
            state.commit(replace(current, is_billing_gpu=is_start, is_power_pending=is_pending))

    def _cancel_start(self, instance: Instance, reason: str) -> None:
        """Keep the disk, and send a stop: a queued or unanswered start could otherwise begin billing later."""
        now = self._state.clock.now()
        instance = replace(instance, start_rejected_at=now, retire_reason=reason)
        if instance.state_since < self._state.up_since and not self._can_add_spend():
            # A restored backup may be older than its first proof.
            instance, target = replace(instance, keep_disk=True), InstanceState.DRAINING
            changes = lifecycle.change_state(instance, target, now=now, actor=Actor.MAINTENANCE, reason=reason)
        else:
            changes = lifecycle.stop_instance(instance, now=now, actor=Actor.MAINTENANCE, reason=reason)
        self._state.commit(*changes)

    async def _destroy_instance(self, instance: Instance, _attempt: int) -> None:
        assert instance.provider_instance_id is not None
        await self._provider.destroy_instance(instance.provider_instance_id)
        current, now = self._state.get_instance(instance.launch_id), self._state.clock.now()
        self._state.commit(*lifecycle.end_billing(current, now=now, reason="vast.ai confirmed the destroy"))

    def _kill_instance(self, instance: Instance, cause: RetireCause, reason: str) -> None:
        now = self._state.clock.now()
        self._state.commit(*lifecycle.kill_instance(instance, cause, now=now, actor=Actor.MAINTENANCE, reason=reason))


def _is_start_refused(error: ProviderError) -> bool:
    is_transient = isinstance(error, RateLimitedError | ProviderUnreachableError)
    return isinstance(error, StartQueuedError | ProviderRejectedError) and not is_transient
