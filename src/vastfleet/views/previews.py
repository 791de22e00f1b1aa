"""Previews of the operator's commands, for the dashboard's dialogs and the CLI's prompts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from vastfleet.config.settings.parse import apply_overrides, validate_live_key
from vastfleet.control.services.commands import DEFAULT_REASON
from vastfleet.control.state import FleetState
from vastfleet.domain.actions import Retire, Start
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import RetireCause
from vastfleet.domain.provider import Offer
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.planner.offer_estimates import estimate_offers
from vastfleet.planner.plan import build_plan
from vastfleet.policy import consequences
from vastfleet.policy.consequences import Consequences
from vastfleet.views.base import ResponseModel


class PreviewView(ResponseModel):
    consequences: list[str]
    refusals: list[str]
    destroys: list[str]  # launch ids
    interrupts: list[str]  # launch ids whose work in progress is lost
    dph: float | None  # the price of a launch, for `POST /api/deploy`

    @classmethod
    def from_consequences(cls, preview: Consequences, dph: float | None = None) -> Self:
        return cls(
            consequences=list(preview.lines),
            refusals=[str(rejection) for rejection in preview.rejections],
            destroys=sorted(preview.destroyed_ids),
            interrupts=sorted(preview.interrupted_ids),
            dph=dph,
        )


def preview_launches(state: FleetState, offers: Sequence[Offer]) -> Consequences:
    snapshot = state.take_snapshot()
    launches = [estimate_offers(snapshot, [offer])[0].build_launch(DEFAULT_REASON) for offer in offers]
    return consequences.preview_actions(launches, Actor.OPERATOR, snapshot)


def preview_removals(state: FleetState, launch_ids: Iterable[str], *, keep_disk: bool, force: bool) -> Consequences:
    removals = [
        Retire(launch_id=launch_id, cause=RetireCause.REQUEST, reason=DEFAULT_REASON, keep_disk=keep_disk, force=force)
        for launch_id in launch_ids
    ]
    return consequences.preview_actions(removals, Actor.OPERATOR, state.take_snapshot())


def preview_start(state: FleetState, launch_id: str) -> Consequences:
    start = Start(launch_id=launch_id, reason=DEFAULT_REASON)
    return consequences.preview_actions([start], Actor.OPERATOR, state.take_snapshot())


def preview_plan(snapshot: FleetSnapshot) -> Consequences:
    return consequences.preview_actions(build_plan(snapshot).actions, Actor.PLANNER, snapshot)


def preview_setting_changes(
    state: FleetState, changes: Mapping[str, Any], *, include_plan: bool = True
) -> Consequences:
    """A value of None restores the value in the settings file."""
    for key in changes:
        validate_live_key(key)
    snapshot = state.take_snapshot()
    settings = apply_overrides(state.file_settings, snapshot.runtime_settings.merge_overrides(changes))
    preview = consequences.preview_settings(settings, snapshot)
    if preview.destroyed_ids:
        return preview
    after = consequences.apply_settings(settings, snapshot)
    if (match_count := len(after.account.offers)) < (offer_count := len(snapshot.account.offers)):
        line = f"{match_count} of the {offer_count} listed offers match the filters."  # reveals a misspelt GPU name
        preview = replace(preview, lines=[*preview.lines, line])
    return _add_next_plan(preview, after) if include_plan else preview


def preview_resume(state: FleetState) -> Consequences:
    snapshot = state.take_snapshot()
    resumed = replace(snapshot.runtime_settings, is_paused=False, is_shutting_down=False, is_takeover_pending=False)
    limit = snapshot.settings.limits.max_spend_per_hour
    line = f"The spend rate is ${snapshot.budget.spend_rate:,.2f}/h, and may rise to ${limit:,.2f}/h."
    return _add_next_plan(Consequences(lines=[line]), replace(snapshot, runtime_settings=resumed))


def _add_next_plan(preview: Consequences, snapshot: FleetSnapshot) -> Consequences:
    """Add the planner's first reaction to `snapshot`, unless that would wait for the operator."""
    if snapshot.settings.fleet.pilot == "operator":
        return preview
    try:
        plan = preview_plan(snapshot)
    except Exception:  # a planner failure, which the control loop reports, must not block a lower limit
        return replace(preview, lines=[*preview.lines, "The planner failed, so its reaction is unknown."])
    if not plan.lines:
        return preview
    first_line, *other_lines = plan.lines
    lines = [*preview.lines, f"The next plan, which later ones may extend: {first_line}", *other_lines]
    return replace(plan, lines=lines)
