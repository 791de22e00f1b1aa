"""The page for a path that matches no other."""

from vastfleet.ui.components.layout import open_page
from vastfleet.ui.rendering.frames import FrameProvider
from vastfleet.ui.rendering.nodes import render_link, render_placeholder
from vastfleet.ui.rendering.tab import Region


def build_page(frames: FrameProvider) -> None:
    with open_page(frames, "Overview"):
        link = render_link("Go to the overview", "/")
        Region(render_placeholder("search_off", "Page not found", "The address may be mistyped. ", link))
