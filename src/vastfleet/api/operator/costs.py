"""Operator routes for cost reports."""

from datetime import date
from typing import Annotated

from fastapi import APIRouter, Query, Response

from vastfleet.control.controller import Controller
from vastfleet.views.costs import CostGrouping, CostReport, build_cost_report
from vastfleet.views.csv_export import format_costs_csv
from vastfleet.views.snark_market import build_snark_market_view

GroupBy = Annotated[CostGrouping, Query(alias="by")]
Since = Annotated[date | None, Query(alias="since")]
Until = Annotated[date | None, Query(alias="until")]


class CsvResponse(Response):
    media_type = "text/csv"


def add_routes(router: APIRouter, controller: Controller) -> None:
    @router.get("/costs", operation_id="get_costs_api_costs_get")
    async def get_costs(by: GroupBy = "day", since: Since = None, until: Until = None) -> CostReport:
        """Whole UTC days, both ends included."""
        store, audit = controller.state.store, controller.charge_audit.latest_audit
        report = await store.database.run_slow_query(build_cost_report, store, by, since, until, audit)
        market = build_snark_market_view(controller.snark_market, controller.state.settings.snark_market.fil_usd)
        return report.model_copy(update={"snark_market": market})

    @router.get("/costs.csv", operation_id="get_costs_csv_api_costs_csv_get", response_class=CsvResponse)
    async def get_costs_csv(by: GroupBy = "day", since: Since = None, until: Until = None) -> Response:
        disposition = {"Content-Disposition": f'attachment; filename="costs-by-{by}.csv"'}
        return CsvResponse(format_costs_csv(await get_costs(by, since, until)), headers=disposition)
