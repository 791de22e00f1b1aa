"""An immutable view of the fleet at one instant, from which every decision is computed."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from vastfleet.common.units import MINUTE
from vastfleet.config.settings import Settings
from vastfleet.domain import outage_detection
from vastfleet.domain.budget import Budget, compute_budget
from vastfleet.domain.campaign import Campaign, CampaignState, schedule_demand
from vastfleet.domain.capacity import InstanceCapacity, compute_shortfall, estimate_ready_at
from vastfleet.domain.demand import Demand
from vastfleet.domain.directives import Directive, DirectiveKind, Note
from vastfleet.domain.instance import HEARTBEAT_STATES, WORKING_STATES, Instance, InstanceState
from vastfleet.domain.machine import Machine
from vastfleet.domain.owned_host import OwnedHost
from vastfleet.domain.proof import SNAP_WORK_FACTOR
from vastfleet.domain.provider import Offer, ProviderInstance
from vastfleet.domain.release import Release
from vastfleet.domain.runtime_settings import RuntimeSettings

MAX_MISSED_POLLS = 3
ACTIVITY_WINDOW = 15 * MINUTE  # after the last completion


@dataclass(frozen=True, slots=True, kw_only=True)
class Account:
    """The latest readings of the provider account."""

    listed_at: float | None = None  # when the last full listing ended
    listing_duration_s: float = 0.0
    listing_error: str | None = None
    listing_failed_at: float | None = None  # the latest failure, even if a listing has succeeded since
    foreign_instances: Sequence[ProviderInstance] = ()  # without this fleet's id
    rival_ids: frozenset[str] = frozenset()  # whose workers report to another manager with this fleet's identity
    never_listed_ids: frozenset[str] = frozenset()  # recorded at startup, and in no listing since
    is_ledger_incomplete: bool = False  # after the loss of records, until an audit has read all charges
    ledger_rebuild_s: float = 0.0  # the time for which launches have waited while the provider responded
    offers: Sequence[Offer] = ()
    offers_at: float | None = None
    search_error: str | None = None
    credit: float | None = None
    out_of_credit_at: float = -math.inf  # the latest reading with no credit

    @property
    def is_out_of_credit(self) -> bool:
        return self.credit is not None and self.credit <= 0


@dataclass(frozen=True, kw_only=True)
class FleetSnapshot:
    now: float
    settings: Settings  # with the runtime overrides applied
    release: Release
    listening_since: float  # since when the manager has accepted worker requests without interruption
    up_since: float = 0.0  # since the startup, a suspension or a clock jump; unlike the above, no host can reset it
    is_grace_overdue: bool = False  # grace periods have overlapped for longer than GRACE_PERIOD
    runtime_settings: RuntimeSettings = field(default_factory=RuntimeSettings)
    instances: Mapping[str, Instance] = field(default_factory=dict)  # all that bill, by launch id
    destroyed: Mapping[str, Instance] = field(default_factory=dict)  # in the last day
    owned_hosts: Mapping[str, OwnedHost] = field(default_factory=dict)  # by id
    machines: Mapping[int, Machine] = field(default_factory=dict)
    notes: Sequence[Note] = ()
    directives: Sequence[Directive] = ()  # the active ones
    demand: Demand = field(default_factory=Demand)
    account: Account = field(default_factory=Account)
    spent_by_hour: Mapping[int, float] = field(default_factory=dict)

    def get_instances(self, *states: InstanceState) -> list[Instance]:
        return [instance for instance in self.instances.values() if instance.state in states]

    def get_unconfirmed_destroys(self, min_age: float) -> list[Instance]:
        return [each for each in self.get_instances(InstanceState.KILLED) if self.now - each.state_since > min_age]

    @property
    def recent_instances(self) -> Sequence[Instance]:
        return (*self.instances.values(), *self.destroyed.values())

    @property
    def is_listing_fresh(self) -> bool:
        account = self.account
        if account.listed_at is None or account.listing_error:
            return False
        max_age = MAX_MISSED_POLLS * (self.settings.vast.poll + account.listing_duration_s) + 10
        return self.now - account.listed_at <= max_age

    @property
    def is_demand_known(self) -> bool:
        if self.demand.read_at is None or self.demand.error:
            return False
        return self.now - self.demand.read_at <= MAX_MISSED_POLLS * self.settings.demand.poll + 10

    @property
    def is_demand_active(self) -> bool:
        """True if proofs are being computed. Work may be queued even if it is False."""
        if self.settings.demand.source == "fixed":
            return self.settings.demand.target_proofs_hr > 0
        completed_at = self.demand.completed_at or -math.inf
        return self.demand.reading.running > 0 or self.now - completed_at < ACTIVITY_WINDOW

    @property
    def has_queued_work(self) -> bool:
        return self.demand.reading.queued > 0

    @property
    def are_workers_dead(self) -> bool:
        """True if work is queued and no worker can take it."""
        return self.has_queued_work and not self.working_instances and not self.owned_rate

    @cached_property
    def unresponsive_ids(self) -> frozenset[str]:
        cutoff = self.now - self.settings.timeouts.heartbeat
        expected = (instance for instance in self.instances.values() if instance.state in HEARTBEAT_STATES)
        return frozenset(instance.launch_id for instance in expected if instance.last_contact_at < cutoff)

    @cached_property
    def grace_period_ids(self) -> frozenset[str]:
        """The unresponsive instances that rule 8 protects."""
        if not self.unresponsive_ids:
            return frozenset()
        return self.unresponsive_ids & outage_detection.select_grace_period_ids(
            self.instances.values(), self.now, self.listening_since, self.up_since, self.settings.timeouts.heartbeat
        )

    @cached_property
    def dead_ids(self) -> frozenset[str]:
        return self.unresponsive_ids - self.grace_period_ids

    @cached_property
    def unconfirmed_ids(self) -> frozenset[str]:
        """No listing or report since startup. After a restored backup or a long outage, they may no longer exist."""
        unlisted = (self.instances.get(launch_id) for launch_id in self.account.never_listed_ids)
        live = (instance for instance in unlisted if instance and instance.state is not InstanceState.KILLED)
        return frozenset(instance.launch_id for instance in live if instance.last_contact_at < self.listening_since)

    @cached_property
    def working_instances(self) -> Sequence[Instance]:
        running = self.get_instances(InstanceState.RUNNING)
        return [instance for instance in running if instance.launch_id not in self.unresponsive_ids]

    @cached_property
    def capacities(self) -> Sequence[InstanceCapacity]:
        """Includes instances in a grace period, or an outage of the manager would double the fleet."""
        return [
            InstanceCapacity(estimate_ready_at(instance, self.settings.workload, self.now), instance.rate, launch_id)
            for launch_id, instance in self.instances.items()
            if instance.has_capacity and launch_id not in self.dead_ids
        ]

    @cached_property
    def owned_capacities(self) -> Sequence[InstanceCapacity]:
        """Of the owned hosts that are working or starting."""
        return [host.estimate_capacity(self.now) for host in self.owned_hosts.values() if host.has_capacity]

    @property
    def owned_rate(self) -> float:
        return sum(host.rate for host in self.owned_hosts.values() if host.is_working)

    @property
    def capacity(self) -> float:
        return sum(instance.rate for instance in self.working_instances) + self.owned_rate

    @property
    def projected_capacity(self) -> float:
        return sum(each.rate for each in (*self.capacities, *self.owned_capacities))

    @property
    def campaign(self) -> Campaign | None:
        """The active one."""
        campaign = self.runtime_settings.campaign
        return campaign if campaign and campaign.state is CampaignState.ACTIVE else None

    @cached_property
    def scheduled_demand(self) -> Demand:
        """`demand` with the campaign's deadlines. Every due time is read from here."""
        max_wait = self.settings.demand.max_wait
        return schedule_demand(self.demand, self.campaign, max_wait) if self.campaign else self.demand

    @cached_property
    def deadlines(self) -> Sequence[tuple[float, float]]:
        """(due at, PoReps) for all outstanding work, earliest first."""
        max_wait, backlog = self.settings.demand.max_wait, self.scheduled_demand.backlog
        snaps = self.scheduled_demand.reading.snap_backlog if backlog else ()  # a fixed target has no deadlines
        extra_work = [(batch.get_due_at(max_wait), (SNAP_WORK_FACTOR - 1) * batch.proofs) for batch in snaps]
        return sorted([(batch.get_due_at(max_wait), batch.proofs) for batch in backlog] + extra_work)

    @cached_property
    def is_snap_in_use(self) -> bool:
        has_snap_instance = any(instance.proof_kind == "snap" for instance in self.instances.values())
        return has_snap_instance or bool(self.demand.reading.snap_backlog)

    def is_at_risk_without(self, launch_id: str | None) -> bool:
        capacities = (each for each in (*self.capacities, *self.owned_capacities) if each.launch_id != launch_id)
        return compute_shortfall(self.deadlines, capacities, self.now) > 1e-6

    @cached_property
    def is_work_at_risk(self) -> bool:
        return self.is_at_risk_without(None)

    @cached_property
    def budget(self) -> Budget:
        hourly_limits = self.runtime_settings.hourly_limits
        return compute_budget(self.recent_instances, self.spent_by_hour, self.settings, self.now, hourly_limits)

    @property
    def disruption_budget(self) -> int:
        return max(1, int(self.settings.limits.disruption * len(self.get_instances(*WORKING_STATES))))

    @cached_property
    def recent_launches(self) -> Sequence[Instance]:
        """The recent instances of the current release."""
        return [instance for instance in self.recent_instances if instance.release == self.release]

    @cached_property
    def circuit_breaker(self) -> outage_detection.LaunchCircuitBreaker:
        return outage_detection.evaluate_circuit_breaker(self.recent_launches, self.settings.timeouts.heartbeat)

    @cached_property
    def outdated_instances(self) -> Sequence[Instance]:
        outdated = (instance for instance in self.instances.values() if instance.release != self.release)
        return [instance for instance in outdated if instance.has_reached_running and not instance.kill_reason]

    @property
    def is_release_unverified(self) -> bool:
        """True if the release has changed under a working fleet, and no instance is confirmed to work with it."""
        if not self.outdated_instances:
            return False
        return not any(each.is_confirmed_working(self.settings.timeouts.heartbeat) for each in self.recent_launches)

    @property
    def canary(self) -> Instance | None:
        """An instance of the current release that is not yet confirmed to work."""
        live = (each for each in self.recent_launches if each.is_warming_up or each.state is InstanceState.RUNNING)
        return next((each for each in live if not each.is_confirmed_working(self.settings.timeouts.heartbeat)), None)

    def get_directives(self, kind: DirectiveKind) -> list[Directive]:
        return [directive for directive in self.directives if directive.kind is kind]

    @cached_property
    def avoid_directives(self) -> Mapping[int | None, Directive]:
        return {directive.machine_id: directive for directive in self.get_directives(DirectiveKind.AVOID)}

    @cached_property
    def keep_directives(self) -> Mapping[str | None, Directive]:
        return {directive.launch_id: directive for directive in self.get_directives(DirectiveKind.KEEP)}

    @property
    def floor(self) -> float:
        return max((directive.proofs_hr or 0 for directive in self.get_directives(DirectiveKind.FLOOR)), default=0)
