"""The view of a trigger."""

from typing import Self

from vastfleet.domain.trigger import Trigger, TriggerKind
from vastfleet.policy.triggers import describe_trigger, get_due_at
from vastfleet.views.base import ResponseModel


class TriggerView(ResponseModel):
    id: str
    kind: TriggerKind
    description: str
    repeat: bool
    instruction: str
    created_at: float
    fired_at: float | None
    due_at: float | None  # of a timed trigger

    @classmethod
    def from_trigger(cls, trigger: Trigger, now: float) -> Self:
        return cls(
            id=trigger.id,
            kind=trigger.condition.kind,
            description=describe_trigger(trigger),
            repeat=trigger.is_repeating,
            instruction=trigger.instruction,
            created_at=trigger.created_at,
            fired_at=trigger.fired_at,
            due_at=get_due_at(trigger, now),
        )
