"""Instance views."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from vastfleet.common.units import HOUR
from vastfleet.domain.budget import compute_committed_dph
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import INACTIVE_STATES, HeartbeatStats, Instance, InstanceState, ProviderStatus
from vastfleet.domain.proof import ProofKind
from vastfleet.domain.provider import ProviderInstance
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.policy.maintenance import compute_state_deadline
from vastfleet.views.base import ResponseModel

_NO_HEARTBEAT = HeartbeatStats(0.0)
_NO_PROVIDER_STATUS = ProviderStatus(status=None)


class InstanceView(ResponseModel):
    uuid: str
    vast_id: int | None
    runner_id: int | None
    offer_id: int
    machine_id: int
    state: InstanceState
    state_since: float
    deadline: float | None
    is_deadline_exact: bool  # otherwise the planner may destroy the stopped instance earlier
    is_power_pending: bool  # vast.ai has not yet accepted its stop or start
    created_at: float
    launched_by: Actor
    kill_reason: str | None
    destroyed_at: float | None
    gpu_name: str
    num_gpus: int
    location: str
    dph: float  # the price while running
    billing_dph: float  # the amount currently counted against the spend limits
    is_bid: bool
    proof_kind: ProofKind | None  # None if it takes any
    is_changing_kind: bool
    spent: float
    rate: float
    bench_rate: float | None
    delivered_rate: float | None
    min_rate: float
    proofs: int
    busy: bool
    is_unresponsive: bool = Field(alias="silent")
    heard_at: float | None
    progress: float | None
    vast_status: str | None
    status_text: str  # written by the host
    gpu_util: float | None
    gpu_temp: float | None
    image: str
    worker_version: str


class InstanceDetail(InstanceView):
    entered: Mapping[InstanceState, float]
    ram_mb: float
    gpu_ram_mb: float
    cores: float
    disk_gb: float
    down_mbps: float
    reliability: float
    contract_ends_at: float | None
    ssh: str | None
    engine: Mapping[str, Any] | None  # written by the host


class OtherInstance(ResponseModel):
    """An instance on the account that does not belong to this fleet."""

    vast_id: int
    label: str
    gpu_name: str
    dph: float
    vast_status: str | None


def build_instance_view(instance: Instance, snapshot: FleetSnapshot) -> InstanceView:
    heartbeat, status = instance.heartbeat or _NO_HEARTBEAT, instance.provider_status or _NO_PROVIDER_STATUS
    is_billing, current_dph = (
        instance.destroyed_at is None,
        instance.dph if instance.is_billing_gpu else instance.disk_dph,
    )
    unrecorded_cost = current_dph * max(0.0, snapshot.now - instance.usage.until) / HOUR
    return InstanceView(
        uuid=instance.launch_id,
        vast_id=instance.provider_instance_id,
        runner_id=instance.runner_id,
        offer_id=instance.offer.id,
        machine_id=instance.offer.machine_id,
        state=instance.state,
        state_since=instance.state_since,
        deadline=compute_state_deadline(instance, snapshot.settings.timeouts),
        is_deadline_exact=instance.state not in INACTIVE_STATES or instance.is_retired_by_operator,
        is_power_pending=instance.is_power_pending,
        created_at=instance.created_at,
        launched_by=instance.launched_by,
        kill_reason=instance.kill_reason,
        destroyed_at=instance.destroyed_at,
        gpu_name=instance.offer.gpu_name,
        num_gpus=instance.offer.num_gpus,
        location=instance.offer.location,
        dph=instance.dph,
        billing_dph=compute_committed_dph(instance, snapshot.settings.workload) if is_billing else 0.0,
        is_bid=instance.is_bid,
        proof_kind=instance.proof_kind,
        is_changing_kind=instance.is_changing_kind,
        spent=instance.usage.dollars + (unrecorded_cost if is_billing and instance.provider_instance_id else 0.0),
        rate=instance.rate,
        bench_rate=instance.bench_rate,
        delivered_rate=instance.delivered_rate,
        min_rate=instance.compute_min_rate(snapshot.settings.limits.max_cost_per_proof),
        proofs=heartbeat.proofs,
        busy=instance.is_busy,
        is_unresponsive=instance.launch_id in snapshot.unresponsive_ids,
        heard_at=instance.heartbeat.at if instance.heartbeat else None,
        progress=heartbeat.progress,
        vast_status=status.status,
        status_text=status.status_text,
        gpu_util=status.gpu_util,
        gpu_temp=status.gpu_temp,
        image=instance.release.image,
        worker_version=instance.release.worker_sha256[:12],
    )


def build_instance_detail(instance: Instance, snapshot: FleetSnapshot) -> InstanceDetail:
    return InstanceDetail(
        **dict(build_instance_view(instance, snapshot)),
        entered=instance.entered_at,
        ram_mb=instance.offer.ram_mb,
        gpu_ram_mb=instance.offer.gpu_ram_mb,
        cores=instance.offer.cores,
        disk_gb=instance.disk_gb,
        down_mbps=instance.offer.down_mbps,
        reliability=instance.offer.reliability,
        contract_ends_at=instance.offer.ends_at,
        ssh=instance.provider_status.ssh if instance.provider_status and snapshot.settings.workload.ssh else None,
        engine=instance.heartbeat.engine if instance.heartbeat else None,
    )


def build_other_instance(instance: ProviderInstance) -> OtherInstance:
    return OtherInstance(
        vast_id=instance.provider_instance_id,
        label=instance.label,
        gpu_name=instance.offer.gpu_name,
        dph=instance.offer.compute_dph(instance.offer.disk_gb),
        vast_status=instance.status,
    )
