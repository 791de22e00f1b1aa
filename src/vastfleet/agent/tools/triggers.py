"""The tool that creates triggers."""

from vastfleet.agent.operations.triggers import AddTrigger
from vastfleet.agent.tools.base import ToolResult, define_tool
from vastfleet.agent.tools.session import ToolSession
from vastfleet.store.records.trigger import TriggerRecord


@define_tool("create_trigger")
async def create_trigger(session: ToolSession, when: str, repeat: bool = False, instruction: str = "") -> ToolResult:
    """Notify the operator later. when: daily 08:00 or at 18:00 (sends a summary), queue empty, queue above N, \
spend above N/h or N/day, campaign finished. instruction: only for a task of yours."""
    text = session.clean_text(instruction) if instruction.strip() else ""
    trigger = session.services.triggers.prepare_trigger(when, repeat=repeat, instruction=text)
    return session.propose_operation(AddTrigger(trigger=TriggerRecord.from_domain(trigger)))
