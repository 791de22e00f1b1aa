"""Read-only operator routes."""

import time
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from vastfleet.api.operator.instance_filter import resolve_launch_id
from vastfleet.common.errors import ConflictError, UnavailableError
from vastfleet.control.controller import Controller
from vastfleet.domain.provider import ProviderError
from vastfleet.views import dashboard
from vastfleet.views.instances import InstanceDetail, build_instance_detail
from vastfleet.views.market import MachineView, Offers, build_machine_views, build_offers_view
from vastfleet.views.plan import DecisionView, PlanView, build_decision_view, build_plan_view
from vastfleet.views.records import AlertView, DirectiveView, EventView, LogChunkView, NoteView
from vastfleet.web import parameters
from vastfleet.web.parameters import (
    BeforeCursor,
    Cursor,
    LaunchIdFilter,
    LaunchIdPath,
    Limit,
    MachineIdFilter,
    parse_instance_id,
)


class DashboardCache:
    """Expires on any durable change, or after ten times its build time (at most 1 s), to bound CPU use."""

    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._version = -1
        self._expires_at = 0.0
        self._body = b""

    def get_body(self) -> bytes:
        started_at, version = time.monotonic(), self._controller.state.version
        if version != self._version or started_at >= self._expires_at:
            self._body = dashboard.build_dashboard_view(self._controller).model_dump_json().encode()
            self._version, self._expires_at = version, started_at + min(1.0, 10 * (time.monotonic() - started_at))
        return self._body


def add_routes(router: APIRouter, controller: Controller) -> None:
    _add_state_routes(router, controller)
    _add_history_routes(router, controller)


def _add_state_routes(router: APIRouter, controller: Controller) -> None:
    state, cache = controller.state, DashboardCache(controller)

    @router.get("/dashboard", operation_id="get_dashboard_api_dashboard_get", response_model=dashboard.Dashboard)
    async def get_dashboard() -> Response:
        return Response(cache.get_body(), media_type="application/json")

    @router.get("/summary", operation_id="get_summary_api_summary_get")
    async def get_summary() -> dashboard.Summary:
        return dashboard.build_summary(controller, state.take_snapshot())

    @router.get("/instances/{uuid}", operation_id="get_instance_api_instances__uuid__get")
    async def get_instance(instance_id: LaunchIdPath) -> InstanceDetail:
        """By launch id or by vast.ai's id."""
        return build_instance_detail(state.get_instance(parse_instance_id(instance_id)), state.take_snapshot())

    @router.get("/demand", operation_id="get_demand_api_demand_get")
    async def get_demand() -> dashboard.DemandView:
        return dashboard.build_demand_view(state.take_snapshot())

    @router.get("/offers", operation_id="get_offers_api_offers_get")
    async def get_offers() -> Offers:
        controller.offer_search.mark_offers_shown()
        return build_offers_view(state.take_snapshot())

    @router.get("/plan", operation_id="get_plan_api_plan_get")
    async def get_plan() -> PlanView:
        return build_plan_view(controller)

    @router.get("/host-perf", operation_id="get_machines_api_host_perf_get")
    async def get_machines() -> list[MachineView]:
        return build_machine_views(state.take_snapshot())

    @router.get("/machine-notes", operation_id="get_notes_api_machine_notes_get")
    async def get_notes(machine_id: MachineIdFilter = None) -> list[NoteView]:
        notes = state.take_snapshot().notes
        return [NoteView.from_note(note) for note in notes if machine_id in (None, note.machine_id)]

    @router.get("/directives", operation_id="get_directives_api_directives_get")
    async def get_directives() -> list[DirectiveView]:
        return [DirectiveView.from_directive(directive) for directive in state.take_snapshot().directives]

    @router.get("/settings", operation_id="get_settings_api_settings_get")
    async def get_settings() -> dict[str, Any]:
        return dashboard.build_settings_view(controller)


def _add_history_routes(router: APIRouter, controller: Controller) -> None:
    state, store = controller.state, controller.state.store
    run_slow_query = store.database.run_slow_query

    @router.get("/events", operation_id="get_events_api_events_get")
    async def get_events(
        after: Cursor = None, before: BeforeCursor = None, launch_id: LaunchIdFilter = None, limit: Limit = 200
    ) -> list[EventView]:
        """Oldest first: the latest, those that follow the id `after`, or those that precede the id `before`."""
        launch_id = resolve_launch_id(state, launch_id)
        events = await run_slow_query(store.get_events, after=after, before=before, launch_id=launch_id, limit=limit)
        return list(map(EventView.from_event, events))

    @router.get("/actions", operation_id="get_actions_api_actions_get")
    async def get_actions(
        pending: Annotated[bool, Query(alias="pending")] = False,
        limit: Limit = 200,
        before: Annotated[str | None, Query(alias="before", pattern=r"^[\w-]+$")] = None,
    ) -> list[DecisionView]:
        """Newest first. For the next page, pass the last `id` as `before`."""
        decisions = await run_slow_query(store.get_decisions, pending_only=pending, limit=limit, before=before)
        return [build_decision_view(decision) for decision in decisions]

    @router.get("/alerts", operation_id="get_alerts_api_alerts_get")
    async def get_alerts(
        cleared: Annotated[bool, Query(alias="cleared")] = False, limit: Limit = 200
    ) -> list[AlertView]:
        """Open alerts; with `cleared`, cleared ones too."""
        alerts = list(controller.alerts.open_alerts.values())
        if cleared:
            alerts = await run_slow_query(store.get_alerts, open_only=False, limit=limit)
        return [AlertView.from_alert(alert) for alert in alerts]

    @router.get("/instance-logs/{uuid}", operation_id="get_logs_api_instance_logs__uuid__get")
    async def get_logs(
        instance_id: LaunchIdPath,
        after: Annotated[int, Query(alias="after", ge=0, le=parameters.MAX_ID)] = 0,
        source: Annotated[str | None, Query(alias="source")] = None,
    ) -> list[LogChunkView]:
        """The worker's log. The text comes from the host, and is untrusted."""
        instance = state.get_instance(parse_instance_id(instance_id))
        chunks = await run_slow_query(store.logs.read_chunks, instance.launch_id, after=after, source=source)
        return [LogChunkView(id=chunk.id, at=chunk.at, source=chunk.source, text=chunk.text) for chunk in chunks]

    @router.get("/container-logs/{uuid}", operation_id="get_container_log_api_container_logs__uuid__get")
    async def get_container_log(
        instance_id: LaunchIdPath, lines: Annotated[int, Query(alias="lines", ge=1, le=1000)] = 200
    ) -> list[LogChunkView]:
        """The container's output, from vast.ai. It shows why a worker did not register."""
        instance = state.get_instance(parse_instance_id(instance_id))
        if instance.provider_instance_id is None or instance.destroyed_at is not None:
            raise ConflictError(f"vast.ai has no container for {instance.name}")
        try:
            text = await controller.provider.get_container_log(instance.provider_instance_id, lines)
        except ProviderError as error:
            raise UnavailableError(f"vast.ai did not return the log: {error}") from error
        return [LogChunkView(id=0, at=state.clock.now(), source="container", text=text)]
