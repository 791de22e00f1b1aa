"""Dialogs. They are outside the live regions, so that an update cannot overwrite their input."""

import contextlib
from collections.abc import Awaitable, Callable, Iterable, Iterator

from nicegui import ui

from vastfleet.policy.consequences import Consequences
from vastfleet.ui.rendering.nodes import Child, Node, h, render_banner
from vastfleet.ui.rendering.tab import Region, add_container, add_form_button

MAX_REJECTIONS_SHOWN = 3


@contextlib.contextmanager
def open_dialog(title: str, *body: Child) -> Iterator[ui.dialog]:
    with ui.dialog(value=True).props("transition-duration=100") as dialog, add_container("card dialog"):
        dialog.props["aria-label"] = title
        Region(h(".stack", h("h2", title), *body))
        yield dialog
    dialog.on("hide", dialog.delete)


def add_dialog_buttons(
    dialog: ui.dialog,
    verb: str,
    on_submit: Callable[[], Awaitable[bool]] | None = None,
    *,
    is_destructive: bool = False,
) -> None:
    """The result of `dialog` is True once `on_submit` returns True. Until then `dialog` stays open."""

    async def submit_dialog() -> None:
        if dialog.value and (on_submit is None or await on_submit()):
            dialog.submit(True)
            dialog.close()  # `submit` closes only a dialog that is awaited

    with add_container("buttons"):
        add_form_button("Cancel", dialog.close)
        add_form_button(verb, submit_dialog, "danger solid" if is_destructive else "solid")


async def ask_confirmation(title: str, *body: Child, verb: str, is_destructive: bool = False) -> bool:
    with open_dialog(title, *body) as dialog:
        add_dialog_buttons(dialog, verb, is_destructive=is_destructive)
    return bool(await dialog)


class ConsequencePanel:
    """Shows a preview in a dialog, and holds back a confirmation if the consequences have grown since."""

    def __init__(self, preview: Callable[[], Consequences]) -> None:
        self._preview, self._shown = preview, preview()
        self._region = Region(_render_consequences(self._shown))

    def refresh_preview(self) -> None:
        self._shown = self._preview()
        self._region.set_node(_render_consequences(self._shown))

    async def verify_preview(self) -> bool:
        if (current := self._preview()).is_within(self._shown):
            return True
        warning = render_banner("warn", "The consequences have changed. Review them, and confirm again.")
        self._shown = current
        self._region.set_node(_render_consequences(current, warning))
        return False


async def confirm_consequences(
    title: str, preview: Callable[[], Consequences], *body: Child, verb: str, is_destructive: bool = False
) -> bool:
    with open_dialog(title, *body) as dialog:
        add_dialog_buttons(dialog, verb, ConsequencePanel(preview).verify_preview, is_destructive=is_destructive)
    return bool(await dialog)


def render_item_list(lines: Iterable[str]) -> Node:
    return h("ul.item-list", *(h("li", line) for line in lines))


def render_sentences(sentences: Iterable[str]) -> Node:
    return h("ul.consequences", *(h("li", sentence) for sentence in sentences))


def _render_consequences(consequences: Consequences, warning: Node | None = None) -> Node:
    rejections = list(dict.fromkeys(map(str, consequences.rejections)))
    banners = [render_banner("bad", rejection) for rejection in rejections[:MAX_REJECTIONS_SHOWN]]
    if len(rejections) > MAX_REJECTIONS_SHOWN:
        banners.append(render_banner("bad", f"{len(consequences.rejections)} actions are refused in all."))
    return h(".stack", warning, *banners, render_sentences(consequences.lines))
