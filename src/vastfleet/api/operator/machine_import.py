"""The operator route that imports vast-manager's machines."""

from fastapi import APIRouter

from vastfleet.api.operator.commands import RequestModel
from vastfleet.control.controller import Controller
from vastfleet.policy.machine_import import ImportOutcome, plan_import
from vastfleet.views.machine_import import ImportRow


class ImportRequest(RequestModel):
    rows: list[ImportRow]
    dry_run: bool = False


def add_routes(router: APIRouter, controller: Controller) -> None:
    @router.post("/import", operation_id="import_machines_api_import_post")
    async def import_machines(body: ImportRequest) -> list[ImportOutcome]:
        """Returns the outcome of each row. Only `new` rows are stored."""
        snapshot = controller.state.take_snapshot()
        plan = plan_import((row.to_entry() for row in body.rows), snapshot.machines, snapshot.directives, snapshot.now)
        if not body.dry_run:
            controller.state.commit(*plan.changes, must_store=True)
        return list(plan.outcomes)
