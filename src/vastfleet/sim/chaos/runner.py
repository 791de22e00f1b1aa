"""Runs one seed: injects faults, ends them, and checks that the fleet recovers and shuts down."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from random import Random

from vastfleet.common.errors import VastfleetError
from vastfleet.common.units import DAY, HOUR, MINUTE
from vastfleet.domain.events import Actor
from vastfleet.sim.chaos.fault_injector import FaultInjector
from vastfleet.sim.chaos.ground_truth import GroundTruth
from vastfleet.sim.chaos.invariants import InvariantChecker, InvariantViolationError
from vastfleet.sim.chaos.scenario import build_scenario
from vastfleet.sim.world import Phase

LONG_SEED_INTERVAL = 11  # these outlast a day, so that daily limits bind; the others are short and dense in faults
LONG_DURATION, SHORT_DURATION = 26 * HOUR, 3 * HOUR
SHORT_RATE_FACTOR = 3
RECOVERY_TIMEOUT = 12 * HOUR  # several failed launches, an hour each, may follow the longest back-off
SHUTDOWN_TIMEOUT = 40 * MINUTE  # longer than a drain
AUDIT_TIMEOUT = 3 * HOUR
LEDGER_TOLERANCE = 0.02
MAX_LAUNCH_COUNT = 500


@dataclass(frozen=True)
class SeedResult:
    fault_kinds: frozenset[str]
    largest_daily_excess: float  # dollars above the daily limit
    longest_replacement_s: float  # of a host that delivered nothing


async def run_seed(seed: int, fault_duration_s: float | None = None) -> SeedResult:
    """Raise InvariantViolationError, with `seed` in its message, if any check fails."""
    rng = Random(seed)
    if fault_duration_s is None:
        fault_duration_s = LONG_DURATION if seed % LONG_SEED_INTERVAL == 9 else SHORT_DURATION
    is_long = fault_duration_s >= DAY
    truth = build_scenario(seed, rng, daily_limit_probability=0.6 if is_long else 0.2)
    run = SeedRun(truth, rng, rate_factor=1 if is_long else SHORT_RATE_FACTOR)
    try:
        async with truth.sim:
            await run.inject_faults(fault_duration_s)
            await run.check_ending()
    except InvariantViolationError as violation:
        raise InvariantViolationError(f"seed {seed}: {violation}") from None
    kinds = truth.fault_kinds | ({"relay_in_loop"} if truth.curio else set()) | ({"over_a_day"} if is_long else set())
    return SeedResult(frozenset(kinds), run.checker.spend.largest_excess, run.checker.delivery.longest_replacement_s)


class SeedRun:
    def __init__(self, truth: GroundTruth, rng: Random, rate_factor: float = 1) -> None:
        self._truth, self._sim, self._rng = truth, truth.sim, rng
        self.checker = InvariantChecker(truth)
        self.injector = FaultInjector(truth, rng, rate_factor)

    async def inject_faults(self, duration_s: float) -> None:
        for _ in range(int(duration_s / MINUTE)):
            self.injector.inject_faults(MINUTE)
            await self.run_for(MINUTE)
            if len(self._truth.world.all_instances) > MAX_LAUNCH_COUNT:
                raise InvariantViolationError(f"more than {MAX_LAUNCH_COUNT} launches")
        self._truth.pending_false_benchmark = None
        for _ in range(2):  # a recovery may start another fault
            await self.injector.update_faults(until=math.inf)

    async def check_ending(self) -> None:
        draw = self._rng.random()
        if draw < 0.1:
            await self.abandon_fleet()
        else:
            # An exhausted search quota lasts until its announced reset, before which a client must not search.
            # The backlog of that time may take as long again.
            blocked_s = max(0.0, self._truth.search_blocked_until - self._sim.clock.now())
            await self._wait_until_resolved(self._find_recovery_failure, 2 * blocked_s + RECOVERY_TIMEOUT)
        await self.shut_down_fleet(is_store_failing=0.1 <= draw < 0.25, is_database_lost=0.2 <= draw < 0.35)

    async def run_for(self, duration_s: float, step_s: float = MINUTE) -> None:
        for _ in range(int(duration_s / step_s)):
            await self.injector.update_faults(until=self._sim.clock.now())
            if self._truth.curio:
                self._truth.curio.poll_tasks()
            await self._sim.run_for(step_s)
            self.checker.check_invariants()

    async def abandon_fleet(self) -> None:
        """Stop an instance if the guard allows it, then leave the fleet without a manager for days."""
        sim, truth, timeouts = self._sim, self._truth, self._sim.settings.timeouts
        for instance in truth.get_own_instances()[:1]:
            truth.agent_retired_ids.add(instance.id)
            with suppress(VastfleetError):
                sim.controller.commands.retire_instance(instance.id, keep_disk=True, actor=Actor.AGENT)
        await self.run_for(15 * MINUTE)
        has_stopped = any(instance.phase is Phase.STOPPED for instance in truth.get_own_instances())
        truth.fault_kinds.add("manager_dead_with_stopped_instance" if has_stopped else "manager_dead")
        self.injector.manager.crash_manager(math.inf)
        await self.run_for(2 * timeouts.stopped + HOUR, step_s=HOUR)
        await self.injector.update_faults(until=math.inf)
        await self.run_for(10 * MINUTE)

    async def shut_down_fleet(self, *, is_store_failing: bool = False, is_database_lost: bool = False) -> None:
        sim, truth = self._sim, self._truth
        if is_store_failing:
            truth.fault_kinds.add("shutdown_without_store")
            truth.store.start_outage(can_read=self._rng.random() < 0.5)
        try:
            sim.controller.commands.shut_down_fleet()
        except VastfleetError as error:
            raise InvariantViolationError(f"rule 12: shutdown was refused: {error}") from None
        truth.paused_at, truth.is_shutting_down = sim.clock.now(), True
        await self._wait_until_resolved(self._find_shutdown_failure, SHUTDOWN_TIMEOUT)
        truth.store.end_outage()
        if is_database_lost:
            truth.fault_kinds.add("database_lost_after_shutdown")
            self.injector.manager.lose_database()
            await self.run_for(40 * MINUTE, step_s=10 * MINUTE)  # longer than a launch waits for late charges
        await self._wait_until_resolved(self._find_ledger_mismatch, AUDIT_TIMEOUT, step_s=10 * MINUTE)

    async def _wait_until_resolved(
        self, find_failure: Callable[[], str | None], timeout_s: float, step_s: float = MINUTE
    ) -> None:
        for _ in range(int(timeout_s / step_s)):
            await self.run_for(step_s)
            if not (failure := find_failure()):
                return
        raise InvariantViolationError(f"{failure}, after {timeout_s / MINUTE:g} minutes")

    def _find_recovery_failure(self) -> str | None:
        sim, truth = self._sim, self._truth
        world, demand, instances = sim.world, sim.settings.demand, truth.get_own_instances()
        known_ids = {instance.provider_instance_id for instance in sim.controller.state.instances.values()}
        if known_ids != (billing_ids := {instance.id for instance in instances}):
            return f"the manager knows instances {sorted(filter(None, known_ids))}, but {sorted(billing_ids)} bill"
        if dead_ids := [instance.id for instance in instances if instance.phase in (Phase.DEAD, Phase.QUEUED)]:
            return f"dead or queued instances {dead_ids} are billing"
        running = [instance for instance in instances if instance.phase is Phase.RUNNING]
        if unproductive_ids := [instance.id for instance in running if instance.id in truth.misbehaviors]:
            return f"instances {unproductive_ids} deliver nothing"
        if truth.can_budget_bind:
            return None  # the budget may not allow the target
        if demand.source != "fixed":
            queue_wait_s = max(world.queue.oldest_wait_s, world.snap_queue.oldest_wait_s)
            oldest_wait_s = truth.curio.oldest_task_age_s if truth.curio else queue_wait_s
            max_wait = (
                demand.max_wait if running else demand.max_wait / 2
            )  # it will be overdue unless a launch succeeds
            return f"work has been queued for {oldest_wait_s / HOUR:.1f} hours" if oldest_wait_s > max_wait else None
        capacity = sum(world.get_true_rate(instance.offer) for instance in running)
        return f"capacity is only {capacity:.0f} proofs/h" if capacity < 0.9 * demand.target_proofs_hr else None

    def _find_shutdown_failure(self) -> str | None:
        remaining_ids = [instance.id for instance in self._truth.get_own_instances()]
        if remaining_ids or not self._sim.controller.is_shut_down():
            return f"rule {12 if self._truth.store.is_failing else 7}: shutdown left instances {remaining_ids}"
        return None

    def _find_ledger_mismatch(self) -> str | None:
        recorded = sum(costs.dollars for costs in self._sim.store.ledger.get_costs("all"))
        billed = self._truth.compute_total_cost()
        is_mismatch = abs(recorded - billed) > LEDGER_TOLERANCE * billed + 0.01
        return f"the ledger total is ${recorded:.2f}, but ${billed:.2f} was billed" if is_mismatch else None
