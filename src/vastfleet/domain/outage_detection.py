"""Distinguishes a fault of the manager or the release from a fault of one instance: rules 8 and 9."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from vastfleet.common.units import HOUR, MINUTE, compute_backoff
from vastfleet.config.settings.fleet import Timeouts
from vastfleet.domain.instance import HEARTBEAT_STATES, WARM_UP_STATES, Instance, InstanceState
from vastfleet.domain.quota import QUOTA_PERIOD

GRACE_PERIOD = 15 * MINUTE

MIN_FAILED_MACHINES = 3
SUCCESS_WINDOW = 30 * MINUTE  # before a failed launch, in which another launch's success still counts
INITIAL_BACKOFF = 5 * MINUTE
MAX_BACKOFF = 2 * HOUR


def select_grace_period_ids(
    instances: Iterable[Instance], now: float, listening_since: float, up_since: float, timeout: float
) -> set[str]:
    """Return the launch ids whose missing heartbeats are more likely caused by the manager than by the instance."""
    expected = [each for each in instances if each.state in HEARTBEAT_STATES and not each.is_ended_by_provider]
    overdue = [each for each in expected if now - each.last_contact_at > timeout / 2]
    launch_ids = set()
    is_manager_reachable = any(instance.last_contact_at >= listening_since for instance in expected)
    if now - listening_since < (min(timeout, GRACE_PERIOD) if is_manager_reachable else GRACE_PERIOD):
        launch_ids = {instance.launch_id for instance in overdue if instance.last_contact_at < listening_since}
    recent_ids = {each.launch_id for each in overdue if now - max(each.last_contact_at, up_since) < GRACE_PERIOD}
    is_simultaneous = len(recent_ids) >= 3 or (len(recent_ids) == 2 and len(expected) <= 4)
    return launch_ids | recent_ids if is_simultaneous else launch_ids


def is_total_outage(instances: Iterable[Instance], now: float, timeouts: Timeouts) -> bool:
    """Return True if all of several workers are overdue, and the latest is still within `timeouts.abandoned`."""
    contact_times = [instance.last_contact_at for instance in instances if instance.state in HEARTBEAT_STATES]
    return len(contact_times) >= 2 and timeouts.heartbeat / 2 < now - max(contact_times) < timeouts.abandoned


@dataclass(frozen=True, slots=True)
class LaunchCircuitBreaker:
    failures: Sequence[Instance] = ()  # launches that failed at a step which no recent launch has passed

    @property
    def is_tripped(self) -> bool:
        return len({instance.offer.machine_id for instance in self.failures}) >= MIN_FAILED_MACHINES

    @property
    def next_canary_at(self) -> float:
        delay = compute_backoff(len(self.failures) - MIN_FAILED_MACHINES + 1, INITIAL_BACKOFF, MAX_BACKOFF)
        return max(instance.state_since for instance in self.failures) + delay


def evaluate_circuit_breaker(launches: Sequence[Instance], min_uptime: float) -> LaunchCircuitBreaker:
    """`launches` are the recent instances of the current release."""
    timed_launches = [each for each in launches if not each.is_adopted]  # an adoption replays steps of unknown age

    def has_other_passed(failed: Instance) -> bool:
        if failed.quota.is_missed:
            return any((other.quota.met_at or 0.0) >= failed.state_since - QUOTA_PERIOD / 2 for other in launches)
        since = failed.created_at - SUCCESS_WINDOW
        for state in (*WARM_UP_STATES, InstanceState.RUNNING):
            if state not in failed.entered_at:
                # A registration after downtime or a restored backup may report a much older boot.
                oldest_at = since - SUCCESS_WINDOW if state is InstanceState.REGISTERED else 0.0
                others = (other for other in timed_launches if other.created_at >= oldest_at)
                return any(other.entered_at.get(state, 0.0) >= since for other in others)
        working = (other for other in timed_launches if other.is_confirmed_working(min_uptime))
        return any(other.entered_at[InstanceState.RUNNING] >= since for other in working)

    failures = (each for each in launches if each.has_failed and not each.is_orphan)
    early_failures = (each for each in failures if not each.is_confirmed_working(min_uptime))
    return LaunchCircuitBreaker([each for each in early_failures if not has_other_passed(each)])
