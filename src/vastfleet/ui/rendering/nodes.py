"""HTML elements as plain data. A string child is always a text node, so nothing needs escaping."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from itertools import cycle
from typing import Any, Literal, NamedTuple

type Tone = Literal["", "good", "info", "warn", "bad"]
type Child = Node | str | None
type Rows = dict[Hashable, Node]  # by row key


class Node(NamedTuple):
    tag: str
    attributes: dict[str, Any]
    children: list[Child]


def h(selector: str, *children: Child, **attributes: Any) -> Node:
    """Create an element, as in hyperscript. `selector` is a tag (div by default) and classes: "span.pill.good"."""
    tag, _, classes = selector.partition(".")
    if attributes:
        attributes = {name.replace("_", "-"): value for name, value in attributes.items()}
    if classes:
        attributes["class"] = classes.replace(".", " ")
    return Node(tag or "div", attributes, [child for child in children if child])


HIDDEN = h("", hidden=True)


def render_icon(name: str) -> Node:
    return h("i.material-icons", name, aria_hidden="true")


def render_button(label: str, handler: str, argument: Any = None, *, classes: str = "", **attributes: Any) -> Node:
    """A click calls the region's handler named `handler` with `argument`."""
    return h(f"button.btn.{classes}", label, click=(handler, argument), **attributes)


def render_icon_button(icon: str, label: str, handler: str, argument: Any = None, **attributes: Any) -> Node:
    attributes |= {"aria_label": label, "title": label}
    return h("button.icon-btn", render_icon(icon), click=(handler, argument), **attributes)


def render_link(text: str, path: str) -> Node:
    return h("a", text, href=path)


def render_pill(text: str, tone: Tone = "") -> Node:
    return h(f"span.pill.{tone}", text)


def render_captioned(content: Child, caption: Child) -> Node:
    return h("", h("", content), h(".sub", caption))


def render_meter(fraction: float, tone: Tone = "info") -> Node:
    return h(".meter", h(f"span.{tone}", style=f"width:{min(1.0, max(0.0, fraction)):.0%}"))


def render_stacked_meter(segments: Iterable[tuple[str, float]]) -> Node:
    """Each of `segments` is a CSS class and an amount."""
    segments = [(classes, amount) for classes, amount in segments if amount > 0]
    total = sum(amount for _, amount in segments)
    return h(".meter", *(h(f"span.{classes}", style=f"width:{amount / total:.1%}") for classes, amount in segments))


def render_breakdown(
    amounts: Mapping[str, float], format_amount: Callable[[float], str], colors: Iterable[str]
) -> Node:
    total, cells = sum(amounts.values()) or 1.0, []
    for (label, amount), color in zip(amounts.items(), cycle(colors)):
        meter = h("", render_meter(amount / total, ""), style=f"--fill:{color}")
        cells += [h("span", label), meter, h("b", format_amount(amount)), h("span.sub", f"{amount / total:.0%}")]
    return h(".breakdown", *cells)


def render_stat(
    title: str, value: str, unit: str, caption: Child, meter: Node | None = None, *, is_stale: bool = False
) -> Node:
    children = (h("h2", title), h(".value", value, h("small", unit)), meter or h(".meter.blank"), h(".sub", caption))
    return h("section.card.stat.stale" if is_stale else "section.card.stat", *children)


def render_heading(title: str, *subtitle: Child, aside: Child = None) -> Node:
    return h(".heading", h(".grow", h("h1", title), h("p.sub", *subtitle)), aside)


def render_card(title: str, *children: Child, aside: Child = None) -> Node:
    return h("section.card", h("header", h("h2", title), aside), *children)


def render_section(title: str, *children: Child) -> Node:
    return h("", h("h3", title), h(".stack", *children))


def render_field(label: Child, *value: Child) -> Node:
    return h("", h("dt", label), h("dd", *value))


def render_fields(fields: Mapping[str, Child]) -> Node:
    return h("dl.fields", *(render_field(label, value) for label, value in fields.items() if value))


def render_banner(tone: Tone, text: str, aside: Child = None) -> Node:
    icon = {"bad": "error", "warn": "warning"}.get(tone, "info")
    return h(f".banner.{tone}", render_icon(icon), h("span.grow", text), aside)


def render_placeholder(icon: str, title: str, *hint: Child) -> Node:
    return h(".empty", render_icon(icon), h("b", title), h("", *hint))
