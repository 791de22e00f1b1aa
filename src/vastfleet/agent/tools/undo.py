"""The tool that undoes a change."""

from collections.abc import Iterable

from vastfleet.agent.operations.undo import UndoChange
from vastfleet.agent.proposals import APPROVED_DETAIL, SHORT_ID_LENGTH
from vastfleet.agent.tools.base import ToolResult, define_tool
from vastfleet.agent.tools.session import ToolSession
from vastfleet.common.errors import ConflictError, NotFoundError
from vastfleet.domain.actions import Decision, OperationCall
from vastfleet.store.repositories.operations import get_applied_operations

MAX_SEARCHED_CHANGES = 200


@define_tool("revert_change")
async def revert_change(session: ToolSession, change_id: str = "") -> ToolResult:
    """Undo a change; by default the latest."""
    database = session.state.store.database
    changes = _exclude_undone(await database.run_slow_query(get_applied_operations, database, MAX_SEARCHED_CHANGES))
    if change_id := change_id.strip().lower():
        changes = [(decision, call) for decision, call in changes if decision.id.startswith(change_id)]
    else:
        # Repeated calls go back through the history instead of undoing each other, the operator's changes first.
        changes = [(decision, call) for decision, call in changes if call.operation["name"] != UndoChange.name]
        changes.sort(key=lambda change: change[0].detail != APPROVED_DETAIL)
        _check_no_later_proposal(session, max((decision.at for decision, _ in changes), default=0))
    if not changes:
        raise NotFoundError("no such change remains to be undone")
    decision, call = changes[0]
    return session.propose_operation(UndoChange(change_id=decision.id, steps=call.undo_steps))


def _exclude_undone(decisions: Iterable[Decision]) -> list[tuple[Decision, OperationCall]]:
    """`decisions` are newest first, so an undo that was itself undone excludes nothing."""
    changes, undone_ids = [], set()
    for decision in decisions:
        if isinstance(call := decision.action, OperationCall) and decision.id not in undone_ids:
            changes.append((decision, call))
            if call.operation["name"] == UndoChange.name:
                undone_ids.add(call.operation["arguments"]["change_id"])
    return changes


def _check_no_later_proposal(session: ToolSession, applied_at: float) -> None:
    """The operator would mean that proposal, and not the change before it."""
    for proposal in reversed(session.proposals.get_pending()):
        if proposal.at > applied_at and proposal.id not in session.decisions:
            command = f"vastfleet decline {proposal.id[:SHORT_ID_LENGTH]}"
            raise ConflictError(f"the latest proposal was never applied; `{command}` withdraws it, or it expires")
