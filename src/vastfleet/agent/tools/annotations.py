"""The tools that write notes, memories and alerts."""

import hashlib

from vastfleet.agent.operations.annotations import AddMemory, AddNote, DeleteMemory
from vastfleet.agent.tools import limits
from vastfleet.agent.tools.base import Id, Text, ToolResult, define_tool
from vastfleet.agent.tools.session import Caller, ToolSession
from vastfleet.agent.triggers import AGENT_ALERT_PREFIX
from vastfleet.common.errors import ActionRejectedError, RejectionReason
from vastfleet.domain.alerts import AlertCondition, Severity


@define_tool("add_note")
async def add_note(session: ToolSession, machine_id: Id, note: Text) -> ToolResult:
    """Record a fact about a machine."""
    snapshot = session.state.take_snapshot()
    limits.check_machine(machine_id, snapshot)
    if not session.has_authority(lambda: limits.check_note(machine_id, snapshot)):
        return session.propose_operation(AddNote(machine_id=machine_id, text=session.clean_text(note)))
    text, expires_at = session.add_provenance(note), session.get_text_expiry()
    return session.apply_without_approval(AddNote(machine_id=machine_id, text=text, expires_at=expires_at))


@define_tool("remember")
async def add_memory(session: ToolSession, text: Text) -> ToolResult:
    """Keep something for later runs."""
    run_id, sources = session.run_id, [] if session.exposed_until is None else ["text from a rented host"]
    if not session.has_authority():
        sources = ["the operator's approval", *sources]
        return session.propose_operation(AddMemory(text=session.clean_text(text), run_id=run_id, sources=sources))
    text, expires_at = session.add_provenance(text), session.get_text_expiry()
    return session.apply_without_approval(AddMemory(text=text, run_id=run_id, sources=sources, expires_at=expires_at))


@define_tool("forget")
async def delete_memory(session: ToolSession, memory_id: Id) -> ToolResult:
    """Delete a memory."""
    memory, operation = session.agent_state.get_memory(memory_id), DeleteMemory(memory_id=memory_id)
    has_authority = session.has_authority(lambda: limits.check_deletion(memory))
    return session.apply_without_approval(operation) if has_authority else session.propose_operation(operation)


@define_tool("alert_operator")
async def alert_operator(session: ToolSession, message: Text, severity: Severity = "warning") -> ToolResult:
    """Report something that needs a person."""
    key = AGENT_ALERT_PREFIX + hashlib.sha256(session.clean_text(message).encode()).hexdigest()[:12]
    if session.exposed_until is not None:
        severity = "warning"  # a critical alert repeats and is listed first, so a host must not cause one
        if session.has_alerted and session.caller is not Caller.MCP_CLIENT:
            raise ActionRejectedError(RejectionReason.RATE_LIMIT, "after host text, a run can raise only one alert")
    condition = AlertCondition(key, severity, f"The agent says {session.add_provenance(message)}")
    session.agent_state.raise_alert(condition, session.get_text_expiry())
    session.has_alerted = True
    return ToolResult("The operator is alerted")
