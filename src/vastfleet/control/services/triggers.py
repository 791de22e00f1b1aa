"""Adds and removes triggers, and publishes their messages."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from vastfleet.common.errors import ConflictError, InvalidInputError, NotFoundError
from vastfleet.common.text import to_single_line
from vastfleet.control.services.trigger_syntax import parse_condition
from vastfleet.control.state import FleetState
from vastfleet.domain.events import Actor, Event
from vastfleet.domain.trigger import FIRED_EVENT_KIND, Trigger, TriggerKind
from vastfleet.policy.triggers import describe_trigger

MAX_TRIGGER_COUNT = 20
MAX_INSTRUCTION_LENGTH = 200
ID_LENGTH = 8


class TriggerService:
    def __init__(self, state: FleetState, listeners: Sequence[Callable[[], None]]) -> None:
        """Each of `listeners` is called when a message may have been stored."""
        self._state = state
        self._listeners = listeners
        self.added_event = state.clock.create_wake_event()

    def get_triggers(self) -> tuple[Trigger, ...]:
        return self._state.runtime_settings.triggers

    def get_trigger(self, trigger_id: str) -> Trigger:
        for trigger in self.get_triggers():
            if trigger.id == trigger_id:
                return trigger
        name = to_single_line(trigger_id, 40)
        raise NotFoundError(f"there is no trigger {name!r}; `vastfleet triggers list` lists them")

    def prepare_trigger(self, when: str, *, repeat: bool = False, instruction: str = "") -> Trigger:
        """Return a trigger that `add_trigger` accepts, or raise the cause. `repeat` applies to a condition."""
        state, now = self._state, self._state.clock.now()
        if len(instruction) > MAX_INSTRUCTION_LENGTH:
            limit = f"at most {MAX_INSTRUCTION_LENGTH} characters"
            raise InvalidInputError(f"instruction length must be {limit}, got {len(instruction)}")
        condition = parse_condition(when, now)
        if repeat and condition.kind is TriggerKind.ONCE:
            raise InvalidInputError('repeat: a single time cannot repeat; write "daily 08:00" instead')
        trigger = Trigger(
            id=state.generate_id()[:ID_LENGTH],
            condition=condition,
            is_repeating=repeat or condition.kind is TriggerKind.DAILY,
            instruction=to_single_line(instruction, MAX_INSTRUCTION_LENGTH),
            created_at=now,
        )
        self.validate_trigger(trigger)
        return trigger

    def add_trigger(self, trigger: Trigger, actor: Actor = Actor.OPERATOR) -> Trigger:
        self.validate_trigger(trigger)
        self._commit_triggers((*self.get_triggers(), trigger), trigger, actor, "added")
        self.added_event.set()
        return trigger

    def remove_trigger(self, trigger_id: str, actor: Actor = Actor.OPERATOR) -> Trigger:
        trigger = self.get_trigger(trigger_id)
        others = tuple(each for each in self.get_triggers() if each is not trigger)
        self._commit_triggers(others, trigger, actor, "removed")
        return trigger

    def record_firings(self, triggers: tuple[Trigger, ...], events: Sequence[Event]) -> None:
        """Store the new state of all triggers with the messages of those that fired, so that each fires once."""
        self._state.commit(replace(self._state.runtime_settings, triggers=triggers), *events, must_store=True)
        for listener in self._listeners:
            listener()

    def publish_reply(self, text: str) -> None:
        """Send every channel the agent's reply to an instruction."""
        event = Event(at=self._state.clock.now(), kind=FIRED_EVENT_KIND, actor=Actor.AGENT, message=text)
        self.record_firings(self.get_triggers(), [event])

    def validate_trigger(self, trigger: Trigger) -> None:
        triggers = self.get_triggers()
        reads_queue = trigger.condition.kind in (TriggerKind.QUEUE_EMPTY, TriggerKind.QUEUE_ABOVE)
        if reads_queue and self._state.settings.demand.source == "fixed":
            raise ConflictError('this trigger needs a queue, and demand.source = "fixed" reads none')
        if duplicate := next((each for each in triggers if _get_key(each) == _get_key(trigger)), None):
            raise ConflictError(f"trigger {duplicate.id} already exists to {describe_trigger(duplicate)}")
        if len(triggers) >= MAX_TRIGGER_COUNT:
            raise ConflictError(f"the limit is {MAX_TRIGGER_COUNT} triggers; `vastfleet triggers remove` removes one")

    def _commit_triggers(self, triggers: tuple[Trigger, ...], changed: Trigger, actor: Actor, verb: str) -> None:
        state, data = self._state, {"id": changed.id, "is_untrusted": False}
        message = f"The {actor} {verb} trigger {changed.id}: {describe_trigger(changed)}"
        event = Event(at=state.clock.now(), kind="trigger", actor=actor, message=message, data=data)
        state.commit(replace(state.runtime_settings, triggers=triggers), event, must_store=True)


def _get_key(trigger: Trigger) -> object:
    return trigger.condition, trigger.is_repeating, trigger.instruction
