"""Prometheus metrics, computed from memory at each scrape, so that they are available during a database outage."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from vastfleet.common.text import to_single_line
from vastfleet.common.units import HOUR
from vastfleet.control.controller import Controller
from vastfleet.domain.instance import Instance, InstanceState, RetireCause
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.views.dashboard import build_demand_view, build_summary
from vastfleet.views.instances import InstanceView, build_instance_view

type Gauges = dict[str, tuple[float | None, str]]  # name -> (value, help text)
type Samples = Iterable[tuple[Sequence[str], float | None]]  # (label values, value)

INSTANCE_LABELS = ("vast_id", "machine_id", "gpu")
INSTANCE_GAUGES: dict[str, tuple[Callable[[InstanceView], float], str]] = {
    "box_dollars_per_hour": (lambda view: view.billing_dph, "An instance's current spend rate"),
    "box_proofs_per_hour": (lambda view: view.rate, "An instance's proof rate"),
    "box_busy": (lambda view: view.busy, "1 while an instance is proving"),
    "box_silent": (lambda view: view.is_unresponsive, "1 while an instance's worker is unresponsive"),
}


class FleetMetrics(Collector):
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._version = version("vastfleet")

    def collect(self) -> Iterator[Metric]:
        controller, snapshot = self._controller, self._controller.state.take_snapshot()
        gauges = _get_fleet_gauges(controller, snapshot) | _get_demand_gauges(snapshot)
        for name, (value, help_text) in gauges.items():
            yield _build_gauge(name, help_text, (), [((), value)])
        yield CounterMetricFamily("vastfleet_proofs", "Proofs delivered", value=controller.state.delivered_proof_count)
        info = (snapshot.settings.fleet.name, self._version, snapshot.settings.fleet.pilot)
        yield _build_gauge("info", "Always 1", ("fleet", "version", "pilot"), [(info, 1)])
        alerts = [((alert.key, alert.severity), 1) for alert in controller.alerts.open_alerts.values()]
        yield _build_gauge("alert", "1 for each open alert", ("key", "severity"), alerts)
        yield from _collect_instance_metrics(snapshot)


def _get_fleet_gauges(controller: Controller, snapshot: FleetSnapshot) -> Gauges:
    totals, limits = build_summary(controller, snapshot), snapshot.settings.limits
    audit = controller.charge_audit.latest_audit
    return {
        "spend_dollars_per_hour": (totals.total_dph, "Spend rate, including pending launches"),
        "spent_day_dollars": (totals.spent_day, "Spent in the last 24 hours"),
        "spent_month_dollars": (totals.spent_month, "Spent this calendar month"),
        "spend_limit_dollars_per_hour": (limits.max_spend_per_hour, "limits.max_spend_per_hour"),
        "spend_limit_day_dollars": (totals.max_spend_per_day, "limits.max_spend_per_day"),
        "spend_limit_month_dollars": (limits.max_spend_per_month, "limits.max_spend_per_month"),
        "instances_limit": (limits.max_instances, "limits.max_instances"),
        "proof_cost_dollars": (totals.cost_per_proof, "Cost per proof at current prices and full utilization"),
        "proof_cost_limit_dollars": (limits.max_cost_per_proof, "limits.max_cost_per_proof"),
        "credit_dollars": (totals.credit, "Credit at vast.ai"),
        "runway_seconds": (totals.runway_hours and totals.runway_hours * HOUR, "Credit divided by spend rate"),
        "audit_charged_dollars": (audit.charged if audit else None, "vast.ai's charges at the last audit"),
        "audit_booked_dollars": (audit.recorded if audit else None, "The ledger's total for the same instances"),
        "audit_timestamp_seconds": (audit.at if audit else None, "When the charges were last read"),
        "target_proofs_per_hour": (totals.target_proofs_hr, "The planner's target capacity"),
        "capacity_proofs_per_hour": (totals.proofs_hr, "Capacity of working instances"),
        "projected_proofs_per_hour": (totals.projected_proofs_hr, "Capacity including starting instances"),
        "paused": (totals.paused, "1 while launches are paused"),
        "listing_fresh": (totals.listing_fresh, "1 while vast.ai's instance list can be read"),
        "loop_alive": (controller.loop.is_alive(), "1 while the control loop is running"),
        "loop_timestamp_seconds": (controller.loop.last_pass_at, "When the control loop last ran"),
    }


def _get_demand_gauges(snapshot: FleetSnapshot) -> Gauges:
    demand = build_demand_view(snapshot)
    return {
        "demand_known": (demand.known, "1 while demand can be read"),
        "queued_proofs": (demand.queued if demand.known else None, "Queued proofs"),
        "running_proofs": (demand.running if demand.known else None, "Proofs in progress"),
        "oldest_wait_seconds": (demand.oldest_wait_s if demand.known else None, "Age of the oldest queued proof"),
        "wait_limit_seconds": (snapshot.settings.demand.max_wait, "demand.max_wait"),
        "at_risk": (demand.at_risk, "1 while queued work would miss its deadline"),
        "workers_dead": (demand.workers_dead, "1 while work is queued and no worker is alive"),
    }


def _collect_instance_metrics(snapshot: FleetSnapshot) -> Iterator[Metric]:
    states = Counter(instance.state for instance in snapshot.instances.values())
    samples: Samples = [((state,), states[state]) for state in InstanceState]
    yield _build_gauge("instances", "Billing instances", ("state",), samples)
    causes = Counter(instance.retire_cause for instance in snapshot.destroyed.values())
    samples = [((cause,), causes[cause]) for cause in RetireCause]
    yield _build_gauge("destroyed_day_instances", "Instances destroyed in the last 24 hours", ("cause",), samples)
    created = (instance for instance in snapshot.instances.values() if instance.provider_instance_id)
    views = {_get_labels(instance): build_instance_view(instance, snapshot) for instance in created}
    for name, (get_value, help_text) in INSTANCE_GAUGES.items():
        yield _build_gauge(name, help_text, INSTANCE_LABELS, [(key, get_value(view)) for key, view in views.items()])


def _get_labels(instance: Instance) -> tuple[str, str, str]:
    offer = instance.offer
    return str(instance.provider_instance_id), str(offer.machine_id), to_single_line(offer.gpu_name, 40)


def _build_gauge(name: str, help_text: str, labels: Sequence[str], samples: Samples) -> Metric:
    family = GaugeMetricFamily(f"vastfleet_{name}", help_text, labels=labels)
    for values, value in samples:
        if value is not None:  # unknown is not zero
            family.add_metric(values, float(value))
    return family


@dataclass(frozen=True)
class _CollectedMetrics:
    """Metrics collected on the event loop, so that a thread can do the slower serialization."""

    metrics: Sequence[Metric]

    def collect(self) -> Sequence[Metric]:
        return self.metrics


def create_router(controller: Controller) -> APIRouter:
    router, registry = APIRouter(), CollectorRegistry()
    registry.register(FleetMetrics(controller))
    ProcessCollector(registry=registry)

    @router.get("/metrics", operation_id="get_metrics_metrics_get", response_class=PlainTextResponse)
    async def get_metrics() -> Response:
        text = await asyncio.to_thread(generate_latest, _CollectedMetrics(list(registry.collect())))
        return Response(text, media_type=CONTENT_TYPE_LATEST)

    return router
