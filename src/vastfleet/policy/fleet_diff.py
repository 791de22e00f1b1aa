"""The differences between two snapshots of the same instant, as the sentences of a confirmation."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from vastfleet.common.text import format_count
from vastfleet.common.units import format_duration
from vastfleet.domain.budget import compute_committed_dph, compute_download_cost
from vastfleet.domain.capacity import estimate_ready_at
from vastfleet.domain.directives import Directive
from vastfleet.domain.instance import Instance, InstanceState
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.policy.effects import describe_directive
from vastfleet.policy.maintenance import compute_stopped_deadline

MAX_LISTED_NAMES = 8


class FleetDiff:
    def __init__(self, before: FleetSnapshot, after: FleetSnapshot) -> None:
        self.before, self.after = before, after
        self._changed = [each for key, each in after.instances.items() if each != before.instances.get(key)]
        self.launched = [each for each in self._changed if each.launch_id not in before.instances]
        self.destroyed = self._select_changed(lambda old, new: _is_destroyed(new) and not _is_destroyed(old))
        self.stopped = self._select_changed(lambda old, new: _is_stopped(new) and not _is_stopped(old))
        self.restarted = self._select_changed(lambda old, new: new.has_capacity and not old.has_capacity)
        self.draining = self._select_changed(lambda _, new: new.state is InstanceState.DRAINING)
        self.interrupted = self._select_changed(lambda old, new: old.is_busy and not new.is_busy)
        self.added_machine_ids = [instance.offer.machine_id for instance in (*self.launched, *self.restarted)]

    @property
    def spend_change_dph(self) -> float:
        return _compute_final_dph(self.after) - _compute_final_dph(self.before)

    def describe_changes(self) -> list[str]:
        return [
            *self._describe_additions(),
            *self._describe_removals(),
            *self._describe_capacity(),
            *self._describe_spend(),
            *self._describe_directives(),
        ]

    def _select_changed(self, predicate: Callable[[Instance, Instance], bool]) -> list[Instance]:
        """Return the changed instances for whose old and new record `predicate` is true."""
        previous = self.before.instances
        return [each for each in self._changed if (old := previous.get(each.launch_id)) and predicate(old, each)]

    def _describe_additions(self) -> Iterator[str]:
        after, workload = self.after, self.after.settings.workload
        for instance in self.launched:
            offer, ready_in_s = instance.offer, estimate_ready_at(instance, workload, after.now) - after.now
            yield (
                f"Rents offer {offer.id} ({offer.num_gpus}x {offer.gpu_name}) at ${instance.dph:.2f}/h with its disk."
                f" It is ready in about {format_duration(ready_in_s)}, after a download that costs"
                f" ${compute_download_cost(offer, workload, instance.proof_kind):.2f}."
            )
        for instance in self.restarted:
            verb = "Restarts" if instance.state is InstanceState.STARTING else "Cancels the drain of"
            yield f"{verb} {instance.name}, at ${instance.dph:.2f}/h with its disk."
        for machine_id in self.added_machine_ids:
            if avoid := after.avoid_directives.get(machine_id):
                yield f'Machine {machine_id} is blocked by the {avoid.author} ("{avoid.reason}"), and stays blocked.'
            if (machine := after.machines.get(machine_id)) and machine.penalized_until > after.now:
                age = format_duration(after.now - machine.failures[-1].at)
                yield f"Machine {machine_id} failed {age} ago, so the planner skips it."

    def _describe_removals(self) -> Iterator[str]:
        now, timeouts = self.after.now, self.after.settings.timeouts
        if self.destroyed:
            count, names = format_count(len(self.destroyed), "instance"), _list_names(self.destroyed)
            yield f"Destroys {count} ({names}). Disks and parameters are lost."
        stops: dict[str, list[Instance]] = defaultdict(list)
        for instance in self.stopped:
            duration = format_duration(max(0.0, compute_stopped_deadline(instance, now, timeouts) - now))
            stops[duration if instance.is_retired_by_operator else f"at most {duration}"].append(instance)
        for duration, instances in stops.items():
            yield (
                f"Stops {_list_names(instances)}. Disks bill ${sum(each.disk_dph for each in instances):.2f}/h,"
                f" and are destroyed after {duration}, or earlier if a limit requires it."
            )
        if self.draining:
            yield f"Work in progress on {_list_names(self.draining)} has {format_duration(timeouts.drain)} to finish."
        if self.interrupted:
            yield f"Work in progress on {_list_names(self.interrupted)} is lost."

    def _describe_capacity(self) -> Iterator[str]:
        before, after = self.before, self.after
        if abs(after.capacity - before.capacity) > 1e-6:
            yield f"Working capacity goes from {before.capacity:,.0f} to {after.capacity:,.0f} proofs/h."
        elif self.destroyed or self.stopped:
            yield "No working capacity is lost."
        pending_change = (after.projected_capacity - after.capacity) - (before.projected_capacity - before.capacity)
        if pending_change > 1e-6:
            yield f"This adds about {pending_change:,.0f} proofs/h once it is ready."
        elif pending_change < -1e-6:
            yield f"This cancels {-pending_change:,.0f} proofs/h that were not working yet."
        if after.projected_capacity < before.projected_capacity:
            if after.is_work_at_risk:
                yield "Some queued proofs would be late."
            if not after.runtime_settings.is_paused and after.settings is before.settings:
                yield "The planner may add capacity to replace it."

    def _describe_spend(self) -> Iterator[str]:
        if abs(change := self.spend_change_dph) > 1e-6:
            total, limit = _compute_final_dph(self.after), self.after.settings.limits.max_spend_per_hour
            yield (
                f"Spend {'rises' if change > 0 else 'falls'} by ${abs(change):,.2f}/h (${24 * abs(change):,.2f} a day)"
                f" to ${total:,.2f}/h, with traffic. The hourly limit is ${limit:,.2f}/h."
            )

    def _describe_directives(self) -> Iterator[str]:
        before, after = self.before, self.after
        old_ids, new_ids = ({each.id for each in snapshot.directives} for snapshot in (before, after))
        if added := [each for each in after.directives if each.id not in old_ids]:
            yield f"The planner will {_list_directives(added, self._omit_launch_names())}."
        # A keep directive ends with its instance, which needs no mention.
        retired_ids = {instance.launch_id for instance in (*self.destroyed, *self.stopped)}
        removed = [each for each in before.directives if each.id not in new_ids and each.launch_id not in retired_ids]
        if removed:
            yield f"The planner will no longer {_list_directives(removed, before)}."

    def _omit_launch_names(self) -> FleetSnapshot:
        """A previewed launch has a temporary id, which must not appear as its name."""
        return replace(self.after, instances=self.before.instances)


def _is_destroyed(instance: Instance) -> bool:
    """True also while it drains towards that state."""
    return instance.state is InstanceState.KILLED or (
        instance.state is InstanceState.DRAINING and not instance.keep_disk
    )


def _is_stopped(instance: Instance) -> bool:
    """True also while it drains towards that state."""
    return instance.state is InstanceState.STOPPED or (instance.state is InstanceState.DRAINING and instance.keep_disk)


def _compute_final_dph(snapshot: FleetSnapshot) -> float:
    """Return the spend rate once every drain has ended, and vast.ai has confirmed every stop and destroy."""
    retained = (each for each in snapshot.instances.values() if not _is_destroyed(each))
    workload = snapshot.settings.workload
    return sum(each.disk_dph if _is_stopped(each) else compute_committed_dph(each, workload) for each in retained)


def _list_names(instances: Sequence[Instance]) -> str:
    return _join_limited([instance.name for instance in instances])


def _list_directives(directives: Sequence[Directive], snapshot: FleetSnapshot) -> str:
    return _join_limited(list(dict.fromkeys(describe_directive(directive, snapshot) for directive in directives)))


def _join_limited(texts: Sequence[str]) -> str:
    omitted_count = len(texts) - MAX_LISTED_NAMES
    return ", ".join(texts[:MAX_LISTED_NAMES]) + (f" and {omitted_count:,} more" if omitted_count > 0 else "")
