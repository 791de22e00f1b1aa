"""Operator routes that change state. A rejection is a 409 that names the rule."""

from typing import Annotated, Any, Self

from fastapi import APIRouter, Path
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, model_validator

from vastfleet.common.deadlines import parse_end_time
from vastfleet.config.settings.section import Amount, Duration
from vastfleet.control.controller import Controller
from vastfleet.control.services.commands import DEFAULT_REASON
from vastfleet.control.services.outcomes import DEFAULT_WAIT_S
from vastfleet.domain.directives import DirectiveKind, Stance
from vastfleet.views.dashboard import Summary, build_settings_view, build_summary
from vastfleet.views.plan import DecisionView, build_decision_view
from vastfleet.views.previews import preview_setting_changes
from vastfleet.views.records import NoteView
from vastfleet.web.app import OkResponse
from vastfleet.web.parameters import Id, InstanceId

NoteId = Annotated[str, Path(alias="note_id")]
EndTime = Annotated[str | None, Field(description="A duration, or a date or time in the time zone of `serve`.")]
WaitTime = Annotated[float, Field(ge=0, le=50, description="How long to wait for vast.ai's answer.")]
INSTANCE_ALIASES = AliasChoices("vast_id", "uuid")


class RequestModel(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class ActionRequest(RequestModel):
    reason: str = Field(DEFAULT_REASON, min_length=1, max_length=500)


class DeployRequest(ActionRequest):
    wait_s: WaitTime = DEFAULT_WAIT_S
    offer_id: Id
    dph: float | None = Field(None, ge=0, description="The price that was shown. A higher one is refused.")


class InstanceRequest(ActionRequest):
    vast_id: InstanceId = Field(validation_alias=INSTANCE_ALIASES)


class StartRequest(InstanceRequest):
    wait_s: WaitTime = DEFAULT_WAIT_S


class KillRequest(InstanceRequest):
    force: bool = False


class ApplyPlanRequest(RequestModel):
    id: str | None = None


class ModeRequest(RequestModel):
    until: EndTime = None


class NoteRequest(RequestModel):
    note: str
    stance: Stance | None = None


class NoteDeletion(OkResponse):
    block_lifted: bool  # the note held its machine's last block


class DirectiveRequest(ActionRequest):
    kind: DirectiveKind
    lasts: Duration | None = None
    proofs_hr: Amount | None = None
    vast_id: InstanceId | None = Field(None, validation_alias=INSTANCE_ALIASES)
    machine_id: Id | None = None

    @model_validator(mode="after")
    def _validate_subject(self) -> Self:
        subject = {DirectiveKind.FLOOR: "proofs_hr", DirectiveKind.KEEP: "vast_id"}.get(self.kind, "machine_id")
        given = self.model_dump(include={"proofs_hr", "vast_id", "machine_id"}, exclude_none=True)
        if list(given) != [subject]:
            raise ValueError(f"a {self.kind} directive takes {subject}, and no other subject")
        return self


def add_routes(router: APIRouter, controller: Controller) -> None:
    _add_instance_routes(router, controller)
    _add_fleet_routes(router, controller)


def _add_instance_routes(router: APIRouter, controller: Controller) -> None:
    commands, outcomes = controller.commands, controller.actions.outcomes

    @router.post("/deploy", operation_id="deploy_api_deploy_post")
    async def launch_instance(body: DeployRequest) -> DecisionView:
        """Rent an offer. The planner keeps the instance for at least 4 hours. 409 if vast.ai refuses."""
        decision = await commands.launch_instance(body.offer_id, shown_dph=body.dph, reason=body.reason)
        return build_decision_view(await outcomes.wait_for_success(decision, body.wait_s))

    @router.post("/kill", operation_id="kill_api_kill_post")
    async def destroy_instance(body: KillRequest) -> DecisionView:
        """Destroy an instance, after a drain if it is busy. `force` overrides rules 5 and 6."""
        return build_decision_view(commands.retire_instance(body.vast_id, force=body.force, reason=body.reason))

    @router.post("/drain", operation_id="drain_api_drain_post")
    async def drain_instance(body: KillRequest) -> DecisionView:
        """Drain an instance, then stop it and keep its disk."""
        decision = commands.retire_instance(body.vast_id, keep_disk=True, force=body.force, reason=body.reason)
        return build_decision_view(decision)

    @router.post("/start", operation_id="start_api_start_post")
    async def start_instance(body: StartRequest) -> DecisionView:
        """Restart a stopped instance, or cancel a drain. 409 if vast.ai refuses."""
        decision = commands.start_instance(body.vast_id, reason=body.reason)
        return build_decision_view(await outcomes.wait_for_success(decision, body.wait_s))

    @router.post("/restart", operation_id="restart_api_restart_post")
    async def restart_prover(body: InstanceRequest) -> OkResponse:
        """Let an instance finish its proofs, then restart its prover."""
        controller.workers.restart_prover(body.vast_id, body.reason)
        return OkResponse()

    @router.post("/plan/apply", operation_id="apply_plan_api_plan_apply_post")
    async def apply_plan(body: ApplyPlanRequest) -> list[DecisionView]:
        """With `id`, only if the plan is still the one that was shown."""
        return [build_decision_view(each) for each in await outcomes.wait_for_outcomes(commands.apply_plan(body.id))]


def _add_fleet_routes(router: APIRouter, controller: Controller) -> None:
    commands, notes = controller.commands, controller.notes

    def parse_until(text: str | None) -> float | None:
        return parse_end_time(text, controller.state.clock.now())

    @router.post("/pause", operation_id="pause_api_pause_post")
    async def pause_fleet(body: ModeRequest | None = None) -> Summary:
        commands.pause_launches(parse_until(body.until if body else None))
        return build_summary(controller, controller.state.take_snapshot())

    @router.post("/resume", operation_id="resume_api_resume_post")
    async def resume_fleet(body: ModeRequest | None = None) -> Summary:
        commands.resume_launches(parse_until(body.until if body else None))
        return build_summary(controller, controller.state.take_snapshot())

    @router.post("/shutdown", operation_id="shut_down_api_shutdown_post")
    async def shut_down_fleet(body: ModeRequest | None = None) -> Summary:
        """Start a shutdown. It is complete when `shut_down` is true in /api/summary."""
        commands.shut_down_fleet(parse_until(body.until if body else None))
        controller.listing_poll.request_listing()
        return build_summary(controller, controller.state.take_snapshot())

    @router.patch("/settings", operation_id="change_settings_api_settings_patch")
    async def change_settings(changes: dict[str, Any], until: EndTime = None) -> dict[str, Any]:
        """A null value restores the settings file's value. With `until`, the earlier values return then."""
        reverts = controller.state.runtime_settings.build_override_reverts(changes, parse_until(until))
        # Without the plan, which would delay the control loop's own.
        consequences = preview_setting_changes(controller.state, changes, include_plan=False).lines
        commands.change_settings(changes, reverts)
        return build_settings_view(controller) | {"consequences": consequences}

    @router.post("/machine-notes/{machine_id}", operation_id="add_note_api_machine_notes__machine_id__post")
    async def add_note(machine_id: Annotated[Id, Path(alias="machine_id")], body: NoteRequest) -> NoteView:
        return NoteView.from_note(notes.add_note(machine_id, body.note, body.stance))

    @router.put("/notes/{note_id}", operation_id="edit_note_api_notes__note_id__put")
    async def edit_note(note_id: NoteId, body: NoteRequest) -> NoteView:
        """Without `stance`, the note keeps its stance. A null `stance` removes it."""
        stance = body.stance if "stance" in body.model_fields_set else notes.get_note(note_id).stance
        return NoteView.from_note(notes.edit_note(note_id, body.note, stance))

    @router.delete("/notes/{note_id}", operation_id="delete_note_api_notes__note_id__delete")
    async def delete_note(note_id: NoteId) -> NoteDeletion:
        return NoteDeletion(block_lifted=notes.delete_note(note_id))

    @router.post("/directives", operation_id="direct_api_directives_post")
    async def set_directive(body: DirectiveRequest) -> DecisionView:
        """The response's `id` is also the directive's."""
        decision = commands.set_directive(
            body.kind,
            reason=body.reason,
            duration_s=body.lasts,
            proofs_hr=body.proofs_hr,
            instance=body.vast_id,
            machine_id=body.machine_id,
        )
        return build_decision_view(decision)

    @router.delete("/directives/{directive_id}", operation_id="revoke_api_directives__directive_id__delete")
    async def revoke_directive(directive_id: Annotated[str, Path(alias="directive_id")]) -> DecisionView:
        return build_decision_view(commands.revoke_directive(directive_id))
