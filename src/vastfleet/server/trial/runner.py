"""Takes one instance through every phase, with the real controller."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import replace

from vastfleet.common.errors import UnavailableError, VastfleetError
from vastfleet.common.text import to_single_line
from vastfleet.common.units import MINUTE
from vastfleet.control.controller import Controller
from vastfleet.domain.actions import Launch
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import Instance, InstanceState, RetireCause
from vastfleet.domain.provider import ProviderError
from vastfleet.policy import guard
from vastfleet.server.private_relay import ProofFailedError
from vastfleet.server.trial.proof import REMEDIATION, TrialProof
from vastfleet.server.trial.result import (
    PHASES,
    REMEDIATIONS,
    PhaseFailure,
    TrialResult,
    compute_max_cost,
    get_phase,
    select_offers,
)
from vastfleet.server.trial.schedule_check import NOT_CHECKED, check_scheduled_start
from vastfleet.store.store import Store

POLL_INTERVAL_S = 0.5
MAX_OFFER_ATTEMPTS = 3  # an offer may become unavailable between the search and the create
MAX_LOG_LINES = 15
DESTROY_TIMEOUT = 10 * MINUTE
RUNNER_ID = 9999  # in `node` mode it determines Curio's port, which must differ from those of the real fleet


async def destroy_all_instances(controller: Controller) -> bool:
    """Destroy without a drain. Return True if a full listing confirms it within DESTROY_TIMEOUT."""
    state = controller.state
    deadline = state.clock.now() + DESTROY_TIMEOUT
    controller.commands.shut_down_fleet()
    controller.listing_poll.request_listing()
    while not controller.is_shut_down() and state.clock.now() < deadline:
        for instance in list(state.instances.values()):
            if instance.state is not InstanceState.KILLED:
                controller.commands.retire_instance(instance.launch_id, force=True, reason="the trial is over")
        await state.clock.sleep(POLL_INTERVAL_S)
    return controller.is_shut_down()


def read_worker_log(store: Store, launch_id: str) -> list[str]:
    chunks = store.logs.read_chunks(launch_id)
    return [f"{chunk.source}: {line}" for chunk in chunks for line in chunk.text.splitlines()]


class TrialRunner:
    """`controller` must be running, with no other work. With `proof`, the run phase requires its delivery."""

    def __init__(
        self,
        controller: Controller,
        max_cost: float,
        output: Callable[[str], None],
        is_interrupted: Callable[[], bool],
        proof: TrialProof | None = None,
    ) -> None:
        self._controller = controller
        self._state = state = controller.state
        self._max_cost = max_cost
        self._proof = proof
        self._print_line = output
        self._is_interrupted = is_interrupted
        self._launch_id: str | None = None
        self._delivered_count = 0
        self._last_event_id = 0
        self._printed_version = -1
        self._container_log = ""
        self._schedule_check = NOT_CHECKED
        self.is_cleaned_up = True
        state.commit(replace(state.runtime_settings, last_runner_id=RUNNER_ID - 1))

    async def run_phases(self, offer_id: int | None = None) -> TrialResult:
        """Raise VastfleetError if nothing is launched. The instance is destroyed on every exit path."""
        log_task = self._state.clock.create_task(self._poll_container_log())
        try:
            failure = await self._rent_instance(offer_id)
            if not failure and (instance_id := self._instance.provider_instance_id):
                provider, now = self._controller.provider, self._state.clock.now()
                self._schedule_check = await check_scheduled_start(provider, instance_id, now)
            failure = failure or await self._run_job() or await self._drain_instance()
        finally:
            log_task.cancel()
            if self._launch_id:
                self._print_events()
                self._print_line("Waiting for vast.ai to confirm that nothing is left")
                self.is_cleaned_up = await destroy_all_instances(self._controller)
                self._print_events()
        return self._build_result(failure)

    @property
    def _instance(self) -> Instance:
        assert self._launch_id
        return self._state.get_instance(self._launch_id)

    async def _rent_instance(self, offer_id: int | None) -> PhaseFailure | None:
        await self._wait_for_offers()
        failure = None
        for launch in self._build_launches(offer_id)[:MAX_OFFER_ATTEMPTS]:
            self._launch_id = self._controller.actions.submit_action(launch, Actor.OPERATOR).launch_id
            self.is_cleaned_up = False
            failure = await self._wait_until(lambda instance: instance.provider_instance_id is not None)
            instance = self._instance
            was_unavailable = instance.provider_instance_id is None and instance.retire_cause is RetireCause.EXPIRY
            if not (was_unavailable and instance.destroyed_at):
                break
        return failure

    async def _wait_for_offers(self) -> None:
        while not self._is_interrupted():
            account = self._state.account
            if error := account.listing_error or account.search_error:
                raise UnavailableError(f"{error}. Nothing was rented.")
            if account.listed_at and account.offers_at:
                return
            await self._state.clock.sleep(POLL_INTERVAL_S)
        raise VastfleetError("interrupted before anything was rented")

    def _build_launches(self, offer_id: int | None) -> list[Launch]:
        """Each is on-demand, with a benchmark. If the guard rejects all, return the first, to report its rejection."""
        snapshot = self._state.take_snapshot()
        estimates = select_offers(snapshot, self._max_cost, offer_id)
        launches = [Launch(offer=each.offer, expected_rate=each.rate, reason="a trial") for each in estimates]
        return [each for each in launches if not guard.find_rejection(each, Actor.OPERATOR, snapshot)] or launches[:1]

    async def _run_job(self) -> PhaseFailure | None:
        if self._proof:
            return await self._wait_until(lambda instance: instance.has_reached_running) or await self._deliver_proof(
                self._proof
            )
        timeout = self._state.settings.timeouts.heartbeat
        failure = await self._wait_until(lambda instance: instance.is_confirmed_working(timeout))
        return failure or self._get_job_failure()

    async def _deliver_proof(self, proof: TrialProof) -> PhaseFailure | None:
        self._print_line("Requesting a proof of workload.benchmark_input through a relay")
        task = asyncio.create_task(proof.compute_proof())
        try:
            failure = await self._wait_until(lambda _: task.done() or self._get_job_failure() is not None)
            if failure := failure or self._get_job_failure():
                return failure
            await task
        except ProofFailedError as error:
            return PhaseFailure("run", str(error), REMEDIATION)
        finally:
            task.cancel()
        self._print_line("The proof was delivered")
        self._delivered_count = 1
        return None

    def _get_job_failure(self) -> PhaseFailure | None:
        """The instance's state does not show these: a crashed job is restarted, and a failed drain looks complete."""
        failure = self._instance.heartbeat.last_failure if self._instance.heartbeat else None
        return PhaseFailure(failure.phase, failure.message) if failure else None

    async def _drain_instance(self) -> PhaseFailure | None:
        started_at, timeout = self._state.clock.now(), self._state.settings.timeouts.drain
        self._controller.commands.shut_down_fleet()
        if failure := await self._wait_until(lambda instance: instance.state is InstanceState.KILLED, "drain"):
            return failure
        if (heartbeat := self._instance.heartbeat) and heartbeat.busy:
            is_late = self._instance.state_since - started_at > timeout
            return PhaseFailure("drain", "it was still busy after timeouts.drain" if is_late else "it was unresponsive")
        return self._get_job_failure()

    async def _wait_until(self, is_done: Callable[[Instance], bool], phase: str | None = None) -> PhaseFailure | None:
        while not is_done(instance := self._instance):
            self._print_events()
            current_phase = phase or get_phase(instance)
            if instance.state is InstanceState.KILLED:
                return PhaseFailure(current_phase, instance.kill_reason or "it was destroyed")
            if self._is_interrupted():
                return PhaseFailure(current_phase, "interrupted", "Run it again.")
            if compute_max_cost(instance, self._state.settings.workload, self._state.clock.now()) >= self._max_cost:
                reason = f"continuing could cost more than ${self._max_cost:g}"
                return PhaseFailure(current_phase, reason, "Raise --max-cost, or find the slow step in the log.")
            await self._state.clock.sleep(POLL_INTERVAL_S)
        return None

    async def _poll_container_log(self) -> None:
        """Only this log shows why a worker never registered, and it is deleted with the instance."""
        while True:
            await self._state.clock.sleep(min(MINUTE, self._state.settings.timeouts.boot / 4))
            is_loading = self._launch_id and self._instance.state is InstanceState.LOADING
            if is_loading and (instance_id := self._instance.provider_instance_id):
                with contextlib.suppress(ProviderError):
                    self._container_log = await self._controller.provider.get_container_log(instance_id, MAX_LOG_LINES)

    def _print_events(self) -> None:
        if self._printed_version == self._state.version:
            return
        self._printed_version = self._state.version
        for event in self._state.store.get_events(after=self._last_event_id):
            self._last_event_id = event.id or 0
            if event.launch_id and event.kind != "directive":
                self._print_line(event.message)

    def _build_result(self, failure: PhaseFailure | None) -> TrialResult:
        instance = self._instance
        passed = PHASES[: PHASES.index(failure.phase)] if failure else PHASES[:-1]
        if not self.is_cleaned_up:
            earlier = f" Before that, {failure.phase} failed: {failure.reason}" if failure else ""
            failure = PhaseFailure("destroy", f"vast.ai has not confirmed that {instance.name} is destroyed.{earlier}")
        return TrialResult(
            passed=failure is None,
            phases_passed=(*passed, "destroy") if self.is_cleaned_up and instance.provider_instance_id else passed,
            failed_phase=failure.phase if failure else None,
            reason=failure.reason if failure else None,
            remediation=(failure.remediation or REMEDIATIONS[failure.phase]) if failure else None,
            provider_instance_id=instance.provider_instance_id,
            machine_id=instance.offer.machine_id,
            gpu_name=instance.offer.gpu_name,
            dph=instance.dph,
            bench_rate=instance.bench_rate,
            proofs=max(self._delivered_count, instance.heartbeat.proofs if instance.heartbeat else 0),
            cost=instance.usage.dollars,
            destroyed=self.is_cleaned_up,
            scheduled_start=self._schedule_check.outcome,
            scheduled_start_detail=self._schedule_check.detail,
            log=self._get_log_tail(instance) if failure else (),
        )

    def _get_log_tail(self, instance: Instance) -> list[str]:
        lines = read_worker_log(self._state.store, instance.launch_id)
        if not lines:
            lines = [f"container: {line}" for line in self._container_log.splitlines()]
            if instance.provider_status and instance.provider_status.status_text:
                lines.append(f"vast.ai: {instance.provider_status.status_text}")
        return [to_single_line(line, 300) for line in lines[-MAX_LOG_LINES:]]
