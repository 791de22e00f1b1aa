"""Checks the triggers after each change and at their due times."""

from vastfleet.common.units import DAY, MINUTE
from vastfleet.control.services.summaries import SummaryService
from vastfleet.control.services.triggers import TriggerService
from vastfleet.control.state import FleetState
from vastfleet.domain.events import Actor, Event
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.domain.trigger import FIRED_EVENT_KIND, Trigger
from vastfleet.policy.triggers import advance_trigger, describe_firing, get_due_at

MIN_CHECK_INTERVAL_S = 1.0  # so that a burst of changes causes one check
MAX_CHECK_INTERVAL = MINUTE


class TriggerTask:
    def __init__(self, state: FleetState, triggers: TriggerService, summaries: SummaryService) -> None:
        self._state = state
        self._triggers = triggers
        self._summaries = summaries
        self._wake_event = state.create_wake_event()

    async def run_once(self) -> None:
        clock = self._state.clock
        while not self._triggers.get_triggers():
            await self._triggers.added_event.wait(DAY)
        if not self._state.store_failure:  # a firing that is not stored could repeat, so it waits for the database
            self._check_triggers()
        await clock.sleep(MIN_CHECK_INTERVAL_S)
        now = clock.now()
        due_times = filter(None, (get_due_at(trigger, now) for trigger in self._triggers.get_triggers()))
        await self._wake_event.wait(max(0.0, min([now + MAX_CHECK_INTERVAL, *due_times]) - now))

    def _check_triggers(self) -> None:
        snapshot = self._state.take_snapshot()
        results = [advance_trigger(trigger, snapshot) for trigger in self._triggers.get_triggers()]
        triggers = tuple(trigger for trigger, is_fired in results if trigger.is_repeating or not is_fired)
        if triggers == self._triggers.get_triggers():
            return
        events = [self._build_event(trigger, snapshot) for trigger, is_fired in results if is_fired]
        self._triggers.record_firings(triggers, events)

    def _build_event(self, trigger: Trigger, snapshot: FleetSnapshot) -> Event:
        condition = trigger.condition
        message = self._summaries.build_summary() if condition.is_timed else describe_firing(condition, snapshot)
        data = {"id": trigger.id, "is_untrusted": False}
        if trigger.instruction:
            message += f"\nInstruction: {trigger.instruction}"
            data["reason"] = trigger.instruction
        return Event(at=snapshot.now, kind=FIRED_EVENT_KIND, actor=Actor.MAINTENANCE, message=message, data=data)
