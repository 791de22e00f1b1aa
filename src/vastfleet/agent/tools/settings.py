"""The tools that change settings, the fleet's mode and directives."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from vastfleet.agent.formatting import is_gpu_model
from vastfleet.agent.operations.directives import ReplaceDirectives
from vastfleet.agent.operations.settings import ChangeSetting, SetFleetMode
from vastfleet.agent.tools import limits
from vastfleet.agent.tools.base import Hours, Id, Text, ToolResult, define_tool
from vastfleet.agent.tools.session import Caller, ToolSession
from vastfleet.common.deadlines import parse_end_time
from vastfleet.common.errors import InvalidInputError
from vastfleet.common.units import HOUR
from vastfleet.config.settings.parse import LIVE_SETTINGS
from vastfleet.domain.directives import DirectiveKind, Stance
from vastfleet.domain.events import Actor
from vastfleet.store.records.fleet import DirectiveRecord

# Any other name is refused with the closest live setting.
SettingName = Annotated[str, Field(json_schema_extra={"enum": [*LIVE_SETTINGS]})]
SettingValue = Annotated[
    str, BeforeValidator(lambda value: ",".join(map(str, value)) if isinstance(value, list) else value)
]


@define_tool("change_setting")
async def change_setting(session: ToolSession, name: SettingName, value: SettingValue, until: str = "") -> ToolResult:
    """Values: 300, 8h, RTX 4090, DE,FR or Europe; empty resets. until: 06:00, Friday or 6h."""
    state = session.state
    # Only this setting takes free text, which would return to the model unmarked in the proposal's summary.
    if name == "gpu_names" and session.exposed_until is not None:
        _check_gpu_names(value)
    reverts = state.runtime_settings.build_override_reverts([name], parse_end_time(until, state.clock.now()))
    return session.propose_operation(ChangeSetting(key=name, value=value.strip() or None, revert=reverts.get(name)))


@define_tool("set_fleet_mode")
async def set_fleet_mode(
    session: ToolSession, mode: Literal["running", "paused", "shutdown"], until: str = ""
) -> ToolResult:
    """paused stops launches; shutdown destroys every instance."""
    state = session.state
    revert = state.runtime_settings.build_mode_revert(mode, parse_end_time(until, state.clock.now()))
    return session.propose_operation(SetFleetMode(mode=mode, revert=revert))


@define_tool("set_capacity_floor")
async def set_capacity_floor(
    session: ToolSession, proofs_hr: Annotated[float, Field(ge=0, le=100_000)], hours: Hours, reason: Text
) -> ToolResult:
    """Hold at least this capacity for a while. 0 removes it."""
    floor = _build_directive(session, DirectiveKind.FLOOR, hours, reason, proofs_hr=proofs_hr)
    return session.propose_operation(
        ReplaceDirectives(machine_id=None, directives=[floor] if proofs_hr else []), reason
    )


@define_tool("set_machine_stance")
async def set_machine_stance(
    session: ToolSession, machine_id: Id, stance: Stance, hours: Hours, reason: Text
) -> ToolResult:
    """Set the planner's stance on a machine. hours=0: no end."""
    snapshot = session.state.take_snapshot()
    limits.check_machine(machine_id, snapshot)
    machine = snapshot.machines.get(machine_id)
    is_excluded = machine_id in snapshot.avoid_directives or (machine and machine.penalized_until > snapshot.now)
    if stance == "avoid" and is_excluded and session.caller is Caller.UNATTENDED_RUN:
        return ToolResult(f"Nothing changed: the planner already avoids machine {machine_id}")
    directives = []
    if stance != "neutral":
        directives.append(_build_directive(session, DirectiveKind(stance), hours, reason, machine_id=machine_id))
    return session.propose_operation(ReplaceDirectives(machine_id=machine_id, directives=directives), reason)


def _check_gpu_names(value: str) -> None:
    if not all(is_gpu_model(name) for part in value.split(",") if (name := part.replace("_", " ").strip())):
        raise InvalidInputError("gpu_names must be models such as RTX 4090; `vastfleet set gpu_names` takes any name")


def _build_directive(
    session: ToolSession, kind: DirectiveKind, hours: float, reason: str, **subject: float
) -> DirectiveRecord:
    now, reason = session.state.clock.now(), session.add_provenance(reason)
    return DirectiveRecord(
        id="",
        kind=kind,
        author=Actor.AGENT,
        reason=reason,
        at=now,
        expires_at=now + hours * HOUR if hours else None,
        **subject,
    )
