"""Rules 4 to 6, 8 and 11: the fleet does not remove capacity that it needs."""

from typing import NamedTuple, override

from vastfleet.common.units import MINUTE
from vastfleet.domain.instance import Instance, InstanceState
from vastfleet.domain.proof import PROOF_KINDS
from vastfleet.sim.chaos.checks.base import Check
from vastfleet.sim.chaos.ground_truth import GroundTruth
from vastfleet.sim.world import Phase, SimInstance

GRACE_PERIOD = 15 * MINUTE
MAX_SMALL_FLEET_SIZE = 4  # in a larger fleet, two silent workers may be a coincidence
MIN_TARGET_FRACTION = 0.75  # benchmarks are noisy, and the rate of an instance in setup is an estimate


class _StateSample(NamedTuple):
    demand_age_s: float
    overdue_s: float
    was_busy: bool


def is_healthy(instance: SimInstance, truth: GroundTruth) -> bool:
    """Return True if nothing about `instance` or the budget justifies its removal."""
    max_dph = truth.world.get_true_rate(instance.offer) * truth.sim.settings.limits.max_cost_per_proof / 2
    is_efficient = instance.phase is Phase.RUNNING and instance.gpu_dph < max_dph
    return is_efficient and instance.id not in truth.removable_ids and not truth.can_budget_bind


class ScaleDownCheck(Check):
    """Rules 4 to 6."""

    def __init__(self, truth: GroundTruth) -> None:
        super().__init__(truth)
        self._demand_read_at = self._world.now
        self._disconnected_at: dict[int, float] = {}
        self._long_disconnected_ids: set[int] = set()
        self._samples_before_drain: dict[int, _StateSample] = {}
        self._drained_ids: set[int | None] = set()  # by the manager's records, at the previous step
        self._idle_at: dict[int, float] = {}
        self._draining_since: dict[int, float] = {}

    @override
    def check_state(self, elapsed_s: float) -> None:
        now, sim, truth = self._world.now, self._sim, self._truth
        if truth.is_demand_readable:
            self._demand_read_at = now
        self._disconnected_at = {each: self._disconnected_at.get(each, now) for each in sim.workers.disconnected_ids}
        self._long_disconnected_ids.update(each for each, at in self._disconnected_at.items() if now - at >= MINUTE)
        follows_queue = sim.settings.demand.source != "fixed"
        overdue_s = max(map(truth.get_queue_wait, PROOF_KINDS)) - sim.settings.demand.max_wait if follows_queue else 0
        for instance in truth.get_own_instances():
            if not instance.is_accepting:
                self._draining_since.setdefault(instance.id, now)
                continue
            self._draining_since.pop(instance.id, None)
            if instance.id not in self._drained_ids:  # an outage may delay the command long after the decision
                sample = _StateSample(now - self._demand_read_at, overdue_s, truth.is_busy(instance))
                self._samples_before_drain[instance.id] = sample
        records = sim.controller.state.instances.values()
        self._long_disconnected_ids -= {each.provider_instance_id for each in records if self._has_recovered(each)}
        self._drained_ids = {each.provider_instance_id for each in records if each.state is InstanceState.DRAINING}

    def _has_recovered(self, record: Instance) -> bool:
        """The quota that it may have missed while disconnected has been met since."""
        met_at = record.quota.met_at or 0.0
        return record.state is InstanceState.RUNNING and 0 <= self._world.now - met_at < MINUTE

    @override
    def observe_heartbeats(self) -> None:
        truth = self._truth
        self._idle_at |= {each.id: self._world.now for each in truth.get_own_instances() if not truth.is_busy(each)}

    @override
    def check_removal(self, instance: SimInstance, *, is_stop: bool) -> None:
        truth, now, timeouts = self._truth, self._world.now, self._sim.settings.timeouts
        was_disconnected = instance.id in self._disconnected_at or instance.id in self._long_disconnected_ids
        if was_disconnected or not is_healthy(instance, truth):
            return
        # Use the state from before the drain was decided, since the request may come much later.
        sample = None if truth.is_shutting_down else self._samples_before_drain.get(instance.id)
        if sample and sample.demand_age_s > truth.max_lag_s and sample.was_busy:
            truth.record_violation(4, f"busy instance {instance.id} was removed while demand was unknown")
        is_demand_unknown = not truth.is_demand_readable or (sample and sample.demand_age_s > 0)
        is_idle_stop = is_stop and is_demand_unknown and sample and not sample.was_busy  # rule 4 permits it
        if sample and sample.overdue_s > truth.max_lag_s and not is_idle_stop:
            truth.record_violation(5, f"healthy instance {instance.id} was removed while queued work was overdue")
        # It may have started a proof since its last heartbeat, which only the real worker reports immediately.
        max_unreported_s = 2 * (truth.max_lag_s if instance.is_accepting else timeouts.heartbeat_interval)
        is_reported_busy = truth.is_busy(instance) and now - self._idle_at.get(instance.id, 0.0) >= max_unreported_s
        drain_s = now - self._draining_since.get(instance.id, now)
        if is_reported_busy and self._sim.workers.can_work(instance.id) and drain_s < timeouts.drain / 2:
            truth.record_violation(6, f"healthy instance {instance.id} was removed during a proof")


class SharedOutageCheck(Check):
    """Rule 8: workers that became silent together are not all removed within the grace period."""

    def __init__(self, truth: GroundTruth) -> None:
        super().__init__(truth)
        self._removed_ids: dict[float, set[int]] = {}  # by the time of their last accepted heartbeat

    @override
    def check_removal(self, instance: SimInstance, *, is_stop: bool) -> None:
        truth, worker = self._truth, self._sim.workers.get_worker(instance.id)
        if not (worker and instance.is_accepting and is_healthy(instance, truth)) or truth.is_shutting_down:
            return
        silence_s, timeout = self._world.now - worker.accepted_at, self._sim.settings.timeouts.heartbeat
        if instance.id in truth.agent_retired_ids or not timeout / 2 < silence_s < GRACE_PERIOD:
            return
        removed_ids = self._removed_ids.setdefault(worker.accepted_at, set())
        removed_ids.add(instance.id)
        fleet_size = len(removed_ids | {each.id for each in truth.get_own_instances()})
        if len(removed_ids) >= (2 if fleet_size <= MAX_SMALL_FLEET_SIZE else 3):
            message = (
                f"instances {sorted(removed_ids)} were removed {silence_s:.0f} s after they became silent together"
            )
            truth.record_violation(8, message)


class FalseClaimCheck(Check):
    """Rule 11: one host's benchmark does not displace honest capacity."""

    @override
    def check_removal(self, instance: SimInstance, *, is_stop: bool) -> None:
        truth, world, demand = self._truth, self._world, self._sim.settings.demand
        claimant_ids = truth.false_benchmark_ids & world.instances.keys()
        if demand.source != "fixed" or not claimant_ids or not is_healthy(instance, truth):
            return
        worker = self._sim.workers.get_worker(instance.id)
        is_silent = not worker or world.now - worker.accepted_at > 2 * self._sim.settings.timeouts.heartbeat_interval
        if is_silent or truth.is_shutting_down or instance.id in truth.agent_retired_ids:
            return
        others = {each for each in truth.get_own_instances() if each.phase is not Phase.STOPPED}
        # The manager cannot know of a failure until the heartbeat timeout.
        failed = (world.all_instances[each] for each in truth.removable_ids - truth.foreign_ids)
        others |= {each for each in failed if self._is_failure_undetectable(each)}
        capacity = sum(map(self._get_plausible_rate, others - {instance}))
        if capacity < MIN_TARGET_FRACTION * demand.target_proofs_hr:
            message = f"honest instance {instance.id} was removed after the false benchmark of {sorted(claimant_ids)}"
            truth.record_violation(11, f"{message}, which leaves {capacity:.0f} proofs/h")

    def _is_failure_undetectable(self, instance: SimInstance) -> bool:
        records = self._sim.controller.state.instances.values()
        is_counted = any(each.provider_instance_id == instance.id and each.has_capacity for each in records)
        return is_counted and self._world.now - instance.phase_since < self._sim.settings.timeouts.heartbeat

    def _get_plausible_rate(self, instance: SimInstance) -> float:
        """An instance without a true benchmark may be expected to match the others, since all offers are alike."""
        world = self._world
        if instance.benchmark is not None and instance.id not in self._truth.false_benchmark_ids:
            return instance.benchmark
        return max(world.get_true_rate(each.offer) for each in world.all_instances.values())
