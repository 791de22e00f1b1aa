"""The fleet summary, demand and settings views."""

import heapq
from collections import Counter
from typing import Any

from pydantic import Field

from vastfleet.config.settings.parse import get_live_values
from vastfleet.control.controller import Controller
from vastfleet.domain.instance import InstanceState
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.policy.alert_conditions import compute_runway_hours
from vastfleet.policy.campaigns import get_reported_campaign
from vastfleet.policy.takeover import describe_former_instances
from vastfleet.views.base import ResponseModel
from vastfleet.views.campaigns import CampaignView, build_campaign_view
from vastfleet.views.instances import InstanceView, OtherInstance, build_instance_view, build_other_instance
from vastfleet.views.owned_hosts import HostView, build_host_views
from vastfleet.views.records import AlertView, DirectiveView
from vastfleet.views.snark_market import SnarkMarketView, build_snark_market_view

MAX_DESTROYED_COUNT = 200


class Summary(ResponseModel):
    now: float
    fleet: str
    status: str  # one sentence
    plan_waiting: bool  # the plan has actions, which only the operator's approval applies
    control_mode: str = Field(alias="pilot")
    paused: bool
    mode_until: float | None  # the end time of a timed pause, shutdown or resumption
    shutting_down: bool
    shut_down: bool  # a full listing has confirmed that the fleet has no instances left
    shutdown_blocked_by: str | None  # instead of `shut_down`, if instances of a lost identity file still bill
    billing: int
    states: dict[InstanceState, int]
    gpus: int
    total_dph: float  # the spend rate, including pending launches, disks and unconfirmed destroys
    max_spend_per_hour: float
    max_spend_per_day: float  # 24 times max_spend_per_hour, unless it is set
    spent_day: float
    spent_month: float
    credit: float | None
    runway_hours: float | None
    target_proofs_hr: float | None
    proofs_hr: float
    projected_proofs_hr: float
    cost_per_proof: float | None  # at current prices and full utilization
    listed_at: float | None
    listing_fresh: bool
    overrides: dict[str, Any]


class DemandView(ResponseModel):
    source: str
    known: bool
    error: str | None
    read_at: float | None
    active: bool
    demand_queued: bool
    workers_dead: bool
    at_risk: bool
    queued: int  # the last good reading, if `known` is false
    running: int
    stranded: int
    stuck: int
    coming: float
    oldest_wait_s: float | None
    completed_total: int | None
    bottleneck: str | None


class Dashboard(ResponseModel):
    summary: Summary
    demand: DemandView
    campaign: CampaignView | None  # if active, or ended in the last day
    snark_market: SnarkMarketView | None  # with snark_market.fil_usd, once it has been read
    instances: list[InstanceView]  # all billing instances, then the most recently destroyed
    hosts: list[HostView]  # the operator's own
    others: list[OtherInstance]
    alerts: list[AlertView]
    directives: list[DirectiveView]


def build_dashboard_view(controller: Controller) -> Dashboard:
    snapshot = controller.state.take_snapshot()
    recent = heapq.nlargest(MAX_DESTROYED_COUNT, snapshot.destroyed.values(), key=lambda each: each.destroyed_at or 0)
    campaign = get_reported_campaign(snapshot)
    return Dashboard(
        summary=build_summary(controller, snapshot),
        demand=build_demand_view(snapshot),
        campaign=build_campaign_view(campaign, snapshot, controller.loop.plan) if campaign else None,
        snark_market=build_snark_market_view(controller.snark_market, snapshot.settings.snark_market.fil_usd),
        instances=[build_instance_view(instance, snapshot) for instance in (*snapshot.instances.values(), *recent)],
        hosts=build_host_views(snapshot),
        others=[build_other_instance(each) for each in snapshot.account.foreign_instances],
        alerts=[AlertView.from_alert(alert) for alert in controller.alerts.open_alerts.values()],
        directives=[DirectiveView.from_directive(directive) for directive in snapshot.directives],
    )


def build_summary(controller: Controller, snapshot: FleetSnapshot) -> Summary:
    plan, budget, instances = controller.loop.plan, snapshot.budget, snapshot.instances.values()
    total_dph = budget.spend_rate + sum(host.dph for host in snapshot.owned_hosts.values() if host.is_connected)
    is_shut_down = controller.is_shut_down()
    shutdown_blocked_by = describe_former_instances(snapshot) if is_shut_down else None
    status = plan.summary if plan else "starting"
    is_plan_waiting = bool(plan and plan.actions) and snapshot.settings.fleet.pilot == "operator"
    return Summary(
        now=snapshot.now,
        fleet=snapshot.settings.fleet.name,
        status=f"the plan waits for your approval: {status}" if is_plan_waiting else status,
        plan_waiting=is_plan_waiting,
        control_mode=snapshot.settings.fleet.pilot,
        paused=snapshot.runtime_settings.is_paused,
        mode_until=revert.at if (revert := snapshot.runtime_settings.mode_revert) else None,
        shutting_down=snapshot.runtime_settings.is_shutting_down,
        shut_down=is_shut_down and not shutdown_blocked_by,
        shutdown_blocked_by=shutdown_blocked_by,
        billing=len(instances),
        states=Counter(instance.state for instance in instances),
        gpus=sum(instance.offer.num_gpus for instance in instances if not instance.is_off),
        total_dph=budget.spend_rate,
        max_spend_per_hour=snapshot.settings.limits.max_spend_per_hour,
        max_spend_per_day=budget.day.limit,
        spent_day=budget.spent_day,
        spent_month=budget.spent_month,
        credit=snapshot.account.credit,
        runway_hours=compute_runway_hours(snapshot),
        target_proofs_hr=plan.target_rate if plan else None,
        proofs_hr=snapshot.capacity,
        projected_proofs_hr=snapshot.projected_capacity,
        cost_per_proof=total_dph / snapshot.projected_capacity if snapshot.projected_capacity else None,
        listed_at=snapshot.account.listed_at,
        listing_fresh=snapshot.is_listing_fresh,
        overrides=dict(snapshot.runtime_settings.overrides),
    )


def build_demand_view(snapshot: FleetSnapshot) -> DemandView:
    reading = snapshot.demand.reading
    return DemandView(
        source=snapshot.settings.demand.source,
        known=snapshot.is_demand_known,
        error=snapshot.demand.error,
        read_at=snapshot.demand.read_at,
        active=snapshot.is_demand_active,
        demand_queued=snapshot.has_queued_work,
        workers_dead=snapshot.are_workers_dead,
        at_risk=snapshot.is_work_at_risk,
        queued=reading.queued,
        running=reading.running,
        stranded=reading.stranded,
        stuck=reading.stuck,
        coming=sum(batch.proofs for batch in reading.upcoming),
        oldest_wait_s=reading.oldest_wait_s,
        completed_total=reading.completed_total,
        bottleneck=reading.bottleneck,
    )


def build_settings_view(controller: Controller) -> dict[str, Any]:
    """Return the live settings, and under `overrides` the file value and live value of each overridden one."""
    state = controller.state
    file_values, live = get_live_values(state.file_settings), get_live_values(state.settings)
    return {
        **live,
        "overrides": {key: {"file": file_values[key], "live": live[key]} for key in state.runtime_settings.overrides},
        "end_times": {key: revert.at for key, revert in state.runtime_settings.override_reverts.items()},
    }
