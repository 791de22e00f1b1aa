"""Lists the tools, and validates and dispatches their calls."""

from collections.abc import Mapping

from pydantic import ValidationError

from vastfleet.agent.formatting import quote_host_text, sanitize_text
from vastfleet.agent.tools import annotations, estimates, instances, reading, reports, settings, triggers, undo
from vastfleet.agent.tools.base import Tool, ToolResult
from vastfleet.agent.tools.session import ToolSession
from vastfleet.common.errors import ActionRejectedError, RejectionReason, VastfleetError
from vastfleet.store.repositories.agent import ToolStatus

TOOLS = (
    reports.get_report,
    estimates.estimate_cost,
    reading.list_offers,
    reading.diagnose_instance,
    reading.read_logs,
    settings.change_setting,
    settings.set_fleet_mode,
    settings.set_capacity_floor,
    settings.set_machine_stance,
    instances.launch_instance,
    instances.stop_instance,
    instances.restart_prover,
    instances.apply_plan,
    triggers.create_trigger,
    undo.revert_change,
    annotations.add_note,
    annotations.add_memory,
    annotations.delete_memory,
    annotations.alert_operator,
)


def get_tools() -> Mapping[str, Tool]:
    return {tool.name: tool for tool in TOOLS}


def get_advertised_tools() -> list[Tool]:
    """Every request has the same ones, so that a server can cache them."""
    return [tool for tool in TOOLS if tool.is_advertised]


async def call_tool(session: ToolSession, name: str, arguments: object) -> tuple[ToolStatus, ToolResult]:
    """Invalid and rejected calls do not raise: the result tells the model what to correct."""
    tool = get_tools().get(name)
    if tool is None:
        return "invalid", ToolResult("Error: there is no such tool", f"The tools are {', '.join(get_tools())}")
    if not isinstance(arguments, Mapping):
        return "invalid", ToolResult("Error: the arguments must be one whole JSON object")
    try:
        validated = tool.arguments.model_validate(arguments)
    except ValidationError as error:
        details = (f"{'.'.join(map(str, each['loc'])) or 'arguments'}: {each['msg']}" for each in error.errors())
        return "invalid", ToolResult(f"Error: {sanitize_text('; '.join(details), 300)}")
    try:
        return "ok", await tool.function(session, **dict(validated))
    except ActionRejectedError as error:
        if error.rule is RejectionReason.PENALIZED_MACHINE:  # the reason quotes the host's failure
            return "refused", ToolResult(f"Refused ({error.rule})", quote_host_text(error.reason))
        return "refused", ToolResult(sanitize_text(str(error), 300))
    except VastfleetError as error:
        return "invalid", ToolResult(f"Error: {sanitize_text(str(error), 300)}")
