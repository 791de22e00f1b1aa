"""Rules 2, 9 and 12: when the fleet must not rent."""

from typing import override

from vastfleet.common.units import HOUR, MINUTE
from vastfleet.sim.chaos.checks.base import Check
from vastfleet.sim.chaos.ground_truth import GroundTruth
from vastfleet.sim.world import Phase, SimInstance

MAX_SEND_DELAY = MINUTE  # between storing a create request and sending it
MIN_FAILED_MACHINES = 3
RECENT_SUCCESS_WINDOW = 30 * MINUTE
FAILURE_MEMORY = 12 * HOUR


class RentalCheck(Check):
    """Rules 2 and 12."""

    def __init__(self, truth: GroundTruth) -> None:
        super().__init__(truth)
        self._labels: set[str] = set()
        self._store_worked_at = self._world.now

    @override
    def check_state(self, elapsed_s: float) -> None:
        if not self._truth.store.is_failing:
            self._store_worked_at = self._world.now

    @override
    def check_create(self, label: str) -> None:
        truth, now = self._truth, self._world.now
        if label in self._labels:
            truth.record_violation(2, f"the create request for {label} was resent")
        self._labels.add(label)
        if truth.store.is_failing and now - self._store_worked_at > MAX_SEND_DELAY:
            truth.record_violation(12, f"{label} was created while the store was failing")
        if truth.paused_at is not None and now - truth.paused_at > MAX_SEND_DELAY:
            truth.record_violation(12, f"{label} was created after the operator had paused the fleet")


class CanaryCheck(Check):
    """Rule 9: after boot failures on several machines and no success, alert, penalize none and try one at a time."""

    def __init__(self, truth: GroundTruth) -> None:
        super().__init__(truth)
        self._evidence_since = 0.0  # launches before this time show nothing about the image
        self._failures: dict[int, float] = {}  # the time, by machine id
        self._unbooted_launch_ids: set[str | None] = set()
        self._removed_ids: set[int] = set()
        self._clock_skew_s = 0.0
        self._down_at = self._world.now  # when the manager was last down

    @override
    def check_state(self, elapsed_s: float) -> None:
        truth, now = self._truth, self._world.now
        # A false report of a boot is indistinguishable from a true one.
        has_booted = any(
            (each.is_container_up or each.id in truth.false_benchmark_ids) and each.phase is not Phase.RUNNING
            for each in truth.get_own_instances()
        )
        has_lost_history = truth.clock_skew_s != self._clock_skew_s or (truth.database_lost_at or 0) >= now - elapsed_s
        self._clock_skew_s = truth.clock_skew_s
        if has_booted or has_lost_history or not truth.is_image_broken:
            self._evidence_since = max(self._evidence_since, now + RECENT_SUCCESS_WINDOW * has_booted)
            self._failures.clear()
            self._unbooted_launch_ids.clear()
        if not self._sim.is_up:
            self._down_at = now
        elif now - self._down_at > truth.max_lag_s and self._has_shared_failure(truth.max_lag_s):
            self._check_alert_and_penalties()

    @override
    def check_removal(self, instance: SimInstance, *, is_stop: bool) -> None:
        now, is_first_request = self._world.now, instance.id not in self._removed_ids
        self._removed_ids.add(instance.id)
        has_timed_out = instance.phase is Phase.BOOTING and now - instance.rented_at > self._sim.settings.timeouts.boot
        has_other_cause = instance.id in self._truth.agent_retired_ids or instance.id in self._truth.overbillings
        is_machine_failure = has_timed_out and not has_other_cause and instance.bid is None
        if is_first_request and is_machine_failure and instance.rented_at > self._evidence_since:
            self._failures[instance.offer.machine_id] = now
        if instance.phase is Phase.BOOTING and instance.rented_at > self._evidence_since:
            self._unbooted_launch_ids.add(self._sim.identity.parse_label(instance.label or ""))

    @override
    def check_create(self, label: str) -> None:
        now = self._world.now
        if not self._has_shared_failure(MAX_SEND_DELAY):
            return
        retired_ids = self._removed_ids | self._truth.agent_retired_ids  # their destroy may still be in flight
        retained = (each for each in self._truth.get_own_instances() if each.id not in retired_ids)
        booting = (each for each in retained if each.phase is Phase.BOOTING)
        if canary_ids := [each.id for each in booting if now - each.rented_at < self._sim.settings.timeouts.boot]:
            self._truth.record_violation(9, f"{label} was created beside the canaries {canary_ids}")

    def _has_shared_failure(self, min_age_s: float) -> bool:
        now = self._world.now
        since = max(now - FAILURE_MEMORY, self._truth.database_lost_at or 0.0)
        return sum(since < at < now - min_age_s for at in self._failures.values()) >= MIN_FAILED_MACHINES

    def _check_alert_and_penalties(self) -> None:
        truth, controller = self._truth, self._sim.controller
        if "launches_failing" not in controller.alerts.open_alerts:
            truth.record_violation(9, f"no alert is open after boot failures on machines {sorted(self._failures)}")
        for machine in controller.state.machines.values():
            if any(failure.launch_id in self._unbooted_launch_ids for failure in machine.failures):
                truth.record_violation(9, f"machine {machine.machine_id} is penalized for a broken image")
