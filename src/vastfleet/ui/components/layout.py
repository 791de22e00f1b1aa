"""The layout of every page: navigation and fleet-wide warnings."""

import contextlib
from collections.abc import Iterator
from functools import partial
from urllib.parse import quote

from nicegui import ui

from vastfleet.policy.access import Permission, Principal
from vastfleet.ui.components import actions
from vastfleet.ui.rendering.formatting import format_age, format_dph, format_time
from vastfleet.ui.rendering.frames import Frame, FrameProvider
from vastfleet.ui.rendering.nodes import (
    Node,
    Tone,
    h,
    render_banner,
    render_button,
    render_field,
    render_icon,
    render_link,
)
from vastfleet.ui.rendering.tab import Region, Tab, add_container

LOGO = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24"><rect width="24" height="24" rx="6" fill="#2f68e0"/>'
    '<path d="M7 17v-4M12 17V7M17 17v-7" stroke="#fff" stroke-width="2.6" stroke-linecap="round"/></svg>'
)

# Each section's icon, and the path of each of its pages.
SECTIONS = {
    "Overview": ("space_dashboard", {"Overview": "/"}),
    "Fleet": ("dns", {"Fleet": "/fleet"}),
    "Offers": ("storefront", {"Offers": "/offers", "Machines": "/machines"}),
    "Agent": ("forum", {"Agent": "/agent"}),
    "Costs": ("payments", {"Costs": "/costs", "Campaign": "/campaign"}),
    "Logs": ("receipt_long", {"Events": "/events", "Manager log": "/log"}),
    "Settings": ("tune", {"Settings": "/settings"}),
}
SHORTCUTS = {
    f"1 to {len(SECTIONS)}": "Go to a section",
    "/": "Search this page",
    "t": "Toggle theme",
    "?": "Show shortcuts",
    "Esc": "Close",
}


@contextlib.contextmanager
def open_page(frames: FrameProvider, title: str) -> Iterator[Tab]:
    tab = Tab(frames)
    section, paths = next((name, paths) for name, (_, paths) in SECTIONS.items() if title in paths)
    ui.page_title(f"{title} · {tab.frame.summary.fleet} · vastfleet")
    tab.add_region(partial(_render_top_bar, section, tab.principal))
    shortcuts = h("dl.fields", *(render_field(h("kbd", key), effect) for key, effect in SHORTCUTS.items()))
    Region(h("", h(".card", h("h2", "Keyboard shortcuts"), shortcuts, id="shortcuts", popover="auto")))
    with add_container("page"):
        tab.add_region(partial(_render_warnings, section), resume=lambda _: actions.resume_launches(tab))
        if not tab.principal.has_permission(Permission.WRITE):
            Region(h("p.sub", f"Read-only: {tab.principal.name} has the {tab.principal.role} role."))
        if len(paths) > 1:
            links = (h("a", name, href=path, aria_current=name == title and "page") for name, path in paths.items())
            Region(h("nav.subnav", *links, aria_label=section))
        yield tab


def _render_top_bar(section: str, principal: Principal, frame: Frame) -> Node:
    summary, controller, links = frame.summary, frame.controller, []
    counts = {"Overview": len(controller.alerts.open_alerts), "Agent": len(frame.supervisor.proposals.get_pending())}
    for name, (icon, paths) in SECTIONS.items():
        badge, path = h("span.badge", str(counts[name])) if counts.get(name) else None, next(iter(paths.values()))
        links.append(h("a", render_icon(icon), name, badge, href=path, aria_current=name == section and "page"))
    freshness = f"vast.ai polled {format_age(summary.listed_at, frame.now)} · {format_time(frame.now, '%H:%M UTC')}"
    logout = h("button.icon-btn", render_icon("logout"), aria_label="Log out", title=f"Log out {principal.name}")
    return h(
        "header.bar",
        h("a.brand", h("img", src=f"data:image/svg+xml,{quote(LOGO)}", alt=""), "vastfleet", href="/"),
        h("span.pill.name", summary.fleet),
        h("nav.sections", *links, aria_label="Sections"),
        h("span.grow"),
        h("span.freshness.good" if summary.listing_fresh else "span.freshness.bad", freshness),
        h("b.spend-rate", format_dph(summary.total_dph)),
        h("button.icon-btn.wide", render_icon("keyboard"), popovertarget="shortcuts", aria_label="Keyboard shortcuts"),
        h("button.icon-btn.theme", render_icon("contrast"), aria_label="Toggle theme"),
        h("form", logout, method="post", action="/logout"),
    )


def _render_warnings(section: str, frame: Frame) -> Node:
    tone: Tone
    summary, banners = frame.summary, []
    if not summary.listing_fresh:
        age = format_age(summary.listed_at, frame.now)
        banners.append(render_banner("bad", f"Instance data may be stale. Last listing from vast.ai: {age}."))
    if frame.demand.error:
        banners.append(render_banner("bad", f"Demand cannot be read: {frame.demand.error}"))
    if summary.paused:
        is_shutting_down = summary.shutting_down and not summary.shut_down
        status = "The fleet is shutting down" if is_shutting_down else "Launches are paused"
        if revert := frame.snapshot.runtime_settings.mode_revert:
            status += f" until {format_time(revert.at)} UTC"
        if summary.shut_down:
            tone, text = "info", f"The shutdown is complete, and no instance bills. {status}."
        else:
            tone, text = "warn", f"{status}. The spend rate is still {format_dph(summary.total_dph)}."
        banners.append(render_banner(tone, text, render_button("Resume", "resume")))
    if summary.plan_waiting and section not in ("Overview", "Agent"):  # these show the plan itself
        banners.append(render_banner("info", "The plan waits for your approval.", render_link("Review", "/")))
    return h(".stack", *banners, hidden=not banners, role="status")
