"""The page of one owned host: its status, its log, and its removal."""

from functools import partial

from vastfleet.common.errors import NotFoundError
from vastfleet.domain.owned_host import OwnedHost
from vastfleet.ui.components.dialogs import ask_confirmation, render_sentences
from vastfleet.ui.components.layout import open_page
from vastfleet.ui.components.log_pane import LogPane, read_worker_log
from vastfleet.ui.components.owned_hosts import render_host_status
from vastfleet.ui.rendering import nodes
from vastfleet.ui.rendering.frames import Frame, FrameProvider
from vastfleet.ui.rendering.nodes import Node
from vastfleet.ui.rendering.tab import Region, Tab
from vastfleet.views.owned_hosts import build_host_view


def build_page(frames: FrameProvider, name: str) -> None:
    with open_page(frames, "Fleet") as tab:
        try:
            host = tab.controller.hosts.get_host_by_name(name)
        except NotFoundError:
            Region(nodes.render_placeholder("search_off", "Host not found", nodes.render_link("The fleet", "/fleet")))
            return
        tab.add_region(partial(_render_title, host), remove=lambda _: _remove_host(tab, host.id))
        LogPane(
            tab,
            f"host-{host.name}",
            partial(read_worker_log, frames, host.id),
            "The worker sends its log after it connects.",
        )


def _render_title(host: OwnedHost, frame: Frame) -> Node:
    if (current := frame.snapshot.owned_hosts.get(host.id)) is None:
        return nodes.render_heading(host.name, nodes.render_pill("removed"))
    remove = nodes.render_button("Remove", "remove", classes="danger")
    return nodes.render_heading(host.name, render_host_status(build_host_view(current), frame.now), aside=remove)


async def _remove_host(tab: Tab, host_id: str) -> None:
    hosts, snapshot = tab.controller.hosts, tab.controller.state.take_snapshot()
    if (host := snapshot.owned_hosts.get(host_id)) is None:
        return
    sentences = ["Its token is revoked, and other workers take over its proofs."]
    if host.is_working:
        change = f"from {snapshot.capacity:,.0f} to {snapshot.capacity - host.rate:,.0f} proofs/h"
        sentences += [f"Working capacity goes {change}.", "The planner may rent capacity to replace it."]
    if await ask_confirmation(f"Remove {host.name}?", render_sentences(sentences), verb="Remove", is_destructive=True):
        # By id, since its name may have been given to another host while the dialog was open.
        await tab.run_command(lambda: hosts.remove_host(hosts.get_host(host_id).name), f"Removed {host.name}.")
