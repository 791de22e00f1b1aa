"""Factories for domain values. Keyword arguments replace fields."""

from dataclasses import replace
from datetime import UTC, datetime

from vastfleet.common.units import BILLING_MONTH_HOURS, DAY, HOUR
from vastfleet.config.settings.parse import parse_settings
from vastfleet.domain.demand import Batch, Demand, DemandReading
from vastfleet.domain.directives import Directive
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import (
    INACTIVE_STATES,
    WARM_UP_STATES,
    BilledUsage,
    HeartbeatStats,
    Instance,
    InstanceState,
)
from vastfleet.domain.provider import Offer
from vastfleet.domain.release import Release
from vastfleet.domain.snapshot import Account, FleetSnapshot

NOW = datetime(2026, 6, 16, tzinfo=UTC).timestamp()  # the midpoint of a 30-day month
RELEASE = Release("image", "worker")


def make_settings(**limits):
    """A launch downloads 100 GB, and a proof 10 MB."""
    return parse_settings(
        {
            "limits": {"max_spend_per_hour": 100, **limits},
            "demand": {"source": "fixed"},
            "workload": {"disk_gb": 100, "image_gb": 10, "download_gb": 90, "mb_per_proof": 10},
        }
    )


def make_offer(machine_id=1, **fields):
    """Costs $1.00/h for the GPU and $0.10/h for 100 GB of disk. Traffic is free."""
    offer = Offer(
        id=machine_id,
        machine_id=machine_id,
        gpu_name="RTX 4090",
        num_gpus=1,
        gpu_ram_mb=24_000,
        ram_mb=256_000,
        cores=32,
        disk_gb=500,
        dlperf=90,
        down_mbps=1000,
        reliability=0.99,
        gpu_dph=1.0,
        storage_cost=BILLING_MONTH_HOURS / 1000,
        down_cost=0.0,
    )
    return replace(offer, **fields)


def make_instance(index=1, state=InstanceState.RUNNING, *, state_age=60.0, heartbeat_age=0.0, **fields):
    """Has been in `state` for `state_age` seconds. `index` is its provider id and its machine id."""
    path = (*WARM_UP_STATES, InstanceState.RUNNING)
    earlier_states = path[: path.index(state)] if state in WARM_UP_STATES else path
    state_since = NOW - state_age
    entered_at = {**dict.fromkeys(earlier_states, state_since - 2 * HOUR), state: state_since}
    heartbeat = HeartbeatStats(NOW - heartbeat_age, busy_since=state_since)
    instance = Instance(
        launch_id=f"{index:08x}",
        state=state,
        state_since=state_since,
        entered_at=entered_at,
        offer=make_offer(index),
        gpu_dph=1.0,
        disk_gb=100,
        release=RELEASE,
        launched_by=Actor.PLANNER,
        expected_rate=50,
        usage=BilledUsage(NOW),
        sent_at=entered_at[InstanceState.LOADING],
        provider_instance_id=index,
        is_billing_gpu=state not in INACTIVE_STATES,
        heartbeat=None if state is InstanceState.LOADING else heartbeat,
    )
    return replace(instance, **fields)


def make_demand(queued_count=0, **reading_fields):
    backlog = (Batch(queued_count, NOW),) if queued_count else ()
    return Demand(reading=DemandReading(queued=queued_count, **reading_fields), read_at=NOW, backlog=backlog)


def make_directive(kind, author=Actor.OPERATOR, **fields):
    return Directive(id="directive", kind=kind, author=author, reason="test", at=NOW, **fields)


def make_snapshot(*instances, **fields):
    """The listing and the demand reading are fresh, and no work is queued."""
    defaults = {
        "now": NOW,
        "settings": make_settings(),
        "release": RELEASE,
        "listening_since": NOW - 10 * DAY,
        "instances": {instance.launch_id: instance for instance in instances},
        "demand": make_demand(),
        "account": Account(listed_at=NOW),
    }
    return FleetSnapshot(**defaults | fields)
