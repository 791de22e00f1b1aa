"""The panel of triggers and of the messages that they sent."""

from functools import partial

from nicegui import ui

from vastfleet.control.services.trigger_syntax import WHEN_FORMS
from vastfleet.control.services.triggers import MAX_INSTRUCTION_LENGTH
from vastfleet.domain.trigger import FIRED_EVENT_KIND, Trigger
from vastfleet.policy.triggers import describe_trigger, get_due_at
from vastfleet.ui.components.dialogs import add_dialog_buttons, ask_confirmation, open_dialog
from vastfleet.ui.rendering.formatting import capitalize_first, format_time, join_parts
from vastfleet.ui.rendering.frames import Frame
from vastfleet.ui.rendering.nodes import Node, Rows, h, render_button, render_pill
from vastfleet.ui.rendering.tab import Handler, Region, Tab

MAX_MESSAGE_COUNT = 10


def build_trigger_handlers(tab: Tab) -> dict[str, Handler]:
    return {"add_trigger": lambda _: _open_trigger_dialog(tab), "remove_trigger": partial(_remove_trigger, tab)}


def render_triggers(frame: Frame) -> Rows:
    hint = h(".grow.sub", "A trigger sends the summary at a time, or a message when a condition is met.")
    rows: Rows = {"add_trigger": h(".entry", hint, render_button("Add trigger", "add_trigger"))}
    for trigger in frame.snapshot.runtime_settings.triggers:
        rows["trigger", trigger.id] = _render_trigger(trigger, frame.now)
    query = partial(frame.store.get_events, kind=FIRED_EVENT_KIND, limit=MAX_MESSAGE_COUNT)
    for event in reversed(frame.cache.get_view("trigger_messages", query)):
        text = h(".grow", h("p.prose", event.message), h(".sub", format_time(event.at)))
        rows["trigger_message", event.id] = h(".entry", text, render_pill("fired"))
    return rows


def _render_trigger(trigger: Trigger, now: float) -> Node:
    description, due_at = capitalize_first(describe_trigger(trigger)), get_due_at(trigger, now)
    caption = join_parts(f"next {format_time(due_at)} UTC" if due_at else None, trigger.instruction)
    button = render_button("Remove", "remove_trigger", (trigger.id, description))
    return h(".entry", h(".grow", h("b", description), h(".sub", caption)), button)


def _open_trigger_dialog(tab: Tab) -> None:
    def add_trigger() -> None:
        service, text = tab.controller.triggers, instruction.value or ""
        service.add_trigger(service.prepare_trigger(when.value or "", repeat=bool(repeat.value), instruction=text))

    with open_dialog("Add a trigger") as dialog:
        when = ui.input("When").props("outlined autofocus maxlength=100")
        Region(h(".sub", f"Write {WHEN_FORMS}. A time zone such as Europe/Berlin may follow a time."))
        instruction = ui.input("Instruction (optional)").props(f"outlined maxlength={MAX_INSTRUCTION_LENGTH}")
        repeat = ui.checkbox("Keep a condition after it has fired")
        add_dialog_buttons(dialog, "Add", partial(tab.run_command, add_trigger, "Trigger added."))


async def _remove_trigger(tab: Tab, trigger: tuple[str, str]) -> None:
    trigger_id, description = trigger
    if await ask_confirmation("Remove this trigger?", h("p.prose", description), verb="Remove", is_destructive=True):
        await tab.run_command(lambda: tab.controller.triggers.remove_trigger(trigger_id), "Trigger removed.")
