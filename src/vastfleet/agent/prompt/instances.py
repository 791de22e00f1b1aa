"""Formats instances as prompt lines: a list that rarely changes, and their current status."""

import re
from collections import defaultdict
from collections.abc import Sequence

from vastfleet.agent.formatting import format_age, format_gpu, format_section, limit_lines, quote_host_text
from vastfleet.domain.instance import WORKING_STATES, Instance, InstanceState
from vastfleet.domain.provider import Offer
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.policy.maintenance import get_state_timeout
from vastfleet.providers.vast.status import is_routine_status_text

MAX_STATUS_LENGTH = 60
MAX_IDLE_NAMES = 5
OVERDUE_FRACTION = 0.7  # of the state's timeout
SLOW_FRACTION = 0.6  # of the benchmark rate


def get_live_instances(snapshot: FleetSnapshot) -> list[Instance]:
    return [instance for instance in snapshot.instances.values() if instance.state is not InstanceState.KILLED]


def format_instance_list(snapshot: FleetSnapshot, max_tokens: int) -> str:
    """It has no ages, so that it stays the same between runs. Instances are grouped if they exceed `max_tokens`."""
    instances = get_live_instances(snapshot)
    lines = limit_lines((f"{format_identity(instance)} {instance.state}" for instance in instances), max_tokens)
    if len(lines) < len(instances):
        return format_section("Instances, grouped; get_report lists them", _format_groups(instances), max_tokens)
    return format_section("Instances (id, GPU, machine id, country, price, state)", lines or ["none"])


def format_instance_statuses(snapshot: FleetSnapshot) -> list[str]:
    """List the instances that are not healthy and busy, unresponsive ones first."""
    instances = get_live_instances(snapshot)
    unhealthy = [instance for instance in instances if get_health_flag(instance, snapshot)]
    unhealthy.sort(key=lambda instance: instance.launch_id not in snapshot.unresponsive_ids)
    lines = [format_instance(instance, snapshot) for instance in unhealthy]
    healthy = [instance for instance in instances if not get_health_flag(instance, snapshot)]
    if idle := [instance.name for instance in healthy if _format_activity(instance) == "idle"]:
        lines.append(f"{len(idle)} idle: {' '.join(idle[:MAX_IDLE_NAMES])}{' ...' * (len(idle) > MAX_IDLE_NAMES)}")
    return lines + [f"{instance.name} {text}" for instance in healthy if (text := _format_status_text(instance))]


def format_identity(instance: Instance) -> str:
    name = instance.name if instance.provider_instance_id else "(being rented)"
    return f"{name} {format_machine(instance.offer)} ${instance.dph:.2f}/h"


def format_machine(offer: Offer) -> str:
    return f"{format_gpu(offer.gpu_name, offer.num_gpus)} machine {offer.machine_id} {get_country(offer)}"


def get_country(offer: Offer) -> str:
    match = re.search(r"(?:^|, ?)([A-Z]{2})$", offer.location)  # the rest of `location` is free text
    return match[1] if match else "??"


def format_instance(instance: Instance, snapshot: FleetSnapshot) -> str:
    fields = [
        format_identity(instance),
        f"{instance.state} for {format_age(instance.state_since, snapshot.now)}",
        get_health_flag(instance, snapshot) or _format_activity(instance),
        _format_status_text(instance),
    ]
    return " ".join(filter(None, fields))


def get_health_flag(instance: Instance, snapshot: FleetSnapshot) -> str:
    timeout = get_state_timeout(instance, snapshot.settings.timeouts)
    rate, slow_rate = instance.delivered_rate, SLOW_FRACTION * (instance.bench_rate or 0)
    if instance.launch_id in snapshot.unresponsive_ids:
        return "UNRESPONSIVE"
    if instance.state is InstanceState.RUNNING and rate is not None and rate < slow_rate:
        return "SLOW"
    if timeout and not instance.is_off and snapshot.now - instance.state_since > OVERDUE_FRACTION * timeout:
        return "OVERDUE"
    is_down = instance.provider_status and instance.provider_status.down_since is not None
    return "DOWN" if is_down and not instance.is_off else ""


def _format_status_text(instance: Instance) -> str:
    text = instance.provider_status.status_text.strip() if instance.provider_status else ""
    is_routine = not text or is_routine_status_text(text, instance.release.image)
    return "" if is_routine else quote_host_text(text, MAX_STATUS_LENGTH)


def _format_activity(instance: Instance) -> str:
    if instance.state in WORKING_STATES:
        return "busy" if instance.is_busy else "idle"
    progress = instance.heartbeat.progress if instance.heartbeat else None
    return "" if progress is None else f"{progress:.0%}"


def _format_groups(instances: Sequence[Instance]) -> list[str]:
    groups: dict[tuple[str, str], list[Instance]] = defaultdict(list)
    for instance in instances:
        groups[instance.state, format_gpu(instance.offer.gpu_name, instance.offer.num_gpus)].append(instance)
    return [
        f"{len(group)} {state} on {name}: {sum(instance.rate for instance in group):.0f} proofs/h, "
        f"${sum(instance.dph for instance in group):.2f}/h"
        for (state, name), group in sorted(groups.items(), key=lambda item: -len(item[1]))
    ]
