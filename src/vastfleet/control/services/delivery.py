"""Collects the evidence of available work, and applies it to an instance's quota and delivered rate."""

import math
from collections.abc import Callable, Mapping
from itertools import chain

from vastfleet.control.state import FleetState
from vastfleet.domain.instance import WORKING_STATES, HeartbeatStats, Instance, InstanceState
from vastfleet.domain.proof import ProofKind
from vastfleet.domain.quota import WorkSupply
from vastfleet.domain.release import Release
from vastfleet.policy import delivery, work_supply

MAX_RELAY_REPORT_DELAY = 9.0  # after which the relay counts as down, with no work for anyone
MIN_LARGE_FLEET_SIZE = 200
MAX_SCAN_AGE_S = 1.0

type ScanKey = Release | ProofKind | None  # whose instances are scanned


class DeliveryMeter:
    def __init__(self, state: FleetState, *, has_relay: bool) -> None:
        self._state = state
        self._has_relay = has_relay
        self._relay_report_due_at = 0.0
        self._relay_restarted_at = -math.inf
        self._relay_supplies: Mapping[str, WorkSupply] = {}
        self._supplied_at: dict[str, float] = {}  # by launch id, so that a worker gains nothing by timing its reports
        self._scans: dict[ScanKey, tuple[float, bool]] = {}  # the time and result of the latest

    def record_relay_supplies(self, supplies: Mapping[str, WorkSupply], interval_s: float) -> None:
        now = self._state.clock.now()
        self._relay_report_due_at = now + interval_s
        self._relay_supplies = supplies
        self._supplied_at = {
            launch_id: now if supplies.get(launch_id) else self._supplied_at.get(launch_id, 0.0)
            for launch_id in self._state.instances
        }

    def record_relay_restart(self) -> None:
        """Every quota period starts again, since cuzk cannot cancel the proofs whose leases were lost."""
        self._relay_restarted_at = self._state.clock.now()

    def record_contact(self, instance: Instance) -> Instance:
        """Account for the time up to a report that is not a heartbeat."""
        if instance.heartbeat is None:
            return instance
        heartbeat = instance.heartbeat._replace(at=self._state.clock.now())
        return instance.with_heartbeat(self.apply_heartbeat(instance, heartbeat))

    def apply_heartbeat(self, instance: Instance, heartbeat: HeartbeatStats) -> HeartbeatStats:
        """Return `heartbeat` with the time and the proofs since the last contact of `instance` accounted for."""
        if (last := instance.heartbeat) is None or instance.state not in WORKING_STATES:
            return heartbeat
        state, settings, now = self._state, self._state.settings, heartbeat.at
        if last.at <= self._relay_restarted_at <= now:
            instance = instance.with_heartbeat(last._replace(quota=last.quota._replace(work_s=0.0)))
        elapsed_s, new_proofs = now - last.at, heartbeat.proofs - last.proofs
        supply = WorkSupply.NONE if instance.is_changing_kind else self._get_supply(instance, heartbeat)
        if not 0 <= elapsed_s <= settings.timeouts.heartbeat or last.at < state.listening_since:
            # An outage or a clock jump, during which no work may have reached it.
            elapsed_s, supply = settings.timeouts.heartbeat_interval, min(supply, WorkSupply.PARTIAL)
        credited_proofs: float = new_proofs
        is_corroborated = not self._is_source_counting() or self._has_source_completed_since(last.quota.met_at)
        if not self._has_proof_count(instance, heartbeat):
            # Only the source counts, and any completion may be this instance's.
            supply = min(supply, WorkSupply.PARTIAL if self._is_source_counting() else WorkSupply.NONE)
            has_completed = self._has_source_completed_since(last.quota.met_at or instance.state_since)
            credited_proofs = delivery.MAX_QUOTA * has_completed
        quota = delivery.update_quota(
            instance,
            settings,
            now,
            elapsed_s=elapsed_s,
            supply=supply,
            new_proofs=credited_proofs,
            is_corroborated=is_corroborated,
        )
        if supply is not WorkSupply.FULL or state.demand.reading.bottleneck:
            return heartbeat._replace(quota=quota)
        measured_s, measured_proofs = delivery.measure_rate(instance, settings, last, elapsed_s, new_proofs)
        return heartbeat._replace(quota=quota, measured_s=measured_s, measured_proofs=measured_proofs)

    def _get_supply(self, instance: Instance, heartbeat: HeartbeatStats) -> WorkSupply:
        state, now = self._state, heartbeat.at
        if self._has_relay and now > self._relay_report_due_at + MAX_RELAY_REPORT_DELAY:
            return WorkSupply.NONE
        if instance.state is InstanceState.DRAINING:  # it has work, or its drain would have ended
            return WorkSupply.PARTIAL if state.demand.error is None else WorkSupply.NONE
        if self._has_relay:
            was_supplied = self._supplied_at.get(instance.launch_id, 0.0) > instance.last_contact_at
            return self._relay_supplies.get(instance.launch_id) or WorkSupply(was_supplied)
        if state.settings.demand.source == "fixed" and not state.demand.reading.snap_backlog:
            return work_supply.infer_fixed_supply(instance, heartbeat.busy, now) or self._get_peer_supply(instance)
        if state.demand.error is not None:
            return WorkSupply.NONE
        return work_supply.infer_queue_supply(instance, heartbeat.busy, state.instances.values(), state.demand, now)

    def _get_peer_supply(self, instance: Instance) -> WorkSupply:
        fleet, kind, now = self._state.instances.values(), instance.proof_kind, self._state.clock.now()
        is_saturated = self._scan_fleet(kind, lambda: work_supply.has_saturated_workers(fleet, kind, now))
        return WorkSupply.PARTIAL if is_saturated else WorkSupply.NONE

    def _scan_fleet(self, key: ScanKey, scan: Callable[[], bool]) -> bool:
        """Reuse a recent result in a large fleet, where a scan takes longer than the rest of a heartbeat."""
        now, (scanned_at, result) = self._state.clock.now(), self._scans.get(key, (-math.inf, False))
        if len(self._state.instances) < MIN_LARGE_FLEET_SIZE or abs(now - scanned_at) >= MAX_SCAN_AGE_S:
            self._scans[key] = now, (result := scan())
        return result

    def _has_proof_count(self, instance: Instance, heartbeat: HeartbeatStats) -> bool:
        """A custom job need not count proofs."""
        state = self._state
        if state.settings.workload.mode != "custom" or heartbeat.proofs:
            return True
        recent_instances = chain(state.instances.values(), state.destroyed_instances.values())
        launches = (each for each in recent_instances if each.release == instance.release)
        return self._scan_fleet(instance.release, lambda: work_supply.is_counting_job(launches))

    def _is_source_counting(self) -> bool:
        """The relay's count is already independent."""
        return not self._has_relay and self._state.demand.has_usable_counter

    def _has_source_completed_since(self, since: float | None) -> bool:
        """A shrinking queue counts too, since a counter may be frozen or count other work."""
        demand = self._state.demand
        drained_at = (demand.read_at or 0.0) - demand.counter.drain_age_s
        return max(demand.completed_at or 0.0, drained_at) > (since or 0.0)
