"""The stored form of a trigger."""

from typing import Self

from pydantic import BaseModel

from vastfleet.domain.trigger import Trigger, TriggerCondition, TriggerKind


class TriggerRecord(BaseModel):
    id: str
    kind: TriggerKind
    value: float
    time_zone: str | None
    repeating: bool
    instruction: str
    created_at: float
    fired_at: float | None
    armed: bool

    @classmethod
    def from_domain(cls, trigger: Trigger) -> Self:
        return cls(
            id=trigger.id,
            kind=trigger.condition.kind,
            value=trigger.condition.value,
            time_zone=trigger.condition.time_zone,
            repeating=trigger.is_repeating,
            instruction=trigger.instruction,
            created_at=trigger.created_at,
            fired_at=trigger.fired_at,
            armed=trigger.is_armed,
        )

    def to_domain(self) -> Trigger:
        return Trigger(
            id=self.id,
            condition=TriggerCondition(self.kind, self.value, self.time_zone),
            is_repeating=self.repeating,
            instruction=self.instruction,
            created_at=self.created_at,
            fired_at=self.fired_at,
            is_armed=self.armed,
        )
