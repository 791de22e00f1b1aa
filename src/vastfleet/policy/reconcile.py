"""Updates the instance records from a full listing. Maintenance then acts on the recorded provider status."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from vastfleet.common.units import MINUTE
from vastfleet.config.identity import FleetIdentity
from vastfleet.domain.changes import Change
from vastfleet.domain.events import Actor, Event
from vastfleet.domain.instance import BilledUsage, Instance, InstanceState, ProviderStatus, RetireCause
from vastfleet.domain.lifecycle import Transition, build_transition_event, kill_instance
from vastfleet.domain.provider import (
    STATUS_GONE,
    InstanceListing,
    IntendedStatus,
    Offer,
    ProviderInstance,
    derive_worker_port,
)
from vastfleet.domain.release import Release
from vastfleet.domain.scheduled_job import ScheduledJob
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.policy.overcharges import apply_listed_prices, avoid_overcharging_machine

MAX_STATUS_LAG = 2 * MINUTE  # until a listing shows a stop or a destroy
MAX_CREATE_LAG = 3 * MINUTE  # until a listing shows a new instance


@dataclass(frozen=True, slots=True)
class ReconcileInput:
    listing: InstanceListing
    started_at: float
    archived: Mapping[str, Instance]  # the destroyed instances whose labels are in `listing`
    in_flight_id: str | None  # the launch whose create request has no response yet


@dataclass(slots=True)
class ReconcileResult:
    durable_changes: list[Change] = field(default_factory=list)
    status_updates: list[Instance] = field(default_factory=list)  # changed only in `provider_status`
    missing: list[Instance] = field(default_factory=list)  # recorded but not listed, so the caller queries each
    foreign_instances: list[ProviderInstance] = field(default_factory=list)


def reconcile_listing(
    poll: ReconcileInput, snapshot: FleetSnapshot, identity: FleetIdentity, estimate_rate: Callable[[Offer], float]
) -> ReconcileResult:
    result, instances = ReconcileResult(), snapshot.instances.values()
    by_provider_id = {each.provider_instance_id: each for each in instances if each.provider_instance_id}
    listed_ids: set[str] = set()
    for row in poll.listing.provider_instances:
        launch_id, instance = identity.parse_label(row.label), by_provider_id.get(row.provider_instance_id)
        if launch_id is None:
            result.foreign_instances.append(row)
            if instance and row.label:
                listed_ids.add(instance.launch_id)
                reason = "somebody relabelled it, so this fleet no longer manages it, and it may still bill"
                result.durable_changes += close_record(instance, RetireCause.REQUEST, reason, snapshot.now)
            continue
        instance = instance or snapshot.instances.get(launch_id) or poll.archived.get(launch_id)
        recorded_id = instance.provider_instance_id if instance else None
        if recorded_id != row.provider_instance_id and (recorded_id or launch_id in listed_ids):
            instance, launch_id = None, f"{launch_id[:20]}-{row.provider_instance_id}"  # a duplicate label
        listed_ids.add(instance.launch_id if instance else launch_id)
        if instance is None or instance.sent_at is None:  # a restored backup may be older than the create request
            result.durable_changes += _record_orphan(launch_id, row, estimate_rate(row.offer), snapshot)
        elif instance.destroyed_at is not None:
            result.durable_changes += _reopen_record(instance, row, poll.started_at, snapshot.now)
        elif (updated := update_provider_status(instance, row, snapshot)) is not instance:
            is_status_only = updated.with_changes(provider_status=instance.provider_status) == instance
            (result.status_updates if is_status_only else result.durable_changes).append(updated)
            result.durable_changes += avoid_overcharging_machine(instance, updated, snapshot)
    for instance in instances:
        if instance.launch_id not in listed_ids and instance.sent_at is not None and instance.sent_at < poll.started_at:
            _record_unlisted(instance, poll, snapshot, result)
    return result


def _record_unlisted(
    instance: Instance, poll: ReconcileInput, snapshot: FleetSnapshot, result: ReconcileResult
) -> None:
    if instance.provider_instance_id and instance.state is InstanceState.KILLED:
        result.status_updates.append(update_provider_status(instance, None, snapshot))
    elif instance.provider_instance_id:
        result.missing.append(instance)
    elif not poll.listing.unreadable_count and instance.launch_id != poll.in_flight_id:
        result.durable_changes += _handle_unconfirmed_create(instance, poll.started_at, snapshot)


def update_provider_status(instance: Instance, row: ProviderInstance | None, snapshot: FleetSnapshot) -> Instance:
    """`row` is None if the provider has no such instance. Return `instance` itself if nothing changed."""
    previous = instance.provider_status or ProviderStatus(status=None)
    is_down = row is None or (row.is_down and instance.state is not InstanceState.STOPPED)
    down_since, down_count = (previous.down_since or snapshot.now, previous.down_readings + 1) if is_down else (None, 0)
    if row is None:
        status = ProviderStatus(
            status=STATUS_GONE, down_since=down_since, down_readings=down_count, endpoint=previous.endpoint
        )
        return replace(instance, provider_status=status)
    status = ProviderStatus(
        status=row.status,
        intended_status=row.intended_status,
        status_text=row.status_text,
        down_since=down_since,
        down_readings=down_count,
        ssh=f"ssh -p {row.ssh_port} root@{row.ssh_host}" if row.ssh_host and row.ssh_port else None,
        # A row without the port must not disconnect a working instance.
        endpoint=row.endpoints.get(derive_worker_port(instance.launch_id), previous.endpoint),
        gpu_util=row.gpu_util,
        gpu_temp=row.gpu_temp,
    )
    is_billing_gpu, is_power_pending = _get_power_state(instance, row, snapshot)
    if is_power_pending and not instance.is_power_pending and (job := instance.scheduled_job):
        # A restored backup may be older than the deletion of the job.
        instance = replace(instance, scheduled_job=replace(job, is_confirmed=False))
    instance = apply_listed_prices(instance, row, snapshot)
    ends_at = row.offer.ends_at or instance.offer.ends_at
    if (
        row.provider_instance_id == instance.provider_instance_id
        and (is_billing_gpu, is_power_pending) == (instance.is_billing_gpu, instance.is_power_pending)
        and ends_at == instance.offer.ends_at
    ):
        return instance if status == instance.provider_status else instance.with_changes(provider_status=status)
    return replace(
        instance,
        provider_instance_id=row.provider_instance_id,
        provider_status=status,
        is_billing_gpu=is_billing_gpu,
        is_power_pending=is_power_pending,
        offer=instance.offer if ends_at == instance.offer.ends_at else replace(instance.offer, ends_at=ends_at),
    )


def _get_power_state(instance: Instance, row: ProviderInstance, snapshot: FleetSnapshot) -> tuple[bool, bool]:
    """Return the new values of `is_billing_gpu` and `is_power_pending`."""
    is_past_lag = snapshot.now - max(instance.state_since, snapshot.up_since) > MAX_STATUS_LAG
    if instance.state is InstanceState.STOPPED and row.intended_status is IntendedStatus.RUNNING and is_past_lag:
        return row.is_billing_gpu, True  # it restarted by itself, so the stop is sent again
    if instance.state in (InstanceState.STOPPED, InstanceState.STARTING):
        return instance.is_billing_gpu, instance.is_power_pending
    max_heartbeat_age = 2 * snapshot.settings.timeouts.heartbeat_interval
    is_reporting = instance.heartbeat is not None and snapshot.now - instance.heartbeat.at < max_heartbeat_age
    return is_reporting or row.is_billing_gpu, instance.is_power_pending


def _record_orphan(launch_id: str, row: ProviderInstance, rate: float, snapshot: FleetSnapshot) -> Transition:
    """Rule 1: the instance is adopted if its worker registers within the boot timeout."""
    workload, now, reason = snapshot.settings.workload, snapshot.now, "found with this fleet's label and no record"
    instance = Instance(
        launch_id=launch_id,
        state=InstanceState.LOADING,
        state_since=now,
        entered_at={InstanceState.LOADING: now},
        offer=row.offer,
        gpu_dph=row.offer.gpu_dph,
        is_bid=row.is_bid,
        disk_gb=row.offer.disk_gb or workload.disk_gb,
        release=Release(row.image or snapshot.release.image, snapshot.release.worker_sha256),
        launched_by=Actor.MAINTENANCE,
        expected_rate=rate,
        usage=BilledUsage(now, downloaded_gb=workload.image_gb + workload.download_gb),
        is_orphan=True,
        sent_at=now,
        # A bid may have a scheduled destroy from the lost record, which is deleted once it runs.
        scheduled_job=ScheduledJob(action="destroy", due_at=now) if row.is_bid else None,
    )
    instance = update_provider_status(instance, row, snapshot)
    return instance, build_transition_event(instance, None, Actor.MAINTENANCE, reason)


def _reopen_record(instance: Instance, row: ProviderInstance, listed_at: float, now: float) -> list[Instance | Event]:
    """Rule 7: an instance that is recorded as destroyed is still listed, so it bills."""
    if instance.provider_instance_id and listed_at < (instance.destroyed_at or 0) + MAX_STATUS_LAG:
        return []
    launch_id, data = instance.launch_id, {"is_untrusted": False}
    instance = replace(instance, provider_instance_id=row.provider_instance_id, is_billing_gpu=row.is_billing_gpu)
    message = f"{instance.name} is still listed, so it will be destroyed again"
    event = Event(at=now, kind="reappeared", actor=Actor.MAINTENANCE, launch_id=launch_id, message=message, data=data)
    return [replace(instance, destroyed_at=None), event]


def _handle_unconfirmed_create(instance: Instance, listed_at: float, snapshot: FleetSnapshot) -> list[Instance | Event]:
    """Rule 2: after an ambiguous create response, the budget stays reserved until several listings lack the label."""
    miss_count = (instance.provider_status.down_readings if instance.provider_status else 0) + 1
    instance = replace(instance, provider_status=ProviderStatus(status="unconfirmed", down_readings=miss_count))
    is_past_lag = listed_at - (instance.sent_at or 0) > min(MAX_CREATE_LAG, snapshot.settings.timeouts.boot)
    has_worker = instance.heartbeat is not None and instance.state is not InstanceState.KILLED
    if instance.is_reported_down and is_past_lag and not has_worker:
        return [*close_record(instance, RetireCause.FAULT, "the create left no instance", snapshot.now)]
    return [instance]


def close_record(instance: Instance, cause: RetireCause, reason: str, now: float) -> Iterator[Instance | Event]:
    """Record `instance` as destroyed without a provider call, since this fleet has nothing to destroy."""
    if instance.state is not InstanceState.KILLED:
        instance, event = kill_instance(instance, cause, now=now, actor=Actor.MAINTENANCE, reason=reason)
        yield event
    yield replace(instance, destroyed_at=now, is_billing_gpu=False)
