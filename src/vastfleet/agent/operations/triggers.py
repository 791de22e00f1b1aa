"""Operations that add and remove triggers."""

from collections.abc import Sequence
from dataclasses import replace

from vastfleet.agent.operations.base import Operation, OperationContext, Preview
from vastfleet.control.services.triggers import ID_LENGTH
from vastfleet.policy.triggers import describe_trigger
from vastfleet.store.records.trigger import TriggerRecord


class AddTrigger(Operation):
    """The trigger waits from its approval, and takes its id from the decision, so that either id undoes it."""

    name = "add_trigger"

    trigger: TriggerRecord

    def preview_change(self, context: OperationContext) -> Preview:
        trigger = self.trigger.to_domain()
        context.services.triggers.validate_trigger(trigger)
        effects = [f"Each time, the agent runs with this instruction: {trigger.instruction}"]
        return Preview(describe_trigger(trigger), effects if trigger.instruction else ())

    def apply_change(self, context: OperationContext) -> Sequence[Operation]:
        now, trigger_id = context.state.clock.now(), context.id[:ID_LENGTH]
        trigger = replace(self.trigger.to_domain(), id=trigger_id, created_at=now, fired_at=None, is_armed=True)
        context.services.triggers.add_trigger(trigger, context.actor)
        return [RemoveTrigger(trigger_id=trigger_id)]


class RemoveTrigger(Operation):
    name = "remove_trigger"

    trigger_id: str

    def preview_change(self, context: OperationContext) -> Preview:
        trigger = context.services.triggers.get_trigger(self.trigger_id)
        return Preview(f"remove the trigger to {describe_trigger(trigger)}")

    def apply_change(self, context: OperationContext) -> Sequence[Operation]:
        trigger = context.services.triggers.remove_trigger(self.trigger_id, context.actor)
        return [AddTrigger(trigger=TriggerRecord.from_domain(trigger))]
