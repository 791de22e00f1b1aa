"""The event log page and the manager log page."""

from functools import partial

from vastfleet.common.text import format_attribution
from vastfleet.domain.events import Actor, Event
from vastfleet.store.repositories.events import EventFilter, search_events
from vastfleet.ui.components.charts import LOADING_TEXT
from vastfleet.ui.components.layout import open_page
from vastfleet.ui.components.log_pane import LogPane
from vastfleet.ui.components.pager import HistoryPager
from vastfleet.ui.components.widgets import format_event_kind, get_event_tone
from vastfleet.ui.rendering.formatting import format_time
from vastfleet.ui.rendering.frames import Frame, FrameProvider
from vastfleet.ui.rendering.nodes import Node, h, render_link, render_pill, render_placeholder
from vastfleet.ui.rendering.tab import ButtonGroup, add_container, add_search_input

EVENT_FILTERS = {
    "All": EventFilter(),
    "Alerts": EventFilter(kind_prefix="alert"),
    "Operator": EventFilter(actor=Actor.OPERATOR),
    "Agent": EventFilter(actor=Actor.AGENT),
}
_COLUMN_CLASSES = {"UTC": "", "Kind": "wide", "Actor": "wide", "Message": "text", "": "num"}


def build_events_page(frames: FrameProvider) -> None:
    def render_events(frame: Frame) -> Node:
        event_filter = EVENT_FILTERS[filter_buttons.value]._replace(text=get_query())
        is_filtered, load = event_filter != EventFilter(), partial(search_events, frame.store.database, event_filter)
        get_page = pager.get_background_page if is_filtered else pager.get_page
        if events := get_page(frame, ("events", event_filter), load):
            header = (h(f"th.{classes}", title, scope="col") for title, classes in _COLUMN_CLASSES.items())
            table = h("table.grid", h("thead", h("tr", *header)), *map(_render_event, events))
            return h(".history", table, tabindex=0)
        if is_filtered:
            return h(".empty", LOADING_TEXT if events is None else "No events match. Change the search or the filter.")
        return render_placeholder("history", "No events", "Launches, alerts and decisions appear here.")

    with open_page(frames, "Events") as tab, add_container("card flush", "section"):
        with add_container("toolbar"):
            filter_buttons, get_query = ButtonGroup(tab, *EVENT_FILTERS), add_search_input(tab, "Search events")
        pager = HistoryPager()
        tab.add_region(render_events)
        pager.add_buttons(tab)


def build_manager_log_page(frames: FrameProvider) -> None:
    with open_page(frames, "Manager log") as tab:
        LogPane(tab, "vastfleet", frames.log_buffer.read_chunks, "Nothing has been logged since the dashboard started.")


def _render_event(event: Event) -> Node:
    actor = format_attribution(event.actor, event.user)
    cells = (
        h("span.sub", format_time(event.at, "%b %d %H:%M:%S")),
        render_pill(format_event_kind(event), get_event_tone(event)),
        actor,
        h("", event.message, h(".sub.narrow", actor)),
        render_link("Instance", f"/fleet/{event.launch_id}") if event.launch_id else None,
    )
    pairs = zip(_COLUMN_CLASSES.values(), cells, strict=True)
    return h("tbody", h("tr", *(h(f"td.{classes}", cell) for classes, cell in pairs)), key=event.id)
