"""Estimates the rate and the costs of each existing instance."""

import math
from dataclasses import dataclass

from vastfleet.common.units import HOUR
from vastfleet.domain import capacity
from vastfleet.domain.budget import compute_download_cost, compute_traffic_dph
from vastfleet.domain.instance import Instance, InstanceState, RetireCause
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.planner.costs import compute_running_cost, compute_setup_cost
from vastfleet.planner.launch_options import RESTART_H, estimate_bid_uptime
from vastfleet.planner.parameters import BID, MIN_RATE, SCALE_UP
from vastfleet.planner.risk_model import RiskModel


@dataclass(slots=True, kw_only=True, eq=False)
class InstanceEstimate:
    instance: Instance
    rate: float
    effective_rate: float  # once ready, allowing for a failed launch and for interruptions
    ready_h: float
    running_cost: float  # dollars per proof
    setup_cost: float  # dollars to launch on its machine again
    is_active: bool  # it is running, or will be without another action
    is_proven: bool  # it has reached `running`, and is known to compute proofs
    is_measured: bool
    price: float = 0.0  # the lowest marginal value that justifies running it; set by PriceModel
    stop_cost: float = 0.0  # dollars, including the risk of losing its GPU; set by PriceModel


def can_restart(instance: Instance, snapshot: FleetSnapshot) -> bool:
    """`instance` must be stopped or draining."""
    rejected_at = instance.start_rejected_at
    return (
        (rejected_at is None or snapshot.now - rejected_at >= SCALE_UP.restart_retry_interval_s)
        and instance.release == snapshot.release
        and instance.offer.machine_id not in snapshot.avoid_directives
        and instance.offer.matches_filters(snapshot.settings.workload.gpu_names, snapshot.settings.workload.countries)
        and (instance.offer.ends_at or math.inf) - snapshot.now > SCALE_UP.contract_notice_s
        and (instance.state is InstanceState.STOPPED or instance.retire_cause is RetireCause.SURPLUS)
    )


def estimate_setup_cost(instance: Instance, snapshot: FleetSnapshot) -> float:
    """Return the dollars to launch on the machine of `instance` again, with no benchmark and no failure."""
    offer, kind, workload = instance.offer, instance.proof_kind, snapshot.settings.workload
    warm_up_s = capacity.estimate_download_s(offer, workload.get_download_gb(kind)) + capacity.ENGINE_WARM_UP_S
    return compute_setup_cost(
        instance.dph * warm_up_s / HOUR, compute_download_cost(offer, workload, kind), success_probability=1.0
    )


def estimate_instance(
    instance: Instance, snapshot: FleetSnapshot, risk_model: RiskModel, slack_h: float
) -> InstanceEstimate | None:
    """Return None if `instance` will compute no more proofs."""
    state, workload = instance.state, snapshot.settings.workload
    is_active = state not in (InstanceState.STOPPED, InstanceState.DRAINING)
    if (
        state is InstanceState.KILLED
        or instance.launch_id in snapshot.dead_ids
        or not (is_active or can_restart(instance, snapshot))
    ):
        return None
    rate = max(instance.rate, MIN_RATE)
    machine = snapshot.machines.get(instance.offer.machine_id)
    is_trusted = machine is not None and machine.is_trusted(snapshot.now)
    has_worked = is_trusted or bool(instance.bench_rate) or bool(instance.heartbeat and instance.heartbeat.proofs)
    effective_rate = rate if has_worked else rate * (1 - risk_model.failure_probability)
    risks, is_up = risk_model.get_risks(instance.offer.machine_id), state is not InstanceState.OUTBID
    if instance.is_bid:
        effective_rate *= estimate_bid_uptime(risks, max(slack_h, BID.min_uptime_window_h), is_up=is_up)
    if is_active and is_up:
        ready_h = (capacity.estimate_ready_at(instance, workload, snapshot.now) - snapshot.now) / HOUR
    else:
        ready_h = 0.0 if state is InstanceState.DRAINING else RESTART_H
    dph = instance.gpu_dph + instance.disk_dph / (risks.bid_uptime if instance.is_bid else 1.0)
    return InstanceEstimate(
        instance=instance,
        rate=rate,
        effective_rate=effective_rate,
        ready_h=ready_h,
        running_cost=compute_running_cost(dph, rate, traffic_cost=compute_traffic_dph(instance.offer, 1, workload)),
        setup_cost=estimate_setup_cost(instance, snapshot),
        is_active=is_active,
        is_proven=instance.has_reached_running and has_worked,
        is_measured=is_trusted or instance.bench_rate is not None or instance.delivered_rate is not None,
    )
