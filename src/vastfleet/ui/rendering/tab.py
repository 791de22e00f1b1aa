"""The page in one browser tab. Every region is rendered for each frame, and sent only if it changed."""

import contextlib
import inspect
import json
import logging
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from nicegui import ui
from nicegui.events import GenericEventArguments

from vastfleet.common.errors import VastfleetError
from vastfleet.policy.access import Permission, require_permission
from vastfleet.store.engines import StoreUnavailableError
from vastfleet.ui.rendering.frames import Frame, FrameProvider
from vastfleet.ui.rendering.nodes import Node, Rows, h

log = logging.getLogger(__name__)

type Handler = Callable[[Any], object]


def add_container(classes: str = "", tag: str = "div") -> ui.element:
    return ui.element(tag).classes(classes)


def add_form_button(label: str, on_click: Callable[[], object], classes: str = "") -> None:
    """The equivalent of `render_button` outside a region."""
    ui.button(label, on_click=on_click, color=None).props("flat no-caps").classes(f"btn {classes}")


def add_text_input(label: str, **options: Any) -> ui.input:
    field = ui.input(**options).props("outlined dense hide-bottom-space")
    field.props["aria-label"] = label
    return field


def add_search_input(tab: Tab, label: str) -> Callable[[], str]:
    """Return a function that reads the query, in lower case."""
    field = add_text_input(label, placeholder=label, on_change=tab.update_page)
    with field.props("type=search debounce=150 maxlength=200").classes("search").add_slot("prepend"):
        ui.icon("search", size="18px")
    return lambda: (field.value or "").strip().lower()


async def resolve_result(result: object) -> None:
    if inspect.isawaitable(result):
        await result


class Region(ui.element, component="region.js"):
    """One NiceGUI element for a whole tree of nodes. An element per table cell would overload the event loop."""

    def __init__(self, node: Node) -> None:
        super().__init__()
        self._node: Node | None = None
        self.set_node(node)

    def set_node(self, node: Node) -> None:
        if node != self._node:
            self._node = node
            self.props["tree"] = json.dumps(node, separators=(",", ":"))
            self.update()


class Tab:
    def __init__(self, frames: FrameProvider) -> None:
        self.controller, self._frames, self._client = frames.controller, frames, ui.context.client
        self._listeners: list[Callable[[Frame], None]] = []
        self._active_clicks: set[str] = set()  # whose handlers have not returned
        self._is_failing = False
        self.principal = require_permission(Permission.READ)
        frames.refresh_frame()
        frames.subscribers[self._client.id] = self.update_page
        self._client.content.classes(remove="failing")

    @property
    def frame(self) -> Frame:
        return self._frames.frame

    def add_listener(self, listener: Callable[[Frame], None]) -> None:
        def update_unless_store_fails(frame: Frame) -> None:
            with contextlib.suppress(StoreUnavailableError):  # an alert names the outage, and the controls must work
                listener(frame)

        update_unless_store_fails(self.frame)
        self._listeners.append(update_unless_store_fails)

    def add_region(self, render: Callable[[Frame], Node], **handlers: Handler) -> None:
        region = self._create_region(h(""), handlers)
        self.add_listener(lambda frame: region.set_node(render(frame)))

    def add_rows(self, parent: ui.element, render: Callable[[Frame], Rows], **handlers: Handler) -> None:
        """Keep one region in `parent` for each key that `render` returns."""
        regions: dict[Hashable, Region] = {}

        def update_rows(frame: Frame) -> None:
            rows = render(frame)
            for key in regions.keys() - rows.keys():
                regions.pop(key).delete()
            for key, node in rows.items():
                if key in regions:
                    regions[key].set_node(node)
                else:
                    with parent:
                        regions[key] = self._create_region(node, handlers)
            if parent.default_slot.children != (children := [regions[key] for key in rows]):
                parent.default_slot.children[:] = children
                parent.update()

        self.add_listener(update_rows)

    def update_page(self) -> None:
        if not self._client.has_socket_connection or self._frames.subscribers.get(self._client.id) != self.update_page:
            return
        was_failing, self._is_failing = self._is_failing, False
        for listener in self._listeners:
            try:
                listener(self.frame)
            except Exception:
                self._is_failing = True
                if not was_failing:
                    log.exception("failed to render a dashboard region")
        if self._is_failing != was_failing:
            self._client.content.classes(toggle="failing")

    async def run_command(self, command: Callable[[], object], success_message: str = "") -> bool:
        """Run `command` if the role allows changes, and show `success_message` or the error. Return True on success."""
        with self._client:
            try:
                require_permission(Permission.WRITE)
                await resolve_result(command())
            except VastfleetError as error:
                ui.notify(str(error), type="negative", multi_line=True, close_button=True, timeout=15_000)
                return False
            finally:
                self._frames.refresh_frame(invalidate_cache=True)
                self.update_page()
            if success_message:
                ui.notify(success_message)
            return True

    def _create_region(self, node: Node, handlers: Mapping[str, Handler]) -> Region:
        async def dispatch_click(event: GenericEventArguments) -> None:
            if (click := json.dumps(event.args)) in self._active_clicks:
                return  # a repeated click, sent before the browser showed the dialog of the first
            self._active_clicks.add(click)
            try:
                with self._client:  # the clicked row may be deleted while its dialog is open
                    await resolve_result(handlers[event.args["handler"]](event.args["argument"]))
            finally:
                self._active_clicks.discard(click)
            self.update_page()

        return Region(node).on("dispatch", dispatch_click) if handlers else Region(node)


class ButtonGroup:
    """A row of buttons with one selected. `get_count` supplies an optional number for each button."""

    def __init__(
        self, tab: Tab, *options: str, default: str = "", get_count: Callable[[Frame, str], int | None] | None = None
    ) -> None:
        self.value, self._options, self._get_count = default or options[0], options, get_count
        tab.add_region(self._render_buttons, select=self._select_option)

    def _select_option(self, index: int) -> None:
        self.value = self._options[index]

    def _render_buttons(self, frame: Frame) -> Node:
        buttons = []
        for index, option in enumerate(self._options):
            count = self._get_count(frame, option) if self._get_count else None
            badge = None if count is None else h("span.count", f"{count:,}")
            buttons.append(h("button", option, badge, click=("select", index), aria_pressed=option == self.value))
        return h(".button-group", *buttons, role="group")
