"""Selects the running instances to replace, so that their replacements are launched first."""

from vastfleet.domain.instance import InstanceState
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.planner.parameters import SCALE_UP


def find_instances_to_replace(snapshot: FleetSnapshot) -> dict[str, str]:
    """Return reasons by launch id. A new release replaces one canary, then up to the disruption budget at a time."""
    expiring = {
        instance.launch_id: "its contract ends soon"
        for instance in snapshot.working_instances
        if instance.offer.ends_at is not None and instance.offer.ends_at - snapshot.now < SCALE_UP.contract_notice_s
    }
    outdated = [
        each
        for each in snapshot.outdated_instances
        if each.state is InstanceState.RUNNING and each.launch_id not in snapshot.keep_directives
    ]
    outdated.sort(key=lambda instance: (-instance.dph, instance.launch_id))  # stable from one plan to the next
    batch_size = 1 if snapshot.is_release_unverified else snapshot.disruption_budget
    return expiring | {instance.launch_id: "it runs an outdated image or worker" for instance in outdated[:batch_size]}
