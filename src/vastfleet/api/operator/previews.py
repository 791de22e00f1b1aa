"""The route that states what a command would do, and changes nothing."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body
from pydantic import Field

from vastfleet.api.operator.commands import INSTANCE_ALIASES, RequestModel
from vastfleet.control.controller import Controller
from vastfleet.policy.consequences import preview_shutdown
from vastfleet.views import previews
from vastfleet.views.previews import PreviewView
from vastfleet.web.parameters import Id, InstanceId


class LaunchPreviewRequest(RequestModel):
    command: Literal["launch"]
    offer_id: Id


class InstancePreviewRequest(RequestModel):
    command: Literal["drain", "destroy", "start"]
    vast_id: InstanceId = Field(validation_alias=INSTANCE_ALIASES)
    force: bool = False


class SettingsPreviewRequest(RequestModel):
    command: Literal["set"]
    settings: dict[str, Any]


class FleetPreviewRequest(RequestModel):
    command: Literal["plan", "resume", "shutdown"]


PreviewRequest = Annotated[
    LaunchPreviewRequest | InstancePreviewRequest | SettingsPreviewRequest | FleetPreviewRequest,
    Body(discriminator="command"),
]


def add_routes(router: APIRouter, controller: Controller) -> None:
    state = controller.state

    @router.post("/preview", operation_id="preview_command_api_preview_post")
    async def preview_command(body: PreviewRequest) -> PreviewView:
        """The consequences of a command, or its refusal. Nothing is changed."""
        dph = None
        match body:
            case LaunchPreviewRequest(offer_id=offer_id):
                listed = next((each for each in state.account.offers if each.id == offer_id), None)
                offer = listed or await controller.offer_search.find_offer(offer_id)
                dph = offer.compute_dph(state.settings.workload.disk_gb)
                preview = previews.preview_launches(state, [offer])
            case InstancePreviewRequest(command="start"):
                preview = previews.preview_start(state, state.get_instance(body.vast_id).launch_id)
            case InstancePreviewRequest():
                launch_ids, keep_disk = [state.get_instance(body.vast_id).launch_id], body.command == "drain"
                preview = previews.preview_removals(state, launch_ids, keep_disk=keep_disk, force=body.force)
            case SettingsPreviewRequest():
                preview = previews.preview_setting_changes(state, body.settings)
            case FleetPreviewRequest(command="plan"):
                preview = previews.preview_plan(state.take_snapshot())
            case FleetPreviewRequest(command="resume"):
                preview = previews.preview_resume(state)
            case FleetPreviewRequest():
                preview = preview_shutdown(state.take_snapshot())
        return PreviewView.from_consequences(preview, dph)
