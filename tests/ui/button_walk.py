"""Clicks every button of a page over the dashboard's WebSocket. It needs no browser, which would be much slower."""

import asyncio
import contextlib
import json
import re
from typing import NamedTuple
from urllib.parse import urlencode

from nicegui import Client, ui
from websockets.asyncio.client import connect

from vastfleet.ui.rendering.tab import Region


class Button(NamedTuple):
    label: str
    element: ui.element
    event_type: str
    arguments: list
    is_tab: bool = False  # it replaces other buttons, so it is clicked last


@contextlib.asynccontextmanager
async def connect_page(http, path):
    """Yield the page at `path`, connected with the session cookie of `http`."""
    html = (await http.get(path)).text
    client_id = re.search(r"client_id\W+([0-9a-f-]{36})", html)[1]
    origin = str(http.base_url).rstrip("/")
    query = {"EIO": 4, "transport": "websocket", "implicit_handshake": "true", "client_id": client_id}
    query |= {"tab_id": client_id, "document_id": client_id}
    url = f"ws{origin.removeprefix('http')}/_nicegui_ws/socket.io/?{urlencode(query)}"
    headers = {"Cookie": "; ".join(f"{name}={value}" for name, value in http.cookies.items())}
    async with connect(url, origin=origin, additional_headers=headers, proxy=None, max_size=None) as socket:
        page = ConnectedPage(Client.instances[client_id], socket, html)
        await page.send_packet("40", reply_prefix="40")
        yield page


class ConnectedPage:
    def __init__(self, client, socket, html):
        self._client, self._socket, self.html = client, socket, html

    async def send_packet(self, packet, reply_prefix):
        await self._socket.send(packet)
        async for reply in self._socket:
            if reply == "2":  # Engine.IO's ping
                await self._socket.send("3")
            elif isinstance(reply, str) and reply.startswith(reply_prefix):
                return
        raise AssertionError(f"the WebSocket closed before the reply to {packet}")

    async def walk_buttons(self):
        """Click each distinct button, those that appeared last first, and confirm each dialog. Yield each label."""
        labels = {}  # whether each was clicked, in reverse order of priority
        self._fill_inputs()
        while True:
            buttons = {each.label: each for each in reversed(list(self._find_buttons(self._client.layout)))}
            labels |= {label: False for label in buttons if label not in labels}
            remaining = [buttons[label] for label in reversed(labels) if label in buttons and not labels[label]]
            if not remaining:
                return
            button = min(remaining, key=lambda each: each.is_tab)
            labels[button.label] = True
            await self._click_button(button)
            await self._confirm_dialogs()
            yield button.label

    async def _confirm_dialogs(self):
        visited = []
        while dialog := next((each for each in self._find_elements(ui.dialog) if each not in visited), None):
            visited.append(dialog)
            self._fill_inputs()
            for button in list(self._find_buttons(dialog)):
                if button.label != "Cancel" and dialog.value:
                    await self._click_button(button)
        for dialog in visited:
            dialog.close()
            dialog.delete()
        await self._run_handlers()

    async def _click_button(self, button):
        listeners = button.element._event_listeners.values()
        listener_id = next(each.id for each in listeners if each.type == button.event_type)
        event = {"id": button.element.id, "client_id": self._client.id, "listener_id": listener_id}
        event["args"] = [json.dumps(argument) for argument in button.arguments]
        await self.send_packet(f"421{json.dumps(['event', event])}", reply_prefix="431")
        await self._run_handlers()

    async def _run_handlers(self):
        for _ in range(10):
            await asyncio.sleep(0)

    def _fill_inputs(self):
        for field in self._find_elements(ui.input):
            if field.props.get("type") not in ("search", "date"):
                field.value = "3d" if field.props.get("label", "").startswith("Deadline") else "7"

    def _find_elements(self, element_type):
        return [each for each in self._client.elements.values() if isinstance(each, element_type)]

    def _find_buttons(self, parent):
        for element in parent.descendants():
            if isinstance(element, ui.button):
                yield Button(element.text, element, "click", [])
            elif isinstance(element, Region):
                yield from _find_node_buttons(element, json.loads(element.props["tree"]))


def _find_node_buttons(region, node):
    _, attributes, children = node
    if click := attributes.get("click"):
        text = attributes.get("aria-label") or next((each for each in children if isinstance(each, str)), "")
        arguments = [{"handler": click[0], "argument": click[1]}]
        if click[0] != "sort":
            yield Button(f"{click[0]}: {text}", region, "dispatch", arguments, "aria-pressed" in attributes)
    for child in children:
        if not isinstance(child, str):
            yield from _find_node_buttons(region, child)
