"""What every operation implements."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict

from vastfleet.agent.services import AgentServices
from vastfleet.agent.state import AgentState
from vastfleet.common.errors import ConflictError
from vastfleet.control.state import FleetState
from vastfleet.domain.events import Actor

_OPERATION_TYPES: dict[str, type[Operation]] = {}


@dataclass(frozen=True)
class Preview:
    """A proposal is stale once its `summary` differs, it would destroy another instance, or it would cost more."""

    summary: str  # an imperative with the old and the new value, and nothing that drifts with time
    effects: Sequence[str] = ()  # sentences; they may hold estimates
    destroyed_ids: frozenset[str] = frozenset()
    added_daily_cost: float = 0.0  # dollars


@dataclass(frozen=True, kw_only=True)
class OperationContext:
    services: AgentServices
    agent_state: AgentState
    id: str  # of the decision; also for the instance or directive that the operation creates
    actor: Actor  # the operator if the operation needs their approval, and otherwise the agent
    reason: str

    @property
    def state(self) -> FleetState:
        return self.services.state


class Operation(BaseModel):
    """Stored as JSON with its decision, so `name` and the field names must not change."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        _OPERATION_TYPES[cls.name] = cls

    @abstractmethod
    def preview_change(self, context: OperationContext) -> Preview:
        """Change nothing. Raise VastfleetError if the operation is invalid now."""

    @abstractmethod
    def apply_change(self, context: OperationContext) -> Sequence[Operation]:
        """Return the operations that undo it. It is called directly after `preview`."""

    def to_document(self) -> dict[str, Any]:
        return {"name": self.name, "arguments": self.model_dump(mode="json")}


def check_unchanged(subject: str, expected: str | None, current: str) -> None:
    """`expected` is the value that an undo replaces. Any other value is a later change, which it must keep."""
    if expected not in (None, current):
        raise ConflictError(f"{subject} has changed since, from {expected} to {current}; ask for a value instead")


def load_operation(document: Mapping[str, Any]) -> Operation:
    return _OPERATION_TYPES[document["name"]].model_validate(document["arguments"])
