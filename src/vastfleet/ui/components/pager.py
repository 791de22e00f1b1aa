"""Pages through stored history by cursor, so that a page stays in place while new records arrive."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from vastfleet.ui.rendering.frames import Frame
from vastfleet.ui.rendering.nodes import HIDDEN, Node, h, render_button
from vastfleet.ui.rendering.tab import Tab

PAGE_SIZE = 50

# Takes the id that ended the previous page (None for the newest page) and a limit. Returns records, newest first.
type PageLoader[T] = Callable[[Any, int], Sequence[T]]


class HistoryPager:
    def __init__(self) -> None:
        self._key: Hashable = None
        self._cursors: list[Any] = [None]  # of each page, from the newest to the current one
        self._next_cursor: Any = None  # None on the oldest page

    def add_buttons(self, tab: Tab) -> None:
        """Call this after adding the region that calls `get_page`."""
        tab.add_region(self._render_buttons, older=self._show_older, newer=self._show_newer, latest=self.show_latest)

    def get_page[T](self, frame: Frame, key: Hashable, load: PageLoader[T]) -> Sequence[T]:
        """`key` identifies the query for all tabs. A new one returns to the newest page."""
        cursor = self._select_query(key)
        return self._trim_page(frame.cache.get_view((key, cursor), lambda: load(cursor, PAGE_SIZE + 1)))

    def get_background_page[T](self, frame: Frame, key: Hashable, load: PageLoader[T]) -> Sequence[T] | None:
        """For a query that may scan a whole table. Return None until its first result."""
        cursor = self._select_query(key)
        records = frame.cache.get_background_view((key, cursor), lambda: load(cursor, PAGE_SIZE + 1))
        return None if records is None else self._trim_page(records)

    def show_latest(self, _: object = None) -> None:
        self._cursors, self._next_cursor = [None], None

    def _select_query(self, key: Hashable) -> Any:
        if key != self._key:
            self._key = key
            self.show_latest()
        return self._cursors[-1]

    def _trim_page(self, records: Sequence[Any]) -> Sequence[Any]:
        self._next_cursor = records[PAGE_SIZE - 1].id if len(records) > PAGE_SIZE else None
        return records[:PAGE_SIZE]

    def _show_older(self, _: object) -> None:
        if self._next_cursor is not None:
            self._cursors, self._next_cursor = [*self._cursors, self._next_cursor], None

    def _show_newer(self, _: object) -> None:
        self._cursors, self._next_cursor = self._cursors[:-1] or [None], None

    def _render_buttons(self, _: Frame) -> Node:
        page_number, is_oldest = len(self._cursors), self._next_cursor is None
        if page_number == 1 and is_oldest:
            return HIDDEN
        return h(
            ".pager.history-pager",
            h("span.sub", f"Page {page_number:,}"),
            render_button("Latest", "latest", disabled=page_number == 1),
            render_button("Newer", "newer", disabled=page_number == 1),
            render_button("Older", "older", disabled=is_oldest),
        )
