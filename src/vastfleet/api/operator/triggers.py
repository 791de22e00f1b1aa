"""Operator routes for triggers."""

from fastapi import APIRouter
from pydantic import Field

from vastfleet.api.operator.commands import RequestModel
from vastfleet.control.controller import Controller
from vastfleet.views.triggers import TriggerView


class TriggerRequest(RequestModel):
    when: str = Field(max_length=100, description='Such as "daily 08:00 Europe/Berlin" or "queue empty".')
    repeat: bool = False
    instruction: str = ""


def add_routes(router: APIRouter, controller: Controller) -> None:
    clock, triggers = controller.state.clock, controller.triggers

    @router.get("/triggers", operation_id="get_triggers_api_triggers_get")
    async def get_triggers() -> list[TriggerView]:
        return [TriggerView.from_trigger(trigger, clock.now()) for trigger in triggers.get_triggers()]

    @router.post("/triggers", operation_id="add_trigger_api_triggers_post")
    async def add_trigger(body: TriggerRequest) -> TriggerView:
        trigger = triggers.prepare_trigger(body.when, repeat=body.repeat, instruction=body.instruction)
        return TriggerView.from_trigger(triggers.add_trigger(trigger), clock.now())

    @router.delete("/triggers/{trigger_id}", operation_id="remove_trigger_api_triggers__trigger_id__delete")
    async def remove_trigger(trigger_id: str) -> TriggerView:
        return TriggerView.from_trigger(triggers.remove_trigger(trigger_id), clock.now())
